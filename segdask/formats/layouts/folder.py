"""A folder of images, or a dataset folder: `images/` beside its labels.

Files are matched in the dataset's temporary database, so a listing of any length costs no memory.
"""

import logging
import os
import sqlite3
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, product
from typing import NamedTuple

from segdask.core.errors import ImageError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.process.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record, to_bytes, to_text
from segdask.formats.images import SUFFIXES, without_suffix
from segdask.formats.labels.annotations import Annotations
from segdask.formats.labels.class_tables import read_colour_table, read_value_table
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import report_strays, result_folders, walk
from segdask.formats.scans import holds_scans, read_with_scans
from segdask.formats.text import read_classes

_IMAGE_FOLDERS = ("images", "image_2")  # the second is KITTI's
_CLASS_LISTS = ("classes.txt", "classes.csv", "labelmap.txt")
_MASK_FOLDERS = ("masks", "instances", "groundtruth")
_TABLES = ("tags.csv", "boxes.csv", "captions.csv", "splits.csv")
_SCAN_MEMBERS = ("scans", "velodyne", "calib", "calib.txt")
_MEMBERS = _IMAGE_FOLDERS + _CLASS_LISTS + _MASK_FOLDERS + _TABLES + _SCAN_MEMBERS

log = logging.getLogger("segdask")


def list_folder(url: str, annotated: bool = False, top: Top | None = None) -> Dataset:
    """List a folder, or one file. Tags and boxes are read only if `annotated`.

    `top` is the folder's, if that has been listed already.
    """
    if not files.is_folder(url):
        file_name = url.replace(os.sep, "/").rpartition("/")[2]
        name = os.path.splitext(file_name)[0]
        return Dataset(url, read_files).add([Entry(name, files.size(url), url, None)])
    members = layout(url)
    if not members:
        return list_images(url, url, top=top)
    report_strays(url, members.values())
    return _add_images(_empty_dataset(url, members), members, annotated)


def list_images(
    url: str, images: str, skip: Collection[str] = (), top: Top | None = None
) -> Dataset:
    """List just the images in one folder of a source, less those in the subfolders `skip`."""
    return _add_images(
        Dataset(url, read_files), {"images": images}, annotated=False, skip=skip, top=top
    )


def list_results(url: str) -> Dataset:
    """List a folder of results, each as its image's mask.

    We write PNG files, so one in another format was saved again by someone, and is preferred.
    """
    everything = Dataset(url, read_files).add(
        Entry(without_suffix(path), size, None, f"{url}/{path}")
        for path, size in walk(url, quiet=True)
    )

    def is_png(entry: Entry) -> bool:
        return str(entry.mask).endswith(".png")

    groups = groupby(everything.by_name(), lambda entry: entry.name)
    return everything.relisted(min(versions, key=is_png) for _, versions in groups)


def layout(url: str) -> dict[str, str]:
    """Return a dataset folder's members by their lower-case names; none for a plain folder."""
    spellings = product((str.lower, str.capitalize, str.upper), _IMAGE_FOLDERS)
    if not any(files.is_folder(f"{url}/{spell(name)}") for spell, name in spellings):
        return {}
    names = sorted(item.name for item in files.listing(url) if item.name.lower() in _MEMBERS)
    members = {name.lower(): f"{url}/{name}" for name in names}
    if "image_2" in members:
        members.setdefault("images", members.pop("image_2"))
    if "scans" in members and not holds_scans(members["scans"]):  # scanned photographs, say
        del members["scans"]
    labels = members.keys() - {"images"}
    if "masks" in result_folders(url):  # then these may be our own results, and prove nothing
        labels -= {"classes.txt", "masks", "instances"}
    if labels:
        return members
    # With no labels, `images/` is just one more subfolder if there are images elsewhere too.
    elsewhere = walk(url, skip=[members["images"].rpartition("/")[2]], quiet=True)
    return {} if next(elsewhere, None) else members


