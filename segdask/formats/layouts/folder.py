"""A folder of images, or a dataset folder: `images/` beside its labels."""

import logging
import os
import sqlite3
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from segdask.core.errors import ImageError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record, to_bytes, to_text
from segdask.formats.images import SUFFIXES, without_suffix
from segdask.formats.labels.annotations import Annotations
from segdask.formats.labels.class_tables import read_colour_table, read_value_table
from segdask.formats.layouts.walking import report_strays, result_folders, walk
from segdask.formats.scans import holds_scans, read_with_scans
from segdask.formats.text import read_classes

_LABELS = (
    *("classes.txt", "classes.csv", "labelmap.txt", "masks", "instances", "groundtruth"),
    *("tags.csv", "boxes.csv", "captions.csv", "splits.csv"),
    *("scans", "velodyne", "calib", "calib.txt"),
)
_IMAGES = ("images", "image_2")  # the second is KITTI's

log = logging.getLogger("segdask")


def list_folder(url: str, annotated: bool = False) -> Dataset:
    """List a folder, or one file. Tags and boxes are read only if `annotated`."""
    if not files.is_folder(url):
        name = os.path.splitext(url.replace(os.sep, "/").rpartition("/")[2])[0]
        return Dataset(url, read_files).add([Entry(name, files.size(url), url, None)])
    top = layout(url)
    if not top:
        return list_images(url, url)
    report_strays(url, top.values())
    dataset = _list(_empty_dataset(url, top), top, annotated)
    if "instances" in top:
        return replace(
            dataset, reader=partial(_read_with_instances, dataset.reader, top["instances"])
        )
    return dataset


def list_images(url: str, images: str, skip: Collection[str] = ()) -> Dataset:
    """List just the images of a source, which are in one of its folders, less the subfolders `skip`."""
    return _list(Dataset(url, read_files), {"images": images}, annotated=False, skip=skip)


def _empty_dataset(url: str, top: dict[str, str]) -> Dataset:
    """Return a dataset folder's classes and reader."""
    reader: Reader = read_files
    classes = None
    if "labelmap.txt" in top or "classes.csv" in top:
        of_colours = "labelmap.txt" in top
        table = (
            read_colour_table(top["labelmap.txt"])
            if of_colours
            else read_value_table(top["classes.csv"])
        )
        reader = partial(table.read, reader)
        classes = table.classes
    elif "classes.txt" in top:
        classes = read_classes(top["classes.txt"])
    if scans := top.get("scans") or top.get("velodyne"):
        calibrations = top.get("calib") or top.get("calib.txt", f"{url}/calib")
        reader = partial(read_with_scans, reader, scans, calibrations)
    return Dataset(url, reader, classes)


def _list(
    dataset: Dataset, top: dict[str, str], annotated: bool, skip: Collection[str] = ()
) -> Dataset:
    images = top["images"]
    masks = top.get("masks") or top.get("groundtruth")  # BSDS's regions take the place of masks
    _fill(dataset.index, "images", walk(images, skip=skip))
    _fill(dataset.index, "masks", walk(masks, SUFFIXES | {"mat"}) if masks else ())
    _name(dataset.index)
    annotated = annotated and ("tags.csv" in top or "boxes.csv" in top)
    if not (masks or annotated):  # nothing to look up for each image
        dataset.index.execute(
            "INSERT INTO entries (name, size, image, lot) "
            "SELECT name, size, CAST(? || path AS BLOB), lot(name) FROM images ORDER BY name",
            [to_bytes(f"{images}/")],
        )
        return dataset
    entries = _pair(dataset.index, images, masks)
    if annotated:
        entries = Annotations(dataset.index, top.get("tags.csv"), top.get("boxes.csv")).attach(
            entries, images
        )
    return dataset.add(entries)


def list_results(url: str) -> Dataset:
    """List a folder of results, each as its image's mask. One that was saved again in another format is the result."""
    found = (
        Entry(without_suffix(path), size, None, f"{url}/{path}")
        for path, size in walk(url, quiet=True)
    )
    everything = Dataset(url, read_files).add(found)
    runs = groupby(everything.by_name(), lambda entry: entry.name)
    return everything.relisted(
        max(run, key=lambda entry: not str(entry.mask).endswith(".png")) for _, run in runs
    )


