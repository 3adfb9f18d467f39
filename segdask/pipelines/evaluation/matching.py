"""Which images of the truth are scored, and under which names their results are found."""

import logging
import posixpath
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError, UsageError
from segdask.dataflow.job import shard_size
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.splits import (
    HELD_OUT,
    TRAIN,
    describe,
    is_folder_of,
    split_name,
    usual_split,
)
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import result_name

# Scoring an image is quick, so a shard holds so many times the usual number; chosen by hand.
_SHARD_SIZE_FACTOR = 4

log = logging.getLogger("segdask")

# The folders that an image's name starts with: in the truth, and among the results.
Folders = tuple[str, str]


class Matching(NamedTuple):
    true: Dataset  # the images that are scored
    split: str | None
    folders: Folders

    @property
    def shard_size(self) -> int:
        return _SHARD_SIZE_FACTOR * shard_size(len(self.true))


def match_results(
    results: Dataset, truth: Dataset, manifest: Manifest | None, split: str | None
) -> Matching:
    """Unless a `split` has been chosen, take the first held-out one with both masks and results."""
    masked = truth.with_masks()
    if not len(masked):
        of_split = f" of the split {split}" if split else ""
        raise SegdaskError(f"{truth.url}: no image{of_split} has a mask to score against.")
    sizes = truth.splits()
    must_choose = split is None and len(sizes) > 1
    candidates: dict[str | None, Dataset]
    if must_choose:
        candidates = {name: masked.in_splits(name) for name in _held_out_splits(masked)}
    else:
        only_split = split or next(iter(sizes), None)
        candidates = {only_split: masked}

    for name, true in candidates.items():
        folders = next(_matching_folders(results, true, manifest), None)
        if folders is None:
            continue
        if must_choose:
            others = describe({other: size for other, size in sizes.items() if other != name})
            log.info(
                f"{truth.url}: scoring the {len(true):,} images of the split {name}, "
                f"and not {others}; see --split."
            )
        return Matching(true, name, folders)

    first_candidate = next(iter(candidates.values()))
    example = next(iter(first_candidate)).name
    where = f"a held-out split of {truth.url}" if must_choose else truth.url
    remedy = " --split chooses another split." if must_choose else ""
    raise SegdaskError(
        f"{results.url}: none of its masks is named as an image of {where}, "
        f"such as {example}.{remedy}"
    )


def _held_out_splits(masked: Dataset) -> list[str]:
    """Return the splits that are usually held out, or else any that are not for training."""
    splits = masked.splits()
    held_out = [name for name in HELD_OUT if name in splits]
    if not held_out:
        held_out = [name for name in splits if TRAIN not in name]
    if not held_out:
        raise UsageError(
            f"{masked.url}: only its training images have masks, and scores on those would flatter "
            f"a model. To see them all the same, give --split {next(iter(splits))}."
        )
    return held_out


def _matching_folders(
    results: Dataset, true: Dataset, manifest: Manifest | None
) -> Iterator[Folders]:
    """Yield the ways in which names match, the likeliest first.

    Either side may have been given as a whole dataset, whose names start with a split's folder, or
    as that folder.
    """
    for folders in product(_true_folders(true), _result_folders(results, true)):
        names = (entry.name for entry in true)
        name = next((name for name in names if results.find(result_name(name, folders))), None)
        if name is None:
            continue
        history = manifest.history(result_name(name, folders)) if manifest else []
        # Splits may use the same names for other images, so the image is checked where it is known.
        if folders == ("", "") or not history or _image_digest(true, name) == history[-1].image:
            yield folders


def _true_folders(true: Dataset) -> list[str]:
    """Return what may have to be taken off the truth's names: nothing, or its split's folder."""
    splits = list(true.splits())
    folders = true.top_folders()
    if len(splits) == len(folders) == 1 and is_folder_of(folders[0], splits[0]):
        return ["", f"{folders[0]}/"]
    return [""]


def _result_folders(results: Dataset, true: Dataset) -> list[str]:
    """Return what the results' names may start with: nothing, or a split's folder."""
    splits = list(true.splits())
    expected = splits[0] if splits else split_name(posixpath.basename(true.url))
    top_folders = results.top_folders()
    folders = [name for name in top_folders if is_folder_of(name, expected)]
    if not folders and not usual_split(expected):
        # The truth does not say which split it is, so it may be any.
        folders = [name for name in top_folders if usual_split(name)]
    return ["", *(f"{name}/" for name in folders)]


def _image_digest(dataset: Dataset, name: str) -> str:
    record = next(dataset.select([name]).read("image"))
    return digest(record.parts.get("image", b""))
