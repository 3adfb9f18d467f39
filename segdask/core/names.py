"""The names of classes and tags, as people type them."""

import unicodedata
from collections.abc import Iterable, Sequence

BACKGROUND = "background"
_SHORT_FORMS = ("bg", "backgrounds")


def plain_name(label: str) -> str:
    """Return what all the ways to type one tag or class have in common."""
    key = unicodedata.normalize("NFKC", label).casefold()
    return " ".join(key.replace("_", " ").replace("-", " ").split()) or key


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
    """Return the class that is named background. As the first class, `bg` and `backgrounds` say the same."""
    keys = [plain_name(name) for name in classes]
    if BACKGROUND in keys:
        return keys.index(BACKGROUND)
    return 0 if keys and keys[0] in _SHORT_FORMS else None
