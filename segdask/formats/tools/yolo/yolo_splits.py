"""The splits that `data.yaml` describes, or that Darknet's `train.txt` and its like list."""

import posixpath
from collections.abc import Iterator

from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.layouts.splits import (
    TRAIN,
    UNLISTED,
    is_folder_of,
    precedence,
    read_split_list,
    split_lists,
    split_name,
    with_listed_splits,
)
from segdask.formats.layouts.top import Top
from segdask.formats.tools.yolo.yolo_config import find_config, is_yaml, read_config

_Places = dict[str, list[str | None]]
"""Each split's folders and lists of images, with None for one that cannot be found."""


def with_described_splits(dataset: Dataset, top: Top) -> Dataset:
    """Put the images in the splits that the files at the top of their folder give, if any do."""
    config_url = find_config(top)
    places = _find_places(top, config_url)
    if not any(any(urls) for urls in places.values()):
        return dataset
    listed = with_listed_splits(dataset, _listed_images(dataset, places), config_url or top.url)
    if list(listed.splits()) == [TRAIN]:  # train and val are the same images
        return dataset
    return _with_splits_of_other_folders(listed)


def _find_places(top: Top, config_url: str | None) -> _Places:
    paths = {}
    if config_url and is_yaml(config_url):
        paths = read_config(config_url).splits
    if not paths:
        lists = split_lists(top, only_usual=True)
        paths = {split: [posixpath.basename(url)] for split, url in lists.items()}
    return {split: [_find_place(top, path) for path in paths[split]] for split in paths}


def _find_place(top: Top, path: str) -> str | None:
    """Return a split's folder or list, by the longest ending of its path that is there.

    The path may be another machine's, or start with Roboflow's `../`.
    """
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    for start in range(len(steps)):
        url = "/".join([top.url, *steps[start:]])
        if files.exists(url):
            return url
    return None


def _listed_images(dataset: Dataset, places: _Places) -> Iterator[tuple[str, str]]:
    """Yield each image's name or path, and its split. The first split to list an image gets it."""

    def rank(split: str) -> tuple[bool, int]:
        return _only_repeats_test(split, places), precedence(split)

    for split in sorted(places, key=rank):
        for url in filter(None, places[split]):
            for image in _images_at(url, dataset):
                yield image, split


def _only_repeats_test(split: str, places: _Places) -> bool:
    """Ultralytics needs a `val`, so a dataset that has none gives its `test` again as that."""
    if split != "val" or places[split] != places.get("test"):
        return False
    last_steps = [step for url in filter(None, places[split]) for step in url.split("/")[-2:]]
    return not any(is_folder_of(step, split) for step in last_steps)


def _images_at(url: str, dataset: Dataset) -> Iterator[str]:
    if files.is_folder(url):
        yield from (entry.name for entry in dataset if str(entry.image).startswith(f"{url}/"))
    else:
        yield from read_split_list(url)


def _with_splits_of_other_folders(dataset: Dataset) -> Dataset:
    """If the train split has a folder of its name, take an unlisted folder for a split too."""
    train_folders = dataset.in_splits(TRAIN).top_folders() or [""]
    if not all(is_folder_of(folder, TRAIN) for folder in train_folders):
        return dataset
    described = dataset.splits()

    def with_split(entry: Entry) -> Entry:
        folder, slash, _ = entry.name.partition("/")
        if slash and entry.split == UNLISTED and split_name(folder) not in described:
            return entry._replace(split=split_name(folder))
        return entry

    return dataset.relisted(map(with_split, dataset))