def read_files(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read images and masks that are files of their own."""
    for entry in entries:
        urls = {"image": entry.image, "mask": entry.mask}
        origins = {part: url for part, url in urls.items() if url and part in parts}
        try:
            if entry.size > MAX_FILE_BYTES:
                raise ImageError(f"the file is past the limit of {MAX_FILE_BYTES >> 30} GB")
            with timed("read"):
                found = {part: files.read(url) for part, url in origins.items()}
        except OSError as error:
            cause = f"{error.filename} cannot be read: {error.strerror}"
            yield Record(entry.name, {}, origins, cause)
        except ImageError as error:
            yield Record(entry.name, {}, origins, str(error))
        else:
            if entry.labels and "labels" in parts:
                found["labels"] = entry.labels.encode()
            yield Record(entry.name, found, origins)


def _read_with_instances(
    reader: Reader, folder: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for record in reader(entries, parts):
        is_wanted = "instances" in parts and not record.error
        data = files.read_if_present(f"{folder}/{record.name}.png") if is_wanted else None
        yield record._replace(parts=record.parts | {"instances": data}) if data else record


def _empty_dataset(url: str, members: dict[str, str]) -> Dataset:
    """Return a dataset with a folder's classes and reader, and no images yet."""
    reader: Reader = read_files
    classes = None
    if "labelmap.txt" in members or "classes.csv" in members:
        if "labelmap.txt" in members:
            table = read_colour_table(members["labelmap.txt"])
        else:
            table = read_value_table(members["classes.csv"])
        reader = partial(table.read, reader)
        classes = table.classes
    elif "classes.txt" in members:
        classes = read_classes(members["classes.txt"])
    scans = members.get("scans") or members.get("velodyne")
    if scans:
        calibrations = members.get("calib") or members.get("calib.txt", f"{url}/calib")
        reader = partial(read_with_scans, reader, scans, calibrations)
    if "instances" in members:
        reader = partial(_read_with_instances, reader, members["instances"])
    return Dataset(url, reader, classes)


def _add_images(
    dataset: Dataset,
    members: dict[str, str],
    annotated: bool,
    skip: Collection[str] = (),
    top: Top | None = None,
) -> Dataset:
    index = dataset.index
    images = members["images"]
    masks = members.get("masks") or members.get("groundtruth")  # BSDS's regions stand for masks
    _tabulate(index, "images", walk(images, skip=skip, top=top))
    _tabulate(index, "masks", walk(masks, SUFFIXES | {"mat"}) if masks else ())
    _make_names_distinct(index)
    reads_tables = annotated and ("tags.csv" in members or "boxes.csv" in members)
    if not masks and not reads_tables:
        # There is nothing to look up for each image, so the rows need not pass through Python.
        index.execute(
            "INSERT INTO entries (name, size, image, hash) "
            "SELECT name, size, CAST(? || path AS BLOB), name_hash(name) "
            "FROM images ORDER BY name",
            [to_bytes(f"{images}/")],
        )
        return dataset
    entries = _pair_with_masks(index, images, masks)
    if reads_tables:
        annotations = Annotations(index, members.get("tags.csv"), members.get("boxes.csv"))
        entries = annotations.attach(entries, images)
    return dataset.add(entries)


class _File(NamedTuple):
    """A row of the table `images` or `masks`."""

    path: bytes  # under its folder
    stem: bytes  # the path less its suffix
    name: bytes  # the stem, or the path where another image has the same stem
    size: int


def _tabulate(index: sqlite3.Connection, table: str, found: Iterable[tuple[str, int]]) -> None:
    def rows() -> Iterator[tuple[bytes, bytes, int]]:
        for text, size in found:
            path = to_bytes(text)
            yield path, path.rpartition(b".")[0], size

    index.execute(f"CREATE TABLE {table} (path, stem, name, size)")
    index.executemany(f"INSERT INTO {table} VALUES (?1, ?2, ?2, ?3)", rows())


def _make_names_distinct(index: sqlite3.Connection) -> None:
    """Where two images would share a name, both keep the suffix."""
    # Other systems' disks take `a` and `A` for one name.
    key = "name" if sys.platform == "linux" else "lower(name)"
    index.execute(f"CREATE INDEX images_by_name ON images ({key})")
    shared = f"SELECT {key} FROM images GROUP BY 1 HAVING count(*) > 1"
    keep_suffixes = f"UPDATE images SET name = path WHERE name != path AND {key} IN ({shared})"
    # A kept suffix may meet a third image's name, as `a.png` meets that of `a.png.jpg`.
    while index.execute(keep_suffixes).rowcount:
        continue


def _pair_with_masks(index: sqlite3.Connection, images: str, masks: str | None) -> Iterator[Entry]:
    """Yield the images in the order of their names, each with its mask."""
    index.execute("CREATE INDEX masks_by_stem ON masks (lower(stem))")
    (n_masks,) = index.execute("SELECT count(*) FROM masks").fetchone()
    n_paired = 0
    for image in map(_File._make, index.execute("SELECT * FROM images ORDER BY name")):
        name = to_text(image.name)
        url = f"{images}/{to_text(image.path)}"
        mask = _find_mask(index, image) if n_masks else None
        if mask is None:
            yield Entry(name, image.size, url, None)
        else:
            n_paired += 1
            yield Entry(name, max(image.size, mask.size), url, f"{masks}/{to_text(mask.path)}")
    if n_paired < n_masks:
        log.warning(
            f"{masks}: {n_masks - n_paired:,} of {n_masks:,} masks have no image of the same name."
        )


def _find_mask(index: sqlite3.Connection, image: _File) -> _File | None:
    """Return the mask of `a.jpg`, which is `a.png` or `a.jpg.png`, in any letter case."""

    def preference(mask: _File) -> tuple[bool, bool, bool, bytes]:
        is_png = mask.path.lower().endswith(b".png")
        return mask.stem == image.name, mask.stem == image.stem, is_png, mask.path

    query = "SELECT * FROM masks WHERE lower(stem) IN (lower(?), lower(?))"
    candidates = map(_File._make, index.execute(query, (image.path, image.stem)))
    best = max(candidates, key=preference, default=None)
    if best is None or best.stem in (image.name, image.stem, image.path):
        return best
    # Its letter case differs, so it may be another image's.
    return None if _has_image(index, best.stem) else best


def _has_image(index: sqlite3.Connection, stem: bytes) -> bool:
    index.execute("CREATE INDEX IF NOT EXISTS images_by_stem ON images (stem)")
    return index.execute("SELECT 1 FROM images WHERE stem = ?", (stem,)).fetchone() is not None
