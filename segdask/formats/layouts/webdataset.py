"""WebDataset: tar files in which an image and its labels share a key, as img2dataset writes them.

A member's key ends at the first dot of its file name, and its field follows: `0001.mask.png` has
the key `0001` and the field `mask.png`. A sample is the members with one key.

An entry's `row` is its image's offset in the archive. Its other parts are each given by a span,
which is an offset and a size, as text.
"""

import json
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import IO

from segdask.core.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from segdask.core.process.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Entry, Record
from segdask.formats.images import SUFFIXES
from segdask.formats.labels.annotations import encode_labels
from segdask.formats.text import safe_name

TEXT_FIELDS = ("json", "txt", "cls")
OTHER_PARTS = {"instances": "instances.png", "objects": "objects.json"}  # the field of each
# A picture is a mask if one of these stands before its suffix.
_MASK_WORD = re.compile("mask|seg|segmentation|labels?|annotation|gt|target|output")
_BLOCK = tarfile.BLOCKSIZE
_SAMPLE_OVERHEAD = 8 * _BLOCK  # for headers and texts between two images; chosen by hand

_Sample = dict[str, tarfile.TarInfo]  # its members, by field


def list_archive(url: str, path: str) -> list[Entry]:
    """Return an entry for each image of a tar file, and one for each damaged stretch.

    `path` is the file's place in its source.
    """
    folder, stem = posixpath.split(path[: -len(".tar")])
    entries: list[Entry] = []
    with files.open_binary(url) as file:
        members, damage = _read_headers(file, files.size(url))
        for key, samples in _group_by_key(members).items():
            # img2dataset's keys start with their archive's number, so they are distinct already.
            is_distinct = key.startswith(stem) and key.isdecimal()
            name = posixpath.join(folder, key) if is_distinct else posixpath.join(folder, stem, key)
            for sample in samples:
                entries += _entries(file, url, name, sample)
    return entries + [Entry(path, 0, url, None, error=cause) for cause in damage]


def _read_headers(file: IO[bytes], size: int) -> tuple[list[tarfile.TarInfo], list[str]]:
    """Return the regular files, and what is damaged. After damage, go on at the next header."""
    members = []
    damage = []
    end = 0
    # With `ignore_zeros` the reader steps over what it cannot parse, so gaps tell of the damage.
    with (
        suppress(tarfile.TarError, EOFError),
        tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive,
    ):
        for member in iter(archive.next, None):
            if member.offset > end:
                damage.append(f"bytes {end:,} to {member.offset:,} of the archive are unreadable")
            end = member.offset_data
            if member.isfile():
                padding = -member.size % _BLOCK
                end += member.size + padding
                if member.name.strip("./\\"):
                    members.append(member)
    # A whole archive ends with blocks of zeros.
    if end + _BLOCK > size or any(_read_at(file, end, _BLOCK)):
        damage.append(f"the archive is cut short, or unreadable, from byte {min(end, size):,}")
    return members, damage


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _group_by_key(members: list[tarfile.TarInfo]) -> dict[str, list[_Sample]]:
    """Return each key's samples. A field that comes a second time starts another sample."""
    by_key: dict[str, list[_Sample]] = {}
    for member in members:
        # A member's name is other people's text.
        folder, file_name = posixpath.split(safe_name(member.name))
        key, _, field = file_name.partition(".")
        if key and field:
            samples = by_key.setdefault(posixpath.join(folder, key), [{}])
            if field in samples[-1]:
                samples.append({})
            samples[-1][field] = member
    return by_key


def _entries(file: IO[bytes], url: str, name: str, sample: _Sample) -> Iterator[Entry]:
    """Yield an entry for each image of a sample. Usually there is just one."""
    members = {field.lower(): member for field, member in sample.items()}
    images, masks = _images_and_masks(sample)
    if not images and (masks or members.keys() & TEXT_FIELDS):
        yield Entry(name, 0, url, None, error="the archive has its labels, but not the image")
    others = {
        part: _span(members[field]) for part, field in OTHER_PARTS.items() if field in members
    }
    stems = [_stem(field) for field in images]
    for field, stem in zip(images, stems, strict=True):
        texts = _read_texts(file, members, stem)
        own_name = safe_name(str(_json_fields(texts).get("segdask_name", ""))) or name
        own_masks = [mask for mask in masks if _stem(_stem(mask)) == stem.lower()]
        if len(images) > 1:
            ending = stem if stems.count(stem) == 1 else field
            own_name = f"{own_name}.{ending}" if ending else own_name
        elif not own_masks:
            own_masks = masks
        yield Entry(
            name=own_name,
            size=sample[field].size,
            image=url,
            mask=_span(members[own_masks[0]]) if own_masks else None,
            row=sample[field].offset_data,
            labels=labels_of_sample(texts),
            error=f"it has several masks: {', '.join(own_masks)}" if len(own_masks) > 1 else None,
            extra=json.dumps(others) if others else None,
        )


