"""The work store: results kept under their keys. Whatever is missing or damaged there is computed again."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from segdask.core.digests import digest
from segdask.formats import files
from segdask.store import metadata
from segdask.store.shards import StoredShard, open_if_done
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
        mark, _, data = (files.read_if_present(f"{self.root}/{key}.value") or b"").partition(b"\n")
        return unpack(data) if mark == digest(data).encode() else None

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value kept under `key`, computing and keeping it if there is none."""
        if (kept := self.recall(key)) is not None:
            return kept
        data = pack(compute())
        files.write(f"{self.root}/{key}.value", b"%s\n%s" % (digest(data).encode(), data))
        return unpack(data)

    def clean(self) -> int:
        """Delete the store, and return the number of bytes that it held."""
        n_bytes = files.tree_size(self.root)
        files.remove_tree(self.root)
        with suppress(OSError):
            os.rmdir(self.url)
        return n_bytes
