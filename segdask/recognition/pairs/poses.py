"""Where an object lies.

A pose is a row: x, y, log width, log height, angle, and 1 or, if mirrored, −1. In the object's own
frame its upright box runs from −0.5 to 0.5 on both axes. Its log size is the mean of its log sides.
"""

import numpy as np

from segdask.core.imaging.connected_components import box_of
from segdask.core.process.jit import kernel
from segdask.core.types import Doubles, Floats

# The columns of a pose.
CENTRE = slice(0, 2)
LOG_SIDES = slice(2, 4)
ANGLE = 4
FLIP = 5
POSE_LENGTH = 6


def pose_of(mask: np.ndarray) -> Doubles:
    """Return the upright pose of a mask's box."""
    x0, y0, x1, y1 = box_of(mask)
    return np.array([(x0 + x1) / 2, (y0 + y1) / 2, np.log(x1 - x0), np.log(y1 - y0), 0, 1])


def stack_poses(poses: list[Doubles]) -> Doubles:
    """Return poses as a table, which has its columns even if it is empty."""
    return np.array(poses).reshape(-1, POSE_LENGTH)


def log_sides_at(usual: Doubles, log_size: float) -> Doubles:
    """Return the log sides of a box of that log size, with the aspect of the `usual` log sides."""
    return usual - usual.mean() + log_size


@kernel
def axes(pose: Doubles) -> Doubles:
    """Return the matrix from the object's frame to offsets in pixels."""
    cos = np.cos(pose[ANGLE])
    sin = np.sin(pose[ANGLE])
    width = np.exp(pose[2]) * pose[FLIP]
    height = np.exp(pose[3])
    return np.array(((cos * width, -sin * height), (sin * width, cos * height)))


def to_object(pose: Doubles, points: np.ndarray) -> Doubles:
    """Return points, x and y in pixels, in the object's frame."""
    return (points - pose[CENTRE]) @ np.linalg.inv(axes(pose)).T


def step_between(pose: Doubles, other: Doubles) -> Doubles:
    """Return the shift, growth and rotation from one pose to another, as the first one sees it."""
    shift = to_object(pose, other[CENTRE])
    growth = other[LOG_SIDES] - pose[LOG_SIDES]
    rotation = (other[ANGLE] - pose[ANGLE]) * pose[FLIP]
    return np.r_[shift, growth, rotation]


def take_step(pose: Doubles, step: np.ndarray) -> Doubles:
    """Return the pose after a step of the kind that `step_between` gives."""
    shift = axes(pose) @ step[CENTRE]
    return pose + np.array([*shift, *step[LOG_SIDES], step[ANGLE] * pose[FLIP], 0])


def distances(pose: Doubles, others: Doubles) -> Doubles:
    """Return how unlike other poses are: at 1, two boxes have about half of each in common."""
    shifts = abs(to_object(pose, others[:, CENTRE])).sum(1)
    growths = abs((others[:, LOG_SIDES] - pose[LOG_SIDES]).mean(1))
    rotations = abs(others[:, ANGLE] - pose[ANGLE])
    return 2 * shifts + 2 * growths + rotations / 2


def suppress_non_maxima(poses: Doubles, least_distance: float, count: int) -> list[int]:
    """Return the rows of at most `count` poses, none near an earlier one. The best come first."""
    kept: list[int] = []
    is_free = np.ones(len(poses), bool)
    while is_free.any() and len(kept) < count:
        best = int(is_free.argmax())
        kept.append(best)
        is_free &= distances(poses[best], poses) >= least_distance
    return kept


@kernel
def crop(
    plane: Floats, pose: Doubles, shape: tuple[int, int], reach: float, reduction: float
) -> Floats:
    """Return the object's box, enlarged by `reach`, resampled to `shape`.

    The plane is `reduction` times smaller than the picture in which the pose is measured.
    """
    n_rows, n_columns = shape
    steps = axes(pose)
    origin = np.empty(2)
    for i in range(2):
        steps[i, 0] *= reach / n_columns / reduction
        steps[i, 1] *= reach / n_rows / reduction
        diagonal = steps[i, 0] * (n_columns - 1) + steps[i, 1] * (n_rows - 1)
        origin[i] = pose[i] / reduction - 0.5 - diagonal / 2
    return warp(plane, steps, origin, n_rows, n_columns)


@kernel
def warp(plane: Floats, steps: Doubles, origin: Doubles, n_rows: int, n_columns: int) -> Floats:
    """Sample a plane bilinearly at `origin + steps @ (column, row)`. Its edges are repeated."""
    height, width = plane.shape
    warped = np.empty((n_rows, n_columns), np.float32)
    for row in range(n_rows):
        for column in range(n_columns):
            x = min(max(origin[0] + steps[0, 0] * column + steps[0, 1] * row, 0), width - 1)
            y = min(max(origin[1] + steps[1, 0] * column + steps[1, 1] * row, 0), height - 1)
            left = np.uint32(x)
            top = np.uint32(y)
            right = np.uint32(min(left + 1, width - 1))
            bottom = np.uint32(min(top + 1, height - 1))
            upper = plane[top, left] + (x - left) * (plane[top, right] - plane[top, left])
            lower = plane[bottom, left] + (x - left) * (plane[bottom, right] - plane[bottom, left])
            warped[row, column] = upper + (y - top) * (lower - upper)
    return warped


def look_up(maps: Floats, which: np.ndarray | int, points: Doubles, reach: float) -> Floats:
    """Interpolate maps that cover `reach` times the object's box, at points in its frame.

    `which` is the map for each point, or one for all.
    """
    _, height, width = maps.shape
    size = np.array([width, height])
    places = ((points / reach + 0.5) * size - 0.5).clip(0, size - 1.001)
    left, top = places.astype(int).T
    along, down = (places % 1).T
    upper = maps[which, top, left] * (1 - along) + maps[which, top, left + 1] * along
    lower = maps[which, top + 1, left] * (1 - along) + maps[which, top + 1, left + 1] * along
    return (upper * (1 - down) + lower * down).astype(np.float32)
