"""Images that are given one by one, as paths, URLs or arrays: their entries, names and reader.

Tasks carry no pixels, so arrays are first put in the work store, under a digest of their contents.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from segdask.core.digests import digest, digest_of
from segdask.core.errors import ImageError, UsageError
from segdask.core.imaging.pixels import as_rgb
from segdask.core.types import Bytes, Mask
from segdask.dataflow.keys.versions import make_key
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Parts, Record
from segdask.formats.download import Download
from segdask.formats.images import encode_png, without_suffix
from segdask.formats.labels.masks import as_values, decode_mask
from segdask.formats.layouts.folder import read_files
from segdask.formats.layouts.url_list import name_of
from segdask.store.shards import write_shard
from segdask.store.user_store import read_rows
from segdask.store.work import WorkStore

_LONGEST_URL = 240  # characters that can name a file, within the usual limit of 255


class Given(NamedTuple):
    """One image as the user gave it."""

    image: object  # an absolute path or a URL, an array, a Pillow image, or why that is broken
    name: str | None = None
    mask: object = None  # the same, or None

    @classmethod
    def of(cls, item: object, folder: str) -> "Given":
        """Take an image, or a pair of a name and an image. Relative paths start from `folder`."""
        if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
            return cls(located(item[1], folder), item[0])
        return cls(located(item, folder))

    @property
    def is_in_files(self) -> bool:
        return isinstance(self.image, str) and isinstance(self.mask, str | None)


def located(item: object, folder: str) -> object:
    """Make a path absolute. Decode a Pillow image, which would otherwise fail on its way."""
    if isinstance(item, Image.Image):
        try:
            item.load()
        except OSError as error:
            return ImageError(f"damaged or cut short: {error}")
    if not isinstance(item, str | os.PathLike) or not os.fspath(item):
        return item
    path = os.path.expanduser(os.fsdecode(item))
    return files.absolute(path if files.is_remote(path) else os.path.join(folder, path))


def is_on_the_web(item: object) -> bool:
    return isinstance(item, str) and item.lower().startswith(("http://", "https://"))


def common_folder(urls: Iterable[str]) -> str:
    """Return the innermost folder that holds all these files, with a slash at its end."""
    folder = None
    for url in urls:
        if folder is None:
            folder = _folder_of(url)
        while not url.startswith(folder):
            folder = _folder_of(folder.removesuffix("/"))
    return folder or ""


def _folder_of(url: str) -> str:
    return url[: url.rfind("/") + 1]


def make_entries(work: WorkStore, images: Sequence[Given]) -> list[Entry]:
    """Return an entry for each image, whose name is empty unless it was given one."""
    entries = []
    arrays: dict[int, _Arrays] = {}
    for i, given in enumerate(images):
        entry = Entry(given.name or "", 0, None, None)
        if given.is_in_files:
            url = str(given.image)
            mask = None if given.mask is None else str(given.mask)
            entry = entry._replace(size=_local_size(url), image=url, mask=mask)
        else:
            try:
                arrays[i] = _Arrays.of(given)
            except ImageError as error:
                entry = entry._replace(error=str(error).rstrip("."))
            except OSError as error:
                cause = error.strerror or str(error)
                entry = entry._replace(error=f"{error.filename or 'it'} cannot be read: {cause}")
        entries.append(entry)
    if arrays:
        shard, sizes = _store(work, list(arrays.values()))
        for row, (i, own) in enumerate(arrays.items()):
            mask = None if own.mask is None else shard
            entries[i] = entries[i]._replace(size=sizes[row], image=shard, mask=mask, row=row)
    return entries


def with_names(dataset: Dataset, folder: str | None = None) -> Dataset:
    """Name each entry that has no name. A file that is given twice is listed once.

    An array is named by its position. A file is named by its path under `folder`, which by default
    is the one that holds them all. As in a folder, it keeps its suffix only if it has a twin.
    """
    if folder is None:
        folder = common_folder(str(entry.image) for entry in dataset if _is_unnamed_file(entry))

    def named(position: int, entry: Entry) -> Entry:
        if _is_unnamed_file(entry):
            return entry._replace(name=_path_under(folder, str(entry.image)), extra=str(position))
        return entry._replace(name=entry.name or str(position))

    everything = dataset.relisted(named(*numbered) for numbered in enumerate(dataset))

    def is_repeat(entry: Entry) -> bool:
        first = everything.find(entry.name)
        if not entry.extra or first is None or first == entry:
            return False
        return (first.image, first.mask) == (entry.image, entry.mask)

    distinct = dataset.relisted(entry for entry in everything if not is_repeat(entry))
    twins = _shared_names(distinct.relisted(_shortened(entry, set()) for entry in distinct))
    result = distinct.relisted(_shortened(entry, twins) for entry in distinct)
    for name in sorted(_shared_names(result)):
        raise UsageError(f"Two of the images have the name {name}.")
    return result


def read_given(
    download: Download, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for kind, same in groupby(entries, _kind_of):
        run = list(same)
        if kind == "failed":
            yield from (Record(entry.name, {}, {}, entry.error) for entry in run)
        elif kind == "array":
            for entry, record in zip(run, read_rows(run, parts), strict=True):
                origins = {part: f"{part} {entry.name}" for part in record.parts}
                yield Record(entry.name, record.parts, origins)
        elif kind == "web" and "image" in parts:
            others = read_files(run, [part for part in parts if part != "image"])
            for fetched, other in zip(download(run, parts), others, strict=True):
                origins = fetched.origins | other.origins
                found = fetched.only(["image"]).parts | other.parts
                yield Record(fetched.name, found, origins, fetched.error or other.error)
        else:
            yield from read_files(run, parts)


def mask_values(mask: object, what: str) -> Mask:
    """Return the values of a mask that is an array, a Pillow image or a file."""
    if isinstance(mask, str | os.PathLike):
        return decode_mask(files.read(files.absolute(mask)), os.fspath(mask))
    values = np.asarray(mask)
    if values.ndim != 2:
        raise UsageError(f"{what} has the shape {values.shape}, and a mask is (H, W).")
    return as_values(values, what)


class _Arrays(NamedTuple):
    image: Bytes | bytes  # its pixels, or its file if only the mask was an array
    mask: Mask | None

    @classmethod
    def of(cls, given: Given) -> "_Arrays":
        for fault in (given.image, given.mask):
            if isinstance(fault, ImageError):
                raise fault
        mask = None
        if given.mask is not None:
            mask = mask_values(given.mask, f"The mask of {given.name or 'an image'}")
        if isinstance(given.image, str):
            return cls(files.read(given.image), mask)
        return cls(as_rgb(given.image), mask)

    def digest(self) -> str:
        return digest_of([_digest(self.image), _digest(self.mask)])

    def encoded(self) -> Parts:
        parts = {"image": self.image if isinstance(self.image, bytes) else encode_png(self.image)}
        if self.mask is not None:
            parts["mask"] = encode_png(self.mask)
        return parts


def _digest(value: np.ndarray | bytes | None) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape, value.dtype.str, digest(np.ascontiguousarray(value).data)]
    return value and digest(value)


def _store(work: WorkStore, images: list[_Arrays]) -> tuple[str, list[int]]:
    """Return the shard that holds these, and the size of each. It is written unless it is there."""
    folder = make_key("arrays", __name__, [one.digest() for one in images])
    shard = next((one for one in work.finished(folder) if one.is_whole()), None)
    if shard is None:
        work.create()
        records = [Record(str(row), one.encoded(), {}) for row, one in enumerate(images)]
        shard = write_shard(f"{work.root}/{folder}", records)
    return shard.url, np.diff(shard.offsets["image"]).tolist()


def _kind_of(entry: Entry) -> str:
    if entry.error:
        return "failed"
    if entry.row is not None:
        return "array"
    return "web" if is_on_the_web(entry.image) else "file"


def _local_size(url: str) -> int:
    """A remote file's size would cost a request. One that is missing fails when it is read."""
    with suppress(OSError):
        if not files.is_remote(url):
            return files.size(url)
    return 0


def _is_unnamed_file(entry: Entry) -> bool:
    return not entry.name and _kind_of(entry) in ("file", "web")


def _path_under(folder: str, url: str) -> str:
    path = url.removeprefix(folder)
    if files.is_remote(url) and ("?" in path or "//" in path or len(path) > _LONGEST_URL):
        return name_of(url)
    return path.lstrip("/")


def _shortened(entry: Entry, twins: set[str]) -> Entry:
    if not entry.extra:
        return entry
    stem = without_suffix(entry.name)
    return entry._replace(name=entry.name if stem in twins else stem, extra=None)


def _shared_names(dataset: Dataset) -> set[str]:
    runs = groupby(entry.name for entry in dataset.by_name())
    return {name for name, run in runs if len(list(run)) > 1}
