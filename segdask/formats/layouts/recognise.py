"""Which layout a folder has: ours, another tool's, or several datasets side by side."""

import posixpath
from dataclasses import replace
from functools import cache

import msgspec

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES
from segdask.core.types import VOID
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.folder import layout, list_folder, list_images
from segdask.formats.layouts.side_by_side import combine
from segdask.formats.layouts.side_tables import with_side_tables
from segdask.formats.layouts.splits import HELD_OUT, usual_split
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import result_folders, why_passed_over
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools import READ
from segdask.formats.tools.yolo import with_described_splits

_MAX_DEPTH = 3  # enough for downloads/VOCdevkit/VOC2012
# The search goes on below the subfolders only where there are this few of them; chosen by hand.
_MAX_BRANCHES = 2
# A folder holds no dataset if this many subfolders, and those of splits, are none; chosen by hand.
_MAX_TRIED = 12


def list_dataset(top: Top, annotated: bool, labelled: bool, depth: int = 0) -> Dataset | None:
    """List a folder, unless it holds only images without labels.

    Our own tags and boxes are read only if `annotated`, and other tools' labels only if `labelled`.
    """
    dataset = None if _is_ours(top) else _list_foreign(top, labelled)
    if dataset is None and len(layout(top.url)) > 1:
        dataset = list_folder(top.url, annotated)
    if dataset is None and depth < _MAX_DEPTH:
        dataset = _list_side_by_side(top, annotated, labelled, depth)
    if dataset is None or not labelled:
        return dataset
    return with_side_tables(dataset, top, annotated)


def _is_ours(top: Top) -> bool:
    """Our own layout comes first, so a folder that has several kinds of label is read by ours."""
    has_masks = "masks" in top.folders and "masks" not in result_folders(top.url)
    return "images" in top.folders and bool(has_masks or top.find("tags.csv", "boxes.csv"))


def _list_foreign(top: Top, labelled: bool) -> Dataset | None:
    """Take the first format that fits, unless its labels are all held out and another's are not."""
    fallback = None
    for tool in READ:
        dataset = tool.read(top, labelled)
        if dataset is None:
            continue
        splits = dataset.with_annotations().splits()
        is_all_held_out = bool(splits) and splits.keys() <= set(HELD_OUT)
        if not is_all_held_out:
            return dataset
        if fallback is None:
            fallback = dataset
    return fallback


def _list_side_by_side(top: Top, annotated: bool, labelled: bool, depth: int) -> Dataset | None:
    """List a folder some of whose subfolders are datasets. All its other images come along."""
    results = {f"{top.url}/{name}" for name in result_folders(top.url)}
    folders = [url for url in sorted(top.folders.values()) if url not in results]
    next_depth = depth + 1 if len(folders) <= _MAX_BRANCHES else _MAX_DEPTH

    @cache
    def dataset_in(url: str) -> Dataset | None:
        if why_passed_over(url):
            return None
        return list_dataset(Top.of(url), annotated, labelled, next_depth)

    split_folders = [url for url in folders if usual_split(posixpath.basename(url))]
    if all(dataset_in(url) is None for url in split_folders + folders[:_MAX_TRIED]):
        return None
    datasets = {}
    for url in top.all_folders():
        if url not in results and not why_passed_over(url):
            dataset = dataset_in(url)
            datasets[posixpath.basename(url)] = list_folder(url) if dataset is None else dataset
    datasets[""] = list_images(top.url, top.url, skip=list(datasets), top=top)
    datasets = {folder: dataset for folder, dataset in datasets.items() if len(dataset)}
    classes = _read_classes(top) if labelled else ()
    if len(datasets) == 1:
        folder, only = next(iter(datasets.items()))
        if not usual_split(folder):  # a mere wrapper, such as VOCdevkit
            return replace(only, classes=only.classes or classes or None)
    combined = combine(top.url, datasets, classes)
    return with_described_splits(combined, top) if labelled else combined


def _read_classes(top: Top) -> tuple[str, ...]:
    """Return the classes that a folder lists for the datasets in it."""
    ours = top.find("classes.txt")
    if ours:
        return read_classes(ours)
    hugging_faces = top.find("id2label.json")
    return _read_id2label(hugging_faces) if hugging_faces else ()


def _read_id2label(url: str) -> tuple[str, ...]:
    """Read the Hugging Face hub's names of mask values. A value with none is its own name."""
    try:
        names = msgspec.json.decode(read_text(url, MAX_CLASSES_BYTES), type=dict[int, str])
    except msgspec.DecodeError as error:
        raise LabelError(f"{url}: it needs a class's name for each value: {error}.") from None
    values = {value for value in names if 0 <= value < MAX_CLASSES}
    if len(names) <= VOID:  # with more classes than that, the value is a class like any other
        values.discard(VOID)
    n_classes = max(values, default=-1) + 1
    return tuple(names.get(value, str(value)) for value in range(n_classes))
