"""The work store: results under their keys. Whatever is missing or damaged is computed again."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from segdask.core.digests import seal, unseal
from segdask.formats import files
from segdask.store import metadata
from segdask.store.shards import StoredShard, open_if_done
from segdask.store.values import pack, unpack_as

Value = TypeVar("Value")

DEFAULT_WORK = "segdask-work"


class WorkStore(NamedTuple):
    url: str

    @property
    def root(self) -> str:
        """All that we write is in this one folder, so `clean` is safe wherever `--work` points."""
        return f"{self.url}/segdask-work.zarr"

    def create(self) -> None:
        if not files.exists(f"{self.root}/zarr.json"):
            files.write(f"{self.root}/zarr.json", metadata.group(metadata.ours(kind="work")))

    def finished(self, folder: str, most: int | None = None) -> Iterator[StoredShard]:
        """Yield the shards in one of its folders that have a marker, or `most` of them."""
        names = sorted(item.name for item in files.listing(f"{self.root}/{folder}"))
        return filter(None, (open_if_done(f"{self.root}/{folder}/{name}") for name in names[:most]))

    def has(self, key: str) -> bool:
        """Tell whether a value is kept under `key`, without reading it."""
        return files.exists(self._url_of(key))

    def recall(self, key: str, kind: type[Value]) -> Value | None:
        """Return the value kept under `key`, or None. A damaged one is removed, for `has`."""
        sealed = files.read_if_present(self._url_of(key))
        if sealed is None:
            return None
        data = unseal(sealed)
        if data is None:
            files.remove(self._url_of(key))
            return None
        return unpack_as(kind, data)

    def keep(self, key: str, value: object) -> bytes:
        """Keep a value under `key`, and return it as it is stored."""
        data = pack(value)
        self.create()
        files.write(self._url_of(key), seal(data))
        return data

    def remember(self, key: str, kind: type[Value], compute: Callable[[], Value]) -> Value:
        """Return the value kept under `key`, computing and keeping it if there is none."""
        kept = self.recall(key, kind)
        if kept is not None:
            return kept
        # A new value is unpacked too, so that its arrays lie in memory as a recalled one's do.
        return unpack_as(kind, self.keep(key, compute()))

    def clean(self) -> int:
        """Delete the store, and return the number of bytes that it held."""
        n_bytes = files.tree_size(self.root)
        files.remove_tree(self.root)
        with suppress(OSError):
            os.rmdir(self.url)
        return n_bytes

    def _url_of(self, key: str) -> str:
        return f"{self.root}/{key}.value"
