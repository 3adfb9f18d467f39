"""A model file: a zipped Zarr v3 group of plain arrays. One model always gives the same bytes."""

import io
import json
import zipfile

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from segdask.core.digests import digest
from segdask.core.errors import DamageError, SegdaskError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.formats import files
from segdask.store import metadata
from segdask.store.metadata import JsonObject

_PAST_THE_LIMIT = f"past the limit of {MAX_FILE_BYTES >> 30} GB for a model"
_ZIP_SIGNATURE = b"PK"


def pack_model(attributes: JsonObject, arrays: dict[str, np.ndarray]) -> bytes:
    """Return a model file. Each array is one chunk, and its digest is among the attributes."""
    contents: dict[str, Buffer] = {}
    store = MemoryStore(contents)
    for name, array in arrays.items():
        whole = tuple(max(1, side) for side in array.shape)
        zarr.create_array(store, name=name, data=array, chunks=whole, compressors=None)
    members = {key: buffer.to_bytes() for key, buffer in contents.items()}
    digests = {name: digest(array.tobytes()) for name, array in arrays.items()}
    members["zarr.json"] = metadata.group(metadata.ours(kind="model", **attributes, arrays=digests))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for key in sorted(members):
            archive.writestr(zipfile.ZipInfo(key), members[key])  # with no date of its own
    return file.getvalue()


def read_model(url: str) -> bytes:
    if not files.exists(url) or files.is_folder(url):
        raise SegdaskError(f"{url}: there is no model file here. `segdask train` writes one.")
    if files.size(url) > MAX_FILE_BYTES:
        raise SegdaskError(f"{url}: it is {_PAST_THE_LIMIT}.")
    return files.read(url)


def unpack_model(data: bytes, url: str) -> tuple[JsonObject, dict[str, np.ndarray]]:
    """Return a model's attributes and arrays."""
    if not data.startswith(_ZIP_SIGNATURE):
        raise SegdaskError(f"{url} is not a segdask model.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        attributes = _read_attributes(archive, url)
        digests = attributes["arrays"]
        arrays = {name: _read_array(archive, name, digests[name], url) for name in digests}
    except SegdaskError:
        raise
    except Exception as error:  # the zip and Zarr readers raise many types
        raise DamageError(f"{url} is damaged or cut short: {error}") from None
    return attributes, arrays


def require_replaceable(url: str) -> None:
    """Refuse to write a model over anything but an earlier one, or an empty file."""
    if not files.exists(url):
        return
    try:
        data = read_model(url)
        if data:
            _read_attributes(zipfile.ZipFile(io.BytesIO(data)), url)
    except (SegdaskError, zipfile.BadZipFile):
        raise SegdaskError(
            f"{url} exists and is not a segdask model, so it is kept. Choose another name."
        ) from None


def _read_attributes(archive: zipfile.ZipFile, url: str) -> JsonObject:
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise SegdaskError(f"{url}: it unpacks {_PAST_THE_LIMIT}.")
    if "zarr.json" in archive.namelist():
        _, attributes = metadata.parse(archive.read("zarr.json"), url)
        if attributes.get("kind") == "model":
            return attributes
    raise SegdaskError(f"{url} is not a segdask model.")


def _read_array(archive: zipfile.ZipFile, name: str, expected_digest: str, url: str) -> np.ndarray:
    document = json.loads(archive.read(f"{name}/zarr.json"))
    metadata.require_plain(document, url)
    buffer_type = default_buffer_prototype().buffer
    keys = [key for key in archive.namelist() if key.startswith(f"{name}/c")]
    chunks = {key: buffer_type.from_bytes(archive.read(key)) for key in keys}
    array = zarr.Array.from_dict(StorePath(MemoryStore(chunks), name), document)
    if array.nbytes <= MAX_FILE_BYTES:
        values = np.asarray(array[...])
        if digest(values.tobytes()) == expected_digest:
            return values
    raise DamageError(f"{url} is damaged: the array {name} is not as written.")
