"""Buildings from a camera and a laser scanner (thesis, section 9.1).

Boosted trees score each square block of the image by its orientograms. A block counts more where
the scanner's points lie on walls, and each region takes the mean of its blocks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from segdask.core.errors import LabelError, UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.imaging.resampling import overlaps
from segdask.core.names import find_background, plain_name
from segdask.core.numerics.graphs import sum_planes
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Positive, Seed, Settings, Share, Weight, suggest
from segdask.core.types import VOID, Bytes, Doubles, Floats, Mask, Partition, void_of
from segdask.features.scans.orientograms import BLOCK, describe_blocks
from segdask.features.scans.planes import View, view_of
from segdask.features.scans.points import KINDS
from segdask.recognition.classifiers.forest import Forest, boost, require_lightgbm
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.parts import Arrays, Part, flatten_parts
from segdask.recognition.prediction import Intermediates, Prediction
from segdask.recognition.recogniser import Evidence, LearnVocabularies, Recogniser
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.segmentation.intersections import Intersections

# All of these are chosen by hand.
# The trees are grown on a sample of this many blocks.
_MAX_BLOCKS = 100_000
# The odds of the target, whatever the training set's. At 1, equation 9.2 saturates and cannot rank.
_PRIOR_ODDS = 0.35
# A point's weight in its block is its depth to this power. The nearest count most, because the
# camera sees a tree though some beams pass through it to the wall behind.
_DEPTH_POWER = -4.0
# Each block starts with this many points of gain 1: one stray point says little, and none nothing.
_PRIOR_POINTS = 0.5


class Orientogram(Settings, frozen=True):
    target: str = "building"
    """The class to find. Of two classes that lack this one, the second is taken."""
    steepness: Positive = 1.0
    """The steepness α of the sigmoid in equations 9.2 and 9.3."""
    plane_gain: Weight = 3.0
    """The gain K of a block whose points all lie on walls. A block with no points has 1."""
    threshold: Share = 0.5
    """The confidence above which a superpixel is the target."""

    def find_target(self, classes: tuple[str, ...]) -> int:
        names = [plain_name(name) for name in classes]
        if plain_name(self.target) in names:
            return names.index(plain_name(self.target))
        if len(classes) == 2 and self.target == Orientogram().target:
            return 0 if find_background(classes) == 1 else 1
        advice = suggest(self.target, classes)
        raise UsageError(f"orientogram.target: there is no class {self.target!r}. {advice}")


class BuildingSettings(MethodSettings, frozen=True):
    method: ClassVar[str] = "orientogram"

    seed: Seed
    """It seeds every random choice in training."""
    orientogram: Orientogram
    """Which class is found, and how."""

    @property
    def uses_scans(self) -> bool:
        return True

    def require_extras(self) -> None:
        require_lightgbm()


class Blocks(NamedTuple):
    """A training image."""

    features: Floats  # (blocks, features)
    truth: Floats  # (blocks, 2) the share that is not the target, and the share that is


def label_blocks(target: int, picture: Picture, shape: Shape, mask: Mask) -> Blocks:
    grid = _grid(picture.shape)
    features = describe_blocks(picture).reshape(grid.n_regions, -1)
    binary_mask = np.where(mask == void_of(mask), VOID, mask == target).astype(np.uint8)
    areas = overlaps(grid, binary_mask)[:, :2]
    return Blocks(features, areas * np.float32(BLOCK**-2))


def learn_blocks(examples: Sequence[Blocks], seed: int) -> Forest:
    rng = np.random.default_rng(seed)
    blocks_per_image = math.ceil(_MAX_BLOCKS / len(examples))
    samples = []
    for features, truth in examples:
        drawn = rng.permutation(len(truth))[:blocks_per_image]
        samples.append(Blocks(features[drawn], truth[drawn]))
    features, truth = map(np.concatenate, zip(*samples, strict=True))
    reweighted = truth * [1, _PRIOR_ODDS] / (truth.mean(0) + 1e-6)
    weights = reweighted.sum(1)
    return boost(features, reweighted[:, 1] / (weights + 1e-9), weights)


@dataclass(frozen=True, eq=False, repr=False)
class BuildingRecogniser(Recogniser[BuildingSettings]):
    settings_type = BuildingSettings

    blocks: Forest

    @classmethod
    def usable_part(cls, extractor: FeatureExtractor) -> FeatureExtractor:
        return extractor.without_small_networks()

    @classmethod
    def preprocessing(
        cls,
        settings: BuildingSettings,
        classes: tuple[str, ...],
        learn_vocabularies: LearnVocabularies,
    ) -> Preprocessing:
        target = settings.orientogram.find_target(classes)
        rest = classes[1 - target] if len(classes) == 2 else "background"
        return Preprocessing(
            depends_on=[settings.extractor.max_pixels, target],
            describe=partial(label_blocks, target),
            restore=Blocks._make,
            classes=(rest, classes[target]),
        )

    @classmethod
    def fit(cls, settings: BuildingSettings, training: TrainingSet) -> Arrays:
        target = settings.orientogram.find_target(training.classes)
        if not training.presence[:, target].any():
            raise LabelError(f"{training.source}: no mask holds {training.classes[target]}.")
        forest = training.on_a_worker(learn_blocks, training.examples, settings.seed)
        return flatten_parts({"blocks": forest})

    @classmethod
    def part_types(cls, settings: BuildingSettings) -> dict[str, type[Part]]:
        return {"blocks": Forest}

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        settings = self.settings.orientogram
        view = view_of(picture)
        grid = _grid(picture.shape)
        with timed("segment"):
            intersections = self.settings.extractor.intersections(picture)
        with timed("classify"):
            features = describe_blocks(picture).reshape(grid.n_regions, -1)
            probabilities = self.blocks(features).clip(1e-4, 1 - 1e-4)
            odds = probabilities / (1 - probabilities)  # equation 9.1
            votes = 1 / (1 + np.exp(-settings.steepness * (odds - 1)))
            gains, kinds = _plane_evidence(view, grid, settings.plane_gain)
            # A term stops at 1, or a block on the edge of a façade would carry the sky beside it.
            fused_votes = np.minimum(gains * votes, 1)
            planes = np.array([votes, fused_votes], np.float32)[:, grid.labels]
            camera, fused = _mean_over_regions(planes, intersections)  # equations 9.2 and 9.3
        superpixels = intersections.superpixels
        labels = (fused > settings.threshold).astype(np.uint8)
        scores = _as_scores(fused, settings.threshold)
        workings = Intermediates(
            probabilities[grid.labels], camera[superpixels.labels], kinds[grid.labels]
        )
        return Prediction(self.classes, shape, superpixels, labels, scores, workings=workings)

    def may_change(self, settings: BuildingSettings) -> set[str]:
        is_same_target = settings.orientogram.target == self.settings.orientogram.target
        return {"orientogram"} if is_same_target else set()


def _grid(shape: Shape) -> Partition:
    """Return the blocks, numbered along the rows."""
    rows, columns = (np.arange(side, dtype=np.int32) // BLOCK for side in shape)
    n_rows = int(rows[-1]) + 1
    n_columns = int(columns[-1]) + 1
    return Partition(rows[:, None] * n_columns + columns, n_rows * n_columns)


def _mean_over_regions(planes: Floats, intersections: Intersections) -> Floats:
    """Return each plane's mean in each superpixel's regions, averaged over the partitions.

    The thesis does not define a block's weight wᵢ. Here it is the block's share of the region.
    """
    superpixels, regions, n_regions = intersections
    totals = []
    # The first column is each superpixel's area, and the others are its sums of the planes.
    for column in sum_planes(planes, *superpixels).T:
        totals.append(np.bincount(regions.ravel(), np.tile(column, len(regions)), n_regions))
    areas, *sums = totals
    return (np.array(sums) / areas)[:, regions].mean(1).astype(np.float32)


def _as_scores(confidence: Floats, threshold: float) -> Floats:
    """Return the two classes' probabilities, which keep their order and cross at the threshold."""
    against = np.maximum(2 * threshold - confidence, np.float32(0.1) * threshold)
    probabilities = confidence / (confidence + against + 1e-9)
    return np.column_stack([1 - probabilities, probabilities]).astype(np.float32)


def _plane_evidence(view: View | None, grid: Partition, gain: float) -> tuple[Doubles, Bytes]:
    """Return each block's gain k, and the commonest kind of its points, or void."""
    n_blocks = grid.n_regions
    if view is None:
        return np.ones(n_blocks), np.full(n_blocks, VOID, np.uint8)
    blocks = grid.labels[view.on(grid.labels.shape)]
    kinds, is_wall = view.classed
    codes = blocks * len(KINDS) + kinds[view.seen]
    counts = np.bincount(codes, minlength=n_blocks * len(KINDS)).reshape(n_blocks, len(KINDS))
    n_points = counts.sum(1)
    weights = view.depths**_DEPTH_POWER
    on_walls = np.bincount(blocks, weights * is_wall[view.seen], n_blocks)
    wall_shares = on_walls / (np.bincount(blocks, weights, n_blocks) + 1e-30)
    gains = (gain * np.sqrt(wall_shares) * n_points + _PRIOR_POINTS) / (n_points + _PRIOR_POINTS)
    return gains, np.where(n_points > 0, counts.argmax(1), VOID).astype(np.uint8)
