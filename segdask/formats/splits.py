"""Splits: how datasets name them, and which one a job takes."""

import logging
import posixpath
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from segdask.core.errors import LabelError, UsageError
from segdask.core.names import plain_name
from segdask.formats.annotations import report_rows, spelling
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import without_suffix
from segdask.formats.text import open_text

TRAIN = "train"
HELD_OUT = ("val", "test")  # in the order in which they are scored
UNLISTED = "unlisted"  # the split of an image that a dataset with splits puts in none
_ALL = "all"
_TRAIN_AND_VAL = "trainval"
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    _TRAIN_AND_VAL: _TRAIN_AND_VAL,
}

log = logging.getLogger("segdask")


def usual_split(name: str) -> str | None:
    """Return the split that a folder's name stands for, as `val` for `Validation`, `val2017` or `val_set`."""
    return _SPELLINGS.get(re.sub(r" ?(\d{4}|set|data|images)$", "", plain_name(name)))


def split_name(name: str) -> str:
    """Return a split's name in our spelling, in which it can be part of a file's name."""
    return usual_split(name) or re.sub(r"\W+", "_", plain_name(name)).strip("_") or UNLISTED


def splits_of_files(paths: Sequence[str], prefixes: str = "") -> list[str | None]:
    """Return the split that each file's path names, as in `data/train-00001.parquet`; none, if no path names one.

    A file that names no usual split, among some that do, is in the split of its own name, less `prefixes`.
    """
    usual = []
    for path in paths:
        words = re.findall(r"[a-z]+", posixpath.splitext(path)[0].lower())
        usual.append(next((_SPELLINGS[word] for word in words if word in _SPELLINGS), None))
    if not any(usual):
        return usual
    stems = (posixpath.splitext(posixpath.basename(path))[0] for path in paths)
    own = (re.sub(rf"^({prefixes})|([-_]?\d+(-of-)?)*$", "", stem) for stem in stems)
    return [split or split_name(name) for split, name in zip(usual, own, strict=True)]


def without_split_folder(entry: Entry) -> str:
    """Return an image's name within its split's folder, if it lies in one."""
    folder, slash, rest = entry.name.partition("/")
    return rest if slash and split_name(folder) == entry.split else entry.name


def settle_splits(dataset: Dataset) -> Dataset:
    """Put every image in a split, or none. Unless the labels have named the splits, the top folders may."""
    if dataset.splits():
        dataset.index.execute("UPDATE entries SET split = ? WHERE split IS NULL", [UNLISTED.encode()])
        return dataset
    folders = dataset.top_folders()
    usual = [usual_split(folder) for folder in folders]
    if not folders or (len(set(usual) - {None}) < 2 and not all(usual)):  # beside `bus`, a `train` is a vehicle
        return dataset

    def placed(entry: Entry) -> Entry:
        folder, slash, _ = entry.name.partition("/")
        return entry._replace(split=split_name(folder) if slash else UNLISTED)

    return dataset.relisted(map(placed, dataset))


def read_split_list(url: str) -> Iterator[str]:
    """Yield the images that a text file names, one a line."""
    with open_text(url) as file:
        for line in file:
            if "\0" in line:
                raise LabelError(f"{url}: this is not UTF-8 text. Save it again with the encoding UTF-8.")
            name = line.strip(' \t\n\x1a\xa0"')
            if name and not name.startswith("#"):
                yield name


def with_listed_splits(dataset: Dataset, rows: Iterable[tuple[str, str]], origin: str) -> Dataset:
    """Return the dataset with splits from rows of an image's path or name, and a split.

    An image that is listed twice is in the train split if either row says so, and else in the first.
    """
    finder = _Finder(dataset)
    found: dict[int, str] = {}
    missing = []
    for image, split in rows:
        if (number := finder.find(image)) is None:
            missing.append(image)
        elif split == TRAIN or number not in found:
            found[number] = split
    report_rows(origin, "name an image that is missing, or more than one", missing)
    if not found:
        if missing:
            raise LabelError(f"{origin}: no line names an image of {dataset.url}, so its splits are in doubt.")
        return dataset
    return dataset.relisted(entry._replace(split=found.get(i, UNLISTED)) for i, entry in enumerate(dataset))


