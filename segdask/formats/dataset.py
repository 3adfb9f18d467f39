"""A listing of images, from any source. It spills to a file, so its length costs no memory."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from segdask.core.digests import digest

_SHARD_BYTES = 2**25  # of images, which a task holds at once; chosen by hand
_HASH_BITS = 40
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # times 2⁶⁴, as in Fibonacci hashing

# The files that belong to one image, still encoded: "image", "mask", "labels", or a stage's result.
Parts = dict[str, bytes]


class Entry(NamedTuple):
    """Where one image and its labels are."""

    name: str
    size: int  # in bytes, of the image
    image: str | None
    mask: str | None
    row: int | None = None  # in a store's shard or a list, or the offset in an archive
    labels: str | None = None  # tags and boxes, as JSON; in a store, the shard that holds them
    error: str | None = None  # found while listing
    split: str | None = None  # such as "train"
    extra: str | None = None  # whatever else its reader needs, as JSON


class Place(NamedTuple):
    """Where a record is stored."""

    shard: str
    row: int
    digests: dict[str, str]  # of all the parts that it has there


class Record(NamedTuple):
    """One image's parts as they were read, or why there are none."""

    name: str
    parts: Parts
    origins: dict[str, str]  # where each part came from, for messages
    error: str | None = None
    place: Place | None = None
    image_digest: str = ""  # of the image's file, where that is not among the parts

    def digests(self) -> dict[str, str]:
        return {part: digest(data) for part, data in self.parts.items()}

    def with_parts(self, more: Parts) -> "Record":
        return self._replace(parts=self.parts | more)

    def only(self, parts: Sequence[str]) -> "Record":
        return self._replace(parts={key: data for key, data in self.parts.items() if key in parts})

    def failed(self, cause: str) -> "Record":
        return Record(self.name, {}, self.origins, cause)


Reader = Callable[[Sequence[Entry], Sequence[str]], Iterator[Record]]


@dataclass(frozen=True)
class Shard:
    """The images of one task, by reference."""

    entries: list[Entry]
    reader: Reader
    # The hashes of the last shard boundary at or before its start, and of those within it.
    boundaries: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    def read(self, *parts: str) -> Iterator[Record]:
        return self.reader(self.entries, parts)

    def __reduce__(self) -> tuple[object, ...]:
        # As columns, it is five times as fast to send.
        return _from_columns, (list(zip(*self.entries, strict=True)), self.reader)


def _from_columns(columns: list[tuple[object, ...]], reader: Reader) -> Shard:
    return Shard(list(map(Entry._make, zip(*columns, strict=True))), reader)


def to_bytes(text: str) -> bytes:
    """Names and paths are kept as bytes, since those from a file system need not be valid text."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def name_hash(name: bytes) -> int:
    """Return a number that looks random, yet is the name's own. It draws samples and shards."""
    mixed = zlib.crc32(name) * _GOLDEN_RATIO
    return (mixed >> (64 - _HASH_BITS)) % 2**_HASH_BITS


def new_index() -> sqlite3.Connection:
    """Return a temporary database with the table `entries`."""
    index = sqlite3.connect("", check_same_thread=False)
    index.execute("PRAGMA journal_mode = OFF")
    index.execute(f"CREATE TABLE entries ({', '.join(Entry._fields)}, hash)")
    index.create_function("name_hash", 1, name_hash, deterministic=True)
    return index


