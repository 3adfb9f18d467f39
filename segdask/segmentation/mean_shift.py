"""Mean shift in position, L*u*v* and, if asked, texture (Comaniciu and Meer, 2002; thesis, section 2.1)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.settings import Size
from segdask.core.types import Counts, Floats, Labels, Partition
from segdask.segmentation.cleanup import connect, tidy
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.texture import texture_planes

# Three values of ten bits share a word, so a neighbour costs one load. A step is half a unit of L*u*v*.
_STEPS_PER_UNIT, _TOP, _OUTSIDE = 2, 1023, -1
_MAX_SHIFTS = 30


class Filtering(Segmenter, frozen=True):
    spatial_bandwidth: Annotated[float, Meta(ge=1, le=64)] = 7.0
    range_bandwidth: Annotated[float, Meta(ge=0.5, le=256)] = 7.0
    min_size: Size = 20
    textons: bool = False
    """Also compare the histograms of textons around the pixels."""

    def modes(self, picture: Picture) -> Floats:
        planes = (
            np.concatenate([picture.luv(), picture.derive(texture_planes, self.seed)])
            if self.textons
            else picture.luv()
        )
        return find_modes(planes, self.spatial_bandwidth, self.range_bandwidth)


class MeanShift(Filtering, tag="mean_shift", frozen=True):
    def __call__(self, picture: Picture) -> Partition:
        # Single linkage of the modes, at half the bandwidth, as in EDISON.
        modes, tolerance = self.modes(picture), self.range_bandwidth / 2
        return tidy(connect(modes, tolerance), modes, self.min_size, tolerance)


def find_modes(
    planes: Floats, spatial_bandwidth: float, range_bandwidth: float, shortcut: float = 0.5
) -> Floats:
    """Return the mode that each pixel's values climb to under a flat kernel. Planes come in threes.

    A climb that passes over a pixel whose values are within `shortcut` bandwidths shares that pixel's mode, as in
    EDISON's speed-up; 0 makes every pixel climb all the way.
    """
    reach, lowest = int(spatial_bandwidth), planes.min((1, 2), keepdims=True)
    steps = np.minimum((planes - lowest) * _STEPS_PER_UNIT + 0.5, _TOP).astype(np.int32)
    words = np.pad(
        steps[::3] | steps[1::3] << 10 | steps[2::3] << 20,
        [(0, 0), *[(reach, reach)] * 2],
        constant_values=_OUTSIDE,
    )
    down, along = np.indices((2 * reach + 1,) * 2, np.int32).reshape(2, -1) - reach
    disc = np.array([down, along])[:, np.hypot(down, along) <= spatial_bandwidth].copy()
    radius = _STEPS_PER_UNIT * range_bandwidth
    modes = _climb(
        words.reshape(len(words), -1),
        words.shape[2],
        disc,
        int(radius**2),
        (shortcut * radius) ** 2,
    )
    inner = modes.T.reshape(-1, *words.shape[1:])[:, reach:-reach, reach:-reach]
    return np.ascontiguousarray(inner / _STEPS_PER_UNIT + lowest, np.float32)


@kernel
def _climb(words: Labels, width: int, disc: Labels, limit: int, near: float) -> np.ndarray:
    n_words, n_pixels = words.shape
    offsets = disc[0] * np.int64(width) + disc[1]
    modes, done = np.zeros((n_pixels, 3 * n_words), np.int16), words[0] == _OUTSIDE
    window, inside = np.empty((n_words, len(offsets)), np.int32), np.empty(len(offsets), np.int32)
    values, path = np.empty(3 * n_words, np.int32), np.empty(_MAX_SHIFTS + 1, np.int64)
    for start in range(n_pixels):
        if done[start]:
            continue
        for c in range(len(values)):
            values[c] = words[c // 3, start] >> 10 * (c % 3) & _TOP
        at, path[0], n_path = start, start, 1
        for _ in range(_MAX_SHIFTS):
            _look(words, at, offsets, values, limit, window, inside)
            step, moved = _shift(window, inside, disc, width, values)
            at += step
            if step and _gap(words, at, values) < near:
                if done[at]:
                    for c in range(len(values)):
                        values[c] = modes[at, c]
                    break
                path[n_path], n_path = at, n_path + 1
            if not (step or moved):
                break
        for i in range(n_path):
            done[path[i]] = True
            for c in range(len(values)):
                modes[path[i], c] = values[c]
    return modes


@kernel
def _gap(words: Labels, at: int, values: Labels) -> int:
    total = 0
    for c in range(len(values)):
        total += ((words[c // 3, at] >> 10 * (c % 3) & _TOP) - values[c]) ** 2
    return total


@kernel
def _look(
    words: Labels,
    at: int,
    offsets: Counts,
    values: Labels,
    limit: int,
    window: Labels,
    inside: Labels,
) -> None:
    """Copy the disc around `at` into `window`, and set all bits of `inside` where it is within the bandwidth."""
    # Numba widens arithmetic to 64 bits; the casts back let LLVM keep eight lanes to a vector.
    for i in range(len(inside)):
        inside[i] = 0
    for w in range(len(words)):
        first, second, third = values[3 * w], values[3 * w + 1], values[3 * w + 2]
        for i in range(len(offsets)):
            window[w, i] = words[w, np.uint64(at + offsets[i])]
        for i in range(len(inside)):
            word = window[w, i]
            a, b = np.int32((word & _TOP) - first), np.int32((word >> 10 & _TOP) - second)
            c = np.int32((word >> 20 & _TOP) - third)
            inside[i] = np.int32(inside[i] + a * a + b * b + c * c)
    for i in range(len(inside)):
        inside[i] = np.int32(np.int32(inside[i] - limit - 1) & ~window[0, i]) >> 31


@kernel
def _shift(
    window: Labels, inside: Labels, disc: Labels, width: int, values: Labels
) -> tuple[int, bool]:
    """Move `values` to the mean of what is inside; return the step to its place, and whether the values changed."""
    count = down = along = np.int32(0)
    for i in range(len(inside)):
        count = np.int32(count - inside[i])
        down, along = (
            np.int32(down + (disc[0, i] & inside[i])),
            np.int32(along + (disc[1, i] & inside[i])),
        )
    if not count:
        return 0, False
    share, moved = 1 / count, False
    for w in range(len(window)):
        first = second = third = np.int32(0)
        for i in range(len(inside)):
            word = window[w, i] & inside[i]
            first, second = np.int32(first + (word & _TOP)), np.int32(second + (word >> 10 & _TOP))
            third = np.int32(third + (word >> 20 & _TOP))
        for c, total in enumerate((first, second, third)):
            mean = np.int32(np.rint(total * share))
            moved |= bool(mean != values[3 * w + c])
            values[3 * w + c] = mean
    return int(np.rint(down * share)) * width + int(np.rint(along * share)), moved
