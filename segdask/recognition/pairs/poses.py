"""Where an object lies. A pose is a row: x, y, log width, log height, angle, and 1 or, if mirrored, −1.

In the object's own frame its upright box runs from −0.5 to 0.5 on both axes.
"""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.pieces import box_of
from segdask.core.types import Doubles, Floats


def pose_of(mask: np.ndarray) -> Doubles:
    """Return the upright pose of a mask's box."""
    x0, y0, x1, y1 = box_of(mask)
    return np.array([(x0 + x1) / 2, (y0 + y1) / 2, np.log(x1 - x0), np.log(y1 - y0), 0, 1])


@kernel
def axes(pose: Doubles) -> Doubles:
    """Return the matrix from the object's frame to offsets in pixels."""
    cos, sin, width, height = (
        np.cos(pose[4]),
        np.sin(pose[4]),
        np.exp(pose[2]) * pose[5],
        np.exp(pose[3]),
    )
    return np.array(((cos * width, -sin * height), (sin * width, cos * height)))


def to_object(pose: Doubles, points: np.ndarray) -> Doubles:
    """Return points, x and y in pixels, in the object's frame."""
    return (points - pose[:2]) @ np.linalg.inv(axes(pose)).T


def change(pose: Doubles, other: Doubles) -> Doubles:
    """Return the step from one pose to another, as the first one sees it."""
    return np.r_[to_object(pose, other[:2]), other[2:4] - pose[2:4], (other[4] - pose[4]) * pose[5]]


def stepped(pose: Doubles, step: np.ndarray) -> Doubles:
    return pose + np.array([*axes(pose) @ step[:2], step[2], step[3], step[4] * pose[5], 0])


def distances(pose: Doubles, others: Doubles) -> Doubles:
    """Return how unlike other poses are: at 1, two boxes have about half of each in common."""
    shifts, growth = (
        abs(to_object(pose, others[:, :2])).sum(1),
        abs((others[:, 2:4] - pose[2:4]).mean(1)),
    )
    return 2 * shifts + 2 * growth + abs(others[:, 4] - pose[4]) / 2


def distinct(poses: Doubles, least: float, count: int) -> list[int]:
    """Return the first `count` poses that are no nearer than `least` to an earlier one of them."""
    kept: list[int] = []
    free = np.ones(len(poses), bool)
    while free.any() and len(kept) < count:
        kept.append(int(free.argmax()))
        free &= distances(poses[kept[-1]], poses) >= least
    return kept


@kernel
def crop(
    plane: Floats, pose: Doubles, shape: tuple[int, int], reach: float, shrunk: float
) -> Floats:
    """Return the object's box, enlarged by `reach`, from a plane that is `shrunk` times smaller than the picture."""
    steps, origin = axes(pose), np.empty(2)
    for i in range(2):
        steps[i, 0] *= reach / shape[1] / shrunk
        steps[i, 1] *= reach / shape[0] / shrunk
        origin[i] = (
            pose[i] / shrunk
            - 0.5
            - (steps[i, 0] * (shape[1] - 1) + steps[i, 1] * (shape[0] - 1)) / 2
        )
    return warp(plane, steps, origin, shape[0], shape[1])


@kernel
def warp(plane: Floats, steps: Doubles, origin: Doubles, n_rows: int, n_columns: int) -> Floats:
    """Sample a plane bilinearly at `origin + steps @ (column, row)`. Its edges are repeated."""
    out, (height, width) = np.empty((n_rows, n_columns), np.float32), plane.shape
    for row in range(n_rows):
        for column in range(n_columns):
            x = min(max(origin[0] + steps[0, 0] * column + steps[0, 1] * row, 0), width - 1)
            y = min(max(origin[1] + steps[1, 0] * column + steps[1, 1] * row, 0), height - 1)
            left, top = np.uint32(x), np.uint32(y)
            right, bottom = np.uint32(min(left + 1, width - 1)), np.uint32(min(top + 1, height - 1))
            upper = plane[top, left] + (x - left) * (plane[top, right] - plane[top, left])
            lower = plane[bottom, left] + (x - left) * (plane[bottom, right] - plane[bottom, left])
            out[row, column] = upper + (y - top) * (lower - upper)
    return out


def look_up(maps: Floats, which: np.ndarray | int, points: Doubles, reach: float) -> Floats:
    """Return the values, interpolated, at points in the object's frame, of maps that cover `reach` times its box."""
    size = np.array(maps.shape[:0:-1])
    places = ((points / reach + 0.5) * size - 0.5).clip(0, size - 1.001)
    (left, top), (along, down) = places.astype(int).T, (places % 1).T
    upper, lower = (
        maps[which, y, left] * (1 - along) + maps[which, y, left + 1] * along
        for y in (top, top + 1)
    )
    return (upper * (1 - down) + lower * down).astype(np.float32)
