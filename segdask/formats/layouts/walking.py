"""Finding the images under a folder, without taking what we wrote there for more of them."""

import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from segdask.formats import files
from segdask.formats.images import SUFFIXES
from segdask.formats.labels.masks import is_ours
from segdask.formats.layouts.top import Top
from segdask.formats.locks import OUR_FOLDER

RECORD = f"{OUR_FOLDER}/run.json"  # marks a folder that we have written results into
UNFINISHED = f"{OUR_FOLDER}/unfinished"  # marks an export that is still being written
INNER_COPY = f"{OUR_FOLDER}/copy"  # marks an export that lies inside its own source

# For each kind of result, the folder that each of its parts goes to. The main part comes first.
RESULT_FOLDERS = {
    "masks": {
        "mask": "masks",
        "confidence": "confidence",
        "instances": "instances",
        "voters": "voters",
        "workings": "workings",
        "cloud": "clouds",
    },
    "regions": {"regions": "regions"},
}
# Files with these suffixes are passed over without a word.
_OTHER_FILES = "txt csv json xml md html parquet db ini toml yaml names model cache labels data ply"
_NOT_IMAGES = frozenset(_OTHER_FILES.split())
_N_STRAYS_NAMED = 3  # in a warning; chosen by hand

log = logging.getLogger("segdask")


class _Folder(NamedTuple):
    url: str
    prefix: str  # its path from the top of the walk, with a final slash; empty for the top
    ancestors: tuple[str, ...]  # their real paths
    holds_results: bool  # it is, or lies under, a folder that our runs write results to


def walk(
    url: str,
    suffixes: frozenset[str] = SUFFIXES,
    skip: Collection[str] = (),
    quiet: bool = False,
    top: Top | None = None,
) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each image under a folder, less stores and our own results.

    `skip` names subfolders at the top to leave out. Unless `quiet`, what is passed over and may
    hold images is logged. With the folder's `top`, that is not listed again.
    """
    quiet = quiet or suffixes is not SUFFIXES
    n_passed_over = 0
    example = ""
    only_archives = True  # a folder of nothing but those is read as WebDataset
    for folder, name, size in _visible_files(url, skip, quiet, top):
        suffix = name.rpartition(".")[2].lower()
        if suffix in suffixes and "." in name:
            if folder.holds_results and _is_our_result(f"{folder.url}/{name}"):
                continue
            only_archives = False
            yield folder.prefix + name, size
        elif suffix not in _NOT_IMAGES:
            n_passed_over += 1
            example = folder.prefix + name
            if suffix != "tar":
                only_archives = False
    if n_passed_over and not only_archives and not quiet:
        log.warning(
            f"{url}: passed over {n_passed_over:,} files without an image's suffix, "
            f"such as {example}."
        )


def _visible_files(
    url: str, skip: Collection[str], quiet: bool, top: Top | None
) -> Iterator[tuple[_Folder, str, int]]:
    """Yield the folder, name and size of each file, in the folders that belong to the source."""
    pending = [_Folder(url, prefix="", ancestors=(), holds_results=False)]
    while pending:
        folder = pending.pop()
        is_top = not folder.prefix
        real_path = folder.url if files.is_remote(url) else os.path.realpath(folder.url)
        if real_path in folder.ancestors:  # a link back up
            continue
        has_records = files.exists(f"{folder.url}/{OUR_FOLDER}")
        reason = None if is_top else why_passed_over(folder.url, has_records)
        if reason:
            if not quiet:
                log.info(f"{folder.url} is passed over, since it is {reason}.")
            continue
        results = result_folders(folder.url) if has_records else set()
        # Masks may have been corrected, so their whole folder is left out. In the other folders of
        # results, only a stamp tells our files from someone's images.
        left_out = results.intersection(RESULT_FOLDERS)
        if is_top:
            left_out.update(skip)
        members = top.listing() if top and is_top else files.listing(folder.url)
        for name, is_folder, size in members:
            if name.startswith("."):
                continue
            if not is_folder:
                yield folder, name, size
            elif name not in left_out:
                subfolder = _Folder(
                    url=f"{folder.url}/{name}",
                    prefix=f"{folder.prefix}{name}/",
                    ancestors=(*folder.ancestors, real_path),
                    holds_results=folder.holds_results or name in results,
                )
                pending.append(subfolder)


def _is_our_result(url: str) -> bool:
    return is_ours(files.read_if_present(url) or b"")


def why_passed_over(folder: str, has_records: bool = True) -> str | None:
    """Say why a subfolder is no part of the source that holds it, if it is not."""
    if files.exists(f"{folder}/zarr.json"):
        return "a Zarr store"
    if has_records and files.exists(f"{folder}/{INNER_COPY}"):
        return "an export of these same images"
    if has_records and files.exists(f"{folder}/{UNFINISHED}"):
        return "an unfinished export"
    return None


def result_folders(folder: str) -> set[str]:
    """Return the names of the subfolders that our runs write their results to."""
    record = files.read_if_present(f"{folder}/{RECORD}")
    if record is None:
        return set()
    try:
        kinds = list(json.loads(record)["runs"])
    except (ValueError, KeyError, TypeError):  # a damaged record may have named any kind
        kinds = list(RESULT_FOLDERS)
    return {name for kind in kinds for name in RESULT_FOLDERS.get(kind, {}).values()}


def report_strays(url: str, used: Iterable[str]) -> None:
    """Warn of the images in a dataset that lie outside the folders that it is read from."""
    top_folders = [folder.removeprefix(f"{url}/").partition("/")[0] for folder in used]
    strays = walk(url, skip=top_folders, quiet=True)
    first = sorted(path for path, _ in islice(strays, _N_STRAYS_NAMED))
    if first:
        count = len(first) + sum(1 for _ in strays)
        log.warning(
            f"{url}: {count:,} images lie outside the dataset's own folders and are left out, "
            f"such as {', '.join(first)}. Give their folder by itself to use them."
        )
