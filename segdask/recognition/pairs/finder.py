"""Finding one class's instances: hypotheses, a graph cut for each, and pruning (section 4.2)."""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field
from numpy.typing import NDArray

from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.colours import colour_likelihoods
from segdask.inference.cuts import binary_cut
from segdask.inference.smoothing import Smoothing
from segdask.recognition.pairs import hough
from segdask.recognition.pairs.dictionary import REACH, Dictionary, Words
from segdask.recognition.pairs.poses import (
    ANGLE,
    CENTRE,
    LOG_SIDES,
    log_sides_at,
    look_up,
    stack_poses,
    suppress_non_maxima,
    to_object,
)
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.template import DISTINCT_POSES, FINE_REACH, Template, size_range
from segdask.recognition.pairs.tree import PARENT, Parts

# These constants are all chosen by hand.
_MOST_SHARED = 0.25  # of a detection's area, with better ones
_N_VOTERS = 12  # that are kept with a detection, for the report
_MOST_HYPOTHESES = 6  # in a large image, as a multiple of the setting
_VOTED_ONE_IN = 5  # of the hypotheses, where the template proposes the others
_DISTINCT_PEAKS = 0.4  # two peaks of the votes that are nearer than this are one
_KEPT_PER_CORRECTION = 0.6
_ANGLE_SLACK = 0.2  # radians by which a single vote may exceed the greatest angle
_MOST_LOG_ODDS = 12.0
_N_ANCESTORS = 3  # whose share of the predicted shape is a cue for a leaf

Flags = NDArray[np.bool_]


class Pairs(Settings, frozen=True):
    levels: Annotated[tuple[Count, ...], Meta(min_length=1)] = (1000, 300, 110, 40, 15, 5)
    """The number of regions at each level of the tree, from the leaves up."""
    words: Annotated[int, Meta(ge=2, le=128)] = 32
    """The number of visual words in the dictionary of regions."""
    topology: bool = True
    """Pairs of regions vote too, and bind their labels."""
    texture: bool = True
    """A template of gradients proposes, corrects and scores poses. The paper's method has none."""
    hypotheses: Count = 14
    """The number of poses to try in an image of the training images' size."""
    iterations: Count = field(default=3, name="turns")
    """Without `texture`, the cut and the vote alternate this many times."""
    bond: Weight = 0.1
    """The price of a child and its parent having different labels."""
    smoothing: Weight = 1.0
    """The price of neighbouring leaves having different labels, as in `smoothing.strength`."""
    smallest: Positive = 0.45
    """The least size to look for, as a share of the usual one."""
    max_angle: Annotated[float, Meta(ge=0, le=180)] = 45.0
    """The greatest rotation to look for, either way, in degrees."""
    threshold: Share = 0.12
    """The least score of a detection."""
    images: Count = 300
    """The most images to learn each class from."""


class Weights(NamedTuple):
    """The fields name the arrays in a model file."""

    size: Doubles  # the object's usual log width and log height
    frame: Doubles  # (1,) the usual number of pixels in an image with the object
    looks: Floats  # a linear map from a superpixel's appearance to its being the object's
    cues: Doubles  # from a region's cues to its log odds
    calibration: Doubles  # the gain and offset from a margin to a score's log odds


class Finder(NamedTuple):
    """All that is learned of one class. The fields name the parts of a model file."""

    words: Words
    dictionary: Dictionary
    weights: Weights
    template: Template | None


class Hypothesis(NamedTuple):
    margin: float
    pose: Doubles
    features: Floats | None  # the template's, at the pose


class Found(NamedTuple):
    """One detection."""

    score: float
    chances: Floats  # each superpixel's probability of being the object's
    superpixels: Flags  # which of them are
    voters: Counts  # the regions whose votes gave it most


