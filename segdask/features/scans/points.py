"""Each point of a laser scan as ground, plane or scatter (thesis, section 9.1.2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Bytes, Doubles, Floats
from segdask.features.scans.neighbourhoods import KEY_BITS, shapes, voxel_keys

KINDS = ("ground", "plane", "scatter")
GROUND, PLANE, SCATTER = range(3)

# These constants are all chosen by hand. Lengths are in metres.
_COLUMN_SIDE = 2.0  # of the grid on which the ground is sought
_GROUND_HEIGHT = 0.3  # how far above the lowest point nearby the ground may lie
_WALL_HEIGHT = 1.8  # a wall rises above cars and people
_WALL_MARGIN = 0.4  # and is certain once it is this much higher
_MOST_THICKNESS = 0.11  # of a plane: its least deviation, in radii
_MOST_VARIANCE_RATIO = 0.1  # of a plane: its least variance over the next
_LEAST_NEIGHBOURS = 8
_NARROWING = 2.5  # the wide radius over the narrow one
# Limits on the upward component of a plane's unit normal.
_LEVEL_ABOVE = 0.9
_SLOPING_BELOW = 0.5
_UPRIGHT_BELOW = 0.35


class PointClasses(NamedTuple):
    kinds: Bytes  # each an index into `KINDS`
    walls: Floats  # from 0 to 1: the point is on an upright plane that rises above cars and people


def class_points(points: Doubles, radius: float) -> PointClasses:
    """Classify points by the spread of their neighbours, which are all those within `radius`.

    The points are (n, 3) in metres, with the last axis up.
    """
    # Where the wide neighbourhood takes in a corner or a sill, a narrow one may show the plane.
    wide_flat, wide_normal_up = _find_planes(points, radius)
    narrow_flat, narrow_normal_up = _find_planes(points, radius / _NARROWING)
    is_flat = wide_flat | narrow_flat
    normal_up = np.where(wide_flat, wide_normal_up, narrow_normal_up)

    columns = _Columns(points)
    heights = points[:, 2] - columns.extreme_nearby(points[:, 2], np.minimum, np.inf)
    is_level = is_flat & (normal_up > _LEVEL_ABOVE)
    is_sloping = is_flat & (normal_up < _SLOPING_BELOW)
    is_low = (heights < _GROUND_HEIGHT) | (is_level & (heights < 3 * _GROUND_HEIGHT))
    kinds = np.where(is_flat, PLANE, SCATTER).astype(np.uint8)
    kinds[is_low & ~is_sloping] = GROUND

    is_upright = (kinds == PLANE) & (normal_up < _UPRIGHT_BELOW)
    tops = columns.extreme_nearby(np.where(is_upright, heights, 0), np.maximum, 0)
    tallness = ((tops - _WALL_HEIGHT) / _WALL_MARGIN).clip(0, 1)
    return PointClasses(kinds, np.where(is_upright, tallness, 0).astype(np.float32))


def _find_planes(points: Doubles, radius: float) -> tuple[NDArray[np.bool_], Floats]:
    """Return whether each point lies on a plane, and the upward component of its normal."""
    counts, variances, normal_up = shapes(points, radius)
    limit = np.minimum((_MOST_THICKNESS * radius) ** 2, _MOST_VARIANCE_RATIO * variances[:, 1])
    is_thin = variances[:, 0] < limit
    return is_thin & (counts >= _LEAST_NEIGHBOURS), normal_up


class _Columns:
    """The points, grouped by the square of the ground that they lie over."""

    def __init__(self, points: Doubles) -> None:
        keys = voxel_keys(points[:, :2], _COLUMN_SIDE)
        self.keys, self.column_of_point = np.unique(keys, return_inverse=True)

    def extreme_nearby(self, values: Doubles, extreme: np.ufunc, initial: float) -> Doubles:
        """Return for each point the extreme of the values in its column and the eight around it."""
        in_column = np.full(len(self.keys), float(initial))
        extreme.at(in_column, self.column_of_point, values)
        steps = np.array([-1, 0, 1])
        wanted = self.keys[:, None] + np.add.outer(steps * 2**KEY_BITS, steps).ravel()
        found = np.searchsorted(self.keys, wanted).clip(max=len(self.keys) - 1)
        nearby = np.where(self.keys[found] == wanted, in_column[found], initial)
        return extreme.reduce(nearby, axis=1)[self.column_of_point]
