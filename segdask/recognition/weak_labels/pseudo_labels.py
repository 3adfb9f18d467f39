"""Training images with only tags or boxes, labelled by a teacher for the supervised recogniser to learn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Floats, mask_type
from segdask.features.colours import colour_likelihoods
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.examples import Example, sample_rows
from segdask.recognition.weak_labels.constraints import Limits, constrain
from segdask.recognition.weak_labels.label_noise import learn_label_noise
from segdask.recognition.weak_labels.self_training import (
    Axes,
    Sample,
    SelfTraining,
    draw_superpixels,
    self_train,
)

_SUPERPIXELS_PER_IMAGE = 32, 160  # least and most, in the sample
_AXES_ROWS, _AXES_IMAGES = 4096, 128
_MOST_COMPARED = (
    1200  # images that the doubt of tags is learned from; its memory goes as their square
)


class PseudoLabelled(Sequence[Example]):
    """Examples in which a teacher's labels stand in for the masks that are missing."""

    def __init__(
        self,
        examples: Sequence[Example],
        presence: NDArray[np.bool_],
        unmarked: NDArray[np.bool_],
        settings: SelfTraining,
        seed: int,
    ) -> None:
        self.examples, self.unmarked, self.settings, rng = (
            examples,
            unmarked,
            settings,
            np.random.default_rng(seed),
        )
        self.axes = Axes.of(
            sample_rows(examples, _AXES_IMAGES, _AXES_ROWS, rng), settings.dimensions, seed
        )
        chosen = _spread(presence, rng)[: max(1, settings.superpixels // _SUPERPIXELS_PER_IMAGE[0])]
        count, drawn, descriptions = (
            min(_SUPERPIXELS_PER_IMAGE[1], settings.superpixels // len(chosen)),
            [],
            [],
        )
        for example in map(examples.__getitem__, chosen):
            known = example.weak_labels.known if example.weak_labels else np.float32(1)
            superpixels, areas = draw_superpixels(
                example.layout.shares * np.maximum(known, 1e-6), count, rng
            )
            points = self.axes.superpixels(
                example.table().rows, example.layout.regions[:, superpixels]
            )
            masked = (
                None
                if example.weak_labels
                else _mask_limits(example.superpixel_truth(presence.shape[1]))
            )
            drawn.append(
                (points, areas, superpixels, example.layout.shares, example.weak_labels, masked)
            )
            descriptions.append(self._describe(example))
        compared = chosen[:_MOST_COMPARED]
        self.doubt, predictions = learn_label_noise(
            np.array(descriptions[:_MOST_COMPARED]), presence[compared]
        )
        self.presence, self.predictions, samples = (
            presence,
            dict(zip(compared.tolist(), predictions, strict=True)),
            [],
        )
        for i, extractor, (points, areas, superpixels, shares, weak_labels, masked) in zip(
            chosen, descriptions, drawn, strict=True
        ):
            prior, least = masked or self._limits(weak_labels, shares, i, extractor)
            samples.append(Sample(points, areas, Limits(prior[superpixels], least)))
        weights, self.class_areas = self_train(samples, settings, seed)
        self.weights, self.bias = np.split(self.axes.unfold(weights), [-1])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Any) -> Any:
        if (example := self.examples[index]).weak_labels is None:
            return example
        layout, logits = (
            example.layout,
            (example.codes @ self.weights) * example.scales[:, None] + self.bias,
        )
        limits = self._limits(example.weak_labels, layout.shares, index, self._describe(example))
        logits = logits[layout.regions].mean(0)
        scores = constrain(softmax(logits), layout.shares, limits)
        for _ in range(
            3 if len(example.weak_labels.boxed) else 0
        ):  # as GrabCut does, with the colours of just this image
            scores = constrain(
                softmax(logits / 2 + np.float32(1.5) * colour_likelihoods(layout.colours, scores)),
                layout.shares,
                limits,
            )
        classes = np.flatnonzero(scores.max(0) > 0.2).astype(mask_type(scores.shape[1]))
        truth = np.where(scores > 0.2, scores, 0)[:, classes] * layout.places[:, :1]
        truth *= example.weak_labels.known[:, None]
        return example._replace(classes=classes, truth=truth)

    def _describe(self, example: Example) -> Floats:
        shares, (regions, scales) = example.layout.shares, (example.layout.regions, example.scales)
        weights = (
            np.bincount(regions.ravel(), np.tile(shares, len(regions))) * scales / len(regions)
        )
        return (weights.astype(np.float32) @ example.codes - self.axes.mean) @ self.axes.projection

    def _limits(self, weak_labels: Any, areas: Floats, index: int, extractor: Floats) -> Limits:
        settings, beliefs = self.settings, None
        if settings.doubt and weak_labels.tagged:
            predictions = (
                self.predictions[index]
                if index in self.predictions
                else self.doubt.predict(extractor)
            )
            beliefs = self.doubt.beliefs(predictions, self.presence[index])
        return weak_labels.limits(areas, self.unmarked, settings.share, settings.centring, beliefs)


def _mask_limits(truth: Floats) -> Limits:
    return Limits(
        np.float32(1) * (truth > truth.sum(1, keepdims=True) / 2),
        np.zeros(truth.shape[1], np.float32),
    )


def _spread(presence: NDArray[np.bool_], rng: np.random.Generator) -> Counts:
    """Return the images in the order to sample them: each class's first, then each class's second, and so on."""
    order = rng.permutation(len(presence))
    held = np.column_stack([presence[order], np.ones(len(order), bool)])
    ranks = np.where(held, held.cumsum(0, np.int32), len(order)).min(1)
    return order[np.argsort(ranks, kind="stable")]
