"""Each point of a laser scan as ground, plane or scatter, from the spread of its neighbours (thesis, 9.1.2)."""

import math
from typing import NamedTuple

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Bytes, Counts, Doubles, Floats

KINDS = ("ground", "plane", "scatter")
GROUND, PLANE, SCATTER = range(3)
_CELL, _GROUND_HEIGHT = (
    2.0,
    0.3,
)  # metres: the grid on which the ground is sought, and how far above it it may lie
_THICKNESS, _FLATNESS = (
    0.11,
    0.1,
)  # the most for a plane: its deviation in radii, and its least variance over the next
_LEAST_NEIGHBOURS = 8
_BATCH = 64  # points that take their sums together


class Classed(NamedTuple):
    kinds: Bytes
    walls: (
        Floats  # from 0 to 1: the point lies on an upright plane that rises above cars and people
    )


def class_points(points: Doubles, radius: float) -> Classed:
    """Points are (n, 3) in metres, with the last axis up. A point's neighbours are all within `radius` of it."""
    # Where the wide neighbourhood takes in a corner or a sill, a narrow one may still show the plane.
    wide, narrow = (_flatness(points, reach) for reach in (radius, radius / 2.5))
    flat, upright = wide[0] | narrow[0], np.where(wide[0], wide[1], narrow[1])
    cells = np.floor(points[:, :2] / _CELL).astype(np.int64)
    columns, owners = np.unique(_keys(cells - cells.min(0) + 1), return_inverse=True)
    heights = points[:, 2] - _around(columns, owners, points[:, 2], np.minimum, np.inf)
    low = (heights < _GROUND_HEIGHT) | ((heights < 3 * _GROUND_HEIGHT) & flat & (upright > 0.9))
    kinds = np.where(
        low & ~(flat & (upright < 0.5)), GROUND, np.where(flat, PLANE, SCATTER)
    ).astype(np.uint8)
    steep = (kinds == PLANE) & (upright < 0.35)
    tops = _around(columns, owners, np.where(steep, heights, 0), np.maximum, 0)
    return Classed(kinds, (steep * ((tops - 1.8) / 0.4).clip(0, 1)).astype(np.float32))


def _flatness(points: Doubles, radius: float) -> tuple[np.ndarray, Floats]:
    counts, variances, upright = shapes(points, radius)
    thin = variances[:, 0] < np.minimum((_THICKNESS * radius) ** 2, _FLATNESS * variances[:, 1])
    return thin & (counts >= _LEAST_NEIGHBOURS), upright


def shapes(points: Doubles, radius: float) -> tuple[Floats, Floats, Floats]:
    """Return each point's number of neighbours, their three variances, the least first, and how far their normal
    points up."""
    cells = np.floor(points / radius).astype(np.int64)
    keys = _keys(cells - cells.min(0) + 1)
    order = np.argsort(keys, kind="stable")
    found = np.empty((len(points), 5), np.float32)
    found[order] = _shapes(np.ascontiguousarray(points[order].T), keys[order], radius)
    return found[:, 0], found[:, 1:4], found[:, 4]


def _keys(cells: Counts) -> Counts:
    """Number cells so that neighbours along the last axis are neighbours in number. Each axis has 21 bits."""
    return np.minimum(cells, 2**21 - 2) @ 2 ** (21 * np.arange(cells.shape[1])[::-1])


def _around(
    columns: Counts, owners: Counts, values: Doubles, extreme: np.ufunc, start: float
) -> Doubles:
    """Return, for each point, the extreme of the values in its column of the grid and in the eight around it."""
    extreme.at(own := np.full(len(columns), float(start)), owners, values)
    wanted = columns[:, None] + np.add.outer([-(2**21), 0, 2**21], [-1, 0, 1]).ravel()
    places = np.searchsorted(columns, wanted).clip(max=len(columns) - 1)
    return extreme.reduce(np.where(columns[places] == wanted, own[places], start), axis=1)[owners]


