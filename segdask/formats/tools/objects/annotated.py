"""A folder's images, joined to another tool's annotations, and read with those as masks, boxes and objects."""

import json
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, number_names, plain_name, unite_names
from segdask.core.pixels import require_within_limit
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, to_bytes, to_text
from segdask.formats.images import read_shape, without_suffix
from segdask.formats.labels.annotations import report_rows, spelling
from segdask.formats.labels.masks import decode_instances, encode_mask
from segdask.formats.layouts.folder import list_images, read_files
from segdask.formats.layouts.splits import HELD_OUT, TRAIN, is_folder_of, warn_of_overlap
from segdask.formats.layouts.walking import report_strays
from segdask.formats.tools.objects.shapes import Annotation, Shaped, draw, encode_runs, in_pixels

_DRAWN = "drawn"  # stands for the address of a mask that is made from shapes


class Annotated:
    """The images of a folder, waiting for their annotations."""

    def __init__(self, url: str, images: str, label_folders: Collection[str] = ()) -> None:
        self.url = url
        self.images = images
        if images != url:
            report_strays(url, [images, *label_folders])
        self.dataset = list_images(
            url, images, [folder.removeprefix(f"{images}/") for folder in label_folders]
        )
        self.index = self.dataset.index
        self.index.executescript("CREATE TABLE notes (name PRIMARY KEY, note)")
        self.names: set[str] = set()  # of the objects' classes
        self.skipped: dict[str, list[str]] = {}
        self.is_drawn = False  # some object has more than a box, so there are masks
        self.has_background = False
        self.n_marked: Counter[str | None] = Counter()  # images with any label, by split
        self.n_in_two_splits = 0
        self._has_keys = False

    def add(self, annotation: Annotation, stem: str | None = None, path: str | None = None) -> None:
        """Give an annotation to the image with this path less its suffix, or else to the one with this path."""
        name = self._find(stem, stem, annotation) if stem else None
        if name is None and path:
            name = self._find(without_suffix(path), path, annotation)
        place = f"{stem or path} in {annotation.origin}"
        if name is None:
            self.skip("name an image that is missing, or more than one", place)
        else:
            self.add_to(to_text(name), annotation)

    def add_to(self, name: str, annotation: Annotation) -> None:
        place = f"{name} in {annotation.origin}"
        sound = [one for one in annotation.objects if self._is_sound(one, place)]
        if annotation.objects and not (sound or annotation.mask or annotation.tags):
            annotation.is_labelled = (
                False  # it has objects that cannot be drawn, so it is no empty scene
            )
        annotation.objects = sound
        if not self._supersedes(annotation, self._annotation_of(name), name):
            return
        self.names |= {one.label for one in annotation.objects if not one.void}
        self.is_drawn |= any(one.is_outlined or one.stroke for one in annotation.objects)
        self.has_background |= annotation.has_background and any(
            one.is_object for one in annotation.objects
        )
        self.n_marked[annotation.split] += bool(
            annotation.objects or annotation.mask or annotation.tags
        )
        self.index.execute(
            "REPLACE INTO notes VALUES (?, ?)",
            (to_bytes(name), json.dumps(msgspec.to_builtins(annotation))),
        )

    def skip(self, fault: str, place: str) -> None:
        self.skipped.setdefault(fault, []).append(place)

    def classes(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the classes of drawn masks: the background, if they have one and these names lack it, then these."""
        classes = unite_names(" ".join(name.split()) for name in names)
        if BACKGROUND not in number_names(classes) and (self.has_background or not self.is_drawn):
            classes = (BACKGROUND, *classes)
        if len(classes) > MAX_CLASSES:
            raise LabelError(
                f"{self.url}: it has {len(classes):,} classes, and masks can hold {MAX_CLASSES:,}."
            )
        return classes

    def finish(self, classes: tuple[str, ...]) -> Dataset:
        for fault, places in self.skipped.items():
            report_rows(self.url, fault, places, "labels")
        if self.n_in_two_splits:
            warn_of_overlap(self.url, self.n_in_two_splits)
        can_be_empty = BACKGROUND in number_names(classes)

        def attach(entry: Entry) -> Entry:
            if not (own := self._annotation_of(entry.name)):
                return entry
            # A split with no label at all is one whose labels are withheld, not one of empty scenes.
            own.is_labelled = own.is_labelled and bool(self.n_marked[own.split])
            is_empty = not (own.objects or own.tags or own.mask or own.segments)
            if (
                is_empty and self.is_drawn and not can_be_empty
            ):  # among scribbles, it has not been drawn on yet
                own.is_labelled = False
            is_drawn = self.is_drawn and (
                is_empty or any(one.is_outlined or one.stroke for one in own.objects)
            )
            text = json.dumps(msgspec.to_builtins(own))
            if not own.is_labelled:
                return entry._replace(split=own.split, extra=text)
            mask = own.mask or (_DRAWN if is_drawn else None)
            return entry._replace(mask=mask, labels=own.origin, split=own.split, extra=text)

        has_only_tags = classes == (BACKGROUND,) and not self.is_drawn
        return replace(
            self.dataset.relisted(map(attach, self.dataset), partial(_read, classes)),
            classes=None if has_only_tags else classes,
        )

    def _annotation_of(self, name: str) -> Annotation | None:
        row = self.index.execute(
            "SELECT note FROM notes WHERE name = ?", (to_bytes(name),)
        ).fetchone()
        return row and msgspec.convert(json.loads(row[0]), Annotation)

    def _supersedes(self, new: Annotation, old: Annotation | None, name: str) -> bool:
        """Of two annotations of one image, one must be empty or both the same. The first one's split stands."""
        if old is None:
            return True
        if new.objects and old.objects and new.objects != old.objects:
            raise LabelError(
                f"{old.origin} and {new.origin} give the image {name} different objects. Keep only one of them here."
            )
        if old.split in HELD_OUT and new.split == TRAIN:
            self.n_in_two_splits += 1
        new.split = old.split
        return bool(new.objects) and not old.objects

    def _find(self, stem: str, path: str, annotation: Annotation) -> bytes | None:
        """Return the name of the image that fits best, among those with that file name in any folder."""
        if not self._has_keys:
            self._make_keys()

        def fit(own: str, name: str) -> tuple[bool, ...]:
            folder = posixpath.dirname(own)
            exact = name if stem == path else own
            return (
                path == exact,
                spelling(path) == spelling(exact),
                spelling(stem) == spelling(without_suffix(own)),
                spelling(without_suffix(own)).endswith(b"/" + spelling(stem)),
                spelling(stem).endswith(b"/" + spelling(without_suffix(own))) and bool(folder),
                bool(folder)
                and plain_name(folder) in plain_name(posixpath.basename(annotation.origin)),
                is_folder_of(folder.partition("/")[0], annotation.split),
                _last_step(path) == _last_step(own),
            )

        query = "SELECT path, name FROM keys WHERE stem IN (?, ?)"
        rows = self.index.execute(query, (_last_step(stem), _last_step(without_suffix(stem))))
        fits = {name: fit(to_text(own), to_text(name)) for own, name in rows}
        best_fit = max(fits.values(), default=())
        best = [name for name in fits if fits[name] == best_fit]
        return best[0] if len(best) == 1 else None

    def _make_keys(self) -> None:
        paths = (
            (str(entry.image).removeprefix(f"{self.images}/"), entry.name) for entry in self.dataset
        )
        rows = (
            (to_bytes(path), _last_step(without_suffix(path)), to_bytes(name))
            for path, name in paths
        )
        self.index.execute("CREATE TABLE keys (path, stem, name)")
        self.index.executemany("INSERT INTO keys VALUES (?, ?, ?)", rows)
        self.index.execute("CREATE INDEX by_stem ON keys (stem)")
        self._has_keys = True

    def _is_sound(self, one: Shaped, place: str) -> bool:
        if not (one.label.strip() or one.void):
            raise LabelError(f"{place}: an object has no name.")
        drawn = [
            polygon for polygon in one.polygons if polygon
        ]  # some tools write [[]] for no outline
        one.polygons = [polygon for polygon in drawn if len(polygon) >= 6 and len(polygon) % 2 == 0]
        if len(one.polygons) < len(drawn):
            self.skip("are polygons of fewer than three points", place)
            if not one.polygons:
                return False
        coordinates = [value for polygon in one.polygons for value in polygon]
        if not np.isfinite([*(one.box or ()), *coordinates, *one.stroke]).all():
            raise LabelError(f"{place}: a coordinate is not a finite number.")
        if coordinates and not _has_area(one.box):
            points = np.reshape(coordinates, (-1, 2))
            one.box = [*points.min(0).tolist(), *points.max(0).tolist()]
        if not (_has_area(one.box) or one.runs or one.stroke or one.segment is not None):
            self.skip("have no area", place)
            return False
        return True


def _has_area(box: Sequence[float] | None) -> bool:
    return bool(box and box[2] > box[0] and box[3] > box[1])


def _last_step(path: str) -> bytes:
    return spelling(path).rpartition(b"/")[2]


def _read(
    classes: tuple[str, ...], entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for entry in entries:
        is_drawn = entry.mask == _DRAWN
        plain = entry._replace(mask=None if is_drawn else entry.mask, labels=None)
        wanted = {"labels", "objects", "instances", *(["mask"] if is_drawn else [])} & set(parts)
        if not (entry.extra and wanted):
            yield from read_files([plain], parts)
            continue
        own = msgspec.convert(json.loads(entry.extra), Annotation)
        needs_size = own.is_labelled and not own.shape
        record = next(read_files([plain], [*parts, "image"] if needs_size else parts))
        try:
            found = {} if record.error else _parts_of(own, record, wanted, classes)
        except ImageError as error:
            yield record._replace(parts={}, error=str(error))
        except OSError as error:
            yield record._replace(
                parts={}, error=f"{error.filename} cannot be read: {error.strerror}"
            )
        else:
            everything = {
                part: data for part, data in (record.parts | found).items() if part in parts
            }
            origin = record.origins.get("mask", f"{own.origin}, for {entry.name}")
            yield Record(entry.name, everything, record.origins | {"mask": origin}, record.error)


def _parts_of(
    own: Annotation, record: Record, wanted: set[str], classes: tuple[str, ...]
) -> dict[str, bytes]:
    if not own.is_labelled:
        return {"labels": json.dumps(own.about, sort_keys=True).encode()} if own.about else {}
    shape = read_shape(record.parts["image"]) if "image" in record.parts else own.shape
    assert shape
    if own.shape and own.shape != shape:
        raise ImageError(
            f"it is {shape[1]}×{shape[0]} pixels, but {own.shape[1]}×{own.shape[0]} in {own.origin}"
        )
    require_within_limit(shape)
    if own.relative:
        own.objects = [in_pixels(one, shape) for one in own.objects]
    if own.segments and wanted & {"mask", "objects"}:
        numbers = decode_instances(files.read(own.segments))
        own.objects = [
            msgspec.structs.replace(one, runs=encode_runs(numbers == one.segment), segment=None)
            for one in own.objects
        ]
    for one in own.objects:
        one.box = one.box and np.clip(one.box, 0, shape[::-1] * 2).round(2).tolist()
    found = {"labels": json.dumps(_labels(own), sort_keys=True).encode()}
    if "objects" in wanted:
        objects = [
            one for one in own.objects if one.is_object and (one.is_outlined or _has_area(one.box))
        ]
        found["objects"] = msgspec.json.encode(objects)
    if "instances" in wanted and own.instances:
        found["instances"] = files.read(own.instances)
    if "mask" in wanted:
        model_labelled = own.model_labelled or any(
            one.score not in (None, 1) for one in own.objects
        )
        found["mask"] = encode_mask(draw(own, shape, classes), model_labelled=model_labelled)
    return found


def _labels(annotation: Annotation) -> dict[str, Any]:
    labels = dict(annotation.about)
    for one in annotation.objects:
        if one.box and _has_area(one.box) and one.is_object:
            labels.setdefault("ignored" if one.crowd or one.difficult else "boxes", []).append(
                [one.label, *one.box]
            )
    if annotation.tags or ("boxes" not in labels and annotation.has_background):
        labels["tags"] = annotation.tags
    return labels
