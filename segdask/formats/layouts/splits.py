"""Splits: how datasets name and list them, and which one a job takes."""

import logging
import posixpath
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from segdask.core.errors import LabelError, UsageError
from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset, Entry, to_bytes
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import report_rows, spelling
from segdask.formats.layouts.top import Top
from segdask.formats.text import NOT_UTF8, PADDING, open_text

TRAIN = "train"
HELD_OUT = ("val", "test")  # in the order in which they are scored
UNLISTED = "unlisted"  # the split of an image that a dataset with splits puts in none
NO_SPLIT = "default"  # CVAT's name for it
_ALL = "all"
_TRAIN_AND_VAL = "trainval"  # PASCAL VOC's name for it
_SPELLINGS = {
    "train": TRAIN,
    "training": TRAIN,
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
    _TRAIN_AND_VAL: _TRAIN_AND_VAL,
}

log = logging.getLogger("segdask")


# Splits from the names of folders and files


def usual_split(name: str) -> str | None:
    """Return the split that a name stands for: `val` for `Validation`, `val2017` or `val_set`."""
    bare = re.sub(r" ?(\d{4}|set|data|images)$", "", plain_name(name))
    return _SPELLINGS.get(bare)


def split_name(name: str) -> str:
    """Return a split's name in our spelling, in which it can be part of a file's name."""
    return usual_split(name) or re.sub(r"\W+", "_", plain_name(name)).strip("_") or UNLISTED


def _words(name: str) -> list[str]:
    """Return the words of a name in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _splits_named_in(name: str) -> list[str]:
    return [_SPELLINGS[word] for word in _words(name) if word in _SPELLINGS]


def _patterns(name: str) -> dict[tuple[str, ...], str]:
    """Blank out each word that names a split: `cars_train` gives {("cars", ""): "train"}."""
    words = _words(name)
    patterns = {}
    for i, word in enumerate(words):
        if word in _SPELLINGS:
            pattern = (*words[:i], "", *words[i + 1 :])
            patterns[pattern] = _SPELLINGS[word]
    return patterns


def _splits_by_contrast(names: Sequence[str]) -> list[str | None]:
    """Return the splits of names that differ only in a split's word: `cars_train`, `cars_test`."""
    all_patterns = [_patterns(name) for name in names]
    splits_by_pattern = defaultdict(set)
    for patterns in all_patterns:
        for pattern, split in patterns.items():
            splits_by_pattern[pattern].add(split)

    def contrasted(patterns: dict[tuple[str, ...], str]) -> str | None:
        for pattern, split in patterns.items():
            if len(splits_by_pattern[pattern]) > 1:
                return split
        return None

    return [contrasted(patterns) for patterns in all_patterns]


def splits_of_folders(names: Sequence[str]) -> list[str | None]:
    """Return the split that each of some sibling folders is named for, if any."""
    contrasted = _splits_by_contrast(names)
    return [usual_split(name) or split for name, split in zip(names, contrasted, strict=True)]


def splits_of_files(paths: Sequence[str], prefixes: str = "") -> list[str | None]:
    """Return the split that each path names, as `data/train-00001.parquet` does.

    If no path names one, no file has a split. Otherwise a file that names no usual split is in the
    split of its own name, less the regular expression `prefixes` and any numbers at its end.
    """
    stems = [posixpath.splitext(path)[0] for path in paths]
    splits = list(map(_split_of_file, stems, _splits_by_contrast(stems)))
    if not any(splits):
        return splits
    affixes = re.compile(rf"^({prefixes})|([-_]?\d+(-of-)?)*$")
    own_names = [affixes.sub("", posixpath.basename(stem)) for stem in stems]
    return [split or split_name(name) for split, name in zip(splits, own_names, strict=True)]


def _split_of_file(stem: str, by_contrast: str | None) -> str | None:
    if "test-dev" in stem:  # COCO's test-dev is no split for development
        return "test"
    if by_contrast:
        return by_contrast
    named = _splits_named_in(stem)
    return named[-1] if named else None


