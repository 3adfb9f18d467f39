"""Splits: how datasets name them, and which one a job takes."""

import logging
import posixpath
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from segdask.core.errors import LabelError, UsageError
from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import report_rows, spelling
from segdask.formats.layouts.top import Top
from segdask.formats.text import open_text

TRAIN = "train"
HELD_OUT = ("val", "test")  # in the order in which they are scored
UNLISTED = "unlisted"  # the split of an image that a dataset with splits puts in none
NO_SPLIT = "default"  # CVAT's name for it
_ALL = "all"
_TRAIN_AND_VAL = "trainval"
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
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


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _contrasted(names: Sequence[str]) -> list[str | None]:
    """Return the splits of the names that differ in nothing but a split's word, as `cars_train` and `cars_test` do."""
    readings = [
        {
            (*words[:i], "", *words[i + 1 :]): _SPELLINGS[word]
            for i, word in enumerate(words)
            if word in _SPELLINGS
        }
        for words in map(_words, names)
    ]
    splits_by_frame = defaultdict(set)
    for frame, split in (pair for own in readings for pair in own.items()):
        splits_by_frame[frame].add(split)
    return [
        next((own[frame] for frame in own if len(splits_by_frame[frame]) > 1), None)
        for own in readings
    ]


def splits_of_folders(names: Sequence[str]) -> list[str | None]:
    """Return the split that each of some sibling folders is named for, if any."""
    return [
        usual_split(name) or split for name, split in zip(names, _contrasted(names), strict=True)
    ]


def splits_of_files(paths: Sequence[str], prefixes: str = "") -> list[str | None]:
    """Return the split that each file's path names, as in `data/train-00001.parquet`; none, if no path names one.

    A file that names no usual split, among some that do, is in the split of its own name, less `prefixes`.
    """
    stems = [posixpath.splitext(path)[0] for path in paths]
    last_words = [
        next((_SPELLINGS[w] for w in _words(stem)[::-1] if w in _SPELLINGS), None) for stem in stems
    ]
    usual = [
        "test"
        if "test-dev" in stem
        else split or last  # COCO's test-dev is no split for development
        for stem, split, last in zip(stems, _contrasted(stems), last_words, strict=True)
    ]
    if not any(usual):
        return usual
    own = (
        re.sub(rf"^({prefixes})|([-_]?\d+(-of-)?)*$", "", posixpath.basename(stem))
        for stem in stems
    )
    return [split or split_name(name) for split, name in zip(usual, own, strict=True)]


def is_folder_of(folder: str, split: str | None) -> bool:
    return split is not None and (
        split_name(folder) == split or split in map(_SPELLINGS.get, _words(folder))
    )


def without_split_folder(entry: Entry) -> str:
    """Return an image's name within its split's folder, if it lies in one."""
    folder, slash, rest = entry.name.partition("/")
    return rest if slash and is_folder_of(folder, entry.split) else entry.name


def settle_splits(dataset: Dataset) -> Dataset:
    """Put every image in a split, or none. Unless the labels have named the splits, the top folders may."""
    if dataset.splits():
        dataset.index.execute(
            "UPDATE entries SET split = ? WHERE split IS NULL", [UNLISTED.encode()]
        )
        return dataset
    folders = dataset.top_folders()
    usual = splits_of_folders(folders)
    if not folders or (
        len(set(usual) - {None}) < 2 and not all(usual)
    ):  # beside `bus`, a `train` is a vehicle
        return dataset
    splits = {
        folder: split or split_name(folder) for folder, split in zip(folders, usual, strict=True)
    }

    def placed(entry: Entry) -> Entry:
        folder, slash, _ = entry.name.partition("/")
        return entry._replace(split=splits[folder] if slash else UNLISTED)

    return dataset.relisted(map(placed, dataset))


def image_sets(top: Top, has_masks: bool) -> dict[str, str]:
    """Return each split's list in PASCAL VOC's `ImageSets/`: those of segmentation if there are masks."""
    if "imagesets" not in top.folders:
        return {}
    sets = Top.of(top.folders["imagesets"])
    tasks = ("segmentation", "main") if has_masks else ("main", "segmentation")
    folders = [*(Top.of(sets.folders[task]) for task in tasks if task in sets.folders), sets]
    return next(filter(None, map(split_lists, folders)), {})


def split_lists(folder: Top, only_usual: bool = False) -> dict[str, str]:
    """Return each split's text file. The lists of single classes, such as `dog_train.txt`, and of unions, are none."""
    lists = {}
    urls = (
        filter(None, (folder.find(f"{name}.txt") for name in _SPELLINGS))
        if only_usual
        else folder.all_ending(".txt")
    )
    for url in urls:
        stem = posixpath.basename(url)[: -len(".txt")]
        is_variant = any(word in _SPELLINGS for word in _words(stem)) and not usual_split(stem)
        if not is_variant and stem.lower() != NO_SPLIT:
            lists[split_name(stem)] = url
    if TRAIN in lists:
        lists.pop(_TRAIN_AND_VAL, None)
    return dict(sorted(lists.items(), key=lambda pair: precedence(pair[0])))


