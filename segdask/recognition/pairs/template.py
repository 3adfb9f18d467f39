"""The texture of a whole object, which the paper leaves room for: linear maps from its HOG cells.

A coarse map proposes poses. Fine ones correct a pose (supervised descent; Xiong and De la Torre,
2013), score it, and predict the object's shape.
"""

import math
from typing import NamedTuple

import numpy as np

from segdask.core.numerics.ordering import ascending
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.hog import CELL, CHANNELS
from segdask.recognition.pairs.poses import (
    POSE_LENGTH,
    log_sides_at,
    stack_poses,
    suppress_non_maxima,
    take_step,
)
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.sliding_window import FilterBank, rotated_copies

# These constants are all chosen by hand. A reach is a grid's side as a multiple of the object's.
COARSE_REACH = 1.15
COARSE_CELLS = 80
FINE_REACH = 1.3
FINE_CELLS = 400
SHAPE_POINTS = 2  # of the predicted shape, along each side of a fine cell
DISTINCT_POSES = 0.7  # two hypotheses that are nearer than this are one
_SCALE_STEP = np.log(2) / 4
_LARGEST_STEP = 0.3  # of a correction, in each of a pose's values


class Template(NamedTuple):
    """The fields name the arrays in a model file. The last row of each linear map is its bias."""

    size: Doubles  # the usual log width and log height
    grids: Counts  # (2, 2) the rows and columns of the coarse cells, and of the fine
    coarse: Floats  # from the coarse cells to a score
    steps: Floats  # from the fine cells to a step of the pose: for large errors, then for small
    judge: Floats  # from the fine cells to a margin
    shape: Floats  # from the fine cells to a soft mask

    def propose(
        self, pyramid: Pyramid, sizes: tuple[float, float], max_angle: float, count: int
    ) -> Doubles:
        """Return the `count` best poses with a log size within `sizes`."""
        filters = rotated_copies(self.coarse[:-1].reshape(CHANNELS, *self.grids[0]), max_angle)
        least, most = sizes
        found = [np.zeros((0, POSE_LENGTH + 1))]
        for log_size in np.arange(least, most + _SCALE_STEP, _SCALE_STEP):
            found.append(self._scan(pyramid, filters, log_size, 2 * count))
        scored = np.vstack(found)
        poses = scored[np.argsort(-scored[:, -1], kind="stable"), :-1]
        return poses[suppress_non_maxima(poses, DISTINCT_POSES, count)]

    def _scan(self, pyramid: Pyramid, filters: FilterBank, log_size: float, count: int) -> Doubles:
        """Return the `count` best poses of one size, each followed by its score."""
        height, width = pyramid.shape
        cell_side = COARSE_REACH * np.exp(log_size) / np.sqrt(self.grids[0].prod())
        n_rows = max(1, round(height / cell_side))
        n_columns = max(1, round(width / cell_side))
        # The whole picture is cropped as if it were an upright object.
        centre = np.array([width, height]) / 2
        extent = np.array([n_columns, n_rows])
        whole = np.r_[centre, np.log(extent * cell_side), 0, 1]
        scores = filters.scores(pyramid.hog(whole, (n_rows, n_columns), reach=1))

        best = ascending((scores.max() - scores.max(0)).ravel(), count)
        ys, xs = np.divmod(best, n_columns)
        centres = centre + (np.column_stack([xs, ys]) + 0.5 - extent / 2) * cell_side
        log_sides = np.broadcast_to(log_sides_at(self.size, log_size), (len(best), 2))
        of_copies = scores[:, ys, xs]
        orientations = filters.orientations[of_copies.argmax(0)]
        return np.column_stack([centres, log_sides, orientations, of_copies.max(0)])

    def correct(self, pyramid: Pyramid, poses: Doubles, kept: float = 1) -> tuple[Doubles, Floats]:
        """Return better poses, and the fine features there.

        After each of three steps, only the share `kept` of the poses with the best margins go on.
        """
        for_large_errors, for_small_errors = self.steps
        features = self.features(pyramid, poses)
        for regressor in (for_large_errors, for_small_errors, for_small_errors):
            steps = apply_linear(regressor, features).clip(-_LARGEST_STEP, _LARGEST_STEP)
            poses = stack_poses([take_step(*pair) for pair in zip(poses, steps, strict=True)])
            features = self.features(pyramid, poses)
            ranking = np.argsort(-self.margins(features), kind="stable")
            best = np.sort(ranking[: math.ceil(kept * len(poses))])
            poses = poses[best]
            features = features[best]
        return poses, features

    def features(self, pyramid: Pyramid, poses: Doubles) -> Floats:
        """Return the fine cells at each pose, as one row."""
        n_rows, n_columns = self.grids[1].tolist()
        cells = [pyramid.hog(pose, (n_rows, n_columns), FINE_REACH) for pose in poses]
        return np.array(cells, np.float32).reshape(len(poses), CHANNELS * n_rows * n_columns)

    def margins(self, features: Floats) -> Floats:
        """Return how much each row of features is like the object: about 1 for it, −1 if not."""
        return apply_linear(self.judge, features)[:, 0]

    def outline(self, features: Floats) -> Floats:
        """Return about the object's probability, on a map over `FINE_REACH` times its box."""
        return apply_linear(self.shape, features).reshape(SHAPE_POINTS * self.grids[1])


def apply_linear(weights: Floats, features: Floats) -> Floats:
    """Apply a linear map whose last row is its bias."""
    return features @ weights[:-1] + weights[-1]


def size_range(usual: Doubles, shape: tuple[int, ...], smallest: float) -> tuple[float, float]:
    """Return the least and the greatest log size to search, for an object of the `usual` log sides.

    They run from the share `smallest` of the usual size, or from the least that the coarse cells
    can resolve, to a little more than fits the frame. The margins are chosen by hand.
    """
    room = min(np.log(max(shape)) - usual.max(), np.log(min(shape)) - usual.min())
    largest = room + usual.mean() + 0.1
    resolved = min(np.log(0.7 * CELL * COARSE_CELLS**0.5), usual.mean() - 0.2)
    least = max(usual.mean() + np.log(smallest), resolved)
    return float(least), float(largest)
