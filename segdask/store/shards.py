"""A shard: the bytes of many records in one flat, sharded Zarr array, never changed once written.

Its `zarr.json` is its marker. That is written last, and holds each record's name, offsets and digests.
The shard's folder is named by a digest of the marker, so two writers of one folder write the same bytes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from segdask.core.digests import digest, digest_of
from segdask.core.errors import DamageError, SegdaskError
from segdask.core.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Record
from segdask.store import metadata

_CHUNK_BYTES = 2**19  # the least that a reader fetches


@dataclass(frozen=True)
class StoredShard:
    url: str
    array: dict[str, Any]
    names: list[str]
    offsets: dict[
        str, list[int]
    ]  # for each part, where each record's bytes start, then where the last one's end
    digests: dict[str, list[str | None]]
    inputs: list[str]  # for a stage's results, the digest of what each was computed from

    @classmethod
    def open(cls, url: str) -> "StoredShard":
        if (marker := files.read_if_present(f"{url}/zarr.json")) is None:
            raise DamageError(f"{url} is damaged: its zarr.json is missing.")
        array, attributes = metadata.parse(marker, url)
        if not url.endswith(digest_of(attributes)):
            raise DamageError(f"{url} is damaged: its zarr.json has been changed.")
        metadata.require_plain(array, url)
        return cls(
            url, array, *(attributes[key] for key in ("names", "offsets", "digests", "inputs"))
        )

    def has(self, row: int, part: str) -> bool:
        return part in self.digests and self.digests[part][row] is not None

    def read(self, rows: Sequence[int], parts: Sequence[str] | None = None) -> Iterator[Record]:
        """Yield records, each checked against the marker: Zarr would give zeros for a missing chunk."""
        spans = {}
        for part in self.offsets if parts is None else self.offsets.keys() & parts:
            start = self.offsets[part][min(rows)]
            spans[part] = start, self._fetch(start, self.offsets[part][max(rows) + 1])
        for row in rows:
            found = {}
            for part, (start, span) in sorted(spans.items()):
                if self.has(row, part):
                    found[part] = bytes(
                        span[self.offsets[part][row] - start : self.offsets[part][row + 1] - start]
                    )
                    if digest(found[part]) != self.digests[part][row]:
                        raise DamageError(
                            f"{self.url} is damaged: the {part} of {self.names[row]} is not as written."
                        )
            origins = {part: f"{self.url}, {part} {self.names[row]}" for part in found}
            yield Record(self.names[row], found, origins, place=(self.url, row))

    def is_whole(self) -> bool:
        try:
            return all(self.read(range(len(self.names))))
        except DamageError:
            return False

    def _fetch(self, start: int, stop: int) -> memoryview:
        def request() -> memoryview:
            try:
                return np.asarray(
                    zarr.Array.from_dict(StorePath(files.zarr_store(self.url)), dict(self.array))[
                        start:stop
                    ]
                ).data
            except (ValueError, TypeError, KeyError, IndexError, FileNotFoundError) as error:
                raise DamageError(f"{self.url} is damaged: {error}") from None
            except OSError as error:
                if files.is_remote(self.url):
                    raise
                raise DamageError(f"{self.url} is damaged: {error.strerror}") from None

        with timed("read"):
            return files.patiently(self.url, request) if stop > start else memoryview(b"")


def write_shard(
    folder: str, records: Sequence[Record], inputs: Sequence[str] = (), durable: bool = False
) -> StoredShard:
    """Write records as a shard in `folder`, unless it is there already, and whole."""
    with timed("store"):
        pieces, offsets, digests, end = [], {}, {}, 0
        for part in sorted({part for record in records for part in record.parts}):
            column = [record.parts.get(part) for record in records]
            digests[part] = [None if piece is None else digest(piece) for piece in column]
            pieces += [piece for piece in column if piece]
            offsets[part] = np.cumsum([end, *(len(piece or b"") for piece in column)]).tolist()
            end = offsets[part][-1]
        names = [record.name for record in records]
        attributes = metadata.ours(
            names=names, offsets=offsets, digests=digests, inputs=list(inputs)
        )
        url = f"{folder}/{digest_of(attributes['segdask'])}"
    begun = files.is_folder(url)
    if begun and (shard := open_if_done(url)) and shard.is_whole():
        return shard
    with timed("store"):
        contents = _as_zarr(b"".join(pieces), attributes)
        try:
            for key in sorted(contents, key=lambda key: key == "zarr.json"):
                files.write(f"{url}/{key}", contents[key], durable)
        except SegdaskError:
            if not (
                (shard := open_if_done(url)) and shard.is_whole()
            ):  # else another run won the race
                raise
        for place in (url, f"{url}/c") if begun else ():
            for item in files.listing(place):
                if item.name.endswith(files.PARTIAL):  # left by a writer that was killed
                    files.remove(f"{place}/{item.name}")
    return StoredShard(
        url,
        metadata.parse(bytes(contents["zarr.json"]), url)[0],
        names,
        offsets,
        digests,
        list(inputs),
    )


def open_if_done(url: str) -> StoredShard | None:
    try:
        return StoredShard.open(url)
    except DamageError:
        return None


def _as_zarr(data: bytes, attributes: dict[str, Any]) -> dict[str, memoryview]:
    """Return the files of the array. Zarr writes `zarr.json` first, so it writes to memory and we to the store."""
    n_chunks = max(1, -(-len(data) // _CHUNK_BYTES))
    chunk = max(1, -(-len(data) // n_chunks))
    contents: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(contents),
        data=np.frombuffer(data, np.uint8),
        chunks=(chunk,),
        shards=(chunk * n_chunks,),
        compressors=None,
        attributes=attributes,
        config={"write_empty_chunks": True},
    )
    return {key: buffer.as_numpy_array().data for key, buffer in contents.items()}
