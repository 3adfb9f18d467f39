"""Auto-context: a second pass that reads the first pass's scores as context, and calibrates them.

Each class's logit at a superpixel is a weighted sum of cues, with one set of weights for all the
classes. That is a dozen numbers, which a few images can fix. They are learned from images that the
first pass has not seen.
"""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.process.jit import kernel
from segdask.core.settings import Count, Settings, Share
from segdask.core.types import Doubles, Floats, Labels, RegionGraph
from segdask.recognition.classifiers.classifier import NEVER, softmax
from segdask.recognition.feature_extraction import Layout

STORED_NAME = "refiner"  # of the part, in model files of format 1

# The rest are chosen by hand.
# The weights are learned from a sample of at most this many superpixels times classes.
_MAX_SAMPLED_VALUES = 2**18
_MIN_SUPERPIXELS_PER_IMAGE = 8
# A prior draws the weights towards the first pass's answer, with this many images' worth of force.
_PRIOR_PRECISION = 0.5
# How much of a superpixel's own part in the image's colour model is taken out of its cue.
_LEFT_OUT = 0.8
# The weight of the classes' frequency may be lowered by one of these. That spoils the calibration
# a little, so a shift of 1 must gain this much mean IoU.
_SHIFTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_SHIFT_COST = 0.03
# Added to each cue before its log is taken.
_CUE_FLOOR = np.float32(1e-3)


class AutoContext(Settings, frozen=True):
    folds: Annotated[int, Meta(ge=0, le=4)] = 1
    """How many quarters of the images are held out, in turn; 0 for no second pass."""
    max_images: Count = 400
    """The most images to hold out, over all the folds."""
    balance: Share = 0.3
    """At 0 it aims at global accuracy, and at 1 at class-average accuracy."""
    aim_at_iou: bool = False
    """Favour the rarer classes further, as far as that raises the held-out images' mean IoU."""


class AutoContextModel(NamedTuple):
    weights: Floats  # (cues,)
    # (classes, classes): of the images with the row's class, the share that have the column's.
    together: Floats
    frequencies: Floats  # (classes,) of the training pixels

    def __call__(self, votes: Floats, layout: Layout) -> Floats:
        """Return each superpixel's probabilities, given the votes of its regions."""
        cues = _log_cues(votes, layout, self.together, self.frequencies)
        logits = np.tensordot(self.weights, cues, 1)
        return softmax(np.where(self.frequencies > 0, logits, np.float32(NEVER)))


class HeldOutImage(NamedTuple):
    """A training image, labelled by a classifier that has not seen it."""

    votes: Floats  # (partitions, superpixels, classes)
    layout: Layout
    truth: Floats  # (superpixels, classes) the area of each


def _log_cues(votes: Floats, layout: Layout, together: Floats, frequencies: Floats) -> Floats:
    """Return the log of each cue: (cues, superpixels, classes).

    A model's weights go by this order. The first cue is the first pass's own answer.
    """
    scores = votes.mean(0)
    graph = layout.graph
    areas = layout.areas
    peaks = scores.max(0)
    cues = [
        scores,
        *votes,
        _neighbours_scores(scores, graph.pairs, graph.length * _border_weakness(graph)),
        _neighbours_scores(scores, graph.pairs, graph.length),
        _same_colour_scores(scores, layout.colours),
        # The others are the same for all the superpixels of an image.
        areas @ scores / areas.sum(),
        peaks,
        _co_occurrence(peaks, together),
        frequencies,
    ]
    logs = np.empty((len(cues), *scores.shape), np.float32)
    for target, cue in zip(logs, cues, strict=True):
        target[:] = np.log(cue.astype(np.float32, copy=False) + _CUE_FLOOR)
    return logs


def _border_weakness(graph: RegionGraph) -> Floats:
    """Return 1 for a border with no edge, and e⁻² for one as strong as the image's average."""
    total_strength = graph.strength.sum() + 1e-6
    return np.exp(-2 * graph.strength / graph.length / total_strength * graph.length.sum())


def _neighbours_scores(scores: Floats, pairs: Labels, weights: Floats) -> Floats:
    """Return the weighted mean of the neighbours' scores, or a superpixel's own if it has none."""
    sums = _sum_neighbours(np.ascontiguousarray(scores), pairs, weights) + np.float32(1e-6) * scores
    return sums / sums.sum(1, keepdims=True)


@kernel
def _sum_neighbours(scores: Floats, pairs: Labels, weights: Floats) -> Floats:
    sums = np.zeros(scores.shape, np.float32)
    for side in range(2):
        for border in range(len(pairs)):
            target = sums[pairs[border, side]]
            source = scores[pairs[border, 1 - side]]
            weight = weights[border]
            for label in range(len(source)):
                target[label] += source[label] * weight
    return sums


def _same_colour_scores(scores: Floats, colour_counts: np.ndarray) -> Floats:
    """Return the scores of the superpixels of the same colours: a colour model of one image."""
    counts = colour_counts.astype(np.float32)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    own_weight = _LEFT_OUT * (shares * counts).sum(1, keepdims=True)
    sums = shares @ (counts.T @ scores) + (1 - own_weight) * scores
    return np.maximum(sums, 0) / sums.sum(1, keepdims=True)


