"""Results of stages as MessagePack: numbers, text, lists, dicts and NumPy arrays, and never a pickle."""

import io
from typing import Any

import numpy as np
from msgspec import msgpack

_ARRAY = 1  # the extension type whose payload is an .npy file


def pack(value: Any) -> bytes:
    return msgpack.encode(value, enc_hook=_pack_other)


def unpack(data: bytes) -> Any:
    return msgpack.decode(data, ext_hook=lambda _, payload: np.load(io.BytesIO(payload), allow_pickle=False))


def _pack_other(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"a {type(value).__name__} cannot be stored; return numbers, text, lists, dicts or arrays")
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return msgpack.Ext(_ARRAY, file.getvalue())
