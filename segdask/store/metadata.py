"""Our attributes in a `zarr.json`, under the key "segdask", with the format's version."""

import json
from typing import Any

from segdask.core.errors import DamageError, SegdaskError

FORMAT = 1
_OUR_CODECS = ("bytes", "crc32c")  # inside Zarr's sharding, or without it

JsonObject = dict[str, Any]


def ours(**attributes: object) -> JsonObject:
    """Return the attributes of a node that we write."""
    return {"segdask": {"format": FORMAT, **attributes}}


def group(attributes: JsonObject | None = None) -> bytes:
    """Return the `zarr.json` of a group."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(document).encode()


def parse(data: bytes, url: str) -> tuple[JsonObject, JsonObject]:
    """Return a `zarr.json` without its attributes, and our attributes, if it has any."""
    try:
        document = json.loads(data)
        attributes = document.pop("attributes", {}).get("segdask", {})
        is_newer = attributes.get("format", FORMAT) > FORMAT
    except (ValueError, AttributeError, TypeError):
        raise DamageError(f"{url} is damaged: its zarr.json cannot be read.") from None
    if is_newer:
        raise SegdaskError(
            f"{url} has format {attributes['format']}, from a newer segdask. Upgrade to open it."
        )
    return document, attributes


def require_plain(array: JsonObject, url: str) -> None:
    """Refuse an array that names any codec but those we write: Zarr would import and run it."""
    for codec in array.get("codecs") or [{}]:
        name = codec.get("name")
        if name == "sharding_indexed":
            inner = codec["configuration"]
            require_plain(inner, url)
            require_plain({"codecs": inner.get("index_codecs")}, url)
        elif name not in _OUR_CODECS:
            raise DamageError(
                f"{url} is damaged: it names the codec {name!r}, which we never write."
            )
