"""A model file: a zipped Zarr v3 group of plain arrays. The same model always gives the same bytes."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from segdask.core.digests import digest
from segdask.core.errors import DamageError, SegdaskError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.formats import files
from segdask.store import metadata


def pack_model(attributes: dict[str, Any], arrays: dict[str, np.ndarray]) -> bytes:
    contents: dict[str, Any] = {}
    store = MemoryStore(contents)
    for name, array in arrays.items():
        zarr.create_array(
            store,
            name=name,
            data=array,
            chunks=tuple(max(1, n) for n in array.shape),
            compressors=None,
        )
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
        raise SegdaskError(f"{url}: it is past the limit of {MAX_FILE_BYTES >> 30} GB for a model.")
    return files.read(url)


def unpack_model(data: bytes, url: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a model's attributes and arrays."""
    if not data.startswith(b"PK"):
        raise SegdaskError(f"{url} is not a segdask model.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        attributes = _attributes(archive, url)
        return attributes, {
            name: _array(archive, name, mark, url) for name, mark in attributes["arrays"].items()
        }
    except SegdaskError:
        raise
    except Exception as error:  # the zip and Zarr readers raise many types
        raise DamageError(f"{url} is damaged or cut short: {error}") from None


def require_replaceable(url: str) -> None:
    """Refuse to write a model over anything but an earlier one."""
    if not files.exists(url):
        return
    try:
        if data := read_model(url):
            _attributes(zipfile.ZipFile(io.BytesIO(data)), url)
    except (SegdaskError, zipfile.BadZipFile):
        raise SegdaskError(
            f"{url} exists and is not a segdask model, so it is kept. Choose another name."
        ) from None


def _attributes(archive: zipfile.ZipFile, url: str) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise SegdaskError(
            f"{url}: it unpacks past the limit of {MAX_FILE_BYTES >> 30} GB for a model."
        )
    attributes = (
        metadata.parse(archive.read("zarr.json"), url)[1]
        if "zarr.json" in archive.namelist()
        else {}
    )
    if attributes.get("kind") != "model":
        raise SegdaskError(f"{url} is not a segdask model.")
    return attributes


def _array(archive: zipfile.ZipFile, name: str, expected: str, url: str) -> np.ndarray:
    document = json.loads(archive.read(f"{name}/zarr.json"))
    metadata.require_plain(document, url)
    buffer = default_buffer_prototype().buffer
    chunks = {
        key: buffer.from_bytes(archive.read(key))
        for key in archive.namelist()
        if key.startswith(f"{name}/c")
    }
    array = zarr.Array.from_dict(StorePath(MemoryStore(chunks), name), document)
    if (
        array.nbytes <= MAX_FILE_BYTES
        and digest((values := np.asarray(array[...])).tobytes()) == expected
    ):
        return values
    raise DamageError(f"{url} is damaged: the array {name} is not as written.")
