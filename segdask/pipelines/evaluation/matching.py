"""Which images of the truth are scored, and under which names their results are found."""

import logging
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError, UsageError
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

log = logging.getLogger("segdask")


class Matching(NamedTuple):
    true: Dataset  # the images that are scored
    split: str | None
    folders: tuple[
        str, str
    ]  # that an image's name starts with: in the truth, and among the results


def match_results(
    results: Dataset, truth: Dataset, manifest: Manifest | None, split: str | None
) -> Matching:
    """Unless a `split` has been chosen, take the first held-out split that has both masks and results."""
    masked = truth.with_masks()
    if not len(masked):
        raise SegdaskError(
            f"{truth.url}: no image{f' of the split {split}' if split else ''} has a mask to score against."
        )
    sizes = truth.splits()
    candidates = {split or next(iter(sizes), None): masked}
    is_choice = split is None and len(sizes) > 1
    if is_choice:
        with_masks = masked.splits()
        held_out = [name for name in HELD_OUT if name in with_masks] or [
            n for n in with_masks if TRAIN not in n
        ]
        if not held_out:
            raise UsageError(
                f"{truth.url}: only its training images have masks, and scores on those would flatter a model. "
                f"To see them all the same, give --split {next(iter(with_masks))}."
            )
        candidates = {name: masked.in_splits(name) for name in held_out}
    for name, true in candidates.items():
        if folders := next(_namings(results, true, manifest), None):
            if is_choice:
                others = describe({other: size for other, size in sizes.items() if other != name})
                log.info(
                    f"{truth.url}: scoring the {len(true):,} images of the split {name}, and not {others}; see --split."
                )
            return Matching(true, name, folders)
    example = next(iter(next(iter(candidates.values())))).name
    where = f"a held-out split of {truth.url}" if is_choice else truth.url
    remedy = " --split chooses another split." if is_choice else ""
    raise SegdaskError(
        f"{results.url}: none of its masks is named as an image of {where}, such as {example}.{remedy}"
    )


def _namings(
    results: Dataset, true: Dataset, manifest: Manifest | None
) -> Iterator[tuple[str, str]]:
    """Yield the ways in which names match, the likeliest first.

    Either side may have been given as a whole dataset, whose names start with a split's folder, or as that folder.
    """
    splits = list(true.splits())
    own_folders = true.top_folders()
    is_in_folder = len(splits) == len(own_folders) == 1 and is_folder_of(own_folders[0], splits[0])
    true_folders = ["", f"{own_folders[0]}/"] if is_in_folder else [""]
    expected = splits[0] if splits else split_name(posixpath.basename(true.url))
    folders = [
        name for name in results.top_folders() if usual_split(name) or is_folder_of(name, expected)
    ]
    fitting = [name for name in folders if is_folder_of(name, expected)]
    result_folders = [
        "",
        *(f"{name}/" for name in fitting or ([] if usual_split(expected) else folders)),
    ]
    for naming in ((first, second) for first in true_folders for second in result_folders):
        first_match = next(
            (entry for entry in true if results.find(result_name(entry.name, naming))), None
        )
        if first_match is None:
            continue
        history = manifest.history(result_name(first_match.name, naming)) if manifest else []
        if naming == ("", "") or not history:
            yield naming
        else:  # splits may use the same names for other images
            image = next(true.select([first_match.name]).read("image")).parts.get("image", b"")
            if digest(image) == history[-1].image:
                yield naming
