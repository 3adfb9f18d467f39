"""Mean shift in position, L*u*v* and, if asked, texture.

See Comaniciu and Meer (2002), and the thesis, section 2.1. Values are quantised, and three of them
are packed into one 32-bit integer, so that a neighbour costs one load from memory.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.process.jit import kernel
from segdask.core.settings import Size
from segdask.core.types import Counts, Floats, Labels, Partition
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.cleanup import connect, merge_similar_and_small
from segdask.segmentation.steps.texture import texture_planes

_BITS = 10  # of each value: three fit below the sign bit
_MAX_VALUE = 2**_BITS - 1
_OUTSIDE = -1  # stands for a pixel beyond the image; no other has the sign bit
_STEPS_PER_UNIT = 2  # of L*u*v*, whose range then fits those bits
_MAX_SHIFTS = 30  # of one pixel; chosen by hand


class MeanShiftFiltering(Segmenter, frozen=True):
    """Base of the segmenters that first move each pixel's values to their mode."""

    spatial_bandwidth: Annotated[float, Meta(ge=1, le=64)] = 7.0
    """The mean is taken over the pixels within this distance."""
    range_bandwidth: Annotated[float, Meta(ge=0.5, le=256)] = 7.0
    """The mean is taken over the colours within this distance, in units of L*u*v*."""
    min_size: Size = 20
    """A region with fewer pixels than this joins a neighbour."""
    textons: bool = False
    """If this is true, the histograms of textons around the pixels are compared too."""

    def modes(self, picture: Picture) -> Floats:
        planes = picture.luv()
        if self.textons:
            planes = np.concatenate([planes, picture.derive(texture_planes, self.seed)])
        return find_modes(planes, self.spatial_bandwidth, self.range_bandwidth)


class MeanShift(MeanShiftFiltering, tag="mean_shift", frozen=True):
    """The modes are clustered by single linkage at half the range bandwidth, as in EDISON."""

    def __call__(self, picture: Picture) -> Partition:
        modes = self.modes(picture)
        tolerance = self.range_bandwidth / 2
        return merge_similar_and_small(connect(modes, tolerance), modes, self.min_size, tolerance)


def find_modes(
    planes: Floats, spatial_bandwidth: float, range_bandwidth: float, shortcut: float = 0.5
) -> Floats:
    """Return the mode that each pixel's values climb to under a flat kernel.

    The number of planes is a multiple of three. A climb that passes over a pixel whose values are
    within `shortcut` bandwidths shares that pixel's mode, as in EDISON's speed-up; 0 makes every
    pixel climb all the way.
    """
    margin = int(spatial_bandwidth)
    lowest = planes.min((1, 2), keepdims=True)
    padding = [(0, 0), (margin, margin), (margin, margin)]
    packed = np.pad(_pack(planes - lowest), padding, constant_values=_OUTSIDE)
    n_packs, height, width = packed.shape

    radius = _STEPS_PER_UNIT * range_bandwidth
    modes = _climb(
        packed.reshape(n_packs, -1),
        width,
        _disc(spatial_bandwidth),
        int(radius**2),
        (shortcut * radius) ** 2,
    )
    inner = modes.T.reshape(-1, height, width)[:, margin:-margin, margin:-margin]
    return np.ascontiguousarray(inner / _STEPS_PER_UNIT + lowest, np.float32)


def _pack(planes: Floats) -> Labels:
    """Quantise non-negative planes, and pack each three of them into one."""
    values = np.minimum(planes * _STEPS_PER_UNIT + 0.5, _MAX_VALUE).astype(np.int32)
    return values[::3] | (values[1::3] << _BITS) | (values[2::3] << (2 * _BITS))


def _disc(radius: float) -> Labels:
    """Return the steps (dy, dx) to the pixels within a radius, as (2, n)."""
    reach = int(radius)
    side = 2 * reach + 1
    square = np.indices((side, side), np.int32).reshape(2, -1) - reach
    return square[:, np.hypot(*square) <= radius].copy()


