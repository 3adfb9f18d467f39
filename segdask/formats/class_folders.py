"""A folder for each class: the name of an image's top folder is its tag, where nothing suggests other labels."""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from segdask.core.errors import SegdaskError
from segdask.core.names import plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import without_suffix
from segdask.formats.splits import usual_split, without_split_folder
from segdask.formats.top import Top

_OF_IMAGES = re.compile(r"(jpeg ?|raw |input |train |test |val )?(images|imgs|img dir)( ?\d*)|img|leftimg8bit|rgb")
_OF_LABELS = re.compile(
    r"(.* )?(labels?|annotations?|anno?s?|ann dir|gts?|ground ?truths?|gtfine|gtcoarse|trimaps|segmentations?\w*|masks)"
)
_MASK_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|labelids|gt)$", re.IGNORECASE)
_TABLE_OF_LABELS = re.compile(
    r".*(label|annot|metadata|train|val|test|bbox|boxes|tags).*\.(csv|tsv|jsonl?|xml|ya?ml|mat)"
)
_N_SAMPLED = 20  # images that are looked at closely, in each of the first folders
_N_FOLDERS = 8


def tagged_by_folder(dataset: Dataset, strict: bool = True) -> Dataset:
    """Where nothing has a label, the name of an image's top folder, within its split's, is its tag.

    Where there seem to be labels that cannot be read, that is an error; or if not `strict`, no image gets a tag.
    """
    if len(dataset.where("mask IS NOT NULL OR labels IS NOT NULL")):
        return dataset

    def tagged(entry: Entry) -> Entry:
        folder, slash, _ = without_split_folder(entry).partition("/")
        return entry._replace(labels=json.dumps({"tags": [folder]}) if slash else None)

    result = dataset.carrying("labels", map(tagged, dataset))
    if len(result.where("labels IS NOT NULL")) and (sign := next(_signs_of_labels(dataset), None)):
        message = (
            f"{dataset.url}: {sign}, in a layout that segdask does not know, so its folders are not taken for "
            "classes. Lay it out as images/ beside masks/, tags.csv or boxes.csv."
        )
        if strict:
            raise SegdaskError(message)
        logging.getLogger("segdask").warning(message)
        return dataset
    return result


def _signs_of_labels(dataset: Dataset) -> Iterator[str]:
    samples: dict[str, list[Entry]] = {}
    for entry in dataset:
        own = samples.setdefault(posixpath.dirname(without_split_folder(entry)), [])
        if len(own) < _N_SAMPLED:
            own.append(entry)
    stems = {folder: {_bare_stem(entry) for entry in own} for folder, own in samples.items()}
    for folder in samples:
        steps = [plain_name(step) for step in folder.split("/")]
        if any(map(_OF_IMAGES.fullmatch, steps)):
            yield f"it has the folder {folder}"
        if any(map(usual_split, steps[1:])):
            yield f"the folder {folder} seems to be a split"
        # Pictures of face masks are a class, but masks are named after other images.
        if any(map(_OF_LABELS.fullmatch, steps)) or "mask" in steps:
            mirrors = any(stems[folder] & stems[other] for other in samples if other != folder)
            if mirrors or not {"mask", "masks"} & set(steps):
                yield f"the folder {folder} seems to hold labels"
    for entry in (entry for own in islice(samples.values(), _N_FOLDERS) for entry in own):
        stem = _MASK_ENDING.sub("", entry.name)
        if stem != entry.name and dataset.find(stem):
            yield f"{entry.name} seems to be the mask of {stem}"
    for own in islice(samples.values(), _N_FOLDERS):
        beside = (f"{without_suffix(str(own[0].image))}.{suffix}" for suffix in ("json", "xml", "txt"))
        if url := next(filter(files.exists, beside), None):
            yield f"{url} seems to hold an image's labels"
    top = Top.of(dataset.url)
    for name, url in sorted(top.files.items()):
        if _TABLE_OF_LABELS.fullmatch(name):
            yield f"{url} seems to hold labels"
    for name, url in sorted(top.folders.items()):
        if _OF_LABELS.fullmatch(plain_name(name)) and posixpath.basename(url) not in dataset.top_folders():
            yield f"the folder {name} seems to hold labels"


def _bare_stem(entry: Entry) -> str:
    return _MASK_ENDING.sub("", posixpath.basename(entry.name))