def layout(url: str) -> dict[str, str]:
    """Return a dataset folder's members by their lower-case names; nothing for a plain folder of images."""
    spellings = (str.lower, str.capitalize, str.upper)
    if not any(files.is_folder(f"{url}/{spell(name)}") for spell in spellings for name in _IMAGES):
        return {}
    members = sorted(
        item.name for item in files.listing(url) if item.name.lower() in (*_IMAGES, *_LABELS)
    )
    top = {name.lower(): f"{url}/{name}" for name in members}
    if "images" not in top:
        top["images"] = top.pop("image_2")
    top.pop("image_2", None)
    if "scans" in top and not holds_scans(top["scans"]):  # scanned photographs, say
        del top["scans"]
    labels = top.keys() - {"images"}
    if "masks" in result_folders(url):  # then these may be our own results, and prove nothing
        labels -= {"classes.txt", "masks", "instances"}
    if labels:
        return top
    others = walk(url, skip=[top["images"].rpartition("/")[2]], quiet=True)
    return {} if next(others, None) else top


def _read_with_instances(
    reader: Reader, folder: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for record in reader(entries, parts):
        wanted = "instances" in parts and not record.error
        data = files.read_if_present(f"{folder}/{record.name}.png") if wanted else None
        yield record._replace(parts=record.parts | {"instances": data}) if data else record


def read_files(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for entry in entries:
        origins = {
            part: url
            for part, url in (("image", entry.image), ("mask", entry.mask))
            if url and part in parts
        }
        try:
            if entry.size > MAX_FILE_BYTES:
                raise ImageError(f"the file is past the limit of {MAX_FILE_BYTES >> 30} GB")
            with timed("read"):
                found = {part: files.read(url) for part, url in origins.items()}
        except OSError as error:
            yield Record(
                entry.name, {}, origins, f"{error.filename} cannot be read: {error.strerror}"
            )
        except ImageError as error:
            yield Record(entry.name, {}, origins, str(error))
        else:
            if entry.labels and "labels" in parts:
                found["labels"] = entry.labels.encode()
            yield Record(entry.name, found, origins)


def _fill(index: sqlite3.Connection, table: str, found: Iterable[tuple[str, int]]) -> None:
    index.execute(f"CREATE TABLE {table} (path, stem, name, size)")
    rows = (((path := to_bytes(text)), path.rpartition(b".")[0], size) for text, size in found)
    index.executemany(f"INSERT INTO {table} VALUES (?1, ?2, ?2, ?3)", rows)


def _name(index: sqlite3.Connection) -> None:
    """Where two images would share a name, both keep the suffix. Some systems take `a` and `A` for one name."""
    key = "name" if sys.platform == "linux" else "lower(name)"
    index.execute(f"CREATE INDEX images_by_name ON images ({key})")
    shared = f"SELECT {key} FROM images GROUP BY 1 HAVING count(*) > 1"
    while index.execute(
        f"UPDATE images SET name = path WHERE name != path AND {key} IN ({shared})"
    ).rowcount:
        continue


def _pair(index: sqlite3.Connection, images: str, masks: str | None) -> Iterator[Entry]:
    """Yield the images in the order of their names, each with its mask."""
    index.execute("CREATE INDEX masks_by_stem ON masks (lower(stem))")
    candidates = "SELECT path, stem, size FROM masks WHERE lower(stem) IN (lower(?), lower(?))"
    n_masks, n_paired = index.execute("SELECT count(*) FROM masks").fetchone()[0], 0
    for path, stem, name, size in index.execute("SELECT * FROM images ORDER BY name"):
        mask = None
        if n_masks and (found := index.execute(candidates, (path, stem)).fetchall()):
            best = max(
                found,
                key=lambda row: (
                    row[1] == name,
                    row[1] == stem,
                    row[0].lower().endswith(b".png"),
                    row[0],
                ),
            )
            if best[1] in (name, stem, path) or not _has_image(index, best[1]):
                mask, size, n_paired = (
                    f"{masks}/{to_text(best[0])}",
                    max(size, best[2]),
                    n_paired + 1,
                )
        yield Entry(to_text(name), size, f"{images}/{to_text(path)}", mask)
    if n_paired < n_masks:
        log.warning(
            f"{masks}: {n_masks - n_paired:,} of {n_masks:,} masks have no image of the same name."
        )


def _has_image(index: sqlite3.Connection, stem: bytes) -> bool:
    index.execute("CREATE INDEX IF NOT EXISTS images_by_stem ON images (stem)")
    return index.execute("SELECT 1 FROM images WHERE stem = ?", (stem,)).fetchone() is not None
