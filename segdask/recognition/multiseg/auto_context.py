"""A second pass that reads the first pass's scores as context, and calibrates them.

Each class's logit at a superpixel is a weighted sum of cues, with one set of weights for all classes: a dozen numbers, which
a few images can fix. They are learned from images that the first pass has not seen.
"""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from segdask.core.jit import kernel
from segdask.core.settings import Count, Settings, Share
from segdask.core.types import Doubles, Floats, Labels
from segdask.recognition.classifiers.classifier import NEVER, softmax
from segdask.recognition.feature_extraction import Layout

STORED_NAME = "refiner"  # of the part, in model files
_MAX_VALUES = 2**18  # superpixels times classes, in the sample that the weights are learned from
_PULL = 0.5  # towards the first pass, in images' worth of evidence


class AutoContext(Settings, frozen=True):
    folds: Annotated[int, Meta(ge=0, le=4)] = 1
    """Quarters of the images to hold out, in turn; 0 for no second pass."""
    max_images: Count = 400
    """Held out, in all."""
    balance: Share = 0.3
    """0 aims at global accuracy, 1 at class-average accuracy."""


class AutoContextModel(NamedTuple):
    weights: Floats  # (cues,)
    together: Floats  # (classes, classes): the share of the images with the row's class that have the column's
    frequencies: Floats  # (classes,) of the training pixels

    def __call__(self, votes: Floats, layout: Layout) -> Floats:
        """Return each superpixel's probabilities, given its regions' in each partition: (partitions, superpixels, classes)."""
        return softmax(self.logits(self.cues(votes, layout)))

    def logits(self, cues: Floats) -> Floats:
        return np.where(
            self.frequencies > 0, np.tensordot(self.weights, cues, 1), np.float32(NEVER)
        )

    def cues(self, votes: Floats, layout: Layout) -> Floats:
        """Return the log of each cue, (cues, superpixels, classes). The first is the first pass's own answer."""
        mean, graph, areas = votes.mean(0), layout.graph, layout.places[:, 0]
        weakness = np.exp(
            -2 * graph.strength / graph.length / (graph.strength.sum() + 1e-6) * graph.length.sum()
        )
        # The scores of the image's other superpixels of the same colours: a colour model of just this image.
        colours = layout.colours.astype(np.float32)
        mixes = colours / np.maximum(colours.sum(1, keepdims=True), 1)
        own = 0.8 * (mixes * colours).sum(1, keepdims=True)
        alike = mixes @ (colours.T @ mean) + (1 - own) * mean
        best = np.square(mean.max(0))
        company = (best @ self.together - best * self.together.diagonal() + 0.01) / (
            best.sum() - best + 0.01
        )
        cues = [
            mean,
            *votes,
            _around(mean, graph.pairs, graph.length * weakness),
            _around(mean, graph.pairs, graph.length),
            np.maximum(alike, 0) / alike.sum(1, keepdims=True),
            *(areas @ mean / areas.sum(), mean.max(0), company + 0.02, self.frequencies),
        ]
        logs = np.empty((len(cues), *mean.shape), np.float32)
        for target, cue in zip(logs, cues, strict=True):
            target[:] = np.log(cue.astype(np.float32, copy=False) + np.float32(1e-3))
        return logs


def _around(scores: Floats, pairs: Labels, weights: Floats) -> Floats:
    sums = _sum_neighbours(np.ascontiguousarray(scores), pairs, weights) + np.float32(1e-6) * scores
    return sums / sums.sum(1, keepdims=True)


@kernel
def _sum_neighbours(scores: Floats, pairs: Labels, weights: Floats) -> Floats:
    sums = np.zeros(scores.shape, np.float32)
    for side in range(2):
        for e in range(len(pairs)):
            target, source, weight = sums[pairs[e, side]], scores[pairs[e, 1 - side]], weights[e]
            for c in range(len(source)):
                target[c] += source[c] * weight
    return sums


class HeldOutImage(NamedTuple):
    votes: Floats
    layout: Layout
    truth: Floats


def learn_auto_context(
    settings: AutoContext,
    held_out: Iterable[HeldOutImage],
    n_held_out: int,
    presence: np.ndarray,
    class_areas: Doubles,
) -> AutoContextModel:
    """Learn from each held-out image's votes, layout and true areas. `presence` has a row for every image."""
    counts, rng = presence.T.astype(np.float32) @ presence, np.random.default_rng(0)

    def refiner(weights: np.ndarray, counts: Floats) -> AutoContextModel:
        return AutoContextModel(
            weights.astype(np.float32),
            counts / (counts.diagonal()[:, None] + 1),
            class_areas.astype(np.float32),
        )

    all_cues, all_truth = [], []
    for votes, layout, truth in held_out:
        # Its own classes must not count as having been seen together.
        cues = refiner(
            np.zeros(0), np.maximum(counts - np.outer(truth.any(0), truth.any(0)), 0)
        ).cues(votes, layout)
        truth = (
            truth / layout.places[:, 0].sum() * np.maximum(class_areas, 1e-4) ** -settings.balance
        )
        labelled = np.flatnonzero(truth.any(1))
        some = rng.permutation(labelled)[: max(8, _MAX_VALUES // (n_held_out * len(class_areas)))]
        all_cues.append(cues[:, some])
        all_truth.append(truth[some] * (len(labelled) / max(1, len(some))))
    cues, truth = np.concatenate(all_cues, axis=1), np.concatenate(all_truth)
    return refiner(
        _newton(cues, truth * (n_held_out / max(truth.sum(), 1e-9)), class_areas > 0), counts
    )


def _newton(cues: Floats, truth: Doubles, possible: np.ndarray) -> Doubles:
    """Return the weights under which the truth is likeliest."""
    cues, truth, start = cues[..., possible], truth[:, possible], np.eye(len(cues))[0]
    flat, masses = cues.reshape(len(cues), -1).astype(np.float64), truth.sum(1, keepdims=True)

    def evaluate(weights: Doubles) -> tuple[float, Doubles]:
        found = softmax((weights @ flat).reshape(truth.shape))
        return _PULL * np.square(weights - start).sum() / 2 - (truth * np.log(found)).sum(), found

    weights, (loss, found) = start, evaluate(start)
    for _ in range(6):
        means = np.einsum("fnc,nc->fn", cues, found)
        hessian = (
            (flat * (masses * found).ravel()) @ flat.T
            - (means * masses.T) @ means.T
            + _PULL * np.eye(len(cues))
        )
        step = np.linalg.solve(
            hessian, flat @ (masses * found - truth).ravel() + _PULL * (weights - start)
        )
        for share in (1, 0.3, 0.1):
            if (trial := evaluate(weights - share * step))[0] < loss:
                weights, (loss, found) = weights - share * step, trial
                break
    return weights
