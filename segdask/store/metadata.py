"""Our attributes in a `zarr.json`, under the key "segdask", with the format's version."""

import json
from typing import Any

from segdask.core.errors import DamageError, SegdaskError

FORMAT = 1


def ours(**attributes: Any) -> dict[str, Any]:
    return {"segdask": {"format": FORMAT, **attributes}}


def group(attributes: dict[str, Any] | None = None) -> bytes:
    """Return the `zarr.json` of a group."""
    return json.dumps(
        {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    ).encode()


def parse(data: bytes, url: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a `zarr.json` without its attributes, and our attributes; none if another program wrote it."""
    try:
        document = json.loads(data)
        attributes = document.pop("attributes", {}).get("segdask", {})
        newer = attributes.get("format", FORMAT) > FORMAT
    except (ValueError, AttributeError, TypeError):
        raise DamageError(f"{url} is damaged: its zarr.json cannot be read.") from None
    if newer:
        raise SegdaskError(
            f"{url} has format {attributes['format']}, from a newer segdask. Upgrade to open it."
        )
    return document, attributes


def require_plain(array: dict[str, Any], url: str) -> None:
    """Refuse an array that names any codec but those we write: Zarr would import and run it."""
    for codec in array.get("codecs") or [{}]:
        if codec.get("name") == "sharding_indexed":
            require_plain(codec["configuration"], url)
            require_plain({"codecs": codec["configuration"].get("index_codecs")}, url)
        elif codec.get("name") not in ("bytes", "crc32c"):
            raise DamageError(
                f"{url} is damaged: it names the codec {codec.get('name')!r}, which we never write."
            )
