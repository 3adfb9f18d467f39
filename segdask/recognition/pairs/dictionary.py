"""The paper's generative model: a dictionary of regions, and what each word and pair of words says of an object.

It is learned by counting, with each region taken to be its likeliest word (section 4.1).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.components import principal_components
from segdask.core.filters import blur
from segdask.core.mixture import Mixture, improve, monomials, split
from segdask.core.types import Counts, Doubles, Floats, Labels
from segdask.recognition.pairs.poses import look_up, to_object
from segdask.recognition.pairs.tree import SIBLING, Parts

REACH = 1.5  # of the maps of places, as a multiple of the object's box
_AXES, _MAP_SIDE, _VOTES_PER_WORD, _DICTIONARY_ROWS = 10, 24, 24, 20_000
_SMOOTHING = 8.0  # counts that a pair of words is given in proportion to each word's own frequency


class Scene(NamedTuple):
    """A training image, as one class of object sees it."""

    parts: Parts
    grey: Floats
    instances: Labels  # (H, W): 0, or an instance's number from 1
    poses: Doubles

    def owners(self) -> Counts:
        """Return the instance that each region lies in, from 0, or −1. A leaf goes by its majority."""
        labels, n = self.parts.cells
        counts = np.bincount(
            labels.ravel() * (1 + len(self.poses)) + self.instances.ravel(),
            minlength=n * (1 + len(self.poses)),
        )
        shares = counts.reshape(n, -1) / np.bincount(labels.ravel())[:, None]
        inside = np.array([self.parts.mean(column) for column in shares.T])
        needed = np.full(inside.shape[1], 0.85)
        needed[self.parts.regions[0]] = 0.5
        inside[0] = needed
        return inside.argmax(0) - 1


class Words(NamedTuple):
    """A Gaussian mixture over the principal axes of the attributes."""

    mean: Floats
    projection: Floats
    weights: Doubles
    means: Doubles
    covariances: Doubles

    def __call__(self, attributes: Floats) -> Counts:
        return (
            Mixture(*self[2:])
            .log_joint(monomials(((attributes - self.mean) @ self.projection).T))
            .argmax(0)
        )


def learn_words(scenes: Sequence[Scene], size: int, rng: np.random.Generator) -> Words:
    tables = (scene.parts.attributes for scene in scenes)
    rows = np.concatenate(
        [table[rng.integers(len(table), size=_DICTIONARY_ROWS // len(scenes))] for table in tables]
    )
    mean, scales = rows.mean(0), 1 / (rows.std(0) + 1e-4)
    projection = principal_components(rows * scales, _AXES).axes[:, ::-1] * scales[:, None]
    points = ((rows - mean) @ projection).T
    mixture, terms = (
        Mixture(np.ones(1), np.zeros((1, _AXES)), (np.cov(points) + 0.05 * np.eye(_AXES))[None]),
        monomials(points),
    )
    while (k := len(mixture.weights)) < size:
        mixture = improve(split(mixture, min(k, size - k)), terms, floor=0.05, max_steps=8)[0]
    return Words(mean, projection, *mixture)


class Votes(NamedTuple):
    poses: Doubles  # (votes, 4) x, y, log size and angle
    weights: Doubles
    voters: Counts  # (votes, 2) regions; the same twice for a region's own vote


class Dictionary(NamedTuple):
    odds: Floats  # (K,) log π¹ / π⁰
    places: Floats  # (K, side, side) the log of each word's Parzen density in the object's frame, over a uniform one
    topology: Floats  # (relations, K, K, 2, 2) log f_top under each two labels, over what independent words would give
    starts: Counts  # where each voting word's occurrences start: the K words, then each relation's K² pairs
    occurrences: Floats  # (n, 5) the object's x, y and log size as the voter sees them; the voter's angle; the weight

    def votes(self, parts: Parts, words: Counts, with_pairs: bool, max_turn: float) -> Votes:
        """Let each region, and each pair, say where it would have the object."""
        frames, entries, voters = _voters(parts, words, len(self.odds), with_pairs)
        counts = np.diff(self.starts)[entries]
        who = np.repeat(np.arange(len(entries)), counts)
        seen = self.occurrences[
            np.arange(len(who)) + np.repeat(self.starts[entries] - counts.cumsum() + counts, counts)
        ]
        turns = (frames[who, 3] - seen[:, 3] + np.pi / 2) % np.pi - np.pi / 2
        who, seen, turns = (array[abs(turns) <= max_turn] for array in (who, seen, turns))
        offsets = (seen[:, 0] + 1j * seen[:, 1]) * np.exp(frames[who, 2] + 1j * turns)
        poses = np.column_stack([offsets.real, offsets.imag, seen[:, 2]]) + frames[who, :3]
        return Votes(np.column_stack([poses, turns]), seen[:, 4].astype(np.float64), voters[who])

    def placed(self, words: Counts, points: Doubles) -> Floats:
        return look_up(self.places, words, points, REACH)


def learn_dictionary(
    scenes: Sequence[Scene], words: Sequence[Counts], size: int, rng: np.random.Generator
) -> Dictionary:
    counts, links = np.ones((2, size)), np.zeros((2, size, size, 2, 2))
    places, n_entries = np.zeros((size, _MAP_SIDE, _MAP_SIDE), np.float32), size + 2 * size * size
    totals, found = np.zeros(n_entries), []
    for scene, word in zip(scenes, words, strict=True):
        owners, parts = scene.owners(), scene.parts
        labels, (first, second, relation) = (owners >= 0).astype(int), parts.pairs.T
        np.add.at(counts, (labels, word), 1)
        np.add.at(links, (relation, word[first], word[second], labels[first], labels[second]), 1)
        frames, entries, voters = _voters(parts, word, size, True)
        totals += np.bincount(entries, minlength=n_entries)
        for number, pose in enumerate(scene.poses):
            cells = (to_object(pose, parts.frames[owners == number, :2]) / REACH + 0.5) * _MAP_SIDE
            np.add.at(
                places,
                (word[owners == number], *cells.astype(int).clip(0, _MAP_SIDE - 1).T[::-1]),
                1,
            )
            own = (owners[voters] == number).all(1)
            offsets = (pose[:2] - frames[own, :2]) / np.exp(frames[own, 2:3])
            found.append(
                np.column_stack(
                    [entries[own], offsets, pose[2:4].mean() - frames[own, 2], frames[own, 3]]
                )
            )
    priors = counts / counts.sum(1, keepdims=True)
    independent = np.einsum("la,mb->ablm", priors, priors)
    expected = independent * links.sum((1, 2), keepdims=True)
    shared = (links.sum((3, 4), keepdims=True) + 1) / (expected.sum((3, 4), keepdims=True) + 1)
    topology = np.log((links + _SMOOTHING) / (expected * shared + _SMOOTHING))
    places = blur(places, 1.0)
    places += 20 * places.sum(0) / places.sum()  # a rare word borrows the common map
    places = np.log(places / places.mean((1, 2), keepdims=True) / REACH**2 + 1e-3)
    odds, table = (
        np.log(priors[1] / priors[0]).astype(np.float32),
        _table(np.vstack(found), totals, rng),
    )
    return Dictionary(odds, places.astype(np.float32), topology.astype(np.float32), *table)


def _table(found: Doubles, totals: Doubles, rng: np.random.Generator) -> tuple[Counts, Floats]:
    """Keep some occurrences of the words that are on the object more often than chance has it."""
    found = found[rng.permutation(len(found))]
    found = found[np.argsort(found[:, 0], kind="stable")]
    entries, chance = found[:, 0].astype(int), len(found) / totals.sum()
    counts = np.bincount(entries, minlength=len(totals))
    gains = np.log((counts + 4 * chance) / (totals + 4) / chance)
    ranks = np.arange(len(found)) - (counts.cumsum() - counts)[entries]
    kept = (ranks < _VOTES_PER_WORD) & (gains[entries] >= min(0.1, gains.max()))
    counts = np.bincount(entries[kept], minlength=len(totals))
    weights = np.maximum(gains[entries[kept]], 0.1) / counts[entries[kept]]
    return np.r_[0, counts.cumsum()], np.column_stack([found[kept, 1:], weights]).astype(np.float32)


def _voters(
    parts: Parts, words: Counts, size: int, with_pairs: bool
) -> tuple[Doubles, Counts, Counts]:
    """Return the frame, the entry in the table, and the two regions, of each region and pair that is not a leaf."""
    tall = np.ones(len(words), bool)
    tall[parts.regions[0]] = len(parts.regions) == 1
    tall[parts.regions[min(1, len(parts.regions) - 1)]] = True
    regions = np.flatnonzero(tall)
    first, second, relation = parts.pairs[tall[parts.pairs[:, :2]].all(1) & with_pairs].T
    frames, gaps = (
        (parts.frames[first] + parts.frames[second]) / 2,
        parts.frames[second] - parts.frames[first],
    )
    frames[:, 3] = np.where(
        relation == SIBLING, np.arctan2(gaps[:, 1], gaps[:, 0]), parts.frames[first, 3]
    )
    entries = np.r_[words[regions], size + (relation * size + words[first]) * size + words[second]]
    return (
        np.vstack([parts.frames[regions], frames]),
        entries,
        np.column_stack([np.r_[regions, first], np.r_[regions, second]]),
    )
