"""The names of classes and tags, as people type them."""

import unicodedata
from collections.abc import Iterable, Sequence

BACKGROUND = "background"
_BACKGROUND_SYNONYMS = ("bg", "backgrounds")  # chosen by hand


def plain_name(label: str) -> str:
    """Return what all the ways to type one tag or class have in common."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    words = folded.replace("_", " ").replace("-", " ").split()
    return " ".join(words) if words else folded


def number_names(names: Iterable[str]) -> dict[str, int]:
    """Return the position of each name, by its plain form."""
    return {plain_name(name): number for number, name in enumerate(names)}


def unite_names(*lists: Iterable[str]) -> tuple[str, ...]:
    """Return each name once, in the order and the spelling in which it first occurs."""
    spellings: dict[str, str] = {}
    for names in lists:
        for name in names:
            spellings.setdefault(plain_name(name), name)
    return tuple(spellings.values())


def starts_with(classes: Sequence[str], first: Sequence[str]) -> bool:
    """Tell whether each class of `first` has the same value in `classes`."""
    return list(map(plain_name, classes[: len(first)])) == list(map(plain_name, first))


def find_background(classes: Sequence[str]) -> int | None:
    """Return the class that is named background. A synonym counts only as the first class."""
    keys = [plain_name(name) for name in classes]
    if BACKGROUND in keys:
        return keys.index(BACKGROUND)
    if keys and keys[0] in _BACKGROUND_SYNONYMS:
        return 0
    return None
