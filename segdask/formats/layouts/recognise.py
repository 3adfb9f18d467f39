"""Which layout a folder has: ours, another tool's, or several datasets side by side."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec

from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES
from segdask.core.names import starts_with, unite_names
from segdask.core.types import VOID
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.labels.legend import Legend, plain_legend, read_mask
from segdask.formats.labels.masks import declares_void
from segdask.formats.layouts.folder import layout, list_folder, list_images
from segdask.formats.layouts.side_tables import with_side_tables
from segdask.formats.layouts.splits import (
    HELD_OUT,
    TRAIN,
    split_name,
    splits_of_folders,
    usual_split,
)
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import result_folders, why_passed_over
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools import READ
from segdask.formats.tools.yolo import with_described_splits

_MOST_DEPTH = 3  # as in downloads/VOCdevkit/VOC2012
_MOST_TRIED = (
    12  # subfolders of one folder, besides those of splits, before it is taken to hold no dataset
)


def list_dataset(url: str, annotated: bool, labelled: bool, depth: int = 0) -> Dataset | None:
    """List a folder, unless it holds only images without labels.

    Our own tags and boxes are read only if `annotated`, and another tool's labels only if `labelled`.
    """
    top = Top.of(url)
    dataset = None if _is_ours(top) else _list_foreign(top, labelled)
    if dataset is None and len(layout(url)) > 1:
        dataset = list_folder(url, annotated)
    if dataset is None and depth < _MOST_DEPTH:
        dataset = _list_side_by_side(top, annotated, labelled, depth)
    return (
        with_side_tables(dataset, top, annotated) if dataset is not None and labelled else dataset
    )


def _is_ours(top: Top) -> bool:
    """Our own layout comes first, so a folder that has several kinds of label is read by ours."""
    has_masks = "masks" in top.folders and "masks" not in result_folders(top.url)
    return "images" in top.folders and bool(has_masks or top.find("tags.csv", "boxes.csv"))


def _list_foreign(top: Top, labelled: bool) -> Dataset | None:
    """Of several formats in one folder, take the first, unless it has only held-out labels and another has more."""
    first = None
    for kind in READ:
        dataset = kind.read(top, labelled)
        if dataset is None:
            continue
        splits = dataset.where("labels IS NOT NULL").splits()
        if not splits or splits.keys() - set(HELD_OUT):
            return dataset
        first = dataset if first is None else first
    return first


def _list_side_by_side(top: Top, annotated: bool, labelled: bool, depth: int) -> Dataset | None:
    """List a folder some of whose subfolders are datasets. The others, and its own images, come along."""
    results = {f"{top.url}/{name}" for name in result_folders(top.url)}
    folders = [url for url in sorted(top.folders.values()) if url not in results]
    next_depth = (
        depth + 1 if len(folders) <= 2 else _MOST_DEPTH
    )  # only a narrow path is followed down
    found: dict[str, Dataset | None] = {}

    def listed(url: str) -> Dataset | None:
        if url not in found:
            found[url] = (
                None if why_passed_over(url) else list_dataset(url, annotated, labelled, next_depth)
            )
        return found[url]

    tried = [url for url in folders if usual_split(posixpath.basename(url))] + folders[:_MOST_TRIED]
    if all(listed(url) is None for url in tried):
        return None
    parts = {}
    for url in top.all_folders():
        if url not in results and not why_passed_over(url):
            dataset = listed(url)
            parts[posixpath.basename(url)] = list_folder(url) if dataset is None else dataset
    parts[""] = list_images(top.url, top.url, skip=list(parts))
    parts = {name: dataset for name, dataset in parts.items() if len(dataset)}
    listed_classes = _read_classes(top) if labelled else ()
    if len(parts) == 1 and not usual_split(
        name := next(iter(parts))
    ):  # a mere wrapper, such as VOCdevkit
        return replace(parts[name], classes=parts[name].classes or listed_classes or None)
    combined = _combine(top.url, parts, listed_classes)
    return with_described_splits(combined, top) if labelled else combined


def _read_classes(top: Top) -> tuple[str, ...]:
    """Return the classes that a folder lists for the datasets in it: in our way, or in the Hugging Face hub's."""
    if url := top.find("classes.txt"):
        return read_classes(url)
    if not (url := top.find("id2label.json")):
        return ()
    try:
        names = msgspec.json.decode(read_text(url, MAX_CLASSES_BYTES), type=dict[int, str])
    except msgspec.DecodeError as error:
        raise LabelError(f"{url}: it needs a class's name for each value: {error}.") from None
    values = [
        value
        for value in names
        if 0 <= value < MAX_CLASSES and (value != VOID or len(names) > VOID)
    ]
    return tuple(names.get(value, str(value)) for value in range(max(values, default=-1) + 1))


class _Part(NamedTuple):
    reader: Reader
    legend: Legend | None  # if its masks number their classes otherwise than the whole does


def _combine(url: str, parts: dict[str, Dataset], listed: tuple[str, ...]) -> Dataset:
    """Return one listing of the datasets in some subfolders, with each image named by its subfolder."""
    usual = dict(zip(parts, splits_of_folders(list(parts)), strict=True))
    in_order = sorted(parts, key=lambda name: usual[name] != TRAIN)
    lists = [
        parts[name].classes or (listed if len(parts[name].with_masks()) else ())
        for name in in_order
    ]
    classes = unite_names(*lists) or listed
    has_splits = any(usual.values())
    readers = {}
    category_ids: dict[str, int] = {}
    for name, own in zip(in_order, lists, strict=True):
        if (
            not own
            and len(parts[name].with_masks())
            and not all(starts_with(classes, other) for other in lists)
        ):
            raise SegdaskError(
                f"{url}/{name} has no classes.txt, and the datasets beside it number theirs differently."
            )
        is_numbered_alike = starts_with(classes, own) and not len(own) == 2 < len(classes)
        readers[name] = _Part(
            parts[name].reader, None if is_numbered_alike else plain_legend(own).within(classes)
        )
        category_ids = parts[name].category_ids | category_ids

    def entries() -> Iterator[Entry]:
        for name, dataset in parts.items():
            for entry in dataset:
                split = usual[name] or entry.split or (split_name(name) if has_splits else None)
                yield entry._replace(name=posixpath.join(name, entry.name), split=split)

    return Dataset(
        url, partial(_read_parts, readers), classes or None, category_ids=category_ids
    ).add(entries())


def _read_parts(
    parts: dict[str, _Part], entries: Sequence[Entry], wanted: Sequence[str]
) -> Iterator[Record]:
    for folder, run in groupby(
        entries, lambda entry: entry.name.partition("/")[0] if "/" in entry.name else ""
    ):
        reader, legend = parts[folder]
        inner = [entry._replace(name=entry.name.removeprefix(f"{folder}/")) for entry in run]
        for record in reader(inner, wanted):
            renamed = record._replace(name=posixpath.join(folder, record.name))
            yield _renumbered(renamed, legend) if legend and "mask" in record.parts else renamed


def _renumbered(record: Record, legend: Legend) -> Record:
    try:
        if (
            len(legend.meanings) == 2
            and not declares_void(record.parts["mask"])
            and read_mask(record).max() > 1
        ):
            raise LabelError(
                f"{record.origins['mask']}: white may be its second class or void, and the datasets beside it have "
                "other classes. Give each of them by itself."
            )
        return record._replace(parts=record.parts | {"mask": legend.rewrite(record)})
    except ImageError as error:
        return record._replace(parts={}, error=str(error))