def is_folder_of(folder: str, split: str | None) -> bool:
    if split is None:
        return False
    return split_name(folder) == split or split in _splits_named_in(folder)


def without_split_folder(entry: Entry) -> str:
    """Return an image's name within its split's folder, if it lies in one."""
    folder, slash, rest = entry.name.partition("/")
    return rest if slash and is_folder_of(folder, entry.split) else entry.name


def settle_splits(dataset: Dataset) -> Dataset:
    """Put every image in a split, or none. If the labels name no splits, the top folders may."""
    if dataset.splits():
        query = "UPDATE entries SET split = ? WHERE split IS NULL"
        dataset.index.execute(query, [to_bytes(UNLISTED)])
        return dataset
    folders = dataset.top_folders()
    if not folders:
        return dataset
    usual = splits_of_folders(folders)
    n_splits = len(set(usual) - {None})
    if n_splits < 2 and not all(usual):  # beside `bus`, a `train` is a vehicle
        return dataset
    splits = {
        folder: split or split_name(folder) for folder, split in zip(folders, usual, strict=True)
    }

    def placed(entry: Entry) -> Entry:
        folder, slash, _ = entry.name.partition("/")
        return entry._replace(split=splits[folder] if slash else UNLISTED)

    return dataset.relisted(map(placed, dataset))


# Splits from lists of images


def image_sets(top: Top, has_masks: bool) -> dict[str, str]:
    """Return each split's list in PASCAL VOC's `ImageSets/`; with masks, segmentation's first."""
    if "imagesets" not in top.folders:
        return {}
    sets = Top.of(top.folders["imagesets"])
    tasks = ("segmentation", "main") if has_masks else ("main", "segmentation")
    task_folders = [Top.of(sets.folders[task]) for task in tasks if task in sets.folders]
    for folder in [*task_folders, sets]:
        lists = split_lists(folder)
        if lists:
            return lists
    return {}


def split_lists(folder: Top, only_usual: bool = False) -> dict[str, str]:
    """Return each split's text file, in order of precedence.

    The lists of single classes, such as `dog_train.txt`, and those of unions, are left out.
    """
    if only_usual:
        found = (folder.find(f"{name}.txt") for name in _SPELLINGS)
        urls = [url for url in found if url]
    else:
        urls = folder.all_ending(".txt")
    lists = {}
    for url in urls:
        stem = posixpath.basename(url)[: -len(".txt")]
        is_variant = bool(_splits_named_in(stem)) and not usual_split(stem)
        if not is_variant and stem.lower() != NO_SPLIT:
            lists[split_name(stem)] = url
    if TRAIN in lists:
        lists.pop(_TRAIN_AND_VAL, None)
    return {split: lists[split] for split in sorted(lists, key=precedence)}


def precedence(split: str | None) -> int:
    """Return a split's rank. An image in two stays in the lower, so what is held out stays so."""
    order = (*HELD_OUT, TRAIN, _TRAIN_AND_VAL)
    return order.index(split) if split in order else len(order)