@kernel
def _climb(
    packed: Labels, width: int, disc: Labels, squared_radius: int, squared_shortcut: float
) -> np.ndarray:
    """Return the quantised mode of each pixel, as (pixels, values)."""
    n_packs, n_pixels = packed.shape
    offsets = disc[0] * np.int64(width) + disc[1]
    modes = np.zeros((n_pixels, 3 * n_packs), np.int16)
    done = packed[0] == _OUTSIDE
    window = np.empty((n_packs, len(offsets)), np.int32)
    inside = np.empty(len(offsets), np.int32)
    values = np.empty(3 * n_packs, np.int32)
    path = np.empty(_MAX_SHIFTS + 1, np.int64)  # the pixels that will share this climb's mode
    for start in range(n_pixels):
        if done[start]:
            continue
        for c in range(len(values)):
            values[c] = (packed[c // 3, start] >> (_BITS * (c % 3))) & _MAX_VALUE
        pixel = start
        path[0] = start
        path_length = 1
        for _ in range(_MAX_SHIFTS):
            _gather_window(packed, pixel, offsets, values, squared_radius, window, inside)
            step, values_changed = _shift_to_mean(window, inside, disc, width, values)
            pixel += step
            if step and _squared_distance(packed, pixel, values) < squared_shortcut:
                if done[pixel]:
                    for c in range(len(values)):
                        values[c] = modes[pixel, c]
                    break
                path[path_length] = pixel
                path_length += 1
            if not (step or values_changed):
                break
        for i in range(path_length):
            done[path[i]] = True
            for c in range(len(values)):
                modes[path[i], c] = values[c]
    return modes


@kernel
def _squared_distance(packed: Labels, pixel: int, values: Labels) -> int:
    total = 0
    for c in range(len(values)):
        own = (packed[c // 3, pixel] >> (_BITS * (c % 3))) & _MAX_VALUE
        total += (own - values[c]) ** 2
    return total


@kernel
def _gather_window(
    packed: Labels,
    pixel: int,
    offsets: Counts,
    values: Labels,
    squared_radius: int,
    window: Labels,
    inside: Labels,
) -> None:
    """Copy the disc around a pixel into `window`, and make `inside` a bit mask for it.

    The mask is −1 (all bits set) for the pixels within the range bandwidth of `values`, else 0.
    """
    # `inside` first collects squared distances. Numba widens arithmetic to 64 bits; the casts
    # back let LLVM keep eight lanes to a vector.
    for i in range(len(inside)):
        inside[i] = 0
    for p in range(len(packed)):
        first = values[3 * p]
        second = values[3 * p + 1]
        third = values[3 * p + 2]
        for i in range(len(offsets)):
            window[p, i] = packed[p, np.uint64(pixel + offsets[i])]
        for i in range(len(inside)):
            pack = window[p, i]
            a = np.int32((pack & _MAX_VALUE) - first)
            b = np.int32(((pack >> _BITS) & _MAX_VALUE) - second)
            c = np.int32(((pack >> (2 * _BITS)) & _MAX_VALUE) - third)
            inside[i] = np.int32(inside[i] + a * a + b * b + c * c)
    for i in range(len(inside)):
        # Each of these two tests is held in a sign bit, which the shift copies to all bits.
        is_near = np.int32(inside[i] - squared_radius - 1)
        is_in_image = ~window[0, i]
        inside[i] = np.int32(is_near & is_in_image) >> 31


@kernel
def _shift_to_mean(
    window: Labels, inside: Labels, disc: Labels, width: int, values: Labels
) -> tuple[int, bool]:
    """Move `values` to the mean of the pixels inside.

    Return the step to the mean of their positions, as a flat offset, and whether a value changed.
    """
    count = sum_dy = sum_dx = np.int32(0)
    for i in range(len(inside)):
        count = np.int32(count - inside[i])
        sum_dy = np.int32(sum_dy + (disc[0, i] & inside[i]))
        sum_dx = np.int32(sum_dx + (disc[1, i] & inside[i]))
    if not count:
        return 0, False

    share = 1 / count
    changed = False
    for p in range(len(window)):
        first = second = third = np.int32(0)
        for i in range(len(inside)):
            pack = window[p, i] & inside[i]
            first = np.int32(first + (pack & _MAX_VALUE))
            second = np.int32(second + ((pack >> _BITS) & _MAX_VALUE))
            third = np.int32(third + ((pack >> (2 * _BITS)) & _MAX_VALUE))
        for c, total in enumerate((first, second, third)):
            mean = np.int32(np.rint(total * share))
            changed |= bool(mean != values[3 * p + c])
            values[3 * p + c] = mean
    dy = int(np.rint(sum_dy * share))
    dx = int(np.rint(sum_dx * share))
    return dy * width + dx, changed
