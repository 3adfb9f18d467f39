"""A user's store: a Zarr group whose attributes list its shards. A shard belongs to it once it is listed."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from segdask.core.errors import DamageError, SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, to_bytes, to_text
from segdask.store import metadata
from segdask.store.shards import StoredShard, write_shard


class Member(msgspec.Struct, frozen=True):
    shard: str  # its folder under shards/
    source: str  # a digest of where its images came from
    replaced: list[int] = []  # rows that a later shard supersedes
    split: str | None = None  # of all its images
    batch: int = 0  # which of the ingests that added anything added it


class Contents(msgspec.Struct, frozen=True):
    kind: str  # "images", "masks", "regions" or "values"
    classes: tuple[str, ...] | None = None
    members: list[Member] = []
    complete: bool = True  # false while the first job that writes it is unfinished
    n_batches: int = 0  # ingests that added anything, and finished
    category_ids: dict[str, int] = {}  # that a COCO file gave the classes, by their plain names


class Store(NamedTuple):
    url: str

    @property
    def shards(self) -> str:
        return f"{self.url}/shards"

    def contents(self) -> Contents | None:
        """Return what the store holds, or nothing if there is no Zarr here."""
        if (root := files.read_if_present(f"{self.url}/zarr.json")) is None:
            return None
        if not (attributes := metadata.parse(root, self.url)[1]):
            raise SegdaskError(f"{self.url} is a Zarr store that segdask did not write.")
        try:
            return msgspec.convert(attributes, Contents)
        except msgspec.ValidationError as error:
            raise DamageError(f"{self.url} is damaged: {error}") from None

    def contents_for(self, kind: str) -> Contents:
        """Return the store's contents, or a new one's. Refuse anything but a store of that kind, or an empty place."""
        if contents := self.contents():
            if contents.kind != kind:
                raise SegdaskError(
                    f"{self.url} is a store of {contents.kind}, not of {kind}. Choose another output."
                )
            return contents
        occupied = any(
            not item.name.startswith(".") and item.name != "shards"
            for item in files.listing(self.url)
        )
        if occupied or (files.exists(self.url) and not files.is_folder(self.url)):
            raise SegdaskError(
                f"{self.url} holds other files and is not a store. Choose a new or empty folder."
            )
        return Contents(kind, complete=False)

    def begin(self, kind: str) -> Contents:
        """Return the store's contents, making it first if need be."""
        contents = self.contents_for(kind)
        if not self.contents():
            self.commit(contents)
        return contents

    def count_rows(self, member: Member) -> int:
        """Return the number of a shard's rows that have not been replaced."""
        return len(StoredShard.open(f"{self.shards}/{member.shard}").names) - len(member.replaced)

    def has_rows(self, member: Member) -> bool:
        return not member.replaced or self.count_rows(member) > 0

    def commit(self, contents: Contents) -> None:
        files.write(
            f"{self.url}/zarr.json",
            metadata.group(metadata.ours(**msgspec.to_builtins(contents))),
            durable=True,
        )
        files.write(f"{self.shards}/zarr.json", metadata.group())

    def remove_unlisted(self, contents: Contents) -> None:
        """Delete the shards that are no longer members."""
        current = {member.shard for member in contents.members}
        for item in list(files.listing(self.shards)):
            if (
                item.is_folder
                and item.name not in current
                and re.fullmatch("[0-9a-f]{24}", item.name)
            ):
                files.remove_tree(f"{self.shards}/{item.name}")

    def rows(self, contents: Contents) -> Iterator[tuple[Member, StoredShard, int]]:
        for member in contents.members:
            shard, replaced = (
                StoredShard.open(f"{self.shards}/{member.shard}"),
                set(member.replaced),
            )
            yield from (
                (member, shard, row) for row in range(len(shard.names)) if row not in replaced
            )

    def list(self, contents: Contents) -> Dataset:
        if not contents.complete:
            raise SegdaskError(
                f"{self.url} is unfinished. Run the command that writes it again, and it will resume."
            )
        entries = (_entry(shard, row, member.split) for member, shard, row in self.rows(contents))
        return Dataset(
            self.url, read_rows, contents.classes, category_ids=contents.category_ids
        ).add(entries)


def write_member(folder: str, records: Sequence[Record]) -> str | None:
    """Write records as a shard of a store, and return its name."""
    return write_shard(folder, records, durable=True).url.rpartition("/")[2] if records else None


class Held(NamedTuple):
    """An image or a result that a store has."""

    digests: dict[str, str]  # of its parts
    shard: str
    row: int
    split: str | None


class Holdings:
    """All that a store has, by name, in a temporary database."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE held (name PRIMARY KEY, held) WITHOUT ROWID")
        rows = (self._row(*place) for place in store.rows(contents))
        self.is_empty = not contents.members
        self.index.executemany("INSERT OR REPLACE INTO held VALUES (?, ?)", rows)

    @staticmethod
    def _row(member: Member, shard: StoredShard, row: int) -> tuple[bytes, bytes]:
        digests = {part: own[row] for part, own in shard.digests.items() if own[row]}
        return to_bytes(shard.names[row]), msgspec.json.encode(
            [digests, member.shard, row, member.split]
        )

    def get(self, name: str) -> Held | None:
        found = self.index.execute(
            "SELECT held FROM held WHERE name = ?", [to_bytes(name)]
        ).fetchone()
        return found and Held(*msgspec.json.decode(found[0]))

    def of(self, names: Iterable[str]) -> dict[str, Held]:
        return {} if self.is_empty else {name: held for name in names if (held := self.get(name))}

    def names(self) -> Iterator[str]:
        return (to_text(name) for (name,) in self.index.execute("SELECT name FROM held"))


def without_rows(members: Sequence[Member], superseded: Iterable[Held]) -> list[Member]:
    """Return the members with these rows marked as replaced."""
    rows = defaultdict(list)
    for held in superseded:
        rows[held.shard].append(held.row)
    return [
        msgspec.structs.replace(one, replaced=sorted({*one.replaced, *rows[one.shard]}))
        for one in members
    ]


def _entry(shard: StoredShard, row: int, split: str | None) -> Entry:
    size = sum(offsets[row + 1] - offsets[row] for offsets in shard.offsets.values())
    mask, labels = (shard.url if shard.has(row, part) else None for part in ("mask", "labels"))
    return Entry(shard.names[row], size, shard.url, mask, row, labels, split=split)


def read_rows(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for url, run in groupby(entries, key=lambda entry: str(entry.image)):
        own = list(run)
        for entry, record in zip(
            own, StoredShard.open(url).read([entry.row or 0 for entry in own], parts), strict=True
        ):
            if not entry.mask:  # it may have been listed without
                record.parts.pop("mask", None)
            yield record
