"""A listing of images, whatever their source. It spills to a temporary file, so its length costs no memory."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

_SHARD_BYTES = 2**25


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


class Record(NamedTuple):
    """One image's encoded parts ("image", "mask", "labels" or a stage's result), or why there are none."""

    name: str
    parts: dict[str, bytes]
    origins: dict[str, str]  # where each part came from, for messages
    error: str | None = None
    place: tuple[str, int] | None = None  # the shard and row that hold it


Reader = Callable[[Sequence[Entry], Sequence[str]], Iterator[Record]]


@dataclass(frozen=True)
class Shard:
    """The images of one task, by reference."""

    entries: list[Entry]
    reader: Reader
    shard_boundaries: tuple[
        int, ...
    ] = ()  # the lots of the last landmark at or before its start, and of those within it

    def read(self, *parts: str) -> Iterator[Record]:
        return self.reader(self.entries, parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_columns, (
            list(zip(*self.entries, strict=True)),
            self.reader,
        )  # five times as fast to send


def _from_columns(columns: list[tuple[Any, ...]], reader: Reader) -> Shard:
    return Shard(list(map(Entry._make, zip(*columns, strict=True))), reader)


def to_bytes(text: str) -> bytes:
    """Names and paths are kept as bytes, since those from a file system need not be valid text."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def name_hash(name: bytes) -> int:
    """Return a number that looks random, yet is the name's own. Samples and shards are drawn by it."""
    return zlib.crc32(name) * 0x9E3779B97F4A7C15 >> 24 & 0xFFFFFFFFFF


def new_index() -> sqlite3.Connection:
    """Return a temporary database with the table `entries`."""
    index = sqlite3.connect("", check_same_thread=False)
    index.executescript(
        f"PRAGMA journal_mode = OFF; CREATE TABLE entries ({', '.join(Entry._fields)}, lot)"
    )
    index.create_function("lot", 1, name_hash, deterministic=True)
    return index


