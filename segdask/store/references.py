"""References to results in the work store, which a task takes in the place of the results."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, overload

from segdask.formats.dataset import Record
from segdask.store.shards import StoredShard
from segdask.store.values import VALUE

Value = TypeVar("Value")


class Reference(NamedTuple):
    """Where one image's result lies. Sorted, references depend on no name and no order."""

    digest: str
    shard: str
    row: int

    @classmethod
    def to(cls, result: Record) -> "Reference":
        """Return the reference to the value that a stage has stored."""
        assert result.place is not None
        return cls(result.place.digests[VALUE], result.place.shard, result.place.row)


class Stored(Sequence[Value]):
    """Results that are read from the work store, and decoded, when they are asked for."""

    def __init__(self, references: list[Reference], decode: Callable[[bytes], Value]) -> None:
        self.references = references
        self.decode = decode

    def __len__(self) -> int:
        return len(self.references)

    @overload
    def __getitem__(self, index: int) -> Value: ...

    @overload
    def __getitem__(self, index: slice) -> "Stored[Value]": ...

    def __getitem__(self, index: int | slice) -> "Value | Stored[Value]":
        if isinstance(index, slice):
            return Stored(self.references[index], self.decode)
        _, shard, row = self.references[index]
        (record,) = StoredShard.open(shard).read([row], [VALUE])
        return self.decode(record.parts[VALUE])