def _images_and_masks(sample: _Sample) -> tuple[list[str], list[str]]:
    """Return the fields of a sample's images, and in lower case those of its masks."""
    images = []
    masks = []
    for field in sample:
        *words, suffix = field.lower().split(".")
        if suffix not in SUFFIXES:
            continue
        if words and _MASK_WORD.fullmatch(words[-1]):
            masks.append(field.lower())
        elif field.lower() not in OTHER_PARTS.values():
            images.append(field)
    return images, masks


def _stem(field: str) -> str:
    """Return a field less its last word: `v2` for `v2.jpg`, and nothing for `jpg`."""
    return field.rpartition(".")[0]


def _span(member: tarfile.TarInfo) -> str:
    return f"{member.offset_data} {min(member.size, MAX_FILE_BYTES)}"


def _read_texts(file: IO[bytes], members: _Sample, stem: str) -> dict[str, bytes]:
    """Return an image's texts: its own, as `v2.json` is for `v2.jpg`, or else its sample's."""
    prefix = f"{stem.lower()}." if stem else ""
    texts = {}
    for kind in TEXT_FIELDS:
        member = members.get(prefix + kind) or members.get(kind)
        if member and member.size <= MAX_TEXT_BYTES:
            texts[kind] = _read_at(file, member.offset_data, member.size)
    return texts


def _json_fields(texts: Mapping[str, bytes]) -> dict[str, object]:
    try:
        return dict(json.loads(texts.get("json", b"{}").decode(errors="replace")))
    except (ValueError, TypeError):
        return {}


def labels_of_sample(texts: Mapping[str, bytes]) -> str | None:
    """Return an image's labels as JSON, from the files that share its key, by their suffixes."""
    fields = _json_fields(texts)
    if not fields.get("tags") and "cls" in texts:
        fields["tags"] = texts["cls"].decode(errors="replace")
    if not fields.get("caption") and "txt" in texts:
        fields["caption"] = texts["txt"].decode(errors="replace")
    return encode_labels(fields)


def with_class_names(entry: Entry, classes: Sequence[str] | None) -> Entry:
    """Replace the tags that are numbers, as in a `.cls` file, by the classes of those numbers."""
    if not classes or not entry.labels:
        return entry
    labels = json.loads(entry.labels)
    tags = labels.get("tags", ())
    if not any(tag.isdecimal() and tag not in classes for tag in tags):
        return entry
    names = []
    for tag in tags:
        is_class_number = tag.isdecimal() and int(tag) < len(classes)
        names.append(classes[int(tag)] if is_class_number else tag)
    return entry._replace(labels=json.dumps(labels | {"tags": names}, sort_keys=True))


def read_members(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read images, and their other parts, out of their archives."""

    def archive_and_refusal(entry: Entry) -> tuple[str, bool]:
        return str(entry.image), entry.error is not None or entry.size > MAX_FILE_BYTES

    for (url, is_refused), group in groupby(entries, archive_and_refusal):
        run = list(group)
        if is_refused:
            for entry in run:
                cause = entry.error or "it is past the limit for a file"
                yield Record(entry.name, {}, {"image": url}, cause)
        else:
            for entry, image in zip(run, _read_images(url, run), strict=True):
                yield _record(url, entry, image, parts)


def _read_images(url: str, entries: list[Entry]) -> Iterator[bytes]:
    """Fetch neighbours in one request, and images that lie far apart one by one."""
    starts = [entry.row or 0 for entry in entries]
    stops = [start + entry.size for start, entry in zip(starts, entries, strict=True)]
    first = min(starts)
    n_wanted = sum(entry.size + _SAMPLE_OVERHEAD for entry in entries)
    if max(stops) - first > 2 * n_wanted:
        for start, stop in zip(starts, stops, strict=True):
            yield files.read_range(url, start, stop)
        return
    with timed("read"):
        stretch = files.read_range(url, first, max(stops))
    for start, stop in zip(starts, stops, strict=True):
        yield stretch[start - first : stop - first]


def _record(url: str, entry: Entry, image: bytes, parts: Sequence[str]) -> Record:
    found = {"image": image}
    if entry.labels and "labels" in parts:
        found["labels"] = entry.labels.encode()
    spans = json.loads(entry.extra or "{}") | {"mask": entry.mask}
    for part, span in spans.items():
        if span and part in parts:
            offset, size = map(int, span.split())
            found[part] = files.read_range(url, offset, offset + size)
    origins = {"image": url, "mask": f"{url}, the mask of {entry.name}"}
    cause = "the archive ends inside it" if len(image) < entry.size else None
    return Record(entry.name, found, origins, cause)