@dataclass(frozen=True)
class Dataset:
    url: str
    reader: Reader
    classes: tuple[str, ...] | None = None
    index: sqlite3.Connection = field(default_factory=new_index)
    condition: str = "1"
    category_ids: dict[str, int] = field(
        default_factory=dict
    )  # in its COCO file, by the classes' plain names
    background: str | None = None  # the class that is no object, if it has another name

    def add(self, entries: Iterable[Entry]) -> "Dataset":
        rows = (
            [to_bytes(cell) if isinstance(cell, str) else cell for cell in entry]
            for entry in entries
        )
        self.index.executemany(
            "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, lot(?1))", rows
        )
        return self

    def __len__(self) -> int:
        return self.index.execute(
            f"SELECT count(*) FROM entries WHERE {self.condition}"
        ).fetchone()[0]

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._select("1 ORDER BY rowid"))

    def by_name(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._select("1 ORDER BY name"))

    def find(self, name: str) -> Entry | None:
        self.index.execute("CREATE INDEX IF NOT EXISTS by_name ON entries (name)")
        return next((entry for entry, _ in self._select("name = ?", to_bytes(name))), None)

    def select(self, names: Iterable[str]) -> Shard:
        """Return those of the named images that are here."""
        return Shard([entry for name in names if (entry := self.find(name))], self.reader)

    def with_masks(self) -> "Dataset":
        return self.where("mask IS NOT NULL")

    def without_masks(self) -> "Dataset":
        """Return the same images, as if none had a mask."""
        return self.relisted(entry._replace(mask=None) for entry in self)

    def relisted(self, entries: Iterable[Entry], reader: Reader | None = None) -> "Dataset":
        """Return a listing of other entries, with all else the same."""
        return replace(self, reader=reader or self.reader, index=new_index(), condition="1").add(
            entries
        )

    def carrying(self, part: str, entries: Iterable[Entry]) -> "Dataset":
        """Return a listing of some of these images, in which each entry's `labels` is read as the part `part`."""
        return self.relisted(entries, partial(_read_carrying, self.reader, part))

    def amended(
        self, amend: Callable[[Record, Any], Record], value_of: Callable[[Entry], Any]
    ) -> "Dataset":
        """Return a listing in which each sound record passes through `amend`, with a JSON value that its entry gave."""
        entries = (
            entry._replace(extra=json.dumps([entry.extra, value_of(entry)])) for entry in self
        )
        return self.relisted(entries, partial(_read_amended, self.reader, amend))

    def splits(self) -> dict[str, int]:
        """Return the number of images in each split."""
        query = f"SELECT split, count(*) FROM entries WHERE {self.condition} AND split IS NOT NULL GROUP BY 1"
        return {to_text(split): count for split, count in self.index.execute(query)}

    def in_splits(self, *splits: str | None) -> "Dataset":
        tests = (
            f"split = x'{to_bytes(split).hex()}'" if split else "split IS NULL" for split in splits
        )
        return self.where(" OR ".join(tests))

    def top_folders(self) -> list[str]:
        """Return the first steps of the images' names."""
        query = f"SELECT DISTINCT substr(name, 1, instr(name, x'2f') - 1) FROM entries WHERE {self.condition}"
        return sorted(
            to_text(folder) for (folder,) in self.index.execute(query + " AND instr(name, x'2f')")
        )

    def tell_apart(self) -> "Dataset":
        """Where images share a name, add its place in the listing to each."""
        shared = "SELECT name FROM entries GROUP BY 1 HAVING count(*) > 1"
        self.index.execute(
            f"UPDATE entries SET name = CAST(name || '-' || rowid AS BLOB) WHERE name IN ({shared})"
        )
        return self

    def where(self, condition: str) -> "Dataset":
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def shards(self, size: int) -> Iterator[Shard]:
        """Yield runs of about `size` images.

        They end at landmarks, which are names with a certain lot, so a new image changes few shards, not all.
        """
        run: list[Entry] = []
        shard_boundaries: list[int] = []
        n_bytes = 0
        for entry, number in self._select("1 ORDER BY rowid"):
            is_boundary = number % max(1, size // 2) == 0 or not shard_boundaries
            full = len(run) >= 2 * size or n_bytes + entry.size > _SHARD_BYTES
            if run and (full or (is_boundary and len(run) >= size // 2)):
                yield Shard(run, self.reader, tuple(shard_boundaries))
                run, shard_boundaries, n_bytes = [], [] if is_boundary else shard_boundaries[-1:], 0
            run.append(entry)
            shard_boundaries += [number] * is_boundary
            n_bytes += entry.size
        if run:
            yield Shard(run, self.reader, tuple(shard_boundaries))

    def _select(self, clause: str, *values: object) -> Iterator[tuple[Entry, int]]:
        query = f"SELECT * FROM entries WHERE {self.condition} AND {clause}"
        for name, size, image, mask, row, labels, error, split, extra, number in self.index.execute(
            query, values
        ):
            addresses = image and to_text(image), mask and to_text(mask)
            texts = labels and to_text(labels), error and to_text(error), split and to_text(split)
            yield (
                Entry(to_text(name), size, *addresses, row, *texts, extra and to_text(extra)),
                number,
            )


def _read_carrying(
    reader: Reader, part: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for entry, record in zip(
        entries, reader(entries, [own for own in parts if own not in (part, "labels")]), strict=True
    ):
        yield (
            record._replace(parts=record.parts | {part: entry.labels.encode()})
            if entry.labels and part in parts
            else record
        )


def _read_amended(
    reader: Reader,
    amend: Callable[[Record, Any], Record],
    entries: Sequence[Entry],
    parts: Sequence[str],
) -> Iterator[Record]:
    extras = [json.loads(str(entry.extra)) for entry in entries]
    inner = [entry._replace(extra=own) for entry, (own, _) in zip(entries, extras, strict=True)]
    for record, (_, value) in zip(reader(inner, parts), extras, strict=True):
        amended = record if record.error else amend(record, value)
        yield amended._replace(
            parts={part: data for part, data in amended.parts.items() if part in parts}
        )


def sample(datasets: Sequence[Dataset], count: int) -> list[Dataset]:
    """Narrow the datasets to about `count` images in all: those with the lowest lots."""
    query = "SELECT lot FROM entries WHERE {} ORDER BY lot LIMIT ?"
    hashes = sorted(
        n for d in datasets for (n,) in d.index.execute(query.format(d.condition), (count,))
    )
    return [
        replace(d, condition=f"{d.condition} AND lot <= {max(hashes[:count], default=0)}")
        for d in datasets
    ]