def _co_occurrence(peaks: Floats, together: Floats) -> Floats:
    """Return how often each class goes with the other classes that seem to be in the image."""
    seen = np.square(peaks)
    support = seen @ together - seen * together.diagonal()
    others_seen = seen.sum() - seen
    # The small terms keep the ratio defined, and no class is ruled out.
    return (support + 0.01) / (others_seen + 0.01) + 0.02


def learn_auto_context(
    settings: AutoContext,
    held_out: Iterable[HeldOutImage],
    n_held_out: int,
    presence: NDArray[np.bool_],
    class_areas: Doubles,
) -> AutoContextModel:
    """Learn the cues' weights. `presence` has a row for every training image, held out or not."""
    rng = np.random.default_rng(0)
    pair_counts = presence.T.astype(np.float32) @ presence
    frequencies = class_areas.astype(np.float32)
    class_weights = np.maximum(class_areas, 1e-4) ** -settings.balance
    per_image = _MAX_SAMPLED_VALUES // (n_held_out * len(class_areas))
    per_image = max(_MIN_SUPERPIXELS_PER_IMAGE, per_image)
    all_cues = []
    all_targets = []
    for votes, layout, truth in held_out:
        # The image's own classes must not count as having been seen together.
        own_pairs = np.outer(truth.any(0), truth.any(0))
        together = _conditional_shares(np.maximum(pair_counts - own_pairs, 0))
        cues = _log_cues(votes, layout, together, frequencies)
        targets = truth / layout.areas.sum() * class_weights
        labelled = np.flatnonzero(targets.any(1))
        drawn = rng.permutation(labelled)[:per_image]
        all_cues.append(cues[:, drawn])
        all_targets.append(targets[drawn] * (len(labelled) / max(1, len(drawn))))
    targets = np.concatenate(all_targets)
    # An image weighs 1 on average, which gives the prior its unit.
    targets = targets * (n_held_out / max(targets.sum(), 1e-9))
    is_possible = class_areas > 0
    cues = np.concatenate(all_cues, axis=1)
    weights = _fit_weights(cues[..., is_possible], targets[:, is_possible])
    if settings.aim_at_iou:
        areas = (targets / class_weights)[:, is_possible]
        weights = _favour_rare_classes(weights, cues[..., is_possible], areas)
    return AutoContextModel(
        weights.astype(np.float32), _conditional_shares(pair_counts), frequencies
    )


def _favour_rare_classes(weights: Doubles, cues: Floats, areas: Doubles) -> Doubles:
    """Lower the last cue's weight, the classes' frequency, to where the mean IoU is highest.

    A thin thing is seldom the likeliest class of a superpixel, and so would seldom be found.
    """
    logits = np.tensordot(weights, cues, 1)

    def merit(shift: float) -> float:
        chosen = np.eye(areas.shape[1])[(logits - shift * cues[-1]).argmax(1)]
        overlaps = (chosen * areas).sum(0)
        unions = areas.sum(1) @ chosen + areas.sum(0) - overlaps
        occurs = areas.any(0)
        return float(np.mean(overlaps[occurs] / unions[occurs])) - _SHIFT_COST * shift

    if not areas.any():
        return weights
    shifted = weights.copy()
    shifted[-1] -= max(_SHIFTS, key=merit)
    return shifted


def _conditional_shares(pair_counts: Floats) -> Floats:
    return pair_counts / (pair_counts.diagonal()[:, None] + 1)


def _fit_weights(cues: Floats, targets: Doubles) -> Doubles:
    """Return the weights under which the targets are likeliest.

    scikit-learn has no regression whose classes share their weights, so SciPy minimises the loss.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    identity = np.eye(len(cues))
    prior_mean = identity[0]
    flat_cues = cues.reshape(len(cues), -1).astype(np.float64)
    masses = targets.sum(1, keepdims=True)

    def log_probabilities(weights: Doubles) -> Doubles:
        return log_softmax((weights @ flat_cues).reshape(targets.shape), axis=1)

    def loss_and_gradient(weights: Doubles) -> tuple[float, Doubles]:
        logs = log_probabilities(weights)
        offset = weights - prior_mean
        loss = _PRIOR_PRECISION * offset @ offset / 2 - (targets * logs).sum()
        errors = masses * np.exp(logs) - targets
        return loss, flat_cues @ errors.ravel() + _PRIOR_PRECISION * offset

    def hessian(weights: Doubles) -> Doubles:
        """It is the covariance of the cues over the classes, summed over the superpixels."""
        probabilities = np.exp(log_probabilities(weights))
        means = np.einsum("fnc,nc->fn", cues, probabilities)
        second_moments = (flat_cues * (masses * probabilities).ravel()) @ flat_cues.T
        return second_moments - (means * masses.T) @ means.T + _PRIOR_PRECISION * identity

    return minimize(loss_and_gradient, prior_mean, jac=True, hess=hessian, method="trust-exact").x
