"""The one way to declare settings: a frozen, typed record whose fields carry their defaults and ranges."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, inspect

from segdask.core.errors import UsageError

Count = Annotated[int, Meta(ge=1, le=10**9)]
Size = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=10**6)]
Positive = Annotated[float, Meta(gt=0, le=10**6)]
Deviation = Annotated[float, Meta(ge=0, le=100)]  # of a Gaussian, in pixels

_MOST_OFFERED = 40  # words, in a message


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of all settings. Alternatives to each other are told apart by a tag in the field `name`."""


Chosen = TypeVar("Chosen", bound=Settings)


def as_table(settings: Settings) -> dict[str, Any]:
    """Return the settings as plain values that JSON and TOML can hold."""
    return msgspec.json.decode(msgspec.json.encode(settings))


def override(settings: Chosen, changes: Mapping[str, Any]) -> Chosen:
    """Return `settings` with `changes`, whose keys may be dotted paths, after checking every value."""
    table = as_table(settings)
    for key, value in changes.items():
        _assign(table, key, value)
    return from_table(table, type(settings))


def from_table(table: Mapping[str, Any], kind: type[Chosen]) -> Chosen:
    """Build settings from plain values, or raise an error that names the wrong one and what it may be."""
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(_explain(str(error), table, inspect.type_info(kind))) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the nearest right word as a question, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(word.lower(), known, 1)
    more = f" and {len(known) - _MOST_OFFERED:,} more" if len(known) > _MOST_OFFERED else ""
    return (
        f"Did you mean {nearest[0]}?"
        if nearest
        else f"Choose from: {', '.join(known[:_MOST_OFFERED])}{more}."
    )


def _assign(table: Any, key: str, value: Any) -> None:
    head, _, rest = key.strip().lower().replace("-", "_").partition(".")
    value = {rest: value} if rest else _plain(value)
    slot: Any = head
    if isinstance(table, list):
        if not head.isdecimal() or int(head) >= len(table):
            raise UsageError(f"{key}: this list has the entries 0 to {len(table) - 1}.")
        slot = int(head)
    old = table[slot] if isinstance(table, list) else table.get(slot)
    if isinstance(old, dict) and "name" in old and isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, dict) or (
        head == "options" and not rest
    ):  # a plug-in's keywords stand as they are
        table[slot] = value
        return
    # Another alternative starts from its own defaults.
    old_name = old.get("name") if isinstance(old, dict) else None
    is_other = old_name is not None and value.get("name", old_name) != old_name
    if is_other or not isinstance(old, dict | list):
        table[slot] = {}
    for inner_key, inner_value in value.items():
        _assign(table[slot], inner_key, inner_value)


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return as_table(value)
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers


def _explain(message: str, table: Any, kind: Any) -> str:
    problem, _, where = message.partition(" - at `$")
    steps = re.findall(r"\w+", where)
    for step in steps:
        if step == "name" and isinstance(kind, inspect.UnionType | inspect.StructType):
            names = [
                member.tag
                for member in getattr(kind, "types", [kind])
                if getattr(member, "tag", None)
            ]
            if names:
                return f"{'.'.join(steps)}: there is no {table[step]!r}. {suggest(str(table[step]), names)}"
        kind = _alternative(kind, table)
        table = table[int(step)] if isinstance(table, list) else table[step]
        if isinstance(kind, inspect.StructType):
            kind = next(field.type for field in kind.fields if field.encode_name == step)
        else:
            kind = getattr(kind, "item_type", None) or getattr(kind, "value_type", kind)
    kind = _alternative(kind, table)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        known = (field.encode_name for field in kind.fields)
        return f"There is no setting {'.'.join([*steps, unknown[1]])}. {suggest(unknown[1], known)}"
    if isinstance(kind, inspect.IntType | inspect.FloatType) and kind.le is not None:
        number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
        least = f"from {kind.ge:,}" if kind.gt is None else f"above {kind.gt:,} and up"
        return f"{'.'.join(steps)} must be {number} {least} to {kind.le:,}, not {table!r}."
    if isinstance(kind, inspect.LiteralType):
        return (
            f"{'.'.join(steps)} cannot be {table!r}. {suggest(str(table), map(str, kind.values))}"
        )
    return f"{'.'.join(steps) or 'Settings'}: {problem}."


def _alternative(kind: Any, table: Any) -> Any:
    """Return the member of a union that `table` is meant to be."""
    if not isinstance(kind, inspect.UnionType):
        return kind
    name = table.get("name") if isinstance(table, dict) else None
    return next(
        (member for member in kind.types if getattr(member, "tag", None) == name), kind.types[0]
    )
