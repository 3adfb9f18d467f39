"""What every format is: a way to recognise and list a folder, and a way to write one, a shard at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from segdask.core.drawing import PALETTE
from segdask.core.instances import box_of, true_instances
from segdask.core.names import BACKGROUNDS, plain_name
from segdask.core.pixels import Shape
from segdask.core.types import Bytes
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.masks import encode_levels, encode_mask, unstamped

_MOST_PEEKED = 200  # members of one kind

Files = Iterator[tuple[str, bytes]]
"""Each file's path under the output, and its bytes."""


class Top(NamedTuple):
    """Some of what lies at the top of a folder, by lower-case name: enough to tell its format."""

    url: str
    folders: dict[str, str]
    files: dict[str, str]

    @classmethod
    def of(cls, url: str) -> "Top":
        top, counts = cls(url, {}, {}), dict[str, int]()
        for name, is_folder, _ in files.listing(url, sizes=False):
            suffix = "/" if is_folder else name.rpartition(".")[2].lower()
            counts[suffix] = counts.get(suffix, 0) + 1
            if counts[suffix] <= _MOST_PEEKED and not name.startswith("."):
                (top.folders if is_folder else top.files)[name.lower()] = f"{url}/{name}"
        return top

    def ending(self, suffix: str) -> list[str]:
        return sorted(url for name, url in self.files.items() if name.endswith(suffix))

    def find(self, *names: str) -> str | None:
        """Return the first of these files that is there."""
        known = (self.files.get(name) or f"{self.url}/{name}" for name in names)
        return next(filter(files.exists, known), None)


class Thing(NamedTuple):
    label: str
    box: Sequence[float]  # x0, y0, x1, y1
    mask: Callable[[], np.ndarray] | None  # made when it is asked for: an image may have thousands
    score: float | None = None


@dataclass
class Item:
    """One image that is being written, with all its labels."""

    name: str
    suffix: str
    image: bytes
    shape: Shape
    classes: tuple[str, ...]
    mask: Bytes | None
    modelled: bool  # the mask is a model's
    labels: dict[str, Any]  # "tags" and "boxes"
    detections: list[Thing] | None

    @property
    def path(self) -> str:
        return self.name if self.name.lower().endswith(f".{self.suffix.lower()}") else f"{self.name}.{self.suffix}"

    def mask_file(self, palette: Bytes = PALETTE, indexed: bool = True) -> bytes:
        assert self.mask is not None
        data = encode_mask(self.mask, palette) if indexed else encode_levels(palette[self.mask])
        return data if self.modelled else unstamped(data)

    @cached_property
    def things(self) -> list[Thing]:
        """Its detections, or else its mask's objects, or else its boxes."""
        if self.detections is not None:
            return self.detections
        boxes = self.labels.get("boxes", [])
        if self.mask is None:
            return [Thing(label, box, None) for label, *box in boxes]
        things = []
        for value in np.unique(self.mask).tolist():
            if value < len(self.classes) and (key := plain_name(self.classes[value])) not in BACKGROUNDS:
                own = [box for label, *box in boxes if plain_name(label) == key]
                numbers, corners = true_instances(self.mask == value, own, crumb=0)
                things += [Thing(self.classes[value], box, _piece(numbers, i)) for i, box in enumerate(corners, 1)]
        return things


def _piece(numbers: np.ndarray, number: int) -> Callable[[], np.ndarray]:
    return lambda: numbers == number


class Format:
    def __init__(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self.objects = [name for name in classes if plain_name(name) not in BACKGROUNDS]
        self.numbers = {plain_name(name): i for i, name in enumerate(self.objects)}

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        """List a folder if it is of this format. Its labels are read only if `labelled`."""
        return None

    def write_shard(self, items: Iterable[Item], number: int) -> Files:
        for item in items:
            yield from self.write(item)

    def write(self, item: Item) -> Files:
        raise NotImplementedError

    def note(self, item: Item) -> Any:
        """Return what `finish` needs to know of an image, as JSON values."""
        return None

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        """Yield the files that speak of all images."""
        yield "classes.txt", lines(self.classes)


def lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode(errors="backslashreplace")


def outlines(mask: np.ndarray) -> list[list[np.ndarray]]:
    """Return each piece's closed rings of x and y in pixels: its outside, then its holes."""
    from contourpy import contour_generator

    if not mask.any():
        return []
    x0, y0, x1, y1 = box_of(mask)
    contours = contour_generator(z=np.pad(mask[y0:y1, x0:x1], 1).astype(float), fill_type="OuterOffset")
    pieces = []
    for points, offsets in zip(*contours.filled(0.5, 2), strict=True):
        rings = np.split(points + np.array([x0 - 0.5, y0 - 0.5]), offsets[1:-1])
        pieces.append([ring[np.r_[True, np.diff(ring, 2, axis=0).any(1), True]] for ring in rings])
    return pieces


def one_ring(mask: np.ndarray) -> np.ndarray:
    """Return all of a mask's outlines as one polygon, joined by bridges of no width, for formats that allow no more."""
    polygon, *others = [ring[:-1] for piece in outlines(mask) for ring in piece] or [np.zeros((0, 2))]
    for ring in others:
        near = int(np.square(polygon - ring[0]).sum(1).argmin())
        polygon = np.vstack([polygon[: near + 1], ring, ring[:1], polygon[near:]])
    return polygon
