"""Finding the image that an annotation names, although tools write its path in many ways."""

import posixpath
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset, to_bytes, to_text
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import spelling
from segdask.formats.layouts.splits import is_folder_of
from segdask.formats.tools.objects.shapes import Annotation


class _Fit(NamedTuple):
    """How well an image fits a path. Fits compare as tuples, so the first field counts most."""

    is_exact: bool
    is_exact_but_for_spelling: bool
    has_same_stem: bool
    lies_in_further_folders: bool
    is_named_with_further_folders: bool
    has_folder_in_name_of_annotation_file: bool
    lies_in_folder_of_split: bool
    has_same_suffix: bool


class ImageLookup:
    """The images under a folder, by their file names, in a temporary database."""

    def __init__(self, dataset: Dataset, folder: str) -> None:
        def rows() -> Iterator[tuple[bytes, bytes, bytes]]:
            for entry in dataset:
                path = str(entry.image).removeprefix(f"{folder}/")
                yield to_bytes(path), _file_name(without_suffix(path)), to_bytes(entry.name)

        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE images (path, stem, name)")
        self._index.executemany("INSERT INTO images VALUES (?, ?, ?)", rows())
        self._index.execute("CREATE INDEX by_stem ON images (stem)")

    def find(self, stem: str, path: str, annotation: Annotation) -> str | None:
        """Return the name of the image that fits best, among those of that file name in any folder.

        `stem` is `path` less its suffix, or is the same if no suffix is known. Where two images
        fit equally well, there is no answer.
        """
        query = "SELECT path, name FROM images WHERE stem IN (?, ?)"
        rows = self._index.execute(query, (_file_name(stem), _file_name(without_suffix(stem))))
        fits = {}
        for image_path, name in rows:
            fits[to_text(name)] = _fit(to_text(image_path), to_text(name), stem, path, annotation)
        best_fit = max(fits.values(), default=None)
        best = [name for name, fit in fits.items() if fit == best_fit]
        return best[0] if len(best) == 1 else None


def _fit(image_path: str, image_name: str, stem: str, path: str, annotation: Annotation) -> _Fit:
    exact = image_name if stem == path else image_path
    wanted_stem = spelling(stem)
    image_stem = spelling(without_suffix(image_path))
    folder = posixpath.dirname(image_path)
    has_folder = bool(folder)
    top_folder = folder.partition("/")[0]
    # The file instances_val2017.json, for one, speaks of the images in val2017/.
    annotation_file = plain_name(posixpath.basename(annotation.origin))
    return _Fit(
        is_exact=path == exact,
        is_exact_but_for_spelling=spelling(path) == spelling(exact),
        has_same_stem=wanted_stem == image_stem,
        lies_in_further_folders=image_stem.endswith(b"/" + wanted_stem),
        is_named_with_further_folders=has_folder and wanted_stem.endswith(b"/" + image_stem),
        has_folder_in_name_of_annotation_file=has_folder and plain_name(folder) in annotation_file,
        lies_in_folder_of_split=is_folder_of(top_folder, annotation.split),
        has_same_suffix=_file_name(path) == _file_name(image_path),
    )


def _file_name(path: str) -> bytes:
    return spelling(path).rpartition(b"/")[2]