def precedence(split: str | None) -> int:
    """An image that is in two splits stays in the one that ranks first, so a held-out image is never learned from."""
    order = (*HELD_OUT, TRAIN, _TRAIN_AND_VAL)
    return order.index(split) if split in order else len(order)


def listed_images(lists: dict[str, str]) -> Iterator[tuple[str, str]]:
    for split, url in lists.items():
        yield from ((name, split) for name in read_split_list(url))


def read_split_list(url: str) -> Iterator[str]:
    """Yield the images that a text file names, one a line."""
    with open_text(url) as file:
        for line in file:
            if "\0" in line:
                raise LabelError(
                    f"{url}: this is not UTF-8 text. Save it again with the encoding UTF-8."
                )
            name = line.strip(' \t\n\x1a\xa0"')
            if name and not name.startswith("#"):
                yield name


def with_listed_splits(dataset: Dataset, rows: Iterable[tuple[str, str]], origin: str) -> Dataset:
    """Return the dataset with splits from rows of an image's path or name, and a split.

    An image that is listed twice is in the split of its first row, unless that would leave none to learn from.
    """
    finder = _Finder(dataset)
    found: dict[int, str] = {}
    in_train = set()
    missing = []
    for image, split in rows:
        number = finder.find(image)
        if number is None:  # some lists go on with a mask's path, or a class
            number = finder.find(re.split(r"[\s,]", image)[0])
        if number is None:
            missing.append(image)
            continue
        found.setdefault(number, split)
        if split == TRAIN:
            in_train.add(number)
    held_out = [number for number in in_train if found[number] != TRAIN]
    if len(held_out) == len(in_train):
        found |= dict.fromkeys(held_out, TRAIN)
    elif held_out:
        warn_of_overlap(origin, len(held_out))
    report_rows(origin, "name an image that is missing, or more than one", missing)
    if not found:
        if missing:
            raise LabelError(
                f"{origin}: no line names an image of {dataset.url}, so its splits are in doubt."
            )
        return dataset
    return dataset.relisted(
        entry._replace(split=found.get(i, UNLISTED)) for i, entry in enumerate(dataset)
    )


def warn_of_overlap(origin: str, count: int) -> None:
    log.warning(
        f"{origin}: {count:,} images are both in the train split and in a held-out one. They stay held out."
    )


class _Finder:
    """Finds an image by a path from another machine: the one whose own path ends in the most of the same steps."""

    def __init__(self, dataset: Dataset) -> None:
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE images (number, name, path, stem)")
        rows = (self._row(number, entry) for number, entry in enumerate(dataset))
        self.index.executemany("INSERT INTO images VALUES (?, ?, ?, ?)", rows)
        self.index.executescript(
            "CREATE INDEX by_name ON images (name); CREATE INDEX by_stem ON images (stem)"
        )

    @staticmethod
    def _row(number: int, entry: Entry) -> tuple[int, bytes, bytes, bytes]:
        path = spelling(str(entry.image))
        stem = spelling(without_suffix(str(entry.image))).rpartition(b"/")[2]
        return number, entry.name.encode(errors="backslashreplace"), path, stem

    def find(self, image: str) -> int | None:
        for (number,) in self.index.execute(
            "SELECT number FROM images WHERE name = ?", [image.encode()]
        ):
            return number
        steps = spelling(image).split(b"/")
        stem = spelling(without_suffix(image)).rpartition(b"/")[2]
        likenesses: dict[tuple[int, bool], list[int]] = {}
        for number, path in self.index.execute(
            "SELECT number, path FROM images WHERE stem = ?", [stem]
        ):
            own = path.split(b"/")
            n_shared = len(posixpath.commonprefix([steps[-2::-1], own[-2::-1]]))
            likenesses.setdefault((n_shared, own[-1] == steps[-1]), []).append(number)
        best = likenesses[max(likenesses)] if likenesses else []
        return best[0] if len(best) == 1 else None


def choose_split(dataset: Dataset, split: str) -> Dataset:
    """Return the images of a split, of several joined by commas, or of `all`."""
    if not isinstance(split, str):
        raise UsageError(
            f"A split is given by its name, such as 'val', and not as {type(split).__name__}."
        )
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
        for name in sizes.keys() & HELD_OUT:
            log.info(f"{dataset.url}: taking its only split, {name}.")
        return None
    chosen = [name for name in (TRAIN, _TRAIN_AND_VAL) if name in sizes] or [
        n for n in sizes if n not in HELD_OUT
    ]
    if not chosen:
        raise UsageError(
            f"{dataset.url} has only held-out splits: {describe(sizes)}. Choose one with --split."
        )
    count = sum(sizes[name] for name in chosen)
    others = describe({name: size for name, size in sizes.items() if name not in chosen})
    taken = f"{dataset.url}: taking the {count:,} images of the split {' and '.join(chosen)}"
    log.info(f"{taken}, and not {others}; see --split." if others else f"{taken}.")
    return ",".join(chosen)


def describe(sizes: dict[str, int]) -> str:
    """Return the splits and their sizes, as in `train (6), val (3)`."""
    usual = (TRAIN, *HELD_OUT)
    ordered = sorted(
        sizes, key=lambda name: (usual.index(name) if name in usual else len(usual), name)
    )
    return ", ".join(f"{name} ({sizes[name]:,})" for name in ordered)
