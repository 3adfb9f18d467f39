"""Pseudo-labels for the training images that have only tags or boxes."""

from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from segdask.core.numerics.nearest import project
from segdask.core.types import Counts, Doubles, Floats, mask_type
from segdask.features.colours import colour_likelihoods
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.examples import Example, sample_rows
from segdask.recognition.weak_labels.constraints import Constraints, WeakLabels, constrain
from segdask.recognition.weak_labels.label_noise import learn_label_noise
from segdask.recognition.weak_labels.self_training import (
    Axes,
    Sample,
    SelfTraining,
    draw_superpixels,
    self_train,
)

# All of these are chosen by hand.
# Self-training takes between so many superpixels of each image in its sample.
_MIN_SUPERPIXELS_PER_IMAGE = 32
_MAX_SUPERPIXELS_PER_IMAGE = 160
# The principal axes are found from so many rows of so many images.
_AXES_ROWS = 4096
_AXES_IMAGES = 128
# Label noise is learned from at most this many images, as its memory grows with their square.
_MAX_COMPARED_IMAGES = 1200
# In an image with boxes, its own colours are modelled this many times, and weigh this much.
_COLOUR_ITERATIONS = 3
_COLOUR_WEIGHT = np.float32(1.5)
# A superpixel's pseudo-label holds the classes that are likelier than this.
_MIN_PROBABILITY = 0.2


class _DrawnImage(NamedTuple):
    """What self-training needs of one image, so that the image is read only once."""

    superpixels: Counts  # those that were drawn
    points: Floats  # theirs
    areas: Floats  # the share of the frame that each of them stands for
    shares: Floats  # of every superpixel
    labels: WeakLabels | Constraints  # the latter, if the image has a mask
    vector: Floats  # of the whole image


class PseudoLabelled(Sequence[Example]):
    """Examples in which pseudo-labels stand in for the masks that are missing.

    Making it runs self-training on a sample. An example is then labelled when it is asked for.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        presence: NDArray[np.bool_],
        unmarked: NDArray[np.bool_],
        settings: SelfTraining,
        seed: int,
    ) -> None:
        self._examples = examples
        self._presence = presence
        self._unmarked = unmarked
        self._settings = settings
        rng = np.random.default_rng(seed)
        rows = sample_rows(examples, _AXES_IMAGES, _AXES_ROWS, rng)
        self._axes = Axes.of(rows, settings.dimensions, seed)
        del rows  # before the images are read

        n_images = max(1, settings.superpixels // _MIN_SUPERPIXELS_PER_IMAGE)
        chosen = _stratified_order(presence, rng)[:n_images]
        count = min(_MAX_SUPERPIXELS_PER_IMAGE, settings.superpixels // len(chosen))
        drawn = [self._draw(examples[i], count, rng) for i in chosen]

        compared = chosen[:_MAX_COMPARED_IMAGES]
        vectors = np.array([image.vector for image in drawn[:_MAX_COMPARED_IMAGES]])
        self._label_noise, predictions = learn_label_noise(vectors, presence[compared])
        self._predicted_tags = dict(zip(compared.tolist(), predictions, strict=True))

        samples = [self._sample(i, image) for i, image in zip(chosen, drawn, strict=True)]
        weights, class_areas = self_train(samples, settings, seed)
        self._weights, self._bias = np.split(self._axes.unfold(weights), [-1])
        self.class_areas: Doubles = class_areas

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...

    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...

    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        example = self._examples[index]
        if example.weak_labels is None:
            return example
        scores = self._label(index, example, example.weak_labels)
        is_likely = scores > _MIN_PROBABILITY
        classes = np.flatnonzero(is_likely.any(0)).astype(mask_type(scores.shape[1]))
        truth = np.where(is_likely, scores, 0)[:, classes] * example.layout.areas[:, None]
        truth *= example.weak_labels.known[:, None]
        return example._replace(classes=classes, truth=truth)

    def _draw(self, example: Example, count: int, rng: np.random.Generator) -> _DrawnImage:
        layout = example.layout
        labels: WeakLabels | Constraints
        if example.weak_labels is None:
            labels = _mask_limits(example.superpixel_truth(self._presence.shape[1]))
            usable_areas = layout.shares
        else:
            labels = example.weak_labels
            usable_areas = layout.shares * np.maximum(labels.known, 1e-6)
        superpixels, areas = draw_superpixels(usable_areas, count, rng)
        points = self._axes.superpixels(example.table().rows, layout.regions[:, superpixels])
        return _DrawnImage(superpixels, points, areas, layout.shares, labels, self._vector(example))

    def _sample(self, index: int, image: _DrawnImage) -> Sample:
        if isinstance(image.labels, WeakLabels):
            prior, least = self._limits(index, image.labels, image.shares, image.vector)
        else:
            prior, least = image.labels
        return Sample(image.points, image.areas, Constraints(prior[image.superpixels], least))

    def _label(self, index: int, example: Example, weak_labels: WeakLabels) -> Floats:
        """Return each superpixel's probabilities, under the image's tags and boxes."""
        layout = example.layout
        limits = self._limits(index, weak_labels, layout.shares, self._vector(example))
        region_logits = (example.codes @ self._weights) * example.scales[:, None] + self._bias
        logits = region_logits[layout.regions].mean(0)
        scores = constrain(softmax(logits), layout.shares, limits)
        if len(weak_labels.boxed):
            # As GrabCut does, alternate with a model of just this image's colours.
            for _ in range(_COLOUR_ITERATIONS):
                colour_logits = _COLOUR_WEIGHT * colour_likelihoods(layout.colours, scores)
                scores = constrain(softmax(logits / 2 + colour_logits), layout.shares, limits)
        return scores

    def _vector(self, example: Example) -> Floats:
        """Return the mean of an image's regions, by their area, along the principal axes."""
        regions = example.layout.regions
        areas = np.bincount(regions.ravel(), np.tile(example.layout.shares, len(regions)))
        weights = areas * example.scales / len(regions)
        mean_row = weights.astype(np.float32) @ example.codes
        return project(mean_row, self._axes.mean, self._axes.projection)

    def _limits(
        self, index: int, weak_labels: WeakLabels, areas: Floats, vector: Floats
    ) -> Constraints:
        settings = self._settings
        beliefs = None
        if settings.label_noise and weak_labels.tagged:
            predictions = self._predicted_tags.get(index)
            if predictions is None:
                predictions = self._label_noise.predict(vector)
            beliefs = self._label_noise.beliefs(predictions, self._presence[index])
        return weak_labels.limits(areas, self._unmarked, settings.share, settings.centring, beliefs)


def _mask_limits(truth: Floats) -> Constraints:
    """Allow each superpixel only the class that has most of its labelled pixels, if one does."""
    is_majority = truth > truth.sum(1, keepdims=True) / 2
    return Constraints(is_majority.astype(np.float32), np.zeros(truth.shape[1], np.float32))


def _stratified_order(presence: NDArray[np.bool_], rng: np.random.Generator) -> Counts:
    """Return the images in random order: each class's first, then each one's second, and so on."""
    order = rng.permutation(len(presence))
    # The last column gives a rank to the images that hold no class.
    holds = np.column_stack([presence[order], np.ones(len(order), bool)])
    ranks = np.where(holds, holds.cumsum(0, np.int32), len(order)).min(1)
    return order[np.argsort(ranks, kind="stable")]
