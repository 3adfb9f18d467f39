"""The work store: results kept under their keys. Whatever is missing or damaged there is computed again."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from segdask.core.errors import DamageError
from segdask.formats import files
from segdask.formats.dataset import Record
from segdask.store import metadata
from segdask.store.shards import StoredShard, open_if_done, write_shard
from segdask.store.values import pack, unpack

DEFAULT_WORK = "segdask-work"


class WorkStore(NamedTuple):
    url: str

    @property
    def root(self) -> str:
        """All that we write is in this one folder, so `clean` is safe wherever `--work` pointed."""
        return f"{self.url}/segdask-work.zarr"

    def create(self) -> None:
        if not files.exists(f"{self.root}/zarr.json"):
            files.write(f"{self.root}/zarr.json", metadata.group(metadata.ours(kind="work")))

    def finished(self, folder: str) -> Iterator[StoredShard]:
        """Yield the shards in one of its folders that have a marker."""
        names = sorted(item.name for item in files.listing(f"{self.root}/{folder}"))
        return filter(None, (open_if_done(f"{self.root}/{folder}/{name}") for name in names))

    def recall(self, key: str) -> Any:
        """Return the value kept under `key`, or None."""
        for shard in self.finished(key):
            with suppress(DamageError):
                return unpack(next(shard.read([0])).parts["value"])
        return None

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value kept under `key`, computing and keeping it if there is none."""
        if (kept := self.recall(key)) is not None:
            return kept
        data = pack(compute())
        write_shard(f"{self.root}/{key}", [Record(key, {"value": data}, {})])
        return unpack(data)

    def clean(self) -> int:
        """Delete the store, and return the number of bytes that it held."""
        n_bytes = files.tree_size(self.root)
        files.remove_tree(self.root)
        with suppress(OSError):
            os.rmdir(self.url)
        return n_bytes
