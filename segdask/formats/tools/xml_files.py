"""XML files from other people."""

from xml.etree import ElementTree

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_TEXT_BYTES
from segdask.formats.text import read_text


def read_xml(url: str, limit: int = MAX_TEXT_BYTES) -> ElementTree.Element:
    """Return the root of a file of at most `limit` bytes."""
    text = read_text(url, limit)
    # Nested entities can make a small file expand to gigabytes.
    if "<!ENTITY" in text:
        raise LabelError(f"{url}: it declares XML entities, which no annotation needs.")
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise LabelError(f"{url}: this is not sound XML: {error}.") from None
