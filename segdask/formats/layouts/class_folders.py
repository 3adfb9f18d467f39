"""A folder for each class: the name of an image's top folder is its tag.

Many datasets have folders that are no classes, such as `images/` beside `gtFine/`. So a folder's
name is taken for a tag only where nothing suggests labels of another kind.
"""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.names import number_names, plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import opened, without_suffix
from segdask.formats.layouts.splits import splits_of_folders, usual_split, without_split_folder
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_classes

# Names that public datasets give their folders and files.
_IMAGE_FOLDER = re.compile(
    r"(jpeg ?|raw |input )?(images|imgs|img dir)( ?\d*| png| jpg)|img|leftimg8bit"
)
_LABEL_FOLDER = re.compile(
    r"labels|annotations?|ann dir|gts?|ground ?truths?|gtfine|gtcoarse|trimaps|segmentation\w*"
    r"|.* (anno|annotations?|ground ?truths?)"
)
_SHARD_FOLDER = re.compile(r".*\d-of-\d+")
_ENDS_IN_NUMBER = re.compile(r"(^|[-_])\d+$")
_MASK_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|labelids|gt)$", re.IGNORECASE)
_LABEL_TABLE = re.compile(
    r".*(label|annot|metadata|train|val|test|box|tags).*\.(csv|tsv|jsonl?|xml|ya?ml|mat)"
)

# Only a few files are looked at closely. All these numbers are chosen by hand.
_N_FOLDERS = 8
_N_IMAGES_PER_FOLDER = 4
_N_TEXT_BYTES = 200
_MAX_MASK_COLOURS = 48

log = logging.getLogger("segdask")


def tagged_by_folder(dataset: Dataset, strict: bool = True) -> Dataset:
    """Where nothing has a label, tag each image with the name of its top folder within its split.

    Where there seem to be labels that cannot be read, that is an error; or if not `strict`, a
    warning, and no image gets a tag.
    """
    if len(dataset.with_masks() | dataset.with_annotations()):
        return dataset
    tags = {_tag(entry) for entry in dataset} - {""}
    if not tags:
        return dataset
    top = Top.of(dataset.url)
    class_list = top.find("classes.txt")
    listed = read_classes(class_list) if class_list else dataset.classes
    are_all_listed = number_names(tags).keys() <= number_names(listed or ()).keys()
    sign = None if are_all_listed else next(_signs_of_labels(dataset, top), None)
    if sign is None:
        return dataset.carrying("labels", map(_tagged, dataset))
    message = (
        f"{dataset.url}: {sign}, so its folders are not taken for classes. If they are classes, "
        "list them in classes.txt. Else lay it out as images/ beside masks/, tags.csv or boxes.csv."
    )
    if strict:
        raise SegdaskError(message)
    log.warning(message)
    return dataset


def _tagged(entry: Entry) -> Entry:
    tag = _tag(entry)
    return entry._replace(labels=json.dumps({"tags": [tag]}) if tag else None)


def _tag(entry: Entry) -> str:
    """Return the name of an image's top folder; nothing if it has none, or if that is a shard."""
    folder, slash, _ = without_split_folder(entry).partition("/")
    if not slash or _SHARD_FOLDER.fullmatch(folder):
        return ""
    is_archive = str(entry.image).endswith((f"/{folder}.tar", f"/{folder}.parquet"))
    if is_archive and _ENDS_IN_NUMBER.search(folder):
        return ""
    return folder


def _signs_of_labels(dataset: Dataset, top: Top) -> Iterator[str]:
    """Yield reasons to think that the folders are no classes, the cheapest to find first."""
    samples: dict[str, list[Entry]] = {}
    for entry in dataset:
        folder = posixpath.dirname(without_split_folder(entry))
        sample = samples.setdefault(folder, [])
        if len(sample) < _N_IMAGES_PER_FOLDER:
            sample.append(entry)
    yield from _signs_in_folder_names(list(samples))
    yield from _signs_at_the_top(top, list(samples))
    first_samples = list(islice(samples.values(), _N_FOLDERS))
    for sample in first_samples:
        yield from _signs_beside(str(sample[0].image))
    yield from _signs_of_masks(dataset, list(chain.from_iterable(first_samples)))


def _signs_in_folder_names(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        steps = [plain_name(step) for step in folder.split("/")]
        if any(map(_LABEL_FOLDER.fullmatch, steps)):
            yield f"the folder {folder} seems to hold labels"
        if any(map(_IMAGE_FOLDER.fullmatch, steps)):
            yield f"the folder {folder} seems to be a part of a dataset"
        if any(map(usual_split, steps[1:])):
            yield f"the folder {folder} seems to be a split"
    for folder, split in zip(folders, splits_of_folders(folders), strict=True):
        if split and not usual_split(folder):
            yield f"the folder {folder} seems to be a split"


def _signs_at_the_top(top: Top, image_folders: list[str]) -> Iterator[str]:
    for name, url in sorted(top.files.items()):
        is_crawl = name == "captions.csv" and all(map(str.isdecimal, image_folders))
        if _LABEL_TABLE.fullmatch(name) or is_crawl:
            yield f"{url} seems to hold labels"
    for name, url in sorted(top.folders.items()):
        if _LABEL_FOLDER.fullmatch(plain_name(name)):
            yield f"the folder {url} seems to hold labels"
    for url in sorted(top.folders.values())[:_N_FOLDERS]:
        if files.is_folder(f"{url}/masks"):
            yield f"the folder {url}/masks seems to hold labels"


def _signs_beside(image: str) -> Iterator[str]:
    for suffix in ("json", "xml", "txt"):
        url = f"{without_suffix(image)}.{suffix}"
        if files.exists(url) and not _is_caption(url):
            yield f"{url} seems to hold an image's labels"


def _is_caption(url: str) -> bool:
    """A caption has words, where YOLO's text files have only numbers."""
    if not url.endswith(".txt"):
        return False
    start = files.read_range(url, 0, _N_TEXT_BYTES)
    return re.search(rb"[A-Za-z]{3}", start) is not None


class _SizedImage(NamedTuple):
    name: str
    size: tuple[int, int]


def _signs_of_masks(dataset: Dataset, entries: list[Entry]) -> Iterator[str]:
    """A mask is named as one; or it has few colours, and a photograph's size and number."""
    for entry in entries:
        stem = _MASK_ENDING.sub("", entry.name)
        if stem != entry.name and dataset.find(stem):
            yield f"{entry.name} seems to be the mask of {stem}"
    masks = []
    photographs = []
    for record in dataset.reader(entries, ["image"]):
        with suppress(ImageError), opened(record.parts.get("image", b"")) as image:
            if image.format == "JPEG" or image.getcolors(_MAX_MASK_COLOURS) is None:
                photographs.append(_SizedImage(record.name, image.size))
            else:
                masks.append(_SizedImage(record.name, image.size))
    for mask in masks:
        for photograph in photographs:
            if mask.size == photograph.size and _go_together(mask.name, photograph.name):
                yield f"{mask.name} seems to be the mask of {photograph.name}"


def _go_together(mask: str, photograph: str) -> bool:
    """Tell whether two names have the same numbers; or with none, the same start or folder."""
    mask_folder, mask_name = posixpath.split(mask)
    photograph_folder, photograph_name = posixpath.split(photograph)
    numbers = re.findall(r"\d+", mask_name)
    if numbers != re.findall(r"\d+", photograph_name):
        return False
    if numbers:
        return True
    return mask_name.startswith(photograph_name) or mask_folder == photograph_folder
