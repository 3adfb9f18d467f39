"""A shard: the bytes of many records in one flat, sharded Zarr array, never changed once written.

Its `zarr.json` is its marker. That is written last, and holds each record's name, offsets and
digests. The shard's folder is named by a digest of the marker, so two writers of one folder write
the same bytes. In the array, all the records' bytes of one part lie together, in order.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.storage import MemoryStore, StorePath

from segdask.core.digests import digest, digest_of
from segdask.core.errors import DamageError, SegdaskError
from segdask.core.process.stopwatch import timed
from segdask.formats import files
from segdask.formats.dataset import Place, Record
from segdask.store import metadata
from segdask.store.metadata import JsonObject

_MARKER = "zarr.json"
_CHUNK_BYTES = 2**19  # the least that a reader fetches; chosen by hand


class _Stretch(NamedTuple):
    """Some consecutive bytes of a shard's array."""

    start: int
    data: memoryview


@dataclass(frozen=True)
class StoredShard:
    url: str
    # Zarr's metadata of the array.
    array: JsonObject
    names: list[str]
    # For each part, where each record's bytes start, and then where the last one's end.
    offsets: dict[str, list[int]]
    # For each part, the digest of each record's bytes, if it has that part.
    digests: dict[str, list[str | None]]
    # For a stage's results, the digest of what each was computed from.
    inputs: list[str]

    @classmethod
    def open(cls, url: str) -> "StoredShard":
        marker = files.read_if_present(f"{url}/{_MARKER}")
        if marker is None:
            raise DamageError(f"{url} is damaged: its zarr.json is missing.")
        array, attributes = metadata.parse(marker, url)
        if not url.endswith(digest_of(attributes)):
            raise DamageError(f"{url} is damaged: its zarr.json has been changed.")
        metadata.require_plain(array, url)
        return cls(
            url,
            array,
            names=attributes["names"],
            offsets=attributes["offsets"],
            digests=attributes["digests"],
            inputs=attributes["inputs"],
        )

    def has(self, row: int, part: str) -> bool:
        return part in self.digests and self.digests[part][row] is not None

    def place(self, row: int) -> Place:
        digests = {}
        for part, column in self.digests.items():
            own = column[row]
            if own is not None:
                digests[part] = own
        return Place(self.url, row, digests)

    def read(self, rows: Sequence[int], parts: Sequence[str] | None = None) -> Iterator[Record]:
        """Yield records with the given parts, or with all. Each part takes one request."""
        stretches = {}
        for part in sorted(self.offsets):
            if parts is None or part in parts:
                start = self.offsets[part][min(rows)]
                stop = self.offsets[part][max(rows) + 1]
                stretches[part] = _Stretch(start, self._fetch(start, stop))
        for row in rows:
            found = {}
            origins = {}
            for part, stretch in stretches.items():
                if self.has(row, part):
                    found[part] = self._cut_out(stretch, row, part)
                    origins[part] = f"{self.url}, {part} {self.names[row]}"
            yield Record(self.names[row], found, origins, place=self.place(row))

    def is_whole(self) -> bool:
        try:
            for _ in self.read(range(len(self.names))):
                pass
        except DamageError:
            return False
        return True

    def _cut_out(self, stretch: _Stretch, row: int, part: str) -> bytes:
        """Return one part of one record, checked: Zarr would give zeros for a missing chunk."""
        start = self.offsets[part][row] - stretch.start
        stop = self.offsets[part][row + 1] - stretch.start
        data = bytes(stretch.data[start:stop])
        if digest(data) != self.digests[part][row]:
            raise DamageError(
                f"{self.url} is damaged: the {part} of {self.names[row]} is not as written."
            )
        return data

    def _fetch(self, start: int, stop: int) -> memoryview:
        def request() -> memoryview:
            try:
                place = StorePath(files.zarr_store(self.url))
                array = zarr.Array.from_dict(place, dict(self.array))
                return np.asarray(array[start:stop]).data
            except (ValueError, TypeError, KeyError, IndexError, FileNotFoundError) as error:
                raise DamageError(f"{self.url} is damaged: {error}") from None
            except OSError as error:
                if files.is_remote(self.url):  # the server may come back
                    raise
                raise DamageError(f"{self.url} is damaged: {error.strerror}") from None

        with timed("read"):
            return files.patiently(self.url, request) if stop > start else memoryview(b"")


