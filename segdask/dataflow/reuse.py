"""Finding a stage's earlier results, by the digest of the input that each was computed from.

A task looks in two places. A shard of results is filed under the boundary where its images' names
start, so a run on much the same names finds it at once, however large the collection. For an image
that has been renamed or moved, the stage's content index tells which shard holds its result.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import DamageError
from segdask.formats.dataset import Parts
from segdask.store.shards import StoredShard, open_if_done
from segdask.store.work import WorkStore

# The index holds a stage's latest results, at 8 bytes each. The limit keeps memory flat.
MAX_INDEXED = 2**20
_MAX_SHARDS = 2**13  # which an index of tiny jobs reaches first
_HASH_BYTES = 8

# For each shard, by its folder in the work store, the hashes of its inputs, one after another.
_Index = dict[str, bytes]


class IndexEntry(NamedTuple):
    """One shard of a stage's results."""

    stage: str  # its key
    shard: str  # its folder in the work store
    hashes: bytes

    @classmethod
    def of(cls, stage: str, shard: StoredShard, work: WorkStore) -> "IndexEntry":
        return cls(stage, shard.url.removeprefix(f"{work.root}/"), _hashes(shard.inputs))


class IndexUpdate:
    """Gathers the shards that a job's tasks report, and then adds them to their stages' indexes."""

    def __init__(self, work: WorkStore) -> None:
        self.work = work
        self.new: dict[str, _Index] = defaultdict(dict)
        self.n_results: dict[str, int] = defaultdict(int)

    def add(self, entries: Iterable[IndexEntry]) -> None:
        for stage, shard, hashes in entries:
            self.n_results[stage] += len(hashes) // _HASH_BYTES
            if self.n_results[stage] <= MAX_INDEXED:
                self.new[stage][shard] = hashes

    def save(self) -> None:
        for stage, new in self.new.items():
            old = _load(self.work, stage)
            if not new.keys() <= old.keys():
                self.work.keep(_index_key(stage), _latest(old | new))


def find_in_shards(shards: Iterable[StoredShard], inputs: set[str]) -> dict[str, Parts]:
    """Return the results that these shards hold for any of these inputs, and that are undamaged."""
    found: dict[str, Parts] = {}
    for shard in shards:
        rows = [row for row, own in enumerate(shard.inputs) if own in inputs and own not in found]
        if rows:
            with suppress(DamageError):
                for row, record in zip(rows, shard.read(rows), strict=True):
                    found[shard.inputs[row]] = record.parts
    return found


def find_by_content(work: WorkStore, stage: str, run: str, inputs: set[str]) -> dict[str, Parts]:
    """The same, wherever the stage's index says that they lie. Each `run` reads the index anew."""
    folders = _sorted_index(work, stage, run).folders_of(sorted(inputs))
    shards = (open_if_done(f"{work.root}/{folder}") for folder in folders)
    return find_in_shards(filter(None, shards), inputs)


class _SortedIndex:
    def __init__(self, index: _Index) -> None:
        self.folders = list(index)
        hashes = np.frombuffer(b"".join(index.values()), np.uint64)
        sizes = [len(own) // _HASH_BYTES for own in index.values()]
        shards = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        order = np.argsort(hashes, kind="stable")
        self.hashes = hashes[order]
        self.shards = shards[order]

    def folders_of(self, inputs: Sequence[str]) -> list[str]:
        """Return the latest shard that holds each input, if any does."""
        if not self.folders:
            return []
        wanted = np.frombuffer(_hashes(inputs), np.uint64)
        places = np.searchsorted(self.hashes, wanted, "right") - 1
        found = places[self.hashes[places] == wanted]
        return [self.folders[shard] for shard in np.unique(self.shards[found])]


@lru_cache(4)
def _sorted_index(work: WorkStore, stage: str, run: str) -> _SortedIndex:
    return _SortedIndex(_load(work, stage))


def _load(work: WorkStore, stage: str) -> _Index:
    return work.recall(_index_key(stage), _Index) or {}


def _index_key(stage: str) -> str:
    return f"{stage}/index"


def _latest(index: _Index) -> _Index:
    """Drop the oldest shards until the index is within its limits."""
    n_bytes = sum(map(len, index.values()))
    for shard in list(index):
        if n_bytes <= MAX_INDEXED * _HASH_BYTES and len(index) <= _MAX_SHARDS:
            break
        n_bytes -= len(index.pop(shard))
    return index


def _hashes(inputs: Iterable[str]) -> bytes:
    return bytes.fromhex("".join(digest(own.encode())[: 2 * _HASH_BYTES] for own in inputs))
