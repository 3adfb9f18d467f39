"""A model of just one image's tags, learned by self-training from a few of its neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from segdask.core.types import Counts, Floats
from segdask.mining.mining_settings import Mining
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.weak_labels.constraints import (
    Constraints,
    constrain,
    distance_from_centre,
    tag_constraints,
)
from segdask.recognition.weak_labels.self_training import Axes, Sample, draw_superpixels, self_train

# These constants are all chosen by hand.
_MOST_SAMPLED = 160  # superpixels that are kept of a retrieved image
_LEAST_USED = 16  # of those, however many images share the learner's budget
_PART_SHARE = 0.15  # of its whole, the least that a part covers
_SCENE_DISCOUNT = 0.5  # a small object loses this share of its prior where a tag of the scene lies
_QUERY_SLACK = np.float32(0.5)  # a query's tags are guesses, so each needs this share of its room


class SampledFeatures(NamedTuple):
    """What is kept of a retrieved image: some of its superpixels, in random order."""

    points: NDArray[np.float16]  # (superpixels, dimensions)
    areas: Floats  # the share of the frame that each stands for
    distance_from_centre: Floats  # 0 in the middle of the frame, and about 1 at its rim


class LabelSet(NamedTuple):
    """What is to be learned. Tags are numbered from 0 here. The class after the last is clutter."""

    tags: list[list[int]]  # of each image
    n_tags: int
    large: list[int]  # tags of the scene, which are learned first
    wholes: list[tuple[int, int]]  # a part, and what it is a part of
    objects: bool  # the collection's tags name an object or two, and leave most of an image unnamed

    @property
    def parts(self) -> list[int]:
        return [part for part, _ in self.wholes]


def sample_features(
    described: RegionFeatures, axes: Axes, rng: np.random.Generator
) -> SampledFeatures:
    """Return a sample of an image's superpixels, as points on the collection's axes."""
    superpixels, areas = draw_superpixels(described.layout.shares, _MOST_SAMPLED, rng)
    order = rng.permutation(len(superpixels))
    superpixels = superpixels[order]
    points = axes.superpixels(described.table.rows, described.layout.regions[:, superpixels])
    # The last column is all ones.
    kept = points[:, :-1].astype(np.float16)
    return SampledFeatures(
        kept, areas[order], distance_from_centre(described.superpixels)[superpixels]
    )


def learn(images: Sequence[SampledFeatures], label_set: LabelSet, settings: Mining) -> Floats:
    """Return the weights from a superpixel's point to the logit of each tag, and of clutter."""
    learner = settings.learner
    training = _MinedImages(images, label_set, settings)
    all_tags = np.arange(label_set.n_tags)
    samples = training.samples(all_tags)
    # Larger things are learned first, and narrow the search for the others.
    if label_set.parts:
        first_tags = np.setdiff1d(all_tags, label_set.parts)
    else:
        first_tags = np.array(label_set.large, int)
    if 0 < len(first_tags) < len(all_tags):
        first_samples = training.samples(first_tags)
        brief = replace(learner, iterations=max(1, learner.iterations // 2))
        first_weights, _ = self_train(first_samples, brief)
        for first, sample in zip(first_samples, samples, strict=True):
            found = constrain(softmax(first.points @ first_weights), first.areas, first.limits)
            _narrow_limits(sample, found, label_set)
    weights, _ = self_train(samples, learner)
    return training.axes.unfold(weights)


class _MinedImages:
    """One query's training images, on principal axes of their own.

    The collection's first axes serve its commonest images, which these need not be.
    """

    def __init__(
        self, images: Sequence[SampledFeatures], label_set: LabelSet, settings: Mining
    ) -> None:
        self.images = images
        self.label_set = label_set
        self.settings = settings
        self.n_each = max(_LEAST_USED, settings.learner.superpixels // len(images))

        rows = [image.points[: self.n_each].astype(np.float32) for image in images]
        half_of_rows = np.concatenate([own[: 1 + self.n_each // 2] for own in rows])
        self.axes = Axes.of(half_of_rows, settings.learner.dimensions, seed=0, power=0.25)
        ends = np.cumsum([len(own) for own in rows])
        self.points = np.split(self.axes.points(np.concatenate(rows)), ends[:-1])

        self.has_tag = np.zeros((len(images), label_set.n_tags + 1), bool)
        for row, tags in zip(self.has_tag, label_set.tags, strict=True):
            row[tags] = True
        n_together = self.has_tag.T.astype(np.float32) @ self.has_tag
        n_with_tag = self.has_tag.sum(0, dtype=np.float32)
        # Row i has the share of the images with tag i that have each other tag.
        self.cooccurrence = n_together / (n_with_tag[:, None] + 1)

    def samples(self, tags: Counts) -> list[Sample]:
        """Return each image's sample for learning just these tags."""
        is_learned = np.isin(np.arange(self.label_set.n_tags + 1), tags)
        samples = []
        for image, points, has_tag in zip(self.images, self.points, self.has_tag, strict=True):
            limits = _limits(
                has_tag & is_learned,
                image.distance_from_centre[: self.n_each],
                self.label_set,
                self.settings,
                has_other_tags=any(has_tag & ~is_learned),
            )
            # People leave tags out, so an image may also hold what its tags usually go with.
            usual = self.cooccurrence[has_tag].max(0, initial=0)
            limits.prior[:] += self.settings.omissions * usual * (is_learned & ~has_tag)
            areas = image.areas[: self.n_each]
            samples.append(Sample(points, areas / areas.sum(), limits))
        return samples


def _narrow_limits(sample: Sample, found: Floats, label_set: LabelSet) -> None:
    """Change a sample's limits in place, by where the larger things have been `found`.

    A small object is unlikely where the scene's tags lie, and a part lies in its whole.
    """
    prior, least = sample.limits
    small = np.setdiff1d(np.arange(label_set.n_tags), [*label_set.large, *label_set.parts])
    in_scene = found[:, label_set.large].sum(1, keepdims=True)
    prior[:, small] *= 1 - _SCENE_DISCOUNT * in_scene
    for part, whole in label_set.wholes:
        prior[:, part] *= found[:, whole]
        # The sign leaves an image without the part at 0.
        least[part] = np.sign(least[part]) * _PART_SHARE * (sample.areas @ found[:, whole])


def label(
    described: RegionFeatures,
    axes: Axes,
    weights: Floats,
    beliefs: Floats,
    label_set: LabelSet,
    settings: Mining,
) -> Floats:
    """Return each superpixel's probabilities, given how likely the image is to have each tag."""
    points = axes.superpixels(described.table.rows, described.layout.regions)
    scores = softmax(points @ weights)
    with_clutter = np.r_[beliefs, 0]
    off_centre = distance_from_centre(described.superpixels)
    prior, least = _limits(with_clutter, off_centre, label_set, settings, has_other_tags=False)
    return constrain(scores, described.layout.shares, Constraints(prior, least * _QUERY_SLACK))


def _limits(
    beliefs: np.ndarray,
    off_centre: Floats,
    label_set: LabelSet,
    settings: Mining,
    has_other_tags: bool,
) -> Constraints:
    """Return one image's limits. Clutter takes what no tag names, and tags not being learned."""
    expects_clutter = label_set.objects or has_other_tags
    needs_no_tag = np.zeros(len(beliefs), bool)
    needs_no_tag[label_set.n_tags] = expects_clutter
    centring = settings.learner.centring if label_set.objects else 0.0
    prior, least = tag_constraints(
        beliefs.astype(np.float32), needs_no_tag, off_centre, settings.learner.share, centring
    )
    prior[:, -1] = 1 if expects_clutter else settings.clutter
    return Constraints(prior, least)
