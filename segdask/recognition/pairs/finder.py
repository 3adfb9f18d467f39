"""Finding the instances of one class: hypotheses, then a graph cut for each, then pruning (section 4.2)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.colours import colour_likelihoods
from segdask.inference.cuts import binary_cut
from segdask.inference.smoothing import Smoothing
from segdask.recognition.pairs import hough, template
from segdask.recognition.pairs.dictionary import REACH, Dictionary, Votes, Words
from segdask.recognition.pairs.poses import distinct, look_up, to_object
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.template import Template, size_range
from segdask.recognition.pairs.tree import PARENT, Parts

_MOST_SHARED = 0.25  # of a detection's area, with a better one
_N_VOTERS = 12


class Pairs(Settings, frozen=True):
    levels: Annotated[tuple[Count, ...], Meta(min_length=1)] = (
        1000,
        300,
        110,
        40,
        15,
        5,
    )
    """Regions, from the leaves up."""
    words: Annotated[int, Meta(ge=2, le=128)] = 32
    topology: bool = True
    """Pairs of regions vote, and bind their labels."""
    texture: bool = True
    """The object's gradients propose, correct and judge poses; without it, this is the paper's."""
    hypotheses: Count = 14
    """In an image of the training images' size."""
    turns: Count = 3
    """Of cut and vote, without `texture`."""
    bond: Weight = 0.1
    """The price of a child and its parent differing."""
    smoothing: Weight = 1.0
    """As `smoothing.strength`, between the leaves."""
    smallest: Positive = 0.45
    """The least size to look for, as a share of the usual one."""
    max_angle: Annotated[float, Meta(ge=0, le=180)] = 45.0
    """Degrees."""
    threshold: Share = 0.12
    """The least score of a detection."""
    images: Count = 300
    """To learn each class from."""


class Weights(NamedTuple):
    size: Doubles  # the object's usual log width and log height
    frame: Doubles  # (1,) the usual number of pixels around it
    looks: Floats  # a linear map from a cell's attributes and learned features to its chance of being the object's
    cues: Doubles  # from a region's cues to its log odds
    calibration: Doubles  # the gain and offset from a margin to a score's log odds


class Found(NamedTuple):
    score: float
    chances: Floats  # (cells,) of being the object's
    cells: np.ndarray  # (cells,) which are
    voters: Counts  # the regions that gave it most


class Finder(NamedTuple):
    words: Words
    dictionary: Dictionary
    weights: Weights
    template: Template | None


