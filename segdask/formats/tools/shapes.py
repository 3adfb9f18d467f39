"""Polygons, run lengths and boxes, from any tool, read as a mask and as boxes."""

import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUNDS, plain_name
from segdask.core.pixels import Shape, require_within_limit
from segdask.core.types import VOID, Bytes
from segdask.formats.annotations import report_rows, spelling
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.folder import list_images, read_files
from segdask.formats.images import SUFFIXES, read_shape
from segdask.formats.masks import encode_mask, unstamped

_DRAWN = "drawn"  # stands for the address of a mask that is made from shapes


class Shaped(msgspec.Struct, omit_defaults=True):
    label: str
    box: list[float] | None = None  # x0, y0, x1, y1
    polygons: list[list[float]] = []  # x, y, x, y, …
    runs: Any = None  # COCO's run lengths
    void: bool = False


class Annotation(msgspec.Struct, omit_defaults=True):
    """All that a tool says of one image."""

    origin: str
    objects: list[Shaped] = []
    shape: tuple[int, int] | None = None
    relative: bool = False  # coordinates run from 0 to 1
    tags: list[str] = []
    mask: str | None = None  # the address of a file


def with_background(names: Iterable[str], url: str) -> tuple[str, ...]:
    """Return the classes of masks: the background, where these names lack one, and then each name once."""
    classes = list({plain_name(name): " ".join(name.split()) for name in names}.values())
    classes[:0] = [] if any(plain_name(name) in BACKGROUNDS for name in classes) else ["background"]
    if len(classes) > MAX_CLASSES:
        raise LabelError(f"{url}: it has {len(classes)} classes, and masks can hold {MAX_CLASSES}.")
    return tuple(classes)


class Annotated:
    """The images of a folder, waiting for their annotations."""

    def __init__(self, url: str, images: str) -> None:
        self.url, self.images, self.dataset = url, images, list_images(url, images)
        self.index, self.names, self.outlined = self.dataset.index, set[str](), False
        self.skipped: dict[str, list[str]] = {}
        self.index.executescript("CREATE TABLE keys (path, base, name); CREATE TABLE notes (name PRIMARY KEY, note)")
        paths = ((_key(str(entry.image).removeprefix(f"{images}/")), spelling(entry.name)) for entry in self.dataset)
        self.index.executemany("INSERT INTO keys VALUES (?, ?, ?)", ((p, p.rpartition(b"/")[2], n) for p, n in paths))
        self.index.executescript("CREATE INDEX by_base ON keys (base); CREATE INDEX by_key_name ON keys (name)")

    def add(self, image: str, annotation: Annotation) -> None:
        """Give an annotation to the image with that path, or else to the only one with that file name."""
        key = _key(image)
        found = self.index.execute("SELECT path, name FROM keys WHERE name = ?", (spelling(image),)).fetchall()
        found = (
            found
            or self.index.execute("SELECT path, name FROM keys WHERE base = ?", (key.rpartition(b"/")[2],)).fetchall()
        )
        exact = [row for row in found if row[0] == key]
        within = [
            row
            for row in found
            if plain_name(posixpath.dirname(row[0].decode(errors="replace")))
            in plain_name(posixpath.basename(annotation.origin))
        ]
        if len(found := exact or (found if len(found) == 1 else within)) != 1:
            self._skip("name an image that is missing, or more than one", f"{image} in {annotation.origin}")
            return
        annotation.objects = [
            one for one in annotation.objects if self._is_sound(one, f"{image} in {annotation.origin}")
        ]
        self.names |= {one.label for one in annotation.objects}
        self.outlined |= any(one.polygons or one.runs for one in annotation.objects)
        self.index.execute(
            "INSERT OR REPLACE INTO notes VALUES (?, ?)", (found[0][1], json.dumps(msgspec.to_builtins(annotation)))
        )

    def finish(self, classes: tuple[str, ...], unlisted: Annotation | None = None) -> Dataset:
        """`unlisted` is the annotation of an image that has none."""
        for fault, places in self.skipped.items():
            report_rows(self.url, fault, places, "labels")
        blank = unlisted and json.dumps(msgspec.to_builtins(unlisted))

        def attach(entry: Entry) -> Entry:
            row = self.index.execute("SELECT note FROM notes WHERE name = ?", (spelling(entry.name),)).fetchone()
            if not (text := row[0] if row else blank):
                return entry
            own = msgspec.convert(json.loads(text), Annotation)
            drawn = self.outlined and (any(one.polygons or one.runs for one in own.objects) or not own.objects)
            return entry._replace(mask=own.mask or (_DRAWN if drawn else None), labels=text)

        return Dataset(self.url, partial(_read, classes), classes).add(map(attach, self.dataset))

    def _is_sound(self, one: Shaped, place: str) -> bool:
        if not one.label.strip():
            raise LabelError(f"{place}: an object has no name.")
        sound = [polygon for polygon in one.polygons if len(polygon) >= 6 and len(polygon) % 2 == 0]
        if len(sound) < len(one.polygons):
            self._skip("are polygons of fewer than three points", place)
            if not sound:
                return False
        if not np.isfinite([*(one.box or ()), *(value for polygon in sound for value in polygon)]).all():
            raise LabelError(f"{place}: a coordinate is not a finite number.")
        if sound and not one.box:
            points = np.concatenate(sound).reshape(-1, 2)
            one.box = [*points.min(0).tolist(), *points.max(0).tolist()]
        one.polygons, has_area = sound, bool(one.box and one.box[2] > one.box[0] and one.box[3] > one.box[1])
        if not (has_area or one.runs):
            self._skip("have no area", place)
        return has_area or bool(one.runs)

    def _skip(self, fault: str, place: str) -> None:
        self.skipped.setdefault(fault, []).append(place)


