"""One image, with what segmenters and descriptors derive from it computed once."""

import zlib
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np

from segdask.core.imaging.colour import to_lab, to_luv
from segdask.core.imaging.filters import halve
from segdask.core.imaging.pixels import Shape, fit_within, shrink
from segdask.core.types import Bytes, Floats

Derived = TypeVar("Derived")


class Picture:
    """Pixels of shape (H, W, 3), or (H, W, 1) for grey.

    `original` is the image that they were shrunk from, if it has been kept.
    `frame` is the size at which a network is to take them: for a crop, that of the whole picture.
    Whatever is derived from them is shared, so only read it.
    """

    def __init__(
        self, pixels: Bytes, original: Bytes | None = None, frame: Shape | None = None
    ) -> None:
        self.pixels = pixels
        self.original = original
        self.shape: tuple[int, int] = pixels.shape[:2]
        self.frame = frame or self.shape
        self._derived: dict[Hashable, object] = {}

    def derive(self, function: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """Return `function(self, *arguments)`, computing it the first time only."""
        key = (function, *arguments)
        if key not in self._derived:
            self._derived[key] = function(self, *arguments)
        return cast(Derived, self._derived[key])

    def supply(
        self, value: Derived, function: Callable[..., Derived], *arguments: Hashable
    ) -> None:
        """Take `value` for what `derive` would compute."""
        self._derived[function, *arguments] = value

    def rgb(self) -> Bytes:
        """Return a read-only view with three channels, even of a grey picture."""
        return np.broadcast_to(self.pixels, (*self.shape, 3))

    def checksum(self) -> int:
        return self.derive(_checksum)

    def lab(self, octave: int = 0) -> Floats:
        """Return the planes L*, a* and b*, halved `octave` times."""
        return self.derive(_lab, octave)

    def luv(self) -> Floats:
        """Return the planes L*, u* and v*."""
        return self.derive(_luv)

    def within(self, max_pixels: float) -> "Picture":
        """Return the picture, shrunk if it has more pixels than that."""
        shape = fit_within(self.shape, max(1, round(max_pixels)))
        return self if shape == self.shape else self.derive(_shrunk, shape)

    def random(self, seed: int = 0) -> np.random.Generator:
        """Return a generator seeded by the pixels, so that the order of images changes nothing."""
        return np.random.default_rng([seed, self.checksum()])


def _lab(picture: Picture, octave: int) -> Floats:
    if octave:
        return halve(picture.lab(octave - 1))
    return to_lab(picture.rgb())


def _luv(picture: Picture) -> Floats:
    return to_luv(picture.rgb())


def _shrunk(picture: Picture, shape: Shape) -> Picture:
    return Picture(shrink(picture.rgb(), shape))


def _checksum(picture: Picture) -> int:
    return zlib.crc32(np.ascontiguousarray(picture.pixels).data)
