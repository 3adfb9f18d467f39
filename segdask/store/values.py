"""Results of stages as MessagePack: numbers, text, lists, dicts and NumPy arrays, and never a pickle."""

from typing import Any

import numpy as np
from msgspec import msgpack

_ARRAY = (
    1  # the extension type whose payload is itself MessagePack: the array's type, shape and bytes
)
_decode_array = msgpack.Decoder(tuple[str, tuple[int, ...], memoryview]).decode


def pack(value: Any) -> bytes:
    return msgpack.encode(value, enc_hook=_pack_other)


def unpack(data: bytes) -> Any:
    return msgpack.decode(data, ext_hook=_unpack_array)


def _pack_other(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if (
        not isinstance(value, np.ndarray)
        or value.dtype.kind in "OVT"
        or isinstance(value, np.ma.MaskedArray)
    ):
        raise TypeError(
            f"a {type(value).__name__} cannot be stored; return numbers, text, lists, dicts or plain arrays"
        )
    return msgpack.Ext(_ARRAY, msgpack.encode((value.dtype.str, value.shape, value.tobytes())))


def _unpack_array(code: int, payload: memoryview) -> np.ndarray:
    dtype, shape, data = _decode_array(payload)
    return (
        np.frombuffer(data, dtype).reshape(shape).copy()
    )  # NumPy refuses to make objects from bytes
