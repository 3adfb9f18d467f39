"""Several datasets in sibling folders, listed as one, with one list of classes."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.names import starts_with, unite_names
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.labels.legend import Legend, plain_legend, read_mask
from segdask.formats.labels.masks import declares_void
from segdask.formats.layouts.splits import TRAIN, split_name, splits_of_folders

Classes = tuple[str, ...]


class _Member(NamedTuple):
    """How to read one of the datasets."""

    reader: Reader
    legend: Legend | None  # if its masks number their classes otherwise than the whole does


def combine(url: str, datasets: dict[str, Dataset], listed: Classes) -> Dataset:
    """Return one listing of the datasets in some subfolders, each image named by its subfolder.

    `listed` are the classes that the folder itself lists, for the datasets that list none.
    """
    splits = dict(zip(datasets, splits_of_folders(list(datasets)), strict=True))
    # The classes keep the numbers that the training split gives them.
    folders = sorted(datasets, key=lambda folder: splits[folder] != TRAIN)
    own_classes = {folder: _classes_of(datasets[folder], listed) for folder in folders}
    classes = unite_names(*own_classes.values()) or listed
    all_agree = all(starts_with(classes, own) for own in own_classes.values())
    members = {}
    category_ids: dict[str, int] = {}
    for folder, own in own_classes.items():
        dataset = datasets[folder]
        if not own and not all_agree and len(dataset.with_masks()):
            raise SegdaskError(
                f"{url}/{folder} has no classes.txt, and the datasets beside it number theirs "
                "differently."
            )
        members[folder] = _Member(dataset.reader, _renumbering(own, classes))
        category_ids = dataset.category_ids | category_ids
    reader = partial(_read_members, members)
    combined = Dataset(url, reader, classes or None, category_ids=category_ids)
    return combined.add(_entries(datasets, splits))


def _classes_of(dataset: Dataset, listed: Classes) -> Classes:
    if dataset.classes:
        return dataset.classes
    return listed if len(dataset.with_masks()) else ()


def _renumbering(own: Classes, classes: Classes) -> Legend | None:
    """Return the legend from one dataset's values to the whole's, if its masks need one."""
    # A mask of two classes may be black and white, and among more classes white is void.
    white_would_change = len(own) == 2 and len(classes) > 2
    if starts_with(classes, own) and not white_would_change:
        return None
    return plain_legend(own).within(classes)


def _entries(datasets: dict[str, Dataset], splits: dict[str, str | None]) -> Iterator[Entry]:
    has_splits = any(splits.values())
    for folder, dataset in datasets.items():
        fallback = split_name(folder) if has_splits else None
        for entry in dataset:
            split = splits[folder] or entry.split or fallback
            yield entry._replace(name=posixpath.join(folder, entry.name), split=split)


def _top_folder(entry: Entry) -> str:
    folder, slash, _ = entry.name.partition("/")
    return folder if slash else ""


def _read_members(
    members: dict[str, _Member], entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for folder, run in groupby(entries, _top_folder):
        reader, legend = members[folder]
        inner = [entry._replace(name=entry.name.removeprefix(f"{folder}/")) for entry in run]
        for record in reader(inner, parts):
            renamed = record._replace(name=posixpath.join(folder, record.name))
            yield _renumbered(renamed, legend) if legend and "mask" in record.parts else renamed


def _renumbered(record: Record, legend: Legend) -> Record:
    is_binary = len(legend.meanings) == 2
    try:
        if is_binary and not declares_void(record.parts["mask"]) and read_mask(record).max() > 1:
            raise LabelError(
                f"{record.origins['mask']}: white may be its second class or void, and the "
                "datasets beside it have other classes. Give each of them by itself."
            )
        return record._replace(parts=record.parts | {"mask": legend.rewrite(record)})
    except ImageError as error:
        return record.failed(str(error))
