"""Telling a file's format from a few of its bytes, without parsing it."""

from segdask.formats import files

# These are chosen by hand. An XML file's root comes at once; a JSON file's keys, in any order.
XML_HEAD_BYTES = 2**10
TEXT_HEAD_BYTES = 2**16
FILES_SNIFFED = 3  # in a folder, before it is taken to be of another format


def sniff(url: str, n_bytes: int, start: int = 0) -> bytes:
    """Return some bytes of a text file, in which to look for ASCII keywords.

    Zero bytes are dropped. A file in UTF-16 is thus recognised too, and is then refused for its
    encoding, not passed over in silence.
    """
    return files.read_range(url, start, start + n_bytes).replace(b"\0", b"")
