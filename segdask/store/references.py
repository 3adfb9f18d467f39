"""References to results in the work store, which a task can take in place of the results themselves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from segdask.store.shards import StoredShard
from segdask.store.values import unpack


class Kept(NamedTuple):
    """A reference to one image's result in the work store. Sorted, these depend on no name and no order."""

    digest: str
    shard: str
    row: int


class Stored(Sequence[Any]):
    """Results that are read from the work store when they are asked for."""

    def __init__(self, references: list[Kept], build: Callable[[Any], Any]) -> None:
        self.references, self.build = references, build

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(kept := self.references[index], list):
            return Stored(kept, self.build)
        return self.build(
            unpack(next(StoredShard.open(kept.shard).read([kept.row], ["value"])).parts["value"])
        )