class Search:
    """One finder at work on one picture, whose side is the share `shrunk` of its image's."""

    def __init__(
        self, finder: Finder, settings: Pairs, parts: Parts, pyramid: Pyramid, shrunk: float = 1
    ) -> None:
        self.finder = finder
        self.settings = settings
        self.parts = parts
        self.pyramid = pyramid
        self.words = finder.words(parts.attributes)
        self.n_regions = len(self.words)
        self.max_angle = np.radians(settings.max_angle)
        self.sizes = size_range(finder.weights.size, pyramid.shape, settings.smallest * shrunk)
        # A larger image may hold more objects.
        relative_area = np.prod(pyramid.shape) / shrunk**2 / finder.weights.frame[0]
        growth = min(max(1, relative_area) ** 0.5, _MOST_HYPOTHESES)
        self.n_hypotheses = round(settings.hypotheses * growth)

    def __call__(self) -> list[Found]:
        """Return the detections, the best first."""
        leaves = self.parts.leaves
        areas = self.parts.areas[leaves]
        gain, offset = self.finder.weights.calibration
        found = []
        is_taken = np.zeros(len(areas), bool)
        for margin, pose, features in sorted(self.hypotheses(), key=lambda one: -one.margin):
            score = float(_sigmoid(np.clip(gain * margin + offset, -30, 30)))
            if score < self.settings.threshold:
                break
            log_odds, is_object = self.cut(pose, features)
            covered = is_object[leaves]
            if areas @ (covered & is_taken) < _MOST_SHARED * (areas @ covered):
                chances = _sigmoid(log_odds[leaves]).astype(np.float32)
                voters = self._best_voters(pose, is_object)
                found.append(Found(round(score, 6), chances, covered & ~is_taken, voters))
                is_taken |= covered
        return found

    @cached_property
    def votes(self) -> hough.Votes:
        max_angle = self.max_angle + _ANGLE_SLACK
        dictionary = self.finder.dictionary
        return dictionary.votes(self.parts, self.words, self.settings.topology, max_angle)

    def hypotheses(self) -> list[Hypothesis]:
        """Return the poses at which an object may lie."""
        template = self.finder.template
        count = self.n_hypotheses
        if template is None:
            return [self._alternate(pose) for pose in self._voted_poses(count)]
        n_voted = count // _VOTED_ONE_IN
        proposed = template.propose(self.pyramid, self.sizes, self.max_angle, count - n_voted)
        poses = np.vstack([proposed, self._voted_poses(n_voted)])
        poses, features = template.correct(self.pyramid, poses, kept=_KEPT_PER_CORRECTION)
        margins = template.margins(features)
        ranking = np.argsort(-margins, kind="stable")
        kept = ranking[suppress_non_maxima(poses[ranking], DISTINCT_POSES, count)]
        return [Hypothesis(float(margins[i]), poses[i], features[i]) for i in kept]

    def _voted_poses(self, count: int) -> Doubles:
        peaks = hough.peaks(self.votes, self.sizes, 2 * count)
        poses = stack_poses([self._pose_of_peak(peak) for peak in peaks])
        return poses[suppress_non_maxima(poses, _DISTINCT_PEAKS, count)]

    def _alternate(self, pose: Doubles) -> Hypothesis:
        """Alternate between the labels and the pose, by the paper's equations 5 and 6.

        The margin is the log of the support from the regions that end up on the object.
        """
        votes = self.votes
        for _ in range(self.settings.iterations):
            _, is_object = self.cut(pose, None)
            weights = votes.weights * is_object[votes.voters].all(1)
            pose = self._pose_of_peak(hough.climb(votes.poses, weights, _peak_of_pose(pose)))
        support = hough.support(votes.poses, weights, _peak_of_pose(pose)).sum()
        return Hypothesis(float(np.log1p(support)), pose, None)

    def cues(self, pose: Doubles, features: Floats | None) -> tuple[Counts, Floats]:
        """Return the regions near a pose, and what speaks for each being the object's.

        The second is (regions, cues). Its first cue is whether the region is a leaf.
        """
        parts = self.parts
        dictionary = self.finder.dictionary
        points = to_object(pose, parts.frames[:, :2])
        is_within = abs(points).max(1) < REACH / 2
        is_smaller = parts.frames[:, 2] < pose[LOG_SIDES].mean()
        near = np.flatnonzero(is_within & is_smaller)
        words = self.words[near]
        is_leaf = np.isin(near, parts.leaves)
        cues: list[np.ndarray] = [
            is_leaf,
            ~is_leaf,
            dictionary.odds[words],
            dictionary.place_odds(words, points[near]),
        ]
        if self.settings.topology:
            cues.append(self._topology_cue()[near])
        if self.finder.template is not None and features is not None:
            outline = self.finder.template.outline(features)
            of_regions = self._template_cues(outline, points[parts.leaves], is_within[parts.leaves])
            cues += [cue[near] for cue in of_regions]
        return near, np.array(cues, np.float32).T

    @cached_property
    def _pair_potentials(self) -> Floats:
        """The paper's ψ₁ for each pair of regions under each two labels, (pairs, 2, 2)."""
        first, second, relations = self.parts.pairs.T
        return self.finder.dictionary.topology[relations, self.words[first], self.words[second]]

    def _topology_cue(self) -> Doubles:
        """Return the part of ψ₁ that falls on single regions: both on the object, or both off."""
        first, second, _ = self.parts.pairs.T
        gains = self._pair_potentials[:, 1, 1] - self._pair_potentials[:, 0, 0]
        ends = np.r_[first, second]
        sums = np.bincount(ends, np.tile(gains, 2), self.n_regions)
        return sums / (1 + np.bincount(ends, minlength=self.n_regions))

    def _template_cues(self, outline: Floats, points: Doubles, is_within: Flags) -> list[Doubles]:
        """Return cues for every region, given the superpixels' `points` in the object's frame."""
        parts = self.parts
        shape = look_up(outline[None], 0, points, FINE_REACH).clip(0, 1)
        shape[abs(points).max(1) >= FINE_REACH / 2] = 0
        shape_log_odds = np.log((shape + 0.02) / (1.02 - shape))
        # A colour model is made of just this object, and another of what is around it.
        shares = np.column_stack([shape, (1 - shape) * is_within])
        colour_log_odds = colour_likelihoods(parts.colours, shares) @ [1, -1]
        appearance = parts.appearance() @ self.finder.weights.looks[:-1, 0]

        mean_shape = parts.mean(shape)
        cues = [
            mean_shape,
            parts.mean(shape_log_odds),
            parts.mean(np.tanh(colour_log_odds / 2)),
            parts.mean(appearance),
        ]
        # A leaf also sees how much of each of its nearest ancestors lies in the shape.
        for ancestors in parts.regions[1 : 1 + _N_ANCESTORS]:
            cue = np.zeros(self.n_regions)
            cue[parts.leaves] = mean_shape[ancestors]
            cues.append(cue)
        return cues

    def cut(self, pose: Doubles, features: Floats | None) -> tuple[Doubles, Flags]:
        """Return each region's log odds, and its label at the minimum of the paper's equation 4."""
        parts = self.parts
        leaves = parts.leaves
        near, cues = self.cues(pose, features)
        log_odds = np.full(self.n_regions, -_MOST_LOG_ODDS)
        log_odds[near] = (cues @ self.finder.weights.cues).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        # A leaf's costs go by its area. Any other region counts for a quarter of an average leaf.
        masses = np.full(self.n_regions, parts.areas[leaves].mean() / 4)
        masses[leaves] = parts.areas[leaves]

        first, second, relations = parts.pairs.T
        bonds = np.where(relations == PARENT, self.settings.bond, 0.0)
        if self.settings.topology:
            # This is the rest of ψ₁, as far as it is submodular.
            agreement = (self._pair_potentials * [[1, -1], [-1, 1]]).sum((1, 2))
            bonds = bonds + self.settings.bond * np.maximum(agreement, 0)
        tree_prices = bonds * np.minimum(masses[first], masses[second])
        border_prices = Smoothing(strength=self.settings.smoothing).prices(parts.graph)

        edges = np.vstack([parts.pairs[:, :2], leaves[parts.graph.pairs]])
        prices = np.r_[tree_prices, border_prices]
        return log_odds, binary_cut(-log_odds * masses, edges, prices, prices)

    def _pose_of_peak(self, peak: Doubles) -> Doubles:
        x, y, log_size, angle = peak
        return np.r_[x, y, log_sides_at(self.finder.weights.size, log_size), angle, 1]

    def _best_voters(self, pose: Doubles, is_object: Flags) -> Counts:
        votes = self.votes
        support = hough.support(votes.poses, votes.weights, _peak_of_pose(pose))
        given = np.bincount(votes.voters.ravel(), np.repeat(support, 2), self.n_regions)
        given[~is_object] = 0
        return np.argsort(-given, kind="stable")[: min(_N_VOTERS, np.count_nonzero(given))]


def _peak_of_pose(pose: Doubles) -> Doubles:
    return np.r_[pose[CENTRE], pose[LOG_SIDES].mean(), pose[ANGLE]]


def _sigmoid(log_odds: Doubles) -> Doubles:
    return 1 / (1 + np.exp(-log_odds))
