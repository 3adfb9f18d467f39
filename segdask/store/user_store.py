"""A user's store: a Zarr group whose attributes list its shards. Only a listed shard belongs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from segdask.core.errors import DamageError, SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.store import metadata
from segdask.store.disk_map import DiskMap
from segdask.store.shards import StoredShard, write_shard

_SHARD_NAME = re.compile("[0-9a-f]{24}")  # a digest


class Member(msgspec.Struct, frozen=True):
    """One of a store's shards."""

    shard: str  # its folder under shards/
    source: str  # a digest of where its images came from
    replaced: list[int] = []  # rows that a later shard supersedes
    split: str | None = None  # of all its images
    batch: int = 0  # the ingest that added it, counting only those that added anything


class Contents(msgspec.Struct, frozen=True):
    """A store's attributes."""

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
        root = files.read_if_present(f"{self.url}/zarr.json")
        if root is None:
            return None
        _, attributes = metadata.parse(root, self.url)
        if not attributes:
            raise SegdaskError(f"{self.url} is a Zarr store that segdask did not write.")
        try:
            return msgspec.convert(attributes, Contents)
        except msgspec.ValidationError as error:
            raise DamageError(f"{self.url} is damaged: {error}") from None

    def contents_for(self, kind: str) -> Contents:
        """Return the contents of a store of that kind, or a new one's if the place is empty."""
        contents = self.contents()
        if contents is None:
            self._require_empty()
            return Contents(kind, complete=False)
        if contents.kind != kind:
            raise SegdaskError(
                f"{self.url} is a store of {contents.kind}, not of {kind}. Choose another output."
            )
        return contents

    def _require_empty(self) -> None:
        names = (item.name for item in files.listing(self.url))
        has_others = any(not name.startswith(".") and name != "shards" for name in names)
        if has_others or (files.exists(self.url) and not files.is_folder(self.url)):
            raise SegdaskError(
                f"{self.url} holds other files and is not a store. Choose a new or empty folder."
            )

    def begin(self, kind: str) -> Contents:
        """Return the store's contents, making it first if need be."""
        contents = self.contents_for(kind)
        if not self.contents():
            self.commit(contents)
        return contents

    def count_rows(self, member: Member) -> int:
        """Return the number of a shard's rows that have not been replaced."""
        return len(self._open(member).names) - len(member.replaced)

    def has_rows(self, member: Member) -> bool:
        return not member.replaced or self.count_rows(member) > 0

    def commit(self, contents: Contents) -> None:
        """Make these the store's contents, in one atomic write."""
        attributes = metadata.ours(**msgspec.to_builtins(contents))
        files.write(f"{self.url}/zarr.json", metadata.group(attributes), durable=True)
        files.write(f"{self.shards}/zarr.json", metadata.group())

    def remove_unlisted(self, contents: Contents) -> None:
        """Delete the shards that are no longer members."""
        current = {member.shard for member in contents.members}
        folders = [item.name for item in files.listing(self.shards) if item.is_folder]
        for name in folders:
            if name not in current and _SHARD_NAME.fullmatch(name):
                files.remove_tree(f"{self.shards}/{name}")

    def rows(self, contents: Contents) -> Iterator[tuple[Member, StoredShard, int]]:
        """Yield each row that has not been replaced, after its member and its shard."""
        for member in contents.members:
            shard = self._open(member)
            replaced = set(member.replaced)
            for row in range(len(shard.names)):
                if row not in replaced:
                    yield member, shard, row

    def list(self, contents: Contents) -> Dataset:
        if not contents.complete:
            raise SegdaskError(
                f"{self.url} is unfinished. Run the command that writes it again, "
                "and it will resume."
            )
        dataset = Dataset(self.url, read_rows, contents.classes, category_ids=contents.category_ids)
        entries = (_entry(shard, row, member.split) for member, shard, row in self.rows(contents))
        return dataset.add(entries)

    def _open(self, member: Member) -> StoredShard:
        return StoredShard.open(f"{self.shards}/{member.shard}")


def write_member(folder: str, records: Sequence[Record]) -> str | None:
    """Write records, if there are any, as a shard of a store, and return its name."""
    if not records:
        return None
    shard = write_shard(folder, records, durable=True)
    return shard.url.rpartition("/")[2]


class Held(NamedTuple):
    """An image or a result that a store has."""

    digests: dict[str, str]  # of its parts
    shard: str
    row: int
    split: str | None


class Holdings:
    """All that a store has, by name."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self._is_empty = not contents.members
        items = (_held(*place) for place in store.rows(contents))
        self._held = DiskMap(items, msgspec.json.encode, msgspec.json.Decoder(Held).decode)

    def get(self, name: str) -> Held | None:
        return self._held.get(name)

    def of(self, names: Iterable[str]) -> dict[str, Held]:
        """Return what the store has under some names."""
        if self._is_empty:
            return {}
        found = {name: self.get(name) for name in names}
        return {name: held for name, held in found.items() if held}

    def names(self) -> Iterator[str]:
        return self._held.names()


def _held(member: Member, shard: StoredShard, row: int) -> tuple[str, Held]:
    cells = {part: column[row] for part, column in shard.digests.items()}
    digests = {part: cell for part, cell in cells.items() if cell}
    return shard.names[row], Held(digests, member.shard, row, member.split)


def earlier_members(
    members: Sequence[Member], added: Sequence[Member], superseded: Iterable[Held]
) -> list[Member]:
    """Return the members that stay beside those added, with these rows marked as replaced."""
    # A shard's name comes from its content, so one that is written again is the same one.
    rewritten = {member.shard for member in added}
    rows = defaultdict(set)
    for held in superseded:
        rows[held.shard].add(held.row)
    marked = []
    for member in members:
        if member.shard not in rewritten:
            replaced = sorted(rows[member.shard].union(member.replaced))
            marked.append(msgspec.structs.replace(member, replaced=replaced))
    return marked


def _entry(shard: StoredShard, row: int, split: str | None) -> Entry:
    """Return a row's entry, in which the shard's URL stands for each part that the row has."""
    return Entry(
        name=shard.names[row],
        size=sum(offsets[row + 1] - offsets[row] for offsets in shard.offsets.values()),
        image=shard.url,
        mask=shard.url if shard.has(row, "mask") else None,
        row=row,
        labels=shard.url if shard.has(row, "labels") else None,
        split=split,
    )


def read_rows(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read the records of a store's entries, a shard at a time."""
    for url, group in groupby(entries, key=lambda entry: str(entry.image)):
        run = list(group)
        records = StoredShard.open(url).read([entry.row or 0 for entry in run], parts)
        for entry, record in zip(run, records, strict=True):
            if not entry.mask:  # the listing may have dropped the masks
                record.parts.pop("mask", None)
            yield record
