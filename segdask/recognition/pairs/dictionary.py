"""The paper's generative model: visual words of regions, and what they say of an object.

It is learned by counting, with each region taken to be its likeliest word (section 4.1). The fields
of `Words` and `Dictionary` name the arrays in a model file.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.filters import blur
from segdask.core.numerics.mixture import Mixture, improve, monomials, split
from segdask.core.numerics.pca import principal_components
from segdask.core.types import Counts, Doubles, Floats, Labels
from segdask.recognition.pairs.hough import Votes
from segdask.recognition.pairs.poses import CENTRE, LOG_SIDES, look_up, to_object
from segdask.recognition.pairs.tree import N_RELATIONS, SIBLING, Parts

# These constants are all chosen by hand.
REACH = 1.5  # of the maps of places, as a multiple of the object's box
_MAP_SIDE = 24
_N_AXES = 10  # the principal components of the attributes
_N_SAMPLED_REGIONS = 20_000  # from which the words are learned
_VARIANCE_FLOOR = 0.05
_LEAF_OVERLAP = 0.5  # a leaf belongs to an object that covers more than this share of it
_REGION_OVERLAP = 0.85  # the same for larger regions
_VOTES_PER_ENTRY = 24
_LEAST_GAIN = 0.1  # a word or pair votes if its log odds of being on the object rise by this
# Counts that are added to smooth the estimates for rare words and pairs.
_TOPOLOGY_PRIOR = 8.0
_PLACE_PRIOR = 20
_VOTE_PRIOR = 4


class Scene(NamedTuple):
    """A training image, with the instances of one class."""

    parts: Parts
    grey: Floats
    instances: Labels  # (H, W): 0, or an instance's number from 1
    poses: Doubles

    def owners(self) -> Counts:
        """Return the instance that each region lies in, from 0, or −1 for none."""
        labels, n_superpixels = self.parts.superpixels
        n_values = 1 + len(self.poses)
        codes = labels.ravel() * n_values + self.instances.ravel()
        counts = np.bincount(codes, minlength=n_superpixels * n_values)
        shares = counts.reshape(n_superpixels, n_values) / np.bincount(labels.ravel())[:, None]
        overlaps = np.array([self.parts.mean(column) for column in shares.T])
        # The background's row becomes the overlap that an instance must beat.
        overlaps[0] = _REGION_OVERLAP
        overlaps[0, self.parts.leaves] = _LEAF_OVERLAP
        return overlaps.argmax(0) - 1


class Words(NamedTuple):
    """A Gaussian mixture over the principal axes of the attributes."""

    mean: Floats
    projection: Floats
    weights: Doubles
    means: Doubles
    covariances: Doubles

    def __call__(self, attributes: Floats) -> Counts:
        """Return each region's likeliest word."""
        points = (attributes - self.mean) @ self.projection
        mixture = Mixture(self.weights, self.means, self.covariances)
        return mixture.log_joint(monomials(points.T)).argmax(0)


