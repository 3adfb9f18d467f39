"""Short names for contents."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

_DIGITS = 24  # of SHA-256, in hexadecimal: 96 bits, so a billion contents do not collide


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def digest_of_pieces(pieces: Iterable[bytes]) -> str:
    """Return the digest that the pieces would have if they were joined."""
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()[:_DIGITS]


def digest_of(*values: Any) -> str:
    """Return the digest of values that JSON can hold."""
    return digest(json.dumps(values, sort_keys=True).encode())


def seal(data: bytes) -> bytes:
    """Return the data after a line with its digest, by which `unseal` notices any damage."""
    return digest(data).encode() + b"\n" + data


def unseal(sealed: bytes) -> bytes | None:
    """Return the data that was sealed, or None if it is damaged."""
    expected, _, data = sealed.partition(b"\n")
    return data if expected == digest(data).encode() else None


@cache
def package_version() -> str:
    """Return a digest of all our code and weights, which a cluster's members must share."""
    root = Path(__file__).parents[1]
    paths = sorted(path for path in root.glob("*/**/*.*") if path.suffix in (".py", ".npz"))
    return digest(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in paths))
