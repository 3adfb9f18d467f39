"""Values as MessagePack: numbers, text, lists, dicts, records and NumPy arrays, and no pickle."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
from msgspec import msgpack

from segdask.formats.dataset import Parts

Value = TypeVar("Value")

VALUE = "value"  # the part of a stored result that holds a packed value

# Our extension type. Its payload is itself MessagePack: the array's type, shape and bytes.
_ARRAY = 1
_decode_array = msgpack.Decoder(tuple[str, tuple[int, ...], memoryview]).decode


def pack(value: object) -> bytes:
    return msgpack.encode(value, enc_hook=_pack_other)


def pack_as_parts(value: object) -> Parts:
    """Encode a stage's result as the one part `VALUE`."""
    return {VALUE: pack(value)}


def unpack(data: bytes) -> Any:
    """Return a value of any type. Tuples and records come back as lists."""
    return msgpack.decode(data, ext_hook=_unpack_array)


def unpack_as(kind: type[Value], data: bytes) -> Value:
    """Return a value of a known type, with the records within it rebuilt."""
    return _decoder(kind).decode(data)  # type: ignore[arg-type]


@cache
def _decoder(kind: type[Value]) -> "msgpack.Decoder[Value]":
    return msgpack.Decoder(kind, ext_hook=_unpack_array, dec_hook=lambda _, array: array)


def _pack_other(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    is_masked = isinstance(value, np.ma.MaskedArray)
    # Those kinds are Python's objects, records and text of any length.
    if not isinstance(value, np.ndarray) or is_masked or value.dtype.kind in "OVT":
        raise TypeError(
            f"a {type(value).__name__} cannot be stored; return numbers, text, lists, dicts or "
            "plain arrays"
        )
    return msgpack.Ext(_ARRAY, msgpack.encode((value.dtype.str, value.shape, value.tobytes())))


def _unpack_array(code: int, payload: memoryview) -> np.ndarray:
    dtype, shape, data = _decode_array(payload)
    # NumPy refuses to make objects from bytes, so nothing in a file can become code.
    return np.frombuffer(data, dtype).reshape(shape).copy()