@dataclass(frozen=True)
class Dataset:
    """A table of entries, and the reader that turns them into records.

    Methods such as `with_masks` give a view of some rows of the same table. Views of one table can
    be joined by `|`, and taken from each other by `-`.
    """

    url: str
    reader: Reader
    classes: tuple[str, ...] | None = None
    index: sqlite3.Connection = field(default_factory=new_index)
    condition: str = "1"  # that this view's rows meet, in SQL
    # The classes' numbers in its COCO file, by their plain names.
    category_ids: dict[str, int] = field(default_factory=dict)
    background: str | None = None  # the class that is no object, if it has another name

    def add(self, entries: Iterable[Entry]) -> "Dataset":
        insert = "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, name_hash(?1))"
        self.index.executemany(insert, map(_as_row, entries))
        return self

    def __len__(self) -> int:
        query = f"SELECT count(*) FROM entries WHERE {self.condition}"
        return self.index.execute(query).fetchone()[0]

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._select("ORDER BY rowid"))

    def by_name(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._select("ORDER BY name"))

    def find(self, name: str) -> Entry | None:
        self.index.execute("CREATE INDEX IF NOT EXISTS by_name ON entries (name)")
        for entry, _ in self._select("AND name = ?", to_bytes(name)):
            return entry
        return None

    def select(self, names: Iterable[str]) -> Shard:
        """Return those of the named images that are here."""
        return Shard(list(filter(None, map(self.find, names))), self.reader)

    def where(self, condition: str) -> "Dataset":
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def __or__(self, other: "Dataset") -> "Dataset":
        return replace(self, condition=f"(({self.condition}) OR ({other.condition}))")

    def __and__(self, other: "Dataset") -> "Dataset":
        return self.where(other.condition)

    def __sub__(self, other: "Dataset") -> "Dataset":
        return self.where(f"({other.condition}) IS NOT TRUE")

    def with_masks(self) -> "Dataset":
        return self.where("mask IS NOT NULL")

    def lacking_masks(self) -> "Dataset":
        return self.where("mask IS NULL")

    def with_annotations(self) -> "Dataset":
        """Return the images that have tags, boxes or a caption."""
        return self.where("labels IS NOT NULL")

    def without_errors(self) -> "Dataset":
        return self.where("error IS NULL")

    def first(self, count: int) -> "Dataset":
        rows = f"SELECT rowid FROM entries WHERE {self.condition} ORDER BY rowid LIMIT {count:d}"
        return self.where(f"rowid IN ({rows})")

    def in_splits(self, *splits: str | None) -> "Dataset":
        tests = [
            f"split = x'{to_bytes(split).hex()}'" if split else "split IS NULL" for split in splits
        ]
        return self.where(" OR ".join(tests))

    def without_masks(self) -> "Dataset":
        """Return the same images, as if none had a mask."""
        return self.relisted(entry._replace(mask=None) for entry in self)

    def relisted(self, entries: Iterable[Entry], reader: Reader | None = None) -> "Dataset":
        """Return a listing of other entries, with all else the same."""
        empty = replace(self, reader=reader or self.reader, index=new_index(), condition="1")
        return empty.add(entries)

    def carrying(self, part: str, entries: Iterable[Entry]) -> "Dataset":
        """Return a listing of these entries, whose `labels` are read as the part `part`."""
        return self.relisted(entries, partial(_read_carrying, self.reader, part))

    def amended(
        self, amend: Callable[[Record, Any], Record], value_of: Callable[[Entry], object]
    ) -> "Dataset":
        """Return a listing whose records pass through `amend`, each with its entry's JSON value."""
        entries = (one._replace(extra=json.dumps([one.extra, value_of(one)])) for one in self)
        return self.relisted(entries, partial(_read_amended, self.reader, amend))

    def splits(self) -> dict[str, int]:
        """Return the number of images in each split."""
        condition = f"{self.condition} AND split IS NOT NULL"
        query = f"SELECT split, count(*) FROM entries WHERE {condition} GROUP BY 1"
        return {to_text(split): count for split, count in self.index.execute(query)}

    def top_folders(self) -> list[str]:
        """Return the first steps of the images' names."""
        slash = "instr(name, x'2f')"
        condition = f"{self.condition} AND {slash}"
        query = f"SELECT DISTINCT substr(name, 1, {slash} - 1) FROM entries WHERE {condition}"
        return sorted(to_text(folder) for (folder,) in self.index.execute(query))

    def tell_apart(self) -> "Dataset":
        """Where images share a name, add its place in the listing to each."""
        shared = "SELECT name FROM entries GROUP BY 1 HAVING count(*) > 1"
        numbered = "CAST(name || '-' || rowid AS BLOB)"
        self.index.execute(f"UPDATE entries SET name = {numbered} WHERE name IN ({shared})")
        return self

    def shards(self, size: int) -> Iterator[Shard]:
        """Yield runs of about `size` images.

        A shard boundary is a name whose hash is a multiple of half the size. Shards start at such
        names where they can, so a new image changes few shards, and not all that follow it.
        """
        half = size // 2
        run: list[Entry] = []
        boundaries: list[int] = []
        n_bytes = 0
        for entry, number in self._select("ORDER BY rowid"):
            is_boundary = number % max(1, half) == 0 or not boundaries
            is_full = len(run) >= 2 * size or n_bytes + entry.size > _SHARD_BYTES
            if run and (is_full or (is_boundary and len(run) >= half)):
                yield Shard(run, self.reader, tuple(boundaries))
                run = []
                boundaries = [] if is_boundary else boundaries[-1:]
                n_bytes = 0
            run.append(entry)
            n_bytes += entry.size
            if is_boundary:
                boundaries.append(number)
        if run:
            yield Shard(run, self.reader, tuple(boundaries))

    def _select(self, clause: str, *values: object) -> Iterator[tuple[Entry, int]]:
        """Yield entries, each with the hash of its name."""
        query = f"SELECT * FROM entries WHERE {self.condition} {clause}"
        rows = self.index.execute(query, values)
        # Most cells are empty, and this loop runs on the client for every image.
        for name, size, image, mask, row, labels, error, split, extra, number in rows:
            entry = Entry(
                to_text(name),
                size,
                image and to_text(image),
                mask and to_text(mask),
                row,
                labels and to_text(labels),
                error and to_text(error),
                split and to_text(split),
                extra and to_text(extra),
            )
            yield entry, number


def sample(datasets: Sequence[Dataset], count: int) -> list[Dataset]:
    """Narrow the datasets to about `count` images in all: those whose names hash lowest."""
    hashes = []
    for dataset in datasets:
        query = f"SELECT hash FROM entries WHERE {dataset.condition} ORDER BY hash LIMIT ?"
        hashes += [number for (number,) in dataset.index.execute(query, [count])]
    highest = max(sorted(hashes)[:count], default=-1)
    return [dataset.where(f"hash <= {highest}") for dataset in datasets]


def _as_row(entry: Entry) -> list[object]:
    return [to_bytes(cell) if isinstance(cell, str) else cell for cell in entry]


def _read_carrying(
    reader: Reader, part: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    records = reader(entries, [own for own in parts if own not in (part, "labels")])
    for entry, record in zip(entries, records, strict=True):
        if entry.labels and part in parts:
            record = record.with_parts({part: entry.labels.encode()})
        yield record


def _read_amended(
    reader: Reader,
    amend: Callable[[Record, Any], Record],
    entries: Sequence[Entry],
    parts: Sequence[str],
) -> Iterator[Record]:
    extras = [json.loads(str(entry.extra)) for entry in entries]
    inner = [entry._replace(extra=own) for entry, (own, _) in zip(entries, extras, strict=True)]
    for record, (_, value) in zip(reader(inner, parts), extras, strict=True):
        yield record if record.error else amend(record, value).only(parts)