def _key(path: str) -> bytes:
    stem, _, suffix = path.rpartition(".")
    return spelling(stem if suffix.lower() in SUFFIXES else path)


def _read(classes: tuple[str, ...], entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for entry in entries:
        wanted = entry.labels and ("labels" in parts or ("mask" in parts and entry.mask == _DRAWN))
        own = msgspec.convert(json.loads(str(entry.labels)), Annotation) if wanted else None
        plain = entry._replace(mask=None if entry.mask == _DRAWN else entry.mask, labels=None)
        record = next(read_files([plain], [*parts, *["image"] * bool(own and not own.shape)]))
        if not own or record.error:
            yield record
            continue
        try:
            require_within_limit(shape := own.shape or read_shape(record.parts["image"]))
        except ImageError as error:
            yield record._replace(parts={}, error=str(error))
            continue
        found = {"labels": json.dumps(_labels(own, shape), sort_keys=True).encode()}
        if "mask" in parts and entry.mask == _DRAWN:
            found["mask"] = unstamped(encode_mask(_draw(own, shape, classes)))
        everything = {part: data for part, data in (record.parts | found).items() if part in parts}
        yield Record(
            entry.name,
            everything,
            record.origins | {"mask": record.origins.get("mask", f"{own.origin}, for {entry.name}")},
        )


def _labels(annotation: Annotation, shape: Shape) -> dict[str, Any]:
    limits, boxes = np.array(shape[::-1] * 2), []
    for one in annotation.objects:
        if one.box and not one.void:
            x0, y0, x1, y1 = (
                (np.array(one.box) * (limits if annotation.relative else 1)).clip(0, limits).round(2).tolist()
            )
            boxes += [[one.label, x0, y0, x1, y1]] if x1 > x0 and y1 > y0 else []
    return ({"boxes": boxes} if boxes else {}) | ({"tags": annotation.tags} if annotation.tags or not boxes else {})


def _draw(annotation: Annotation, shape: Shape, classes: tuple[str, ...]) -> Bytes:
    """Later objects lie on earlier ones, and void on all. An object with only a box is void, under the others."""
    numbers = {plain_name(name): i for i, name in enumerate(classes)}
    mask = np.full(shape, next(numbers[key] for key in numbers if key in BACKGROUNDS), np.uint8)
    for one in sorted(annotation.objects, key=lambda one: bool(one.polygons or one.runs) * (1 + one.void)):
        outlined = bool(one.polygons or one.runs)
        mask[rasterise(one, shape, annotation)] = numbers[plain_name(one.label)] if outlined and not one.void else VOID
    return mask


def rasterise(one: Shaped, shape: Shape, annotation: Annotation) -> np.ndarray:
    from pycocotools import mask as runs

    try:
        if one.runs:
            counts = one.runs["counts"]
            if tuple(one.runs["size"]) != shape or (isinstance(counts, list) and sum(counts) != shape[0] * shape[1]):
                raise ValueError(f"its run lengths do not fill {shape[1]}×{shape[0]} pixels")
            return runs.decode(runs.frPyObjects(one.runs, *shape) if isinstance(counts, list) else one.runs) > 0
        sides, box = np.array(shape[::-1]), np.array(one.box)
        corners = (
            np.reshape(p, (-1, 2)) * (sides if annotation.relative else 1)
            for p in one.polygons or [box[[0, 1, 2, 1, 2, 3, 0, 3]].tolist()]
        )
        polygons = [
            points.clip(-4 * sides, 5 * sides).ravel().tolist() for points in corners
        ]  # its work is by their length
        return runs.decode(runs.merge(runs.frPyObjects(polygons, *shape))) > 0
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise LabelError(f"{annotation.origin}: an outline of {one.label} cannot be drawn: {error}.") from None