class Search:
    """One finder at work on one picture, which is `shrunk` to that share of its image's side."""

    def __init__(
        self, finder: Finder, settings: Pairs, parts: Parts, pyramid: Pyramid, shrunk: float = 1
    ) -> None:
        self.finder, self.settings, self.parts, self.pyramid = finder, settings, parts, pyramid
        self.words, self.max_turn = finder.words(parts.attributes), np.radians(settings.max_angle)
        self.sizes = size_range(finder.weights.size, pyramid.shape, settings.smallest * shrunk)
        self.count = round(
            settings.hypotheses
            * max(1, np.prod(pyramid.shape) / shrunk**2 / finder.weights.frame[0]) ** 0.5
        )
        self.count = min(self.count, 6 * settings.hypotheses)

    def __call__(self) -> list[Found]:
        """Return the detections, the best first."""
        (gain, offset), areas = (
            self.finder.weights.calibration,
            self.parts.areas[self.parts.regions[0]],
        )
        found, taken = [], np.zeros(len(areas), bool)
        for margin, pose, features in sorted(
            self.hypotheses(), key=lambda hypothesis: -hypothesis[0]
        ):
            if (
                score := float(1 / (1 + np.exp(-np.clip(gain * margin + offset, -30, 30))))
            ) < self.settings.threshold:
                break
            odds, on = self.cut(pose, features)
            cells, chances = (
                on[self.parts.regions[0]],
                1 / (1 + np.exp(-odds[self.parts.regions[0]])),
            )
            if areas @ (cells & taken) < _MOST_SHARED * (areas @ cells):
                found.append(
                    Found(
                        round(score, 6),
                        chances.astype(np.float32),
                        cells & ~taken,
                        self._voters(pose, on),
                    )
                )
                taken |= cells
        return found

    @cached_property
    def votes(self) -> Votes:
        return self.finder.dictionary.votes(
            self.parts, self.words, self.settings.topology, self.max_turn + 0.2
        )

    def hypotheses(self) -> Iterator[tuple[float, Doubles, Floats | None]]:
        """Yield each one's margin and pose, and the template's features there."""
        texture, count = self.finder.template, self.count
        n_voted = count // 5 if texture else count
        poses = np.array(
            [self._pose(peak) for peak in hough.peaks(self.votes, self.sizes, 2 * n_voted)]
        ).reshape(-1, 6)
        poses = poses[distinct(poses, 0.4, n_voted)]
        if not texture:
            yield from (self._alternate(pose) for pose in poses)
            return
        proposed = texture.propose(self.pyramid, self.sizes, self.max_turn, count - n_voted)
        poses, features = texture.correct(self.pyramid, np.vstack([proposed, poses]), kept=0.6)
        order = np.argsort(-(margins := texture.margins(features)), kind="stable")
        yield from (
            (float(margins[i]), poses[i], features[i])
            for i in order[distinct(poses[order], 0.7, count)]
        )

    def cues(self, pose: Doubles, features: Floats | None) -> tuple[Counts, Floats]:
        """Return the regions near a pose, and what speaks for each being the object's, (regions, cues)."""
        parts, dictionary, leaves = self.parts, self.finder.dictionary, self.parts.regions[0]
        points = to_object(pose, parts.frames[:, :2])
        within = abs(points).max(1) < REACH / 2
        near = np.flatnonzero(within & (parts.frames[:, 2] < pose[2:4].mean()))
        words, (first, second, relation) = self.words[near], parts.pairs.T
        is_leaf = np.isin(near, leaves)
        cues = [is_leaf, ~is_leaf, dictionary.odds[words], dictionary.placed(words, points[near])]
        if (
            self.settings.topology
        ):  # the part of ψ₁ that falls on single regions: both on, against both off
            tables = dictionary.topology[relation, self.words[first], self.words[second]]
            gains, ends = np.tile(tables[:, 1, 1] - tables[:, 0, 0], 2), np.r_[first, second]
            cues.append(
                (
                    np.bincount(ends, gains, len(points))
                    / (1 + np.bincount(ends, minlength=len(points)))
                )[near]
            )
        if self.finder.template and features is not None:
            shape = look_up(
                self.finder.template.outline(features)[None], 0, points[leaves], template.REACH
            ).clip(0, 1)
            shape *= abs(points[leaves]).max(1) < template.REACH / 2
            # A colour model of just this object, and of what is around it.
            colour = colour_likelihoods(
                parts.colours, np.column_stack([shape, (1 - shape) * within[leaves]])
            ) @ [1, -1]
            looks = (
                np.hstack([parts.attributes[leaves], parts.learned])
                @ self.finder.weights.looks[:-1, 0]
            )
            own = (shape, np.log((shape + 0.02) / (1.02 - shape)), np.tanh(colour / 2), looks)
            cues += [parts.mean(values)[near] for values in own]
            cues += [
                parts.mean(values)[parts.regions[level]][self._cell_of[near]] * is_leaf
                for values in own[:1]
                for level in self._upper
            ]
        return near, np.array(cues, np.float32).T

    @cached_property
    def _cell_of(self) -> Counts:
        cells = np.zeros(len(self.words), np.int64)
        cells[self.parts.regions[0]] = np.arange(self.parts.cells.n_regions)
        return cells

    @property
    def _upper(self) -> range:
        return range(1, min(4, len(self.parts.regions)))

    def cut(self, pose: Doubles, features: Floats | None) -> tuple[Doubles, np.ndarray]:
        """Return each region's log odds, and its label at the minimum of equation 4. Costs are by area."""
        (near, cues), parts, leaves = self.cues(pose, features), self.parts, self.parts.regions[0]
        odds, masses = (
            np.full(len(self.words), -12.0),
            np.full(len(self.words), parts.areas[leaves].mean() / 4),
        )
        odds[near], masses[leaves] = (
            (cues @ self.finder.weights.cues).clip(-12, 12),
            parts.areas[leaves],
        )
        first, second, relation = parts.pairs.T
        bonds = self.settings.bond * (relation == PARENT)
        if self.settings.topology:  # the rest of ψ₁, as far as it is regular
            tables = self.finder.dictionary.topology[
                relation, self.words[first], self.words[second]
            ]
            bonds = bonds + self.settings.bond * np.maximum(
                (tables * [[1, -1], [-1, 1]]).sum((1, 2)), 0
            )
        borders = Smoothing(strength=self.settings.smoothing).prices(parts.graph)
        pairs = np.vstack([parts.pairs[:, :2], leaves[parts.graph.pairs]])
        prices = np.r_[bonds * np.minimum(masses[first], masses[second]), borders]
        return odds, binary_cut(-odds * masses, pairs, prices, prices)

    def _alternate(self, pose: Doubles) -> tuple[float, Doubles, None]:
        """Equations 5 and 6, in turn. The margin is the mean evidence of the regions that end up on the object."""
        votes, on = self.votes, np.ones(len(self.words), bool)
        for _ in range(self.settings.turns):
            on = self.cut(pose, None)[1]
            pose = self._pose(
                hough.climb(votes.poses, votes.weights * on[votes.voters].all(1), _peak(pose))
            )
        return (
            float(
                np.log1p(
                    hough.support(
                        votes.poses, votes.weights * on[votes.voters].all(1), _peak(pose)
                    ).sum()
                )
            ),
            pose,
            None,
        )

    def _pose(self, peak: Doubles) -> Doubles:
        size = self.finder.weights.size
        return np.r_[peak[:2], size - size.mean() + peak[2], peak[3], 1]

    def _voters(self, pose: Doubles, on: np.ndarray) -> Counts:
        shares = np.repeat(hough.support(self.votes.poses, self.votes.weights, _peak(pose)), 2)
        given = np.bincount(self.votes.voters.ravel(), shares, len(on)) * on
        return np.argsort(-given, kind="stable")[: min(_N_VOTERS, np.count_nonzero(given))]


def _peak(pose: Doubles) -> Doubles:
    return np.r_[pose[:2], pose[2:4].mean(), pose[4]]
