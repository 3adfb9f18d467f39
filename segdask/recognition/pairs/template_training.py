"""Learning a template from jittered crops of the objects, and from hard negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.types import Doubles, Floats
from segdask.features.hog import describe_cells
from segdask.recognition.pairs.dictionary import Scene
from segdask.recognition.pairs.poses import (
    FLIP,
    LOG_SIDES,
    crop,
    distances,
    log_sides_at,
    step_between,
    take_step,
)
from segdask.recognition.pairs.pyramid import CellGrid, Pyramid
from segdask.recognition.pairs.template import (
    COARSE_CELLS,
    COARSE_REACH,
    FINE_CELLS,
    FINE_REACH,
    SHAPE_POINTS,
    Template,
    apply_linear,
    size_range,
)

# These constants are all chosen by hand.
# The deviations of a random step from a true pose: in x, y, log width, log height and angle.
_WIDE_JITTER = np.array([0.07, 0.07, 0.11, 0.11, 0.11])
_NARROW_JITTER = np.array([0.02, 0.02, 0.035, 0.035, 0.035])
_N_JITTERED = 900
_N_NEGATIVES = 2500  # at random, and then about as many hard ones
_MISS_DISTANCE = 0.8  # a pose farther than this from every object is a negative
_SMALLEST_NEGATIVE = 0.45  # as a share of the usual size
# The penalties of `ridge`, for each of the template's maps.
_COARSE_PENALTY = 2.0
_STEP_PENALTY = 3.0
_JUDGE_PENALTY = 4.0
_SHAPE_PENALTY = 2.0


def learn_template(
    scenes: Sequence[Scene], size: Doubles, max_angle: float, rng: np.random.Generator
) -> Template:
    """Learn the template of an object whose usual log sides are `size`."""
    coarse_grid = _grid_of(COARSE_CELLS, size)
    fine_grid = _grid_of(FINE_CELLS, size)
    crops = _Crops(scenes, size, rng)
    negatives = crops.negatives(coarse_grid, COARSE_REACH)
    positives = crops.jittered(_WIDE_JITTER / 2, coarse_grid, COARSE_REACH, usual_aspect=True)
    wide = crops.jittered(_WIDE_JITTER, fine_grid, FINE_REACH, usual_aspect=True)
    narrow = crops.jittered(_NARROW_JITTER, fine_grid, FINE_REACH, usual_aspect=False)

    # The small steps and the shape have the same rows, so one regression gives both.
    both = ridge(narrow.features, np.hstack([narrow.steps, narrow.masks]), _SHAPE_PENALTY)
    small_steps, shape = np.hsplit(both, [narrow.steps.shape[1]])
    large_steps = ridge(wide.features, wide.steps, _STEP_PENALTY)
    draft = Template(
        size,
        grids=np.array([coarse_grid, fine_grid], np.int64),
        coarse=_fit_svm(positives.features, negatives, _COARSE_PENALTY),
        steps=np.array([large_steps, small_steps]),
        # Any map will do for now: the search for hard negatives keeps every pose.
        judge=both[:, :1],
        shape=shape.copy(),
    )
    hard_coarse, hard_fine = _hard_negatives(draft, coarse_grid, crops, max_angle)
    return draft._replace(
        coarse=_fit_svm(positives.features, np.vstack([negatives, *hard_coarse]), _COARSE_PENALTY),
        judge=_fit_svm(narrow.features, np.vstack(hard_fine), _JUDGE_PENALTY),
    )


def face_one_way(scenes: Sequence[Scene]) -> None:
    """Mark as mirrored, in place, the poses of objects that look more like the others that way."""
    poses = []
    differences = []
    for scene in scenes:
        for pose in scene.poses:
            pyramid = Pyramid(scene.grey)
            mirrored = pose.copy()
            mirrored[FLIP] *= -1
            difference = pyramid.hog(pose, (8, 8), 1.1) - pyramid.hog(mirrored, (8, 8), 1.1)
            poses.append(pose)
            differences.append(difference.ravel())
    # The first singular vector of the differences tells the two directions apart.
    sides = np.linalg.svd(np.array(differences), full_matrices=False)[0][:, 0]
    signs = np.sign(sides + 1e-12)
    majority = np.sign(signs.sum() + 0.5)
    for pose, sign in zip(poses, signs, strict=True):
        pose[FLIP] = sign * majority


def _grid_of(n_cells: int, size: Doubles) -> CellGrid:
    """Return a grid of about so many cells, with the object's aspect."""
    root_of_aspect = np.exp((size[0] - size[1]) / 2)
    sides = np.array([n_cells**0.5 / root_of_aspect, n_cells**0.5 * root_of_aspect])
    n_rows, n_columns = sides.round().clip(2, 60).astype(int).tolist()
    return n_rows, n_columns


class _Jittered(NamedTuple):
    """Crops near true poses, a row for each."""

    features: Floats
    steps: Floats  # back to the true pose
    masks: Floats


