"""WebDataset: tar files in which an image and its labels share a key, as img2dataset writes them."""

import json
import posixpath
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import IO, Any

from segdask.core.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from segdask.core.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Entry, Record
from segdask.formats.images import SUFFIXES
from segdask.formats.labels.annotations import encode_labels
from segdask.formats.text import safe_name

TEXT_FIELDS = ("json", "txt", "cls")
OTHER_PARTS = {"instances": "instances.png", "objects": "objects.json"}  # the field of each
_MASK_WORDS = (
    "mask",
    "seg",
    "segmentation",
    "label",
    "labels",
    "annotation",
    "gt",
    "target",
    "output",
)
_BLOCK = tarfile.BLOCKSIZE

_Sample = dict[str, tarfile.TarInfo]
"""The members with one key, by their fields. A key ends at the first dot of a file's name, and the field follows."""


def list_archive(url: str, path: str) -> list[Entry]:
    """Return an entry for each image of the tar file at `path` in its source, and one for each damaged stretch."""
    folder, stem = posixpath.split(path[: -len(".tar")])
    samples: dict[str, list[_Sample]] = {}
    damage: list[str] = []
    entries = []
    with files.open_binary(url) as file:
        for member in _members(file, files.size(url), damage):
            *folders, last = safe_name(member.name).split(
                "/"
            )  # member names are other people's text
            key, _, field = last.partition(".")
            if key and field:
                own = samples.setdefault("/".join([*folders, key]), [{}])
                if field in own[-1]:  # the key is used again
                    own.append({})
                own[-1][field] = member
        for key, own in samples.items():
            # img2dataset's keys start with their archive's number, so they are distinct already.
            is_distinct = key.startswith(stem) and key.isdecimal()
            name = posixpath.join(folder, key) if is_distinct else posixpath.join(folder, stem, key)
            entries += [entry for sample in own for entry in _entries(file, url, name, sample)]
    return entries + [Entry(path, 0, url, None, error=cause) for cause in damage]


def _entries(file: IO[bytes], url: str, name: str, sample: _Sample) -> Iterator[Entry]:
    members = {field.lower(): member for field, member in sample.items()}
    pictures = [field for field in sample if field.lower().rpartition(".")[2] in SUFFIXES]
    masks = [field.lower() for field in pictures if _is_mask(field)]
    images = [
        field
        for field in pictures
        if not _is_mask(field) and field.lower() not in OTHER_PARTS.values()
    ]
    if not images and (masks or members.keys() & TEXT_FIELDS):
        yield Entry(name, 0, url, None, error="the archive has its labels, but not the image")
    stems = [field.rpartition(".")[0] for field in images]
    for field, stem in zip(images, stems, strict=True):
        prefix = f"{stem.lower()}." if stem else ""  # as in photo.v2.jpg, beside photo.v2.json
        texts = {}
        for kind in TEXT_FIELDS:
            member = members.get(prefix + kind) or members.get(kind)
            if member and member.size <= MAX_TEXT_BYTES:
                file.seek(member.offset_data)
                texts[kind] = file.read(member.size)
        own_name = safe_name(str(_table(texts).get("segdask_name", ""))) or name
        if len(images) > 1:
            own_name = ".".join(filter(None, [own_name, stem if stems.count(stem) == 1 else field]))
        own_masks = [
            mask for mask in masks if mask.rpartition(".")[0].rpartition(".")[0] == stem.lower()
        ]
        if len(images) == 1:
            own_masks = own_masks or masks
        others = {part: _place(members[own]) for part, own in OTHER_PARTS.items() if own in members}
        yield Entry(
            own_name,
            sample[field].size,
            url,
            _place(members[own_masks[0]]) if own_masks else None,
            sample[field].offset_data,
            labels_of_sample(texts),
            f"it has several masks: {', '.join(own_masks)}" if len(own_masks) > 1 else None,
            extra=json.dumps(others) if others else None,
        )


def _is_mask(field: str) -> bool:
    words = field.lower().split(".")
    return len(words) > 1 and words[-2] in _MASK_WORDS


def _place(member: tarfile.TarInfo) -> str:
    return f"{member.offset_data} {min(member.size, MAX_FILE_BYTES)}"


def _members(file: IO[bytes], size: int, damage: list[str]) -> Iterator[tarfile.TarInfo]:
    """Yield the regular files. After a damaged header, go on from the next sound one."""
    end = 0
    # With `ignore_zeros` the reader steps over what it cannot parse, so gaps tell of the damage.
    with (
        suppress(tarfile.TarError, EOFError),
        tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive,
    ):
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


def _table(texts: Mapping[str, bytes]) -> dict[str, Any]:
    try:
        return dict(json.loads(texts.get("json", b"{}").decode(errors="replace")))
    except (ValueError, TypeError):
        return {}


def labels_of_sample(texts: Mapping[str, bytes]) -> str | None:
    """Return an image's labels as JSON, from the files that share its key, by their suffixes."""
    fields = _table(texts)
    if not fields.get("tags") and "cls" in texts:
        fields["tags"] = texts["cls"].decode(errors="replace")
    if not fields.get("caption") and "txt" in texts:
        fields["caption"] = texts["txt"].decode(errors="replace")
    return encode_labels(fields)


def with_class_names(entry: Entry, classes: Sequence[str] | None) -> Entry:
    """Return an entry in which a tag that is a number, as in a `.cls` file, is that line of the list of classes."""
    labels = json.loads(entry.labels) if classes and entry.labels else {}
    if not (
        classes and any(tag.isdecimal() and tag not in classes for tag in labels.get("tags", ()))
    ):
        return entry
    tags = [
        classes[int(tag)] if tag.isdecimal() and int(tag) < len(classes) else tag
        for tag in labels["tags"]
    ]
    return entry._replace(labels=json.dumps(labels | {"tags": tags}, sort_keys=True))


def read_members(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for (url, refused), group in groupby(
        entries, lambda e: (str(e.image), e.error is not None or e.size > MAX_FILE_BYTES)
    ):
        run = list(group)
        if refused:
            yield from (
                Record(e.name, {}, {"image": url}, e.error or "it is past the limit for a file")
                for e in run
            )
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
            found = {"image": data} | (
                {"labels": entry.labels.encode()} if entry.labels and "labels" in parts else {}
            )
            origins = {"image": url, "mask": f"{url}, the mask of {entry.name}"}
            for part, place in (json.loads(entry.extra or "{}") | {"mask": entry.mask}).items():
                if place and part in parts:
                    offset, size = map(int, place.split())
                    found[part] = files.read_range(url, offset, offset + size)
            yield Record(
                entry.name,
                found,
                origins,
                "the archive ends inside it" if len(data) < entry.size else None,
            )