def open_if_done(url: str) -> StoredShard | None:
    """Return a shard if it has a sound marker. Its bytes are not read."""
    try:
        return StoredShard.open(url)
    except DamageError:
        return None


def _open_if_whole(url: str) -> StoredShard | None:
    shard = open_if_done(url)
    return shard if shard and shard.is_whole() else None


def write_shard(
    folder: str, records: Sequence[Record], inputs: Sequence[str] = (), durable: bool = False
) -> StoredShard:
    """Write records as a shard in `folder`, unless it is there already, and whole."""
    with timed("store"):
        names = [record.name for record in records]
        pieces, offsets, digests = _lay_out(records)
        attributes = metadata.ours(
            names=names, offsets=offsets, digests=digests, inputs=list(inputs)
        )
        url = f"{folder}/{digest_of(attributes['segdask'])}"
    was_begun = files.is_folder(url)
    earlier = _open_if_whole(url) if was_begun else None
    if earlier:
        return earlier
    with timed("store"):
        contents = _as_zarr(b"".join(pieces), attributes)
        _write_marker_last(url, contents, durable)
        if was_begun:
            _remove_partial_files(url)
    array, _ = metadata.parse(bytes(contents[_MARKER]), url)
    return StoredShard(url, array, names, offsets, digests, list(inputs))


class _Layout(NamedTuple):
    pieces: list[bytes]  # of the array, in order
    offsets: dict[str, list[int]]
    digests: dict[str, list[str | None]]


def _lay_out(records: Sequence[Record]) -> _Layout:
    pieces = []
    offsets = {}
    digests = {}
    end = 0
    for part in sorted({part for record in records for part in record.parts}):
        column = [record.parts.get(part) for record in records]
        digests[part] = [None if piece is None else digest(piece) for piece in column]
        offsets[part] = [end]
        for piece in column:
            if piece:
                pieces.append(piece)
                end += len(piece)
            offsets[part].append(end)
    return _Layout(pieces, offsets, digests)


def _as_zarr(data: bytes, attributes: JsonObject) -> dict[str, memoryview]:
    """Return the array's files. Zarr would write the marker first, so it writes only to memory."""
    n_chunks = max(1, math.ceil(len(data) / _CHUNK_BYTES))
    chunk_bytes = max(1, math.ceil(len(data) / n_chunks))
    contents: dict[str, Buffer] = {}
    zarr.create_array(
        MemoryStore(contents),
        data=np.frombuffer(data, np.uint8),
        chunks=(chunk_bytes,),
        shards=(chunk_bytes * n_chunks,),
        compressors=None,
        attributes=attributes,
        config={"write_empty_chunks": True},
    )
    return {key: buffer.as_numpy_array().data for key, buffer in contents.items()}


def _write_marker_last(url: str, contents: dict[str, memoryview], durable: bool) -> None:
    chunks = [key for key in contents if key != _MARKER]
    try:
        for key in [*chunks, _MARKER]:
            files.write(f"{url}/{key}", contents[key], durable)
    except SegdaskError:
        # Another run that wrote the same shard may have cleared away our partial file.
        if not _open_if_whole(url):
            raise


def _remove_partial_files(url: str) -> None:
    """Remove what a writer that was killed has left in a shard."""
    for folder in (url, f"{url}/c"):
        for item in files.listing(folder):
            if item.name.endswith(files.PARTIAL):
                files.remove(f"{folder}/{item.name}")