def learn_words(scenes: Sequence[Scene], size: int, rng: np.random.Generator) -> Words:
    """Fit the mixture by splitting its components, from one up to `size`."""
    samples = []
    for scene in scenes:
        attributes = scene.parts.attributes
        chosen = rng.integers(len(attributes), size=_N_SAMPLED_REGIONS // len(scenes))
        samples.append(attributes[chosen])
    rows = np.concatenate(samples)
    mean = rows.mean(0)
    scales = 1 / (rows.std(0) + 1e-4)
    projection = principal_components(rows * scales, _N_AXES).axes[:, ::-1] * scales[:, None]
    points = ((rows - mean) @ projection).T

    covariance = np.cov(points) + _VARIANCE_FLOOR * np.eye(_N_AXES)
    mixture = Mixture(np.ones(1), np.zeros((1, _N_AXES)), covariance[None])
    terms = monomials(points)
    while len(mixture.weights) < size:
        n_components = len(mixture.weights)
        mixture = split(mixture, min(n_components, size - n_components))
        mixture = improve(mixture, terms, floor=_VARIANCE_FLOOR, max_steps=8)[0]
    return Words(mean, projection, *mixture)


class Dictionary(NamedTuple):
    """What each of K words, and each pair of words, says of the object.

    The table of votes has an entry for each word, then for each relation's K² pairs.
    """

    # (K,) each word's log π¹ / π⁰.
    odds: Floats
    # (K, side, side) the log of each word's Parzen density in the object's frame, over a uniform's.
    places: Floats
    # (relations, K, K, 2, 2) log f_top under each two labels, over that of independent words.
    topology: Floats
    # Where each entry's occurrences start.
    starts: Counts
    # (n, 5) the object's x, y and log size as the voter saw them, the voter's angle, and a weight.
    occurrences: Floats

    def votes(self, parts: Parts, words: Counts, with_pairs: bool, max_angle: float) -> Votes:
        """Let each region, and each pair, say where it would have the object."""
        voters = _voters(parts, words, len(self.odds), with_pairs)
        # A voter casts one vote for each occurrence of its entry.
        n_votes = np.diff(self.starts)[voters.entries]
        cast_by = np.repeat(np.arange(len(n_votes)), n_votes)
        first_votes = n_votes.cumsum() - n_votes
        rows = np.arange(len(cast_by)) + (self.starts[voters.entries] - first_votes)[cast_by]
        seen = self.occurrences[rows]

        # An axis has no direction, so rotations are taken between −90° and 90°.
        angles = (voters.frames[cast_by, 3] - seen[:, 3] + np.pi / 2) % np.pi - np.pi / 2
        is_allowed = abs(angles) <= max_angle
        cast_by = cast_by[is_allowed]
        seen = seen[is_allowed]
        angles = angles[is_allowed]

        # As complex numbers, the offsets are scaled and rotated by one product.
        frames = voters.frames[cast_by]
        offsets = (seen[:, 0] + 1j * seen[:, 1]) * np.exp(frames[:, 2] + 1j * angles)
        places = np.column_stack([offsets.real, offsets.imag, seen[:, 2]]) + frames[:, :3]
        weights = seen[:, 4].astype(np.float64)
        return Votes(np.column_stack([places, angles]), weights, voters.regions[cast_by])

    def place_odds(self, words: Counts, points: Doubles) -> Floats:
        """Return how likely each word is at its point of the object's frame, as a log ratio."""
        return look_up(self.places, words, points, REACH)


def learn_dictionary(
    scenes: Sequence[Scene], words_of_scenes: Sequence[Counts], size: int, rng: np.random.Generator
) -> Dictionary:
    """Count words and pairs of words, on the object (label 1) and off it (label 0)."""
    word_counts = np.ones((2, size))
    pair_counts = np.zeros((N_RELATIONS, size, size, 2, 2))
    place_counts = np.zeros((size, _MAP_SIDE, _MAP_SIDE), np.float32)
    entry_counts = np.zeros(size + N_RELATIONS * size * size)
    occurrences = []
    for scene, words in zip(scenes, words_of_scenes, strict=True):
        parts = scene.parts
        owners = scene.owners()
        labels = (owners >= 0).astype(int)
        first, second, relations = parts.pairs.T
        np.add.at(word_counts, (labels, words), 1)
        pair_bins = (relations, words[first], words[second], labels[first], labels[second])
        np.add.at(pair_counts, pair_bins, 1)
        voters = _voters(parts, words, size, with_pairs=True)
        entry_counts += np.bincount(voters.entries, minlength=len(entry_counts))
        for instance, pose in enumerate(scene.poses):
            is_inside = owners == instance
            points = to_object(pose, parts.frames[is_inside, :2])
            xs, ys = ((points / REACH + 0.5) * _MAP_SIDE).astype(int).clip(0, _MAP_SIDE - 1).T
            np.add.at(place_counts, (words[is_inside], ys, xs), 1)
            occurrences.append(_occurrences(voters, is_inside, pose))

    priors = word_counts / word_counts.sum(1, keepdims=True)
    odds = np.log(priors[1] / priors[0]).astype(np.float32)
    starts, kept = _table_of_votes(np.vstack(occurrences), entry_counts, rng)
    return Dictionary(odds, _place_maps(place_counts), _topology(pair_counts, priors), starts, kept)


def _place_maps(counts: Floats) -> Floats:
    densities = blur(counts, 1.0)
    # A rare word borrows the map of all words.
    densities += _PLACE_PRIOR * densities.sum(0) / densities.sum()
    ratios = densities / densities.mean((1, 2), keepdims=True) / REACH**2
    return np.log(ratios + 1e-3).astype(np.float32)


def _topology(pair_counts: Doubles, priors: Doubles) -> Floats:
    independent = np.einsum("la,mb->ablm", priors, priors)
    expected = independent * pair_counts.sum((1, 2), keepdims=True)
    # Two words may go together whatever their labels, which says nothing of the object.
    over_labels = (3, 4)
    seen_together = pair_counts.sum(over_labels, keepdims=True) + 1
    affinity = seen_together / (expected.sum(over_labels, keepdims=True) + 1)
    ratios = (pair_counts + _TOPOLOGY_PRIOR) / (expected * affinity + _TOPOLOGY_PRIOR)
    return np.log(ratios).astype(np.float32)


class _Voters(NamedTuple):
    """Single regions, and then pairs."""

    frames: Doubles  # (voters, 4) as in `Parts`
    entries: Counts  # in the table of votes
    regions: Counts  # (voters, 2); the same twice for a single region


def _voters(parts: Parts, words: Counts, size: int, with_pairs: bool) -> _Voters:
    # A region that is only a leaf does not vote, unless the tree has no other level.
    may_vote = np.ones(len(words), bool)
    if len(parts.regions) > 1:
        may_vote[parts.leaves] = False
        may_vote[parts.regions[1]] = True
    singles = np.flatnonzero(may_vote)
    pairs = parts.pairs if with_pairs else parts.pairs[:0]
    first, second, relations = pairs[may_vote[pairs[:, :2]].all(1)].T

    # Siblings are oriented along the line between them, and a parent and child as the parent.
    pair_frames = (parts.frames[first] + parts.frames[second]) / 2
    gaps = parts.frames[second] - parts.frames[first]
    directions = np.arctan2(gaps[:, 1], gaps[:, 0])
    pair_frames[:, 3] = np.where(relations == SIBLING, directions, parts.frames[first, 3])
    pair_entries = size + (relations * size + words[first]) * size + words[second]
    return _Voters(
        frames=np.vstack([parts.frames[singles], pair_frames]),
        entries=np.r_[words[singles], pair_entries],
        regions=np.column_stack([np.r_[singles, first], np.r_[singles, second]]),
    )


def _occurrences(voters: _Voters, is_inside: np.ndarray, pose: Doubles) -> Doubles:
    """Return a row for each voter inside an object: its entry, how it sees the pose, its angle."""
    is_own = is_inside[voters.regions].all(1)
    frames = voters.frames[is_own]
    offsets = (pose[CENTRE] - frames[:, :2]) / np.exp(frames[:, 2:3])
    growths = pose[LOG_SIDES].mean() - frames[:, 2]
    return np.column_stack([voters.entries[is_own], offsets, growths, frames[:, 3]])


def _table_of_votes(
    occurrences: Doubles, entry_counts: Doubles, rng: np.random.Generator
) -> tuple[Counts, Floats]:
    """Keep some random occurrences of each entry that is on the object more often than by chance.

    Return them as `Dictionary.starts` and `Dictionary.occurrences`.
    """
    occurrences = occurrences[rng.permutation(len(occurrences))]
    occurrences = occurrences[np.argsort(occurrences[:, 0], kind="stable")]
    entries = occurrences[:, 0].astype(int)
    chance = len(occurrences) / entry_counts.sum()
    n_on_object = np.bincount(entries, minlength=len(entry_counts))
    rates = (n_on_object + _VOTE_PRIOR * chance) / (entry_counts + _VOTE_PRIOR)
    gains = np.log(rates / chance)

    ranks = np.arange(len(occurrences)) - (n_on_object.cumsum() - n_on_object)[entries]
    is_telling = gains[entries] >= min(_LEAST_GAIN, gains.max())
    is_kept = is_telling & (ranks < _VOTES_PER_ENTRY)
    entries = entries[is_kept]
    n_kept = np.bincount(entries, minlength=len(entry_counts))
    weights = np.maximum(gains[entries], _LEAST_GAIN) / n_kept[entries]
    table = np.column_stack([occurrences[is_kept, 1:], weights]).astype(np.float32)
    return np.r_[0, n_kept.cumsum()], table
