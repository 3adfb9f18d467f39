"""A model of just one image's tags, learned by the weak learner from a few of its neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from segdask.core.types import Counts, Floats
from segdask.mining.mining_settings import Mining
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.weak_labels.constraints import Limits, constrain, outlying, tag_limits
from segdask.recognition.weak_labels.self_training import Axes, Sample, draw_superpixels, self_train

_SKETCHED_SUPERPIXELS = 160
_PART_SHARE = 0.15  # of its whole, the least that a part covers


class SampledFeatures(NamedTuple):
    """What is kept of a retrieved image: some of its superpixels, in no order."""

    points: NDArray[np.float16]
    areas: Floats
    outlying: Floats


class LabelSet(NamedTuple):
    """What is to be learned. Tags are numbered from 0 here. The class after the last is clutter."""

    tags: list[list[int]]  # of each image
    n_tags: int
    large: list[int]  # tags of the scene, which are learned first
    wholes: list[tuple[int, int]]  # a part, and what it is a part of
    objects: bool  # the collection's tags name an object or two, and leave most of an image unnamed


def sample_features(
    described: RegionFeatures, axes: Axes, rng: np.random.Generator
) -> SampledFeatures:
    superpixels, areas = draw_superpixels(described.layout.shares, _SKETCHED_SUPERPIXELS, rng)
    order = rng.permutation(len(superpixels))
    points = axes.superpixels(described.table.rows, described.layout.regions[:, superpixels[order]])
    return SampledFeatures(
        points[:, :-1].astype(np.float16),
        areas[order],
        outlying(described.superpixels)[superpixels[order]],
    )


def learn(
    samples_of_images: Sequence[SampledFeatures], label_set: LabelSet, settings: Mining
) -> Floats:
    """Return the weights from a superpixel's point to the logit of each tag, and of clutter."""
    learner, n_classes = settings.learner, label_set.n_tags + 1
    count, parts = (
        max(16, learner.superpixels // len(samples_of_images)),
        [part for part, _ in label_set.wholes],
    )

    # The collection's first axes serve its commonest images, so the training set gets axes of its own.
    rows = [one.points[:count].astype(np.float32) for one in samples_of_images]
    axes = Axes.of(
        np.concatenate([own[: 1 + count // 2] for own in rows]),
        learner.dimensions,
        seed=0,
        power=0.25,
    )
    points = np.split(axes.points(np.concatenate(rows)), np.cumsum(list(map(len, rows)))[:-1])
    has = np.zeros((len(samples_of_images), n_classes), bool)
    for row, tags in zip(has, label_set.tags, strict=True):
        row[tags] = True
    together = has.T.astype(np.float32) @ has / (has.sum(0, dtype=np.float32)[:, None] + 1)

    def samples(wanted: Counts) -> list[Sample]:
        learned, found = np.isin(np.arange(n_classes), wanted), []
        for one, own, tags in zip(samples_of_images, points, has, strict=True):
            limits = _limits(
                tags & learned, one.outlying[:count], label_set, settings, any(tags & ~learned)
            )
            # People leave tags out, so an image may also hold what its tags usually go with.
            limits.prior[:] += (
                settings.omissions * together[tags].max(0, initial=0) * (learned & ~tags)
            )
            found.append(Sample(own, one.areas[:count] / one.areas[:count].sum(), limits))
        return found

    final = samples(np.arange(label_set.n_tags))
    # Larger things are learned first. A small object is then unlikely where they are, and a part lies in its whole.
    first = (
        np.setdiff1d(np.arange(label_set.n_tags), parts)
        if parts
        else np.array(label_set.large, int)
    )
    if 0 < len(first) < label_set.n_tags:
        early = samples(first)
        weights = self_train(early, replace(learner, turns=max(1, learner.turns // 2)))[0]
        small = np.setdiff1d(np.arange(label_set.n_tags), [*label_set.large, *parts])
        for (own, areas, limits), (_, _, (prior, least)) in zip(early, final, strict=True):
            found = constrain(softmax(own @ weights), areas, limits)
            prior[:, small] *= 1 - 0.5 * found[:, label_set.large].sum(1, keepdims=True)
            for part, whole in label_set.wholes:
                prior[:, part] *= found[:, whole]
                least[part] = np.sign(least[part]) * _PART_SHARE * (areas @ found[:, whole])
    return axes.unfold(self_train(final, learner)[0])


def label(
    described: RegionFeatures,
    axes: Axes,
    weights: Floats,
    beliefs: Floats,
    label_set: LabelSet,
    settings: Mining,
) -> Floats:
    """Return each superpixel's probabilities, given how likely the image is to have each tag."""
    scores = softmax(axes.superpixels(described.table.rows, described.layout.regions) @ weights)
    prior, least = _limits(
        np.r_[beliefs, 0], outlying(described.superpixels), label_set, settings, False
    )
    return constrain(scores, described.layout.shares, Limits(prior, least * np.float32(0.5)))


def _limits(
    beliefs: np.ndarray, outer: Floats, label_set: LabelSet, settings: Mining, unlearned: bool
) -> Limits:
    """Clutter takes what no tag names, and the tags that are not being learned."""
    open_ended, learner = label_set.objects or unlearned, settings.learner
    free = (np.arange(len(beliefs)) == label_set.n_tags) & open_ended
    prior, least = tag_limits(
        beliefs.astype(np.float32), free, outer, learner.share, learner.centring * label_set.objects
    )
    prior[:, -1] = 1 if open_ended else settings.clutter
    return Limits(prior, least)
