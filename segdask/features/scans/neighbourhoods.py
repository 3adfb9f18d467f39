"""The covariance of each point's neighbours in a cloud, found through a sorted grid of voxels."""

import math

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Doubles, Floats

KEY_BITS = 21  # for each axis: three such fit in an int64
_BATCH = 64  # points of one voxel that take their sums together; chosen by hand
_N_MOMENTS = 10  # the sums of 1, x, y, z, x², y², z², xy, xz and yz
_FAR_AWAY = 1e6  # metres; pads the candidates to a multiple of four


def shapes(points: Doubles, radius: float) -> tuple[Floats, Floats, Floats]:
    """Describe the neighbours within `radius` of each point.

    Return their number, their three principal variances with the least first, and the upward
    component of their unit normal.
    """
    keys = voxel_keys(points, radius)
    order = np.argsort(keys, kind="stable")
    found = np.empty((len(points), 5), np.float32)
    found[order] = _describe_sorted(np.ascontiguousarray(points[order].T), keys[order], radius)
    return found[:, 0], found[:, 1:4], found[:, 4]


def voxel_keys(points: Doubles, side: float) -> Counts:
    """Number each point's voxel, so that neighbours along the last axis differ by 1."""
    voxels = np.floor(points / side).astype(np.int64)
    # A margin of one voxel keeps a neighbour's key from borrowing from the next axis.
    voxels = np.minimum(voxels - voxels.min(0) + 1, 2**KEY_BITS - 2)
    strides = 2 ** (KEY_BITS * np.arange(points.shape[1])[::-1])
    return voxels @ strides


@kernel
def _describe_sorted(points: Doubles, keys: Counts, radius: float) -> Floats:
    """Return a row of `_decompose` for each of the points, (3, n), which are sorted by key."""
    n = len(keys)
    squared_radius = np.float32(radius * radius)
    found = np.empty((n, 5), np.float32)
    # Coordinates are taken from a batch's first point, so that single precision is enough.
    batch = np.empty((3, _BATCH), np.float32)
    candidates = np.empty((3, n + 4), np.float32)
    sums = np.empty((_N_MOMENTS, _BATCH), np.float32)
    # The 27 voxels around a batch are nine runs of the sorted points, whose ends only move on.
    run_starts = np.zeros(9, np.int64)
    run_stops = np.zeros(9, np.int64)
    start = 0
    while start < n:
        stop = start + 1
        while stop < min(n, start + _BATCH) and keys[stop] == keys[start]:
            stop += 1
        size = stop - start
        batch[:] = 0
        for axis in range(3):
            for i in range(size):
                batch[axis, i] = points[axis, start + i] - points[axis, start]
        x_low = batch[0, :size].min()
        x_high = batch[0, :size].max()
        y_low = batch[1, :size].min()
        y_high = batch[1, :size].max()
        z_low = batch[2, :size].min()
        z_high = batch[2, :size].max()

        n_candidates = 0
        for run in range(9):
            x_step = (run // 3 - 1) * 2 ** (2 * KEY_BITS)
            y_step = (run % 3 - 1) * 2**KEY_BITS
            middle = keys[start] + x_step + y_step
            while run_starts[run] < n and keys[run_starts[run]] < middle - 1:
                run_starts[run] += 1
            while run_stops[run] < n and keys[run_stops[run]] <= middle + 1:
                run_stops[run] += 1
            for j in range(run_starts[run], run_stops[run]):
                x = np.float32(points[0, j] - points[0, start])
                y = np.float32(points[1, j] - points[1, start])
                z = np.float32(points[2, j] - points[2, start])
                candidates[0, n_candidates] = x
                candidates[1, n_candidates] = y
                candidates[2, n_candidates] = z
                # To spare a branch, a point too far from the batch's box is just overwritten.
                dx = x - min(max(x, x_low), x_high)
                dy = y - min(max(y, y_low), y_high)
                dz = z - min(max(z, z_low), z_high)
                n_candidates += int(dx * dx + dy * dy + dz * dz <= squared_radius)
        candidates[:, n_candidates : n_candidates + 4] = _FAR_AWAY

        whole_vectors = (size + 7) // 8 * 8
        _sum_moments(batch, whole_vectors, candidates, n_candidates, squared_radius, sums)
        for i in range(size):
            _decompose(sums[:, i], found[start + i])
        start = stop
    return found


@kernel
def _sum_moments(
    batch: Floats,
    size: int,
    candidates: Floats,
    n_candidates: int,
    squared_radius: np.float32,
    sums: Floats,
) -> None:
    """Write, for each of the batch's first `size` points, the moments of the candidates near it.

    The inner loops run across the batch, so they vectorise. Each takes four candidates at once.
    """
    sums[:] = 0
    xs = batch[0]
    ys = batch[1]
    zs = batch[2]
    is_near = np.empty((4, _BATCH), np.float32)
    near0, near1, near2, near3 = is_near[0], is_near[1], is_near[2], is_near[3]
    terms = np.empty((_N_MOMENTS, 4), np.float32)
    for first in range(0, n_candidates, 4):
        for k in range(4):
            x = candidates[0, first + k]
            y = candidates[1, first + k]
            z = candidates[2, first + k]
            monomials = (np.float32(1), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)
            for moment, term in enumerate(monomials):
                terms[moment, k] = term
            near = is_near[k]
            for i in range(size):
                dx = xs[i] - x
                dy = ys[i] - y
                dz = zs[i] - z
                near[i] = dx * dx + dy * dy + dz * dz <= squared_radius
        for moment in range(_N_MOMENTS):
            target = sums[moment]
            t0, t1, t2, t3 = terms[moment, 0], terms[moment, 1], terms[moment, 2], terms[moment, 3]
            for i in range(size):
                target[i] += t0 * near0[i] + t1 * near1[i] + (t2 * near2[i] + t3 * near3[i])


@kernel
def _decompose(sums: Floats, found: Floats) -> None:
    """Turn one point's moments into the count, three variances and the normal's upward component.

    The eigenvalues of a symmetric 3 × 3 matrix have a closed form (Smith, 1961).
    """
    n = np.float64(sums[0])
    x = sums[1] / n
    y = sums[2] / n
    z = sums[3] / n
    xx = sums[4] / n - x * x
    yy = sums[5] / n - y * y
    zz = sums[6] / n - z * z
    xy = sums[7] / n - x * y
    xz = sums[8] / n - x * z
    yz = sums[9] / n - y * z

    # a, b and c are the diagonal, less the mean eigenvalue.
    mean = (xx + yy + zz) / 3
    a = xx - mean
    b = yy - mean
    c = zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-15
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
    most = mean + 2 * spread * math.cos(angle)
    least = mean + 2 * spread * math.cos(angle + 2 * math.pi / 3)

    # Less the least eigenvalue, the diagonal's minors go as the squares of the normal's entries.
    a = xx - least
    b = yy - least
    c = zz - least
    z_minor = a * b - xy * xy
    up_squared = z_minor / (z_minor + a * c - xz * xz + b * c - yz * yz + 1e-18)
    found[0] = n
    found[1] = max(least, 0)
    found[2] = 3 * mean - most - least
    found[3] = most
    found[4] = math.sqrt(min(max(up_squared, 0), 1))
