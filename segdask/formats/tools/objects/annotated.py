"""A folder's images, joined to another tool's annotations.

A format's reader adds the annotations one by one, settles the classes, and calls `finish`.
"""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, number_names, unite_names
from segdask.formats.dataset import Dataset, Entry, to_bytes
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import report_rows
from segdask.formats.layouts.folder import list_images
from segdask.formats.layouts.splits import HELD_OUT, TRAIN, warn_of_overlap
from segdask.formats.layouts.walking import report_strays
from segdask.formats.tools.objects.annotated_records import DRAWN, read_annotated
from segdask.formats.tools.objects.image_lookup import ImageLookup
from segdask.formats.tools.objects.shapes import AnnotatedObject, Annotation, bounding_box

NO_SUCH_IMAGE = "name an image that is missing, or more than one"
"""A fault to give to `AnnotatedImages.skip`."""


class AnnotatedImages:
    """The images in `folder`, of the dataset at `url`, and the annotations added so far."""

    def __init__(self, url: str, folder: str, label_folders: Collection[str] = ()) -> None:
        self.url = url
        self.folder = folder
        if folder != url:
            report_strays(url, [folder, *label_folders])
        skipped_folders = [path.removeprefix(f"{folder}/") for path in label_folders]
        self.dataset = list_images(url, folder, skipped_folders)
        self.class_names: set[str] = set()  # that some object has

        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE annotations (name PRIMARY KEY, annotation)")
        self._skipped: dict[str, list[str]] = {}  # for each fault, the places that have it
        self._has_masks = False  # some object has more than a box
        self._has_background = False
        self._splits_with_labels: set[str | None] = set()
        self._n_in_two_splits = 0

    def add(self, annotation: Annotation, stem: str | None = None, path: str | None = None) -> None:
        """Give an annotation to the image whose path is `stem` and a suffix, or else is `path`."""
        name = None
        if stem:
            name = self._lookup.find(stem, stem, annotation)
        if name is None and path:
            name = self._lookup.find(without_suffix(path), path, annotation)
        if name is None:
            self.skip(NO_SUCH_IMAGE, f"{stem or path} in {annotation.origin}")
        else:
            self.add_to(name, annotation)

    def add_to(self, name: str, annotation: Annotation) -> None:
        """Give an annotation to the image that has this name in the listing."""
        place = f"{name} in {annotation.origin}"
        had_objects = bool(annotation.objects)
        objects = [shaped for shaped in annotation.objects if self._mend(shaped, place)]
        annotation.objects = objects
        has_labels = bool(objects or annotation.mask or annotation.tags)
        if had_objects and not has_labels:
            # Its objects cannot be drawn, but it is no empty scene.
            annotation.is_labelled = False

        earlier = self._annotation_of(name)
        if earlier is not None:
            self._reconcile(annotation, earlier, name)
            if earlier.objects or not objects:
                return

        self.class_names.update(shaped.label for shaped in objects if not shaped.void)
        if any(shaped.marks_pixels for shaped in objects):
            self._has_masks = True
        if annotation.has_background and any(shaped.is_object for shaped in objects):
            self._has_background = True
        if has_labels:
            self._splits_with_labels.add(annotation.split)
        row = (to_bytes(name), annotation.to_json())
        self._index.execute("REPLACE INTO annotations VALUES (?, ?)", row)

    def skip(self, fault: str, place: str) -> None:
        """Leave a label out. `finish` warns of all that have one fault together."""
        self._skipped.setdefault(fault, []).append(place)

    def classes(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the classes of the masks: these names, after a background if that is needed."""
        classes = unite_names(" ".join(name.split()) for name in names)
        needs_background = self._has_background or not self._has_masks
        if needs_background and BACKGROUND not in number_names(classes):
            classes = (BACKGROUND, *classes)
        if len(classes) > MAX_CLASSES:
            raise LabelError(
                f"{self.url}: it has {len(classes):,} classes, and masks can hold {MAX_CLASSES:,}."
            )
        return classes

    def finish(self, classes: tuple[str, ...]) -> Dataset:
        """Warn of what was left out, and return the listing, with each image's annotation."""
        for fault, places in self._skipped.items():
            report_rows(self.url, fault, places, "labels")
        if self._n_in_two_splits:
            warn_of_overlap(self.url, self._n_in_two_splits)

        has_background_class = BACKGROUND in number_names(classes)
        entries = (self._annotate(entry, has_background_class) for entry in self.dataset)
        dataset = self.dataset.relisted(entries, partial(read_annotated, classes))
        has_only_tags = classes == (BACKGROUND,) and not self._has_masks
        return replace(dataset, classes=None if has_only_tags else classes)

    def _annotate(self, entry: Entry, has_background_class: bool) -> Entry:
        annotation = self._annotation_of(entry.name)
        if annotation is None:
            return entry
        objects = annotation.objects
        is_empty = not (objects or annotation.tags or annotation.mask or annotation.segments)
        if annotation.split not in self._splits_with_labels:
            # The labels of this split are withheld. It is not a split of empty scenes.
            annotation.is_labelled = False
        if is_empty and self._has_masks and not has_background_class:
            # Among scribbled images, an empty one has not been drawn on yet.
            annotation.is_labelled = False

        entry = entry._replace(split=annotation.split, extra=annotation.to_json())
        if not annotation.is_labelled:
            return entry
        mask = annotation.mask
        can_be_drawn = is_empty or any(shaped.marks_pixels for shaped in objects)
        if not mask and self._has_masks and can_be_drawn:
            mask = DRAWN
        return entry._replace(mask=mask, labels=annotation.origin)

    @cached_property
    def _lookup(self) -> ImageLookup:
        return ImageLookup(self.dataset, self.folder)

    def _annotation_of(self, name: str) -> Annotation | None:
        query = "SELECT annotation FROM annotations WHERE name = ?"
        row = self._index.execute(query, (to_bytes(name),)).fetchone()
        return Annotation.from_json(row[0]) if row else None

    def _reconcile(self, new: Annotation, earlier: Annotation, name: str) -> None:
        """Two annotations of an image must agree, unless one is empty. The earlier split stands."""
        if new.objects and earlier.objects and new.objects != earlier.objects:
            raise LabelError(
                f"{earlier.origin} and {new.origin} give the image {name} different objects. "
                "Keep only one of them here."
            )
        if earlier.split in HELD_OUT and new.split == TRAIN:
            self._n_in_two_splits += 1
        new.split = earlier.split

    def _mend(self, shaped: AnnotatedObject, place: str) -> bool:
        """Drop an object's degenerate polygons and give it a box. Return whether to keep it."""
        if not (shaped.label.strip() or shaped.void):
            raise LabelError(f"{place}: an object has no name.")
        # Some tools write [[]] for no outline.
        given = [polygon for polygon in shaped.polygons if polygon]
        shaped.polygons = [polygon for polygon in given if _is_polygon(polygon)]
        if len(shaped.polygons) < len(given):
            self.skip("are polygons of fewer than three points", place)
            if not shaped.polygons:
                return False

        coordinates = [value for polygon in shaped.polygons for value in polygon]
        if not np.isfinite([*(shaped.box or ()), *coordinates, *shaped.stroke]).all():
            raise LabelError(f"{place}: a coordinate is not a finite number.")
        if coordinates and not shaped.has_box_with_area:
            shaped.box = bounding_box(np.reshape(coordinates, (-1, 2)))

        if shaped.has_box_with_area or shaped.runs or shaped.stroke or shaped.segment is not None:
            return True
        self.skip("have no area", place)
        return False


def _is_polygon(coordinates: list[float]) -> bool:
    n_points, left_over = divmod(len(coordinates), 2)
    return n_points >= 3 and not left_over