@kernel
def _shapes(points: Doubles, keys: Counts, radius: float) -> Floats:
    n, reach = len(keys), np.float32(radius * radius)
    found, near = np.empty((n, 5), np.float32), np.empty((3, n + 4), np.float32)
    firsts, lasts, start = np.zeros(9, np.int64), np.zeros(9, np.int64), 0
    own, sums = np.empty((3, _BATCH), np.float32), np.empty((10, _BATCH), np.float32)
    while start < n:
        stop = start + 1
        while stop < min(n, start + _BATCH) and keys[stop] == keys[start]:
            stop += 1
        size = stop - start
        own[:] = 0
        for axis in range(3):
            for i in range(size):
                own[axis, i] = points[axis, start + i] - points[axis, start]
        x0, x1, y0, y1 = (
            own[0, :size].min(),
            own[0, :size].max(),
            own[1, :size].min(),
            own[1, :size].max(),
        )
        z0, z1, count = own[2, :size].min(), own[2, :size].max(), 0
        # The candidates lie in nine runs of the sorted points, whose ends only ever move on.
        for run in range(9):
            middle = keys[start] + (run // 3 - 1) * 2**42 + (run % 3 - 1) * 2**21
            while firsts[run] < n and keys[firsts[run]] < middle - 1:
                firsts[run] += 1
            while lasts[run] < n and keys[lasts[run]] <= middle + 1:
                lasts[run] += 1
            for j in range(firsts[run], lasts[run]):
                x, y = (
                    np.float32(points[0, j] - points[0, start]),
                    np.float32(points[1, j] - points[1, start]),
                )
                z = np.float32(points[2, j] - points[2, start])
                near[0, count], near[1, count], near[2, count] = x, y, z
                gaps = x - min(max(x, x0), x1), y - min(max(y, y0), y1), z - min(max(z, z0), z1)
                count += int(gaps[0] * gaps[0] + gaps[1] * gaps[1] + gaps[2] * gaps[2] <= reach)
        near[:, count : count + 4] = 1e6
        _sum_moments(own, (size + 7) // 8 * 8, near, count, reach, sums)
        for i in range(size):
            _decompose(sums[:, i], found[start + i])
        start = stop
    return found


@kernel
def _sum_moments(
    own: Floats, size: int, near: Floats, count: int, reach: np.float32, sums: Floats
) -> None:
    """The inner loops run across the points that sum, so they vectorise; each takes four candidates at once."""
    sums[:] = 0
    xs, ys, zs, within = own[0], own[1], own[2], np.empty((4, _BATCH), np.float32)
    a, b, c, d, terms = within[0], within[1], within[2], within[3], np.empty((10, 4), np.float32)
    for first in range(0, count, 4):
        for k in range(4):
            x, y, z, row = near[0, first + k], near[1, first + k], near[2, first + k], within[k]
            for t, term in enumerate(
                (np.float32(1), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)
            ):
                terms[t, k] = term
            for i in range(size):
                row[i] = (xs[i] - x) * (xs[i] - x) + (ys[i] - y) * (ys[i] - y) + (zs[i] - z) * (
                    zs[i] - z
                ) <= reach
        for t in range(10):
            target, p, q, r, s = sums[t], terms[t, 0], terms[t, 1], terms[t, 2], terms[t, 3]
            for i in range(size):
                target[i] += p * a[i] + q * b[i] + (r * c[i] + s * d[i])


@kernel
def _decompose(sums: Floats, found: Floats) -> None:
    """The eigenvalues of a symmetric 3 × 3 matrix have a closed form (Smith, 1961)."""
    n = np.float64(sums[0])
    x, y, z = sums[1] / n, sums[2] / n, sums[3] / n
    xx, yy, zz = sums[4] / n - x * x, sums[5] / n - y * y, sums[6] / n - z * z
    xy, xz, yz = sums[7] / n - x * y, sums[8] / n - x * z, sums[9] / n - y * z
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-15
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
    most, least = (
        mean + 2 * spread * math.cos(angle),
        mean + 2 * spread * math.cos(angle + 2 * math.pi / 3),
    )
    # The squares of an eigenvector's entries go as the minors on the diagonal.
    a, b, c = xx - least, yy - least, zz - least
    up = (a * b - xy * xy) / (a * b - xy * xy + a * c - xz * xz + b * c - yz * yz + 1e-18)
    found[0], found[1], found[2], found[3] = n, max(least, 0), 3 * mean - most - least, most
    found[4] = math.sqrt(min(max(up, 0), 1))
