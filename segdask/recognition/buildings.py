"""Buildings from a camera and a laser scanner (thesis, section 9.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from segdask.core.errors import LabelError, UsageError
from segdask.core.graphs import sum_planes
from segdask.core.names import find_background, plain_name
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.resampling import overlaps
from segdask.core.settings import Positive, Seed, Settings, Share, Weight, suggest
from segdask.core.stopwatch import timed
from segdask.core.types import VOID, Bytes, Doubles, Floats, Mask, Partition, void_of
from segdask.features.scans.orientograms import BLOCK, describe_blocks
from segdask.features.scans.planes import View, view_of
from segdask.features.scans.points import KINDS
from segdask.recognition.classifiers.forest import Forest, boost, require_lightgbm
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.parts import Arrays, Part, flatten_parts
from segdask.recognition.prediction import Prediction, Workings
from segdask.recognition.recogniser import Evidence, LearnVocabularies, Recogniser
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.segmentation.intersections import intersect

_MAX_BLOCKS = 100_000
_PRIOR_ODDS = 0.35  # of the target, whatever the training set's; at 1, equation 9.2 saturates and no longer ranks


class Orientogram(Settings, frozen=True):
    target: str = "building"
    """The class to find; of two classes that lack this one, the second."""
    steepness: Positive = 1.0
    """α of equations 9.2 and 9.3."""
    plane_gain: Weight = 3.0
    """K of a block whose points all lie on walls; a block with no points has 1."""
    threshold: Share = 0.5

    def find_target(self, classes: tuple[str, ...]) -> int:
        if plain_name(self.target) in (keys := [plain_name(name) for name in classes]):
            return keys.index(plain_name(self.target))
        if len(classes) == 2 and self.target == Orientogram().target:
            return 0 if find_background(classes) == 1 else 1
        raise UsageError(
            f"orientogram.target: there is no class {self.target!r}. {suggest(self.target, classes)}"
        )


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

    features: Floats
    truth: Floats  # (blocks, 2) the share that is not the target, and that is


def label_blocks(target: int, picture: Picture, shape: Shape, mask: Mask) -> Blocks:
    features, grid = describe_blocks(picture), _grid(picture.shape)
    areas = overlaps(grid, np.where(mask == void_of(mask), VOID, mask == target).astype(np.uint8))[
        :, :2
    ]
    return Blocks(features.reshape(grid.n_regions, -1), areas * np.float32(BLOCK**-2))


def learn_blocks(examples: Sequence[Blocks], seed: int) -> Forest:
    rng, count, drawn = np.random.default_rng(seed), -(-_MAX_BLOCKS // len(examples)), []
    for features, truth in examples:
        some = rng.permutation(len(truth))[:count]
        drawn.append((features[some], truth[some]))
    features, truth = map(np.concatenate, zip(*drawn, strict=True))
    truth = truth * [1, _PRIOR_ODDS] / (truth.mean(0) + 1e-6)
    return boost(features, truth[:, 1] / (truth.sum(1) + 1e-9), truth.sum(1))


@dataclass(frozen=True, eq=False, repr=False)
class BuildingRecogniser(Recogniser[BuildingSettings]):
    settings_type = BuildingSettings

    blocks: Forest

    @classmethod
    def preprocessing(
        cls,
        settings: BuildingSettings,
        classes: tuple[str, ...],
        learn_vocabularies: LearnVocabularies,
    ) -> Preprocessing:
        target = settings.orientogram.find_target(classes)
        own = classes[1 - target] if len(classes) == 2 else "background", classes[target]
        return Preprocessing(
            [settings.extractor.max_pixels, target],
            partial(label_blocks, target),
            Blocks._make,
            own,
        )

    @classmethod
    def fit(cls, settings: BuildingSettings, training: TrainingSet) -> Arrays:
        if not training.presence[
            :, target := settings.orientogram.find_target(training.classes)
        ].any():
            raise LabelError(f"{training.source}: no mask holds {training.classes[target]}.")
        return flatten_parts(
            {"blocks": training.on_a_worker(learn_blocks, training.examples, settings.seed)}
        )

    @classmethod
    def part_types(cls, settings: BuildingSettings) -> dict[str, type[Part]]:
        return {"blocks": Forest}

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        settings, view, grid = self.settings.orientogram, view_of(picture), _grid(picture.shape)
        with timed("segment"):
            partitions = [
                p
                for segmenter in self.settings.extractor.segmenters
                for p in segmenter.partitions(picture)
            ]
            superpixels, regions, n_regions = intersect(partitions)
        with timed("classify"):
            sure = self.blocks(describe_blocks(picture).reshape(grid.n_regions, -1)).clip(
                1e-4, 1 - 1e-4
            )
            odds = sure / (1 - sure)  # equation 9.1
            votes = 1 / (1 + np.exp(-settings.steepness * (odds - 1)))
            gains, kinds = _plane_evidence(view, grid, settings.plane_gain)
            # Equations 9.2 and 9.3. The thesis does not define wᵢ; here it is the share of block i in the region.
            # A term stops at 1, or a block on the edge of a façade would carry the sky beside it.
            sums = sum_planes(
                np.array([votes, np.minimum(gains * votes, 1)], np.float32)[:, grid.labels],
                *superpixels,
            )
            totals = np.array(
                [np.bincount(regions.ravel(), np.tile(s, len(regions)), n_regions) for s in sums.T]
            )
            alone, fused = (totals[1:] / totals[0])[:, regions].mean(1).astype(np.float32)
        chances = fused / (
            fused
            + np.maximum(2 * settings.threshold - fused, np.float32(0.1) * settings.threshold)
            + 1e-9
        )
        scores = np.column_stack([1 - chances, chances]).astype(np.float32)
        workings = Workings(sure[grid.labels], alone[superpixels.labels], kinds[grid.labels])
        return Prediction(
            self.classes,
            shape,
            superpixels,
            (fused > settings.threshold).astype(np.uint8),
            scores,
            workings=workings,
        )

    def may_change(self, settings: BuildingSettings) -> set[str]:
        own = self.settings.orientogram
        return {"orientogram"} if replace(own, target=settings.orientogram.target) == own else set()


def _grid(shape: Shape) -> Partition:
    ys, xs = (np.arange(side, dtype=np.int32) // BLOCK for side in shape)
    return Partition(ys[:, None] * (xs[-1] + 1) + xs, int((ys[-1] + 1) * (xs[-1] + 1)))


def _plane_evidence(view: View | None, grid: Partition, gain: float) -> tuple[Doubles, Bytes]:
    """Return each block's k, and the commonest kind of its points, or void."""
    if view is None:
        return np.ones(grid.n_regions), np.full(grid.n_regions, VOID, np.uint8)
    owners, (kinds, walls) = grid.labels[view.on(grid.labels.shape)], view.classed
    counts = np.bincount(
        owners * len(KINDS) + kinds[view.seen], minlength=grid.n_regions * len(KINDS)
    ).reshape(-1, len(KINDS))
    # The nearest points count most: the camera sees the tree, though some beams pass through it to the wall.
    weights = view.depths**-4.0
    shares = np.bincount(owners, weights * walls[view.seen], grid.n_regions) / (
        np.bincount(owners, weights, grid.n_regions) + 1e-30
    )
    # Half a point's worth of doubt: one stray point says little, and none says nothing.
    gains = (gain * np.sqrt(shares) * counts.sum(1) + 0.5) / (counts.sum(1) + 0.5)
    return gains, np.where(counts.any(1), counts.argmax(1), VOID).astype(np.uint8)
