"""WebDataset: tar files in which an image and its labels share a name, as img2dataset writes them."""

import json
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import IO, Any

from segdask.core.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from segdask.core.stopwatch import timed
from segdask.formats import files
from segdask.formats.annotations import encode_labels
from segdask.formats.dataset import Entry, Record
from segdask.formats.images import SUFFIXES
from segdask.formats.text import safe_name

_BLOCK = tarfile.BLOCKSIZE


def list_archive(url: str, path: str) -> list[Entry]:
    """Return an entry for each sample of the tar file at `path` in its source, and one for each damaged stretch."""
    folder, stem = posixpath.split(path[: -len(".tar")])
    samples: dict[str, dict[str, Any]] = {}
    damage: list[str] = []
    with files.open_binary(url) as file:
        for member in _members(file, files.size(url), damage):
            # Member names are other people's text, and ours become paths.
            *folders, last = safe_name(member.name).split("/")
            key, _, suffix = last.rpartition(".")
            if not key or last.startswith("."):
                continue
            sample = samples.setdefault("/".join([*folders, key.removesuffix(".mask")]), {})
            if key.endswith(".mask") and suffix.lower() == "png":
                sample["mask"] = f"{member.offset_data} {min(member.size, MAX_FILE_BYTES)}"
            elif suffix.lower() in SUFFIXES:
                sample.setdefault("images", {})[suffix] = member
            elif suffix.lower() in ("json", "txt", "cls") and member.size <= MAX_TEXT_BYTES:
                file.seek(member.offset_data)
                sample[suffix.lower()] = file.read(member.size).decode(errors="replace")

    entries = []
    for key, sample in samples.items():
        # img2dataset's keys start with their archive's number, so they are distinct already.
        name = (
            posixpath.join(folder, key)
            if key.startswith(stem) and key.isdecimal()
            else posixpath.join(folder, stem, key)
        )
        images, name = sample.get("images", {}), safe_name(str(_table(sample).get("segdask_name", ""))) or name
        for suffix, member in images.items():
            full_name = f"{name}.{suffix}" if len(images) > 1 else name
            entries.append(Entry(full_name, member.size, url, sample.get("mask"), member.offset_data, _labels(sample)))
        if sample and not images:
            entries.append(Entry(name, 0, url, None, error="the archive has its labels, but not the image"))
    return entries + [Entry(path, 0, url, None, error=cause) for cause in damage]


def _members(file: IO[bytes], size: int, damage: list[str]) -> Iterator[tarfile.TarInfo]:
    """Yield the regular files. After a damaged header, go on from the next sound one."""
    end = 0
    # With `ignore_zeros` the reader steps over what it cannot parse, so gaps tell of the damage.
    with suppress(tarfile.TarError, EOFError), tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
        while member := archive.next():
            if member.offset > end:
                damage.append(f"bytes {end:,} to {member.offset:,} of the archive are unreadable")
            end = member.offset_data + -(-member.size // _BLOCK) * _BLOCK * member.isfile()
            if member.isfile() and member.name.strip("./\\"):
                yield member
    if end + _BLOCK > size or _holds_data(file, end):
        damage.append(f"the archive is cut short, or unreadable, from byte {min(end, size):,}")


def _holds_data(file: IO[bytes], start: int) -> bool:
    file.seek(start)
    return any(file.read(_BLOCK))


def _table(sample: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(sample.get("json", "{}")))
    except (ValueError, TypeError):
        return {}


def _labels(sample: dict[str, Any]) -> str | None:
    fields = _table(sample)
    tags, caption = (
        fields.get("tags") or sample.get("cls", fields.get("tags")),
        fields.get("caption") or sample.get("txt"),
    )
    return encode_labels(tags, caption, fields.get("url"), fields.get("boxes"))


def read_members(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for (url, refused), group in groupby(
        entries, lambda e: (str(e.image), e.error is not None or e.size > MAX_FILE_BYTES)
    ):
        run = list(group)
        if refused:
            yield from (Record(e.name, {}, {"image": url}, e.error or "it is past the limit for a file") for e in run)
            continue
        # One request for a run of neighbours; a sample of the archive is fetched piece by piece.
        start, stop = min(e.row or 0 for e in run), max((e.row or 0) + e.size for e in run)
        dense = stop - start <= 2 * sum(e.size + 8 * _BLOCK for e in run)
        with timed("read"):
            span = files.read_range(url, start, stop) if dense else b""
        for entry in run:
            first = entry.row or 0
            data = (
                span[first - start : first - start + entry.size]
                if dense
                else files.read_range(url, first, first + entry.size)
            )
            found = {"image": data} | ({"labels": entry.labels.encode()} if entry.labels and "labels" in parts else {})
            origins = {"image": url, "mask": f"{url}, the mask of {entry.name}"}
            if entry.mask and "mask" in parts:
                offset, size = map(int, entry.mask.split())
                found["mask"] = files.read_range(url, offset, offset + size)
            yield Record(entry.name, found, origins, "the archive ends inside it" if len(data) < entry.size else None)