class _Crops:
    """Draws random crops from the training images."""

    def __init__(self, scenes: Sequence[Scene], size: Doubles, rng: np.random.Generator) -> None:
        self.scenes = scenes
        self.size = size
        self.rng = rng
        self.pyramids = [Pyramid(scene.grey) for scene in scenes]
        self.objects = [
            (i, instance) for i, scene in enumerate(scenes) for instance in range(len(scene.poses))
        ]

    def negatives(self, grid: CellGrid, reach: float) -> Floats:
        """Return the features at random poses that miss the objects."""
        rows = []
        for i, pose in self._anywhere(_N_NEGATIVES):
            if _misses(self.scenes[i], pose[None])[0]:
                rows.append(self.pyramids[i].hog(pose, grid, reach).ravel())
        return np.array(rows)

    def jittered(
        self, deviations: Doubles, grid: CellGrid, reach: float, usual_aspect: bool
    ) -> _Jittered:
        """Return crops near the objects' poses, or near poses with the usual aspect.

        Three in four are laid on another background, so that what is usually around an object is
        not taken for it.
        """
        mask_shape = (SHAPE_POINTS * grid[0], SHAPE_POINTS * grid[1])
        features = []
        steps = []
        masks = []
        for draw, (other, elsewhere) in enumerate(self._anywhere(_N_JITTERED)):
            i, instance = self.objects[draw * len(self.objects) // _N_JITTERED]
            truth = self.scenes[i].poses[instance]
            mask = (self.scenes[i].instances == instance + 1).astype(np.float32)
            pose = self._jitter(truth, deviations, usual_aspect)
            pixels = self.pyramids[i].crop(pose, grid, reach)
            if draw % 4 != 0:
                background = self.pyramids[other].crop(elsewhere, grid, reach)
                opacity = crop(mask, pose, pixels.shape, reach, 1.0)
                pixels = background + opacity * (pixels - background)
            features.append(describe_cells(pixels).ravel())
            steps.append(step_between(pose, truth))
            masks.append(crop(mask, pose, mask_shape, reach, 1.0).ravel())
        return _Jittered(np.array(features), np.array(steps, np.float32), np.array(masks))

    def _jitter(self, truth: Doubles, deviations: Doubles, usual_aspect: bool) -> Doubles:
        start = truth.copy()
        step = self.rng.normal(0, deviations)
        if usual_aspect:
            start[LOG_SIDES] = log_sides_at(self.size, truth[LOG_SIDES].mean())
            # The height grows as the width does.
            step[3] = step[2]
        return take_step(start, step)

    def _anywhere(self, count: int) -> list[tuple[int, Doubles]]:
        """Return random poses, each with the number of its image."""
        found = []
        for i in self.rng.integers(len(self.scenes), size=count):
            height, width = self.pyramids[i].shape
            centre = self.rng.uniform(0, (width, height))
            growth = self.rng.uniform(-1, 0.2)
            angle = self.rng.uniform(-0.8, 0.8)
            flip = self.rng.choice([-1, 1])
            found.append((i, np.r_[centre, self.size + growth, angle, flip]))
        return found


def _hard_negatives(
    draft: Template, coarse_grid: CellGrid, crops: _Crops, max_angle: float
) -> tuple[list[Floats], list[Floats]]:
    """Return what a draft mistakes for the object: its coarse features, and its fine ones."""
    sources = list(zip(crops.scenes, crops.pyramids, strict=True))
    # An image with no object serves again, transposed.
    for scene in crops.scenes:
        if not len(scene.poses):
            sources.append((scene, Pyramid(np.ascontiguousarray(scene.grey.T))))
    count = 1 + _N_NEGATIVES // len(sources) // 2
    coarse = []
    fine = []
    for scene, pyramid in sources:
        least, most = size_range(draft.size, pyramid.shape, _SMALLEST_NEGATIVE)
        # Small windows are so many that the large ones get a search of their own.
        small = draft.propose(pyramid, (least, most - 0.6), max_angle, count)
        large = draft.propose(pyramid, (max(least, most - 0.5), most), max_angle, count)
        proposed = np.vstack([small, large])
        wrong = proposed[_misses(scene, proposed)]
        coarse += [pyramid.hog(pose, coarse_grid, COARSE_REACH).ravel() for pose in wrong]
        corrected, features = draft.correct(pyramid, wrong)
        fine.append(features[_misses(scene, corrected)])
    return coarse, fine


def _misses(scene: Scene, poses: Doubles) -> np.ndarray:
    """Return whether each pose is far from all of the scene's objects."""
    misses = np.ones(len(poses), bool)
    for truth in scene.poses:
        misses &= distances(truth, poses) > _MISS_DISTANCE
    return misses


def ridge(rows: Floats, targets: Floats, penalty: float) -> Floats:
    """Return the weights of a ridge regression, with the bias as their last row.

    The penalty is in units of a row's mean squared distance from the rows' mean. This is the inner
    step of `_fit_svm`, so it skips the checks and copies of scikit-learn's `Ridge`.
    """
    mean_row = rows.mean(0)
    mean_target = targets.mean(0)
    rows = rows - mean_row
    targets = targets - mean_target
    # With fewer rows than columns, the dual problem is the smaller.
    is_dual = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_dual else rows.T @ rows
    gram[np.diag_indices(len(gram))] += penalty * gram.trace() / len(rows) + 1e-6
    if is_dual:
        weights = rows.T @ np.linalg.solve(gram, targets)
    else:
        weights = np.linalg.solve(gram, rows.T @ targets)
    return np.vstack([weights, mean_target - mean_row @ weights]).astype(np.float32)


def _fit_svm(positives: Floats, negatives: Floats, penalty: float) -> Floats:
    """Fit a linear support vector machine with the squared hinge, by three of Newton's steps.

    Each step is a ridge regression on the rows that lie within the margin.
    """
    rows = np.vstack([positives, negatives.reshape(-1, positives.shape[1])])
    signs = np.full((len(rows), 1), -1, np.float32)
    signs[: len(positives)] = 1
    weights = ridge(rows, signs, penalty)
    for _ in range(2):
        in_margin = (signs * apply_linear(weights, rows) < 1)[:, 0]
        weights = ridge(rows[in_margin], signs[in_margin], penalty)
    return weights
