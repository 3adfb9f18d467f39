"""Linear filters on stacks of planes, (C, H, W). Borders are mirrored.

Every inner loop runs along a row from index 0, which is what lets LLVM vectorise it.
"""

from functools import cache

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats


def gains(*factors: float) -> Floats:
    """Return one factor for each plane, shaped to multiply a stack of planes."""
    return np.array(factors, np.float32)[:, None, None]


def blur(planes: Floats, sigma: float, truncate: float = 2.5) -> Floats:
    """Convolve each plane with a Gaussian that is cut off at `truncate` deviations."""
    return _convolve(np.ascontiguousarray(planes), _gaussian(sigma, truncate, planes.dtype))


@cache
def _gaussian(sigma: float, truncate: float, dtype: np.dtype) -> Floats:
    """Return the taps of a Gaussian from its middle outwards. Both halves together sum to 1."""
    radius = int(truncate * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(radius + 1) / max(sigma, 1e-9)) ** 2)
    return (taps / (2 * taps.sum() - taps[0])).astype(dtype)


@kernel
def _mirror(index: int, size: int) -> int:
    if 0 <= index < size:
        return index
    index %= 2 * size
    return index if index < size else 2 * size - 1 - index


@kernel
def _convolve(planes: Floats, taps: Floats) -> Floats:
    """Apply a symmetric filter down the columns, then along the rows."""
    n_planes, height, width = planes.shape
    radius = len(taps) - 1
    out = np.empty_like(planes)
    padded = np.empty(width + 2 * radius, planes.dtype)
    row = padded[radius : radius + width]
    for c in range(n_planes):
        for y in range(height):
            source = planes[c, y]
            target = out[c, y]

            # Filter down the columns, into `row`.
            for x in range(width):
                row[x] = taps[0] * source[x]
            for k in range(1, radius + 1):
                above = planes[c, _mirror(y - k, height)]
                below = planes[c, _mirror(y + k, height)]
                tap = taps[k]
                for x in range(width):
                    row[x] += tap * (above[x] + below[x])

            # Mirror the row's ends, and filter along it.
            for k in range(1, radius + 1):
                padded[radius - k] = row[_mirror(-k, width)]
                padded[radius + width - 1 + k] = row[_mirror(width - 1 + k, width)]
            for x in range(width):
                target[x] = taps[0] * row[x]
            for k in range(1, radius + 1):
                left = padded[radius - k :]
                right = padded[radius + k :]
                tap = taps[k]
                for x in range(width):
                    target[x] += tap * (left[x] + right[x])
    return out


@kernel
def halve(planes: Floats) -> Floats:
    """Average blocks of 2×2 pixels. An odd last row or column is repeated."""
    n_planes, height, width = planes.shape
    out = np.empty((n_planes, (height + 1) // 2, (width + 1) // 2), np.float32)
    for c in range(n_planes):
        for y in range(out.shape[1]):
            upper = planes[c, 2 * y]
            lower = planes[c, min(2 * y + 1, height - 1)]
            target = out[c, y]
            for x in range(width // 2):
                total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                target[x] = np.float32(0.25) * total
            if width % 2:
                target[-1] = np.float32(0.5) * (upper[-1] + lower[-1])
    return out


@kernel
def derivatives(plane: Floats) -> Floats:
    """Return a plane's central differences along x and y, and its Laplacian, as (3, H, W)."""
    height, width = plane.shape
    out = np.empty((3, height, width), np.float32)
    # Three views of one padded row: each pixel's left neighbour, itself, and its right neighbour.
    left = np.empty(width + 2, np.float32)
    row = left[1:]
    right = left[2:]
    for y in range(height):
        above = plane[max(y - 1, 0)]
        source = plane[y]
        below = plane[min(y + 1, height - 1)]
        for x in range(width):
            row[x] = source[x]
        left[0] = source[0]
        right[-1] = source[-1]

        dx = out[0, y]
        dy = out[1, y]
        laplacian = out[2, y]
        for x in range(width):
            dx[x] = np.float32(0.5) * (right[x] - left[x])
        for x in range(width):
            dy[x] = np.float32(0.5) * (below[x] - above[x])
        for x in range(width):
            laplacian[x] = left[x] + right[x] + above[x] + below[x] - np.float32(4) * row[x]
    return out


@kernel
def gradient_magnitude(planes: Floats) -> Floats:
    """Return the length of the gradient, taken over all planes, as (H, W)."""
    n_planes, height, width = planes.shape
    out = np.zeros((height, width), np.float32)
    # Three views of one padded row, as in `derivatives`.
    left = np.empty(width + 2, np.float32)
    row = left[1:]
    right = left[2:]
    for y in range(height):
        target = out[y]
        for c in range(n_planes):
            above = planes[c, max(y - 1, 0)]
            source = planes[c, y]
            below = planes[c, min(y + 1, height - 1)]
            for x in range(width):
                row[x] = source[x]
            left[0] = source[0]
            right[-1] = source[-1]
            for x in range(width):
                dx = np.float32(0.5) * (right[x] - left[x])
                dy = np.float32(0.5) * (below[x] - above[x])
                target[x] += dx * dx + dy * dy
        for x in range(width):
            target[x] = np.sqrt(target[x])
    return out