class _Finder:
    """Finds an image by a path from another machine: the one whose own path ends in the most of the same steps."""

    def __init__(self, dataset: Dataset) -> None:
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE images (number, name, path, stem)")
        rows = (self._row(number, entry) for number, entry in enumerate(dataset))
        self.index.executemany("INSERT INTO images VALUES (?, ?, ?, ?)", rows)
        self.index.executescript("CREATE INDEX by_name ON images (name); CREATE INDEX by_stem ON images (stem)")

    @staticmethod
    def _row(number: int, entry: Entry) -> tuple[int, bytes, bytes, bytes]:
        path = spelling(str(entry.image))
        stem = spelling(without_suffix(str(entry.image))).rpartition(b"/")[2]
        return number, entry.name.encode(errors="backslashreplace"), path, stem

    def find(self, image: str) -> int | None:
        for (number,) in self.index.execute("SELECT number FROM images WHERE name = ?", [image.encode()]):
            return number
        steps = spelling(image).split(b"/")
        stem = spelling(without_suffix(image)).rpartition(b"/")[2]
        likenesses: dict[tuple[int, bool], list[int]] = {}
        for number, path in self.index.execute("SELECT number, path FROM images WHERE stem = ?", [stem]):
            own = path.split(b"/")
            n_shared = len(posixpath.commonprefix([steps[-2::-1], own[-2::-1]]))
            likenesses.setdefault((n_shared, own[-1] == steps[-1]), []).append(number)
        best = likenesses[max(likenesses)] if likenesses else []
        return best[0] if len(best) == 1 else None


def choose_split(dataset: Dataset, split: str) -> Dataset:
    """Return the images of a split, of several joined by commas, or of `all`."""
    if not isinstance(split, str):
        raise UsageError(f"A split is given by its name, such as 'val', and not as {type(split).__name__}.")
    sizes = dataset.splits()
    wanted = [split_name(name) for name in re.split("[,+]", split)]
    if wanted == [_ALL]:
        return dataset
    if wanted == [_TRAIN_AND_VAL] and _TRAIN_AND_VAL not in sizes:
        wanted = [TRAIN, "val"]
    if unknown := [name for name in wanted if name not in sizes]:
        known = f"Its splits are {describe(sizes)}." if sizes else "It has no splits."
        raise UsageError(f"{dataset.url} has no split {unknown[0]}. {known}")
    return dataset.in_splits(*wanted)


def training_split(dataset: Dataset) -> str | None:
    """Return the split to learn from when none is asked for, or nothing if there is no choice."""
    sizes = dataset.splits()
    if len(sizes) < 2:
        return None
    labelled = list(dataset.where("mask IS NOT NULL OR labels IS NOT NULL").splits())
    fitting = [name for name in (TRAIN, _TRAIN_AND_VAL) if name in sizes][:1] or labelled
    if len(fitting) != 1:
        raise UsageError(f"{dataset.url} has no train split, but {describe(sizes)}. Choose with --split.")
    split = fitting[0]
    others = describe({name: size for name, size in sizes.items() if name != split})
    log.info(f"{dataset.url}: taking the {sizes[split]:,} images of the split {split}, and not {others}; see --split.")
    return split


def describe(sizes: dict[str, int]) -> str:
    """Return the splits and their sizes, as in `train (6), val (3)`."""
    usual = (TRAIN, *HELD_OUT)
    ordered = sorted(sizes, key=lambda name: (usual.index(name) if name in usual else len(usual), name))
    return ", ".join(f"{name} ({sizes[name]:,})" for name in ordered)
