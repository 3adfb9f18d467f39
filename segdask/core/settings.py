"""The one way to declare settings: a frozen, typed record with defaults and ranges.

A "table" is settings as plain values: dicts, lists, strings and numbers, nested to any depth.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, inspect

from segdask.core.errors import UsageError

# The upper bounds were chosen by hand, but for the seed's, which is what scikit-learn takes.
Count = Annotated[int, Meta(ge=1, le=10**9)]
Size = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=10**6)]
Positive = Annotated[float, Meta(gt=0, le=10**6)]
Deviation = Annotated[float, Meta(ge=0, le=100)]  # of a Gaussian, in pixels

_MAX_CHOICES_SHOWN = 40  # in one message; chosen by hand


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of all settings. Alternatives are told apart by a tag in the field `name`."""


Chosen = TypeVar("Chosen", bound=Settings)


def as_table(settings: Settings) -> dict[str, Any]:
    """Return the settings as plain values that JSON and TOML can hold."""
    return msgspec.json.decode(msgspec.json.encode(settings))


def override(settings: Chosen, changes: Mapping[str, object]) -> Chosen:
    """Return `settings` with `changes`, whose keys may be dotted paths. Every value is checked."""
    table = as_table(settings)
    for key, value in changes.items():
        _assign(table, key, value, lambda: as_table(from_table(table, type(settings))))
    return from_table(table, type(settings))


def from_table(table: Mapping[str, object], kind: type[Chosen]) -> Chosen:
    """Build settings from plain values. An error names the wrong one, and what it may be."""
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(_explain(str(error), table, inspect.type_info(kind))) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the nearest right word as a question, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(word.lower(), known, 1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    choices = ", ".join(known[:_MAX_CHOICES_SHOWN])
    if len(known) > _MAX_CHOICES_SHOWN:
        choices += f" and {len(known) - _MAX_CHOICES_SHOWN:,} more"
    return f"Choose from: {choices}."


def _assign(table: Any, key: str, value: object, with_defaults: Callable[[], Any]) -> None:
    """Write a value into a dict or a list. A dict of values changes only the keys that it has.

    `with_defaults` returns a copy of the table, in which the keys that it lacks are filled in.
    """
    head, _, rest = key.strip().lower().replace("-", "_").partition(".")
    value = {rest: value} if rest else _plain(value)
    slot: str | int
    if isinstance(table, list):
        if not head.isdecimal() or int(head) >= len(table):
            raise UsageError(f"{key}: this list has the entries 0 to {len(table) - 1}.")
        slot = int(head)
        old = table[slot]
    else:
        slot = head
        old = table.get(slot)

    old_name = _name_in(old)
    if old_name is not None and isinstance(value, str):
        value = {"name": value}  # a bare name chooses an alternative
    # A plug-in's keywords stand as they are.
    is_plugin_options = head == "options" and not rest
    if is_plugin_options or not isinstance(value, dict):
        table[slot] = value
        return

    # An alternative that has just been chosen holds only its name, and none of its lists yet.
    is_indexed = any(inner_key.partition(".")[0].isdecimal() for inner_key in value)
    if is_indexed and old is None and isinstance(table, dict):
        old = with_defaults().get(slot)
        table[slot] = old

    # Another alternative starts from its own defaults.
    is_other_alternative = old_name is not None and value.get("name", old_name) != old_name
    if is_other_alternative or not isinstance(old, dict | list):
        name = value.get("name")
        table[slot] = {"name": name} if isinstance(name, str) else {}
    for inner_key, inner_value in value.items():
        _assign(table[slot], inner_key, inner_value, lambda: with_defaults()[slot])


def _plain(value: object) -> object:
    if isinstance(value, Settings):
        return as_table(value)
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    return value


def _name_in(table: object) -> object:
    """Return the tag of the alternative that a table holds, or None."""
    return table.get("name") if isinstance(table, dict) else None


def _explain(message: str, table: Any, kind: inspect.Type) -> str:
    """Reword msgspec's message, by following its path to the wrong value and that value's type."""
    problem, _, location = message.partition(" - at `$")
    path = re.findall(r"\w+", location)
    for step in path:
        tags = _tags(kind)
        if step == "name" and tags:
            name = table[step]
            return f"{'.'.join(path)}: there is no {name!r}. {suggest(str(name), tags)}"
        kind = _type_of_part(_alternative(kind, table), step)
        table = table[int(step)] if isinstance(table, list) else table[step]
    return _say_what_is_allowed(problem, path, table, _alternative(kind, table))


def _say_what_is_allowed(problem: str, path: list[str], value: object, kind: inspect.Type) -> str:
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", problem)
    if unknown and isinstance(kind, inspect.StructType):
        known = [field.encode_name for field in kind.fields]
        return f"There is no setting {'.'.join([*path, unknown[1]])}. {suggest(unknown[1], known)}"

    key = ".".join(path)
    if isinstance(kind, inspect.IntType | inspect.FloatType) and kind.le is not None:
        number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
        least = f"from {kind.ge:,}" if kind.gt is None else f"above {kind.gt:,} and up"
        return f"{key} must be {number} {least} to {kind.le:,}, not {value!r}."
    if isinstance(kind, inspect.LiteralType):
        return f"{key} cannot be {value!r}. {suggest(str(value), map(str, kind.values))}"
    return f"{key or 'Settings'}: {problem}."


def _tags(kind: inspect.Type) -> list[str]:
    """Return the names of the alternatives that a type allows."""
    members = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    structs = [member for member in members if isinstance(member, inspect.StructType)]
    return [str(struct.tag) for struct in structs if struct.tag]


def _type_of_part(kind: inspect.Type, step: str) -> inspect.Type:
    """Return the type of a struct's field, of a collection's items or of a dict's values."""
    if isinstance(kind, inspect.StructType):
        return next(field.type for field in kind.fields if field.encode_name == step)
    if isinstance(kind, inspect.CollectionType):
        return kind.item_type
    if isinstance(kind, inspect.DictType):
        return kind.value_type
    return kind


def _alternative(kind: inspect.Type, table: object) -> inspect.Type:
    """Return the member of a union that `table` is meant to be."""
    if not isinstance(kind, inspect.UnionType):
        return kind
    for member in kind.types:
        tag = member.tag if isinstance(member, inspect.StructType) else None
        if tag == _name_in(table):
            return member
    return kind.types[0]
