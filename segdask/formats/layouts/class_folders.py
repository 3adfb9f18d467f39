"""A folder for each class: the name of an image's top folder is its tag, where nothing suggests other labels."""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.names import number_names, plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import opened, without_suffix
from segdask.formats.layouts.splits import splits_of_folders, usual_split, without_split_folder
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_classes

_OF_IMAGES = re.compile(
    r"(jpeg ?|raw |input )?(images|imgs|img dir)( ?\d*| png| jpg)|img|leftimg8bit"
)
_OF_LABELS = re.compile(
    r"labels|annotations?|ann dir|gts?|ground ?truths?|gtfine|gtcoarse|trimaps|segmentation\w*"
    r"|.* (anno|annotations?|ground ?truths?)"
)
_OF_SHARDS = re.compile(r".*\d-of-\d+")
_MASK_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|labelids|gt)$", re.IGNORECASE)
_TABLE_OF_LABELS = re.compile(
    r".*(label|annot|metadata|train|val|test|box|tags).*\.(csv|tsv|jsonl?|xml|ya?ml|mat)"
)
_N_SAMPLED = 4  # images that are looked at closely, in each of the first folders
_N_FOLDERS = 8
_MOST_MASK_COLOURS = 48


def tagged_by_folder(dataset: Dataset, strict: bool = True) -> Dataset:
    """Where nothing has a label, the name of an image's top folder, within its split's, is its tag.

    Where there seem to be labels that cannot be read, that is an error; or if not `strict`, no image gets a tag.
    """
    if len(dataset.where("mask IS NOT NULL OR labels IS NOT NULL")):
        return dataset
    tags = {_tag(entry) for entry in dataset} - {""}
    if not tags:
        return dataset
    top = Top.of(dataset.url)
    listed = read_classes(url) if (url := top.find("classes.txt")) else dataset.classes or ()
    is_vouched_for = number_names(tags).keys() <= number_names(listed).keys()
    if not is_vouched_for and (sign := next(_signs_of_labels(dataset, top), None)):
        message = (
            f"{dataset.url}: {sign}, so its folders are not taken for classes. If they are classes, list them in "
            "classes.txt. Else lay it out as images/ beside masks/, tags.csv or boxes.csv."
        )
        if strict:
            raise SegdaskError(message)
        logging.getLogger("segdask").warning(message)
        return dataset

    def tagged(entry: Entry) -> Entry:
        return entry._replace(labels=json.dumps({"tags": [tag]}) if (tag := _tag(entry)) else None)

    return dataset.carrying("labels", map(tagged, dataset))


def _tag(entry: Entry) -> str:
    """Return the name of an image's top folder; nothing if it has none, or if that is only the name of a shard."""
    folder, slash, _ = without_split_folder(entry).partition("/")
    is_in_shard = str(entry.image).endswith((f"/{folder}.tar", f"/{folder}.parquet")) and re.search(
        r"(^|[-_])\d+$", folder
    )
    return folder if slash and not (is_in_shard or _OF_SHARDS.fullmatch(folder)) else ""


def _signs_of_labels(dataset: Dataset, top: Top) -> Iterator[str]:
    samples: dict[str, list[Entry]] = {}
    for entry in dataset:
        own = samples.setdefault(posixpath.dirname(without_split_folder(entry)), [])
        if len(own) < _N_SAMPLED:
            own.append(entry)
    for folder in samples:
        steps = [plain_name(step) for step in folder.split("/")]
        if any(map(_OF_LABELS.fullmatch, steps)):
            yield f"the folder {folder} seems to hold labels"
        if any(map(_OF_IMAGES.fullmatch, steps)):
            yield f"the folder {folder} seems to be a part of a dataset"
        if any(map(usual_split, steps[1:])):
            yield f"the folder {folder} seems to be a split"
    for folder, split in zip(samples, splits_of_folders(list(samples)), strict=True):
        if split and not usual_split(folder):
            yield f"the folder {folder} seems to be a split"
    for name, url in sorted(top.files.items()):
        is_crawl = name == "captions.csv" and all(folder.isdecimal() for folder in samples)
        if _TABLE_OF_LABELS.fullmatch(name) or is_crawl:
            yield f"{url} seems to hold labels"
    for name, url in sorted(top.folders.items()):
        if _OF_LABELS.fullmatch(plain_name(name)):
            yield f"the folder {url} seems to hold labels"
    for url in sorted(top.folders.values())[:_N_FOLDERS]:
        if files.is_folder(f"{url}/masks"):
            yield f"the folder {url}/masks seems to hold labels"
    first = list(islice(samples.values(), _N_FOLDERS))
    for own in first:
        beside = (
            f"{without_suffix(str(own[0].image))}.{suffix}" for suffix in ("json", "xml", "txt")
        )
        for url in filter(files.exists, beside):
            if not url.endswith(".txt") or not re.search(
                rb"[A-Za-z]{3}", files.read_range(url, 0, 200)
            ):  # no caption
                yield f"{url} seems to hold an image's labels"
    yield from _signs_of_masks(dataset, [entry for own in first for entry in own])


class _Look(NamedTuple):
    name: str
    size: tuple[int, int]
    is_flat: bool  # it has as few colours as a mask has


def _signs_of_masks(dataset: Dataset, entries: list[Entry]) -> Iterator[str]:
    """A mask has few colours, and the size and the number of an image that has many. Or its name says what it is."""
    for entry in entries:
        stem = _MASK_ENDING.sub("", entry.name)
        if stem != entry.name and dataset.find(stem):
            yield f"{entry.name} seems to be the mask of {stem}"
    looks = []
    for record in dataset.reader(entries, ["image"]):
        with suppress(ImageError), opened(record.parts.get("image", b"")) as image:
            is_flat = image.format != "JPEG" and image.getcolors(_MOST_MASK_COLOURS) is not None
            looks.append(_Look(record.name, image.size, is_flat))
    for mask in (look for look in looks if look.is_flat):
        for photograph in (look for look in looks if look.size == mask.size and not look.is_flat):
            if _go_together(mask.name, photograph.name):
                yield f"{mask.name} seems to be the mask of {photograph.name}"


def _go_together(first: str, second: str) -> bool:
    """Tell whether two files have the same numbers in their names; or with none, the same name or the same folder."""
    (first_folder, first_name), (second_folder, second_name) = (
        posixpath.split(first),
        posixpath.split(second),
    )
    numbers = re.findall(r"\d+", first_name)
    if numbers != re.findall(r"\d+", second_name):
        return False
    return bool(numbers) or first_name.startswith(second_name) or first_folder == second_folder
