"""A folder of images, or a dataset folder: `images/` beside its labels."""

import logging
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from segdask.core.errors import ImageError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.stopwatch import timed
from segdask.formats import files
from segdask.formats.annotations import Annotations
from segdask.formats.colour_table import read_colour_table, read_in_colours
from segdask.formats.dataset import Dataset, Entry, Record, to_bytes, to_text
from segdask.formats.images import SUFFIXES
from segdask.formats.masks import is_ours
from segdask.formats.scans import read_with_scans
from segdask.formats.text import read_classes

RECORD = ".segdask/run.json"  # marks a folder that we have written results into
RESULT_FOLDERS = ("masks", "regions", "confidence", "instances", "voters", "workings", "clouds")
_LABELS = (
    "classes.txt",
    "masks",
    "tags.csv",
    "boxes.csv",
    "groundtruth",
    "labelmap.txt",
    "scans",
    "velodyne",
    "calib",
    "calib.txt",
)
_IMAGES = ("images", "image_2")  # the second is KITTI's
_NOT_IMAGES = frozenset("txt csv json xml md html parquet db ini toml yaml names model".split())  # noqa: SIM905

log = logging.getLogger("segdask")


def list_folder(url: str, annotated: bool = False) -> Dataset:
    """List a folder, or one file. Tags and boxes are read only if `annotated`."""
    if not files.is_folder(url):
        name = os.path.splitext(url.replace(os.sep, "/").rpartition("/")[2])[0]
        return Dataset(url, read_files).add([Entry(name, files.size(url), url, None)])
    top = layout(url)
    classes = read_classes(top["classes.txt"]) if "classes.txt" in top else None
    dataset, images = Dataset(url, read_files, classes), top.get("images", url)
    if "labelmap.txt" in top:
        classes, colours = read_colour_table(top["labelmap.txt"])
        dataset = Dataset(url, partial(read_in_colours, read_files, colours, top["labelmap.txt"]), classes)
    if scans := top.get("scans") or top.get("velodyne"):
        calibrations = top.get("calib") or top.get("calib.txt", f"{url}/calib")
        dataset = replace(dataset, reader=partial(read_with_scans, dataset.reader, scans, calibrations))
    if "groundtruth" in top:  # BSDS's regions take the place of masks
        top.setdefault("masks", top["groundtruth"])
    return _list(dataset, images, top, annotated)


def list_images(url: str, images: str) -> Dataset:
    """List just the images of a source, which are in one of its folders."""
    return _list(Dataset(url, read_files), images, {}, annotated=False)


def _list(dataset: Dataset, images: str, top: dict[str, str], annotated: bool) -> Dataset:
    _fill(dataset.index, "images", walk(images))
    _fill(dataset.index, "masks", walk(top["masks"], SUFFIXES | {"mat"}) if "masks" in top else ())
    _name(dataset.index)
    if not top.keys() & {"masks", *["tags.csv", "boxes.csv"] * annotated}:  # nothing to look up for each image
        columns = "name, size, CAST(? || path AS BLOB), NULL, NULL, NULL, NULL, lot(name)"
        dataset.index.execute(
            f"INSERT INTO entries SELECT {columns} FROM images ORDER BY name", [to_bytes(f"{images}/")]
        )
        return dataset
    entries = _pair(dataset.index, images, top.get("masks"))
    if annotated:
        entries = Annotations(dataset.index, top.get("tags.csv"), top.get("boxes.csv")).attach(entries, images)
    return dataset.add(entries)


def list_results(url: str) -> Dataset:
    """List a folder of PNG results, each as its image's mask."""
    found = ((path[:-4], size, f"{url}/{path}") for path, size in walk(url) if path.lower().endswith(".png"))
    return Dataset(url, read_files).add(Entry(name, size, None, path) for name, size, path in found)


def layout(url: str) -> dict[str, str]:
    """Return a dataset folder's members by their lower-case names; nothing for a plain folder of images."""
    spellings = (str.lower, str.capitalize, str.upper)
    if not any(files.is_folder(f"{url}/{spell(name)}") for spell in spellings for name in _IMAGES):
        return {}
    members = sorted(item.name for item in files.listing(url) if item.name.lower() in (*_IMAGES, *_LABELS))
    top = {name.lower(): f"{url}/{name}" for name in members}
    top.setdefault("images", top.get("image_2", ""))
    if files.exists(f"{url}/{RECORD}"):  # then labels may be our own results, and prove nothing
        members = [name for name in members if name not in ("classes.txt", "masks")]
    inside = tuple(f"{name}/" for name in ("images", *RESULT_FOLDERS))
    return top if len(members) > 1 or all(path.lower().startswith(inside) for path, _ in walk(url)) else {}


def walk(url: str, suffixes: frozenset[str] = SUFFIXES) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each image under a folder, less hidden files, stores and our own results."""
    passed_over, example, only_archives = 0, "", True  # a folder of nothing but those is read as WebDataset
    pending: list[tuple[str, bool, tuple[str, ...]]] = [("", False, ())]
    while pending:
        prefix, among_results, above = pending.pop()
        folder = f"{url}/{prefix}".removesuffix("/")
        real = folder if files.is_remote(folder) else os.path.realpath(folder)
        if real in above or (prefix and files.exists(f"{folder}/zarr.json")):  # a link back up, or a store
            continue
        is_output = files.exists(f"{folder}/{RECORD}")
        for name, is_folder, size in files.listing(folder):
            suffix = name.rpartition(".")[2].lower()
            if name.startswith("."):
                continue
            if is_folder:
                results = among_results or (is_output and name in RESULT_FOLDERS)
                pending.append((f"{prefix}{name}/", results, (*above, real)))
            elif suffix in suffixes and "." in name:
                if not (among_results and is_ours(files.read_if_present(f"{folder}/{name}") or b"")):
                    only_archives = False
                    yield prefix + name, size
            elif suffix not in _NOT_IMAGES and suffixes is SUFFIXES:
                passed_over, example, only_archives = passed_over + 1, prefix + name, only_archives and suffix == "tar"
    if passed_over and not only_archives:
        log.info(f"{url}: passed over {passed_over:,} files without an image's suffix, such as {example}.")


def read_files(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for entry in entries:
        origins = {part: url for part, url in (("image", entry.image), ("mask", entry.mask)) if url and part in parts}
        try:
            if entry.size > MAX_FILE_BYTES:
                raise ImageError(f"the file is past the limit of {MAX_FILE_BYTES >> 30} GB")
            with timed("read"):
                found = {part: files.read(url) for part, url in origins.items()}
        except OSError as error:
            yield Record(entry.name, {}, origins, f"{error.filename} cannot be read: {error.strerror}")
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
    while index.execute(f"UPDATE images SET name = path WHERE name != path AND {key} IN ({shared})").rowcount:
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
                found, key=lambda row: (row[1] == name, row[1] == stem, row[0].lower().endswith(b".png"), row[0])
            )
            if best[1] in (name, stem, path) or not _has_image(index, best[1]):
                mask, size, n_paired = f"{masks}/{to_text(best[0])}", max(size, best[2]), n_paired + 1
        yield Entry(to_text(name), size, f"{images}/{to_text(path)}", mask)
    if n_paired < n_masks:
        log.warning(f"{masks}: {n_masks - n_paired:,} of {n_masks:,} masks have no image of the same name.")


def _has_image(index: sqlite3.Connection, stem: bytes) -> bool:
    index.execute("CREATE INDEX IF NOT EXISTS images_by_stem ON images (stem)")
    return index.execute("SELECT 1 FROM images WHERE stem = ?", (stem,)).fetchone() is not None
