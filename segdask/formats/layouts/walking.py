"""Finding the images under a folder, without taking what we wrote there for more of them."""

import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from segdask.formats import files
from segdask.formats.images import SUFFIXES
from segdask.formats.labels.masks import is_ours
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
_NOT_IMAGES = frozenset(
    "txt csv json xml md html parquet db ini toml yaml names model cache labels data ply".split()  # noqa: SIM905
)

log = logging.getLogger("segdask")


def walk(
    url: str, suffixes: frozenset[str] = SUFFIXES, skip: Collection[str] = (), quiet: bool = False
) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each image under a folder, less hidden files, stores and our own results.

    `skip` names subfolders at the top to leave out. Unless `quiet`, files that may be images are told of.
    """
    quiet = quiet or suffixes is not SUFFIXES
    n_passed_over = 0
    example = ""
    only_archives = True  # a folder of nothing but those is read as WebDataset
    pending: list[tuple[str, tuple[str, ...], bool]] = [("", (), False)]
    while pending:
        prefix, above, among_results = pending.pop()
        folder = f"{url}/{prefix}".removesuffix("/")
        real = folder if files.is_remote(folder) else os.path.realpath(folder)
        if real in above:  # a link back up
            continue
        has_records = files.exists(f"{folder}/{OUR_FOLDER}")
        if prefix and (reason := why_passed_over(folder, has_records)):
            if not quiet:
                log.info(f"{folder} is passed over, since it is {reason}.")
            continue
        results = result_folders(folder) if has_records else set()
        # Masks may have been corrected. In the other folders, only a stamp tells our files from someone's images.
        left_out = {*results.intersection(RESULT_FOLDERS), *(() if prefix else skip)}
        for name, is_folder, size in files.listing(folder):
            suffix = name.rpartition(".")[2].lower()
            if name.startswith(".") or (is_folder and name in left_out):
                continue
            if is_folder:
                pending.append(
                    (f"{prefix}{name}/", (*above, real), among_results or name in results)
                )
            elif suffix in suffixes and "." in name:
                if not (
                    among_results and is_ours(files.read_if_present(f"{folder}/{name}") or b"")
                ):
                    only_archives = False
                    yield prefix + name, size
            elif suffix not in _NOT_IMAGES:
                n_passed_over += 1
                example = prefix + name
                only_archives = only_archives and suffix == "tar"
    if n_passed_over and not (only_archives or quiet):
        log.warning(
            f"{url}: passed over {n_passed_over:,} files without an image's suffix, such as {example}."
        )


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
    data = files.read_if_present(f"{folder}/{RECORD}")
    kinds: Iterable[str] = RESULT_FOLDERS if data is not None else ()
    with suppress(ValueError, KeyError, TypeError):  # a damaged record may have named any kind
        kinds = list(json.loads(data or b"{}")["runs"])
    return {name for kind in kinds for name in RESULT_FOLDERS.get(kind, {}).values()}


def report_strays(url: str, used: Iterable[str]) -> None:
    """Warn of the images in a dataset that lie outside the folders that it is read from."""
    strays = walk(
        url, skip=[folder.removeprefix(f"{url}/").partition("/")[0] for folder in used], quiet=True
    )
    first = sorted(path for path, _ in islice(strays, 3))
    if first:
        count = len(first) + sum(1 for _ in strays)
        log.warning(
            f"{url}: {count:,} images lie outside the dataset's own folders and are left out, such as "
            f"{', '.join(first)}. Give their folder by itself to use them."
        )
