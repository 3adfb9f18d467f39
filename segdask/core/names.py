"""The names of classes and tags, as people type them."""

import unicodedata
from collections.abc import Sequence

BACKGROUNDS = ("background", "backgrounds", "bg", "clutter", "negatives", "other")  # by `plain_name`


def plain_name(label: str) -> str:
    """Return what all the ways to type one tag or class have in common."""
    key = unicodedata.normalize("NFKC", label).casefold()
    return " ".join(key.replace("_", " ").replace("-", " ").split()) or key


def find_background(classes: Sequence[str]) -> int:
    """Return the class that is named as a background is, or else the first."""
    return next((i for i, name in enumerate(classes) if plain_name(name) in BACKGROUNDS), 0)