def listed_images(lists: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each image of each split's text file, with its split."""
    for split, url in lists.items():
        for name in read_split_list(url):
            yield name, split


def read_split_list(url: str) -> Iterator[str]:
    """Yield the images that a text file names, one a line."""
    with open_text(url) as file:
        for line in file:
            if "\0" in line:
                raise LabelError(f"{url}: {NOT_UTF8}")
            name = line.strip(PADDING + '"')
            if name and not name.startswith("#"):
                yield name


def with_listed_splits(dataset: Dataset, rows: Iterable[tuple[str, str]], origin: str) -> Dataset:
    """Return the dataset with splits from rows of an image's path or name, and a split.

    An image that is listed twice is in the split of its first row, unless that would leave none to
    learn from.
    """
    finder = _ImageFinder(dataset)
    splits: dict[int, str] = {}
    listed_for_training = set()
    missing = []
    for image, split in rows:
        number = finder.find(image)
        if number is None:  # some lists go on with a mask's path, or a class
            number = finder.find(re.split(r"[\s,]", image)[0])
        if number is None:
            missing.append(image)
            continue
        splits.setdefault(number, split)
        if split == TRAIN:
            listed_for_training.add(number)
    held_out_too = [number for number in listed_for_training if splits[number] != TRAIN]
    if len(held_out_too) == len(listed_for_training):
        splits |= dict.fromkeys(held_out_too, TRAIN)
    elif held_out_too:
        warn_of_overlap(origin, len(held_out_too))
    report_rows(origin, "name an image that is missing, or more than one", missing)
    if missing and not splits:
        raise LabelError(
            f"{origin}: no line names an image of {dataset.url}, so its splits are unknown."
        )
    if not splits:
        return dataset
    return dataset.relisted(
        entry._replace(split=splits.get(number, UNLISTED)) for number, entry in enumerate(dataset)
    )


def warn_of_overlap(origin: str, count: int) -> None:
    log.warning(
        f"{origin}: {count:,} images are both in the train split and in a held-out one. "
        "They stay held out."
    )


class _ImageFinder:
    """Finds an image's number in a listing, by its name or by a path from another machine."""

    def __init__(self, dataset: Dataset) -> None:
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE images (number, name, path, stem)")
        rows = (self._row(number, entry) for number, entry in enumerate(dataset))
        self.index.executemany("INSERT INTO images VALUES (?, ?, ?, ?)", rows)
        self.index.execute("CREATE INDEX by_name ON images (name)")
        self.index.execute("CREATE INDEX by_stem ON images (stem)")

    @staticmethod
    def _row(number: int, entry: Entry) -> tuple[int, bytes, bytes, bytes]:
        name = entry.name.encode(errors="backslashreplace")
        return number, name, spelling(str(entry.image)), _file_stem(str(entry.image))

    def find(self, image: str) -> int | None:
        query = "SELECT number FROM images WHERE name = ?"
        row = self.index.execute(query, [image.encode()]).fetchone()
        return row[0] if row else self._find_by_path(image)

    def _find_by_path(self, image: str) -> int | None:
        """Return the one image of that stem whose path ends in the most of the same folders."""
        *folders, file_name = spelling(image).split(b"/")
        by_similarity: dict[tuple[int, bool], list[int]] = defaultdict(list)
        query = "SELECT number, path FROM images WHERE stem = ?"
        for number, path in self.index.execute(query, [_file_stem(image)]):
            *own_folders, own_file_name = path.split(b"/")
            n_shared = len(posixpath.commonprefix([folders[::-1], own_folders[::-1]]))
            by_similarity[n_shared, own_file_name == file_name].append(number)
        if not by_similarity:
            return None
        best = by_similarity[max(by_similarity)]
        return best[0] if len(best) == 1 else None


def _file_stem(path: str) -> bytes:
    return spelling(without_suffix(path)).rpartition(b"/")[2]


# The split that a job takes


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
    for name in wanted:
        if name not in sizes:
            known = f"Its splits are {describe(sizes)}." if sizes else "It has no splits."
            raise UsageError(f"{dataset.url} has no split {name}. {known}")
    return dataset.in_splits(*wanted)


def training_split(dataset: Dataset) -> str | None:
    """Return the split to learn from when none is asked for, or nothing if there is no choice."""
    sizes = dataset.splits()
    if len(sizes) < 2:
        for name in sizes.keys() & HELD_OUT:
            log.info(f"{dataset.url}: taking its only split, {name}.")
        return None
    chosen = [name for name in (TRAIN, _TRAIN_AND_VAL) if name in sizes]
    if not chosen:
        chosen = [name for name in sizes if name not in HELD_OUT]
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
    usual = [name for name in (TRAIN, *HELD_OUT) if name in sizes]
    others = sorted(name for name in sizes if name not in usual)
    return ", ".join(f"{name} ({sizes[name]:,})" for name in usual + others)
