"""Users' own functions and estimators among settings, turned into the names that settings can hold."""

import logging
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from segdask.core import plugins
from segdask.core.digests import digest, digest_of
from segdask.core.settings import Chosen, Settings, as_table, from_table
from segdask.dataflow.fingerprint import fingerprint

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

log = logging.getLogger("segdask")


def register(plugin: Any) -> str:
    """Make a function or an estimator known, and return its name."""
    named = plugin.func if isinstance(plugin, partial) else plugin
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>" or isinstance(plugin, partial):  # its name does not tell it from another
        name = f"{name.strip('<>')}-{_name_digest(plugin)[:8]}"
    plugins.given[name] = plugin
    return name


def plug_in(value: Any) -> Any:
    """Return changes to settings with each plug-in as a table: its name, and a fingerprint of its code."""
    if isinstance(value, list | tuple):
        return [plug_in(entry) for entry in value]
    if isinstance(value, Mapping):
        for key in [
            key for key in value if str(key).endswith(".use") and isinstance(value[key], str)
        ]:  # as --set has it
            value = {key[:-4]: {"use": value[key]}} | {k: entry for k, entry in value.items() if k != key}
        if "use" not in value:
            return {key: plug_in(entry) for key, entry in value.items()}
        name = value["use"] if isinstance(value["use"], str) else register(value["use"])
        return {**value, "name": "plugin", "use": name, "version": fingerprint(plugins.find(name))}
    is_plugin = (callable(value) or hasattr(value, "fit")) and not isinstance(value, Settings)
    return plug_in({"use": value}) if is_plugin else value


def versions(table: Any) -> list[str]:
    """Return the fingerprints of the segmenters and descriptors that a model's settings name, as they are now."""
    return [fingerprint(plugins.find(entry["use"])) for entry in _entries(table["description"])]


def register_for(settings: Settings, given: Iterable[Any]) -> None:
    """Make the plug-ins known that are given for a model.

    The digest in the name of a lambda or a partial changes with the versions of Python and of packages. So one
    that has none of the model's names takes the name that is missing, if there is no other way to pair them.
    """
    registered = {register(plugin) for plugin in given}
    wanted = {entry["use"] for entry in _entries(as_table(settings))}
    missing = wanted - plugins.given.keys()
    for name in sorted(missing):
        if not (match := re.fullmatch(r"(.+-)[0-9a-f]{8}", name)):
            continue
        rivals = [other for other in missing if other.startswith(match[1])]
        spare = [other for other in registered - wanted if other.startswith(match[1])]
        if len(rivals) == len(spare) == 1:
            log.warning(f"The plug-in {spare[0]} is taken for the model's {name}: its code or its packages differ.")
            plugins.given[name] = plugins.given[spare[0]]


def with_versions_of(trained: Settings, settings: Chosen) -> Chosen:
    """Return the settings with the plug-ins' versions that a model has: those hold on one machine, or for one run."""
    kept = list(_entries(as_table(trained)))
    table = as_table(settings)
    for entry in _entries(table):
        if same := [own for own in kept if _same_plugin(own["use"], entry["use"])]:
            kept.remove(same[0])
            entry.update(use=same[0]["use"], version=same[0]["version"])
    return from_table(table, type(settings))


def _same_plugin(name: str, other: str) -> bool:
    return name == other or (name in plugins.given and plugins.given[name] is plugins.given.get(other))


def _entries(table: Any) -> Iterator[dict[str, Any]]:
    if isinstance(table, dict) and table.get("name") == "plugin":
        yield table
    elif isinstance(table, dict | list):
        for entry in table.values() if isinstance(table, dict) else table:
            yield from _entries(entry)


def _name_digest(value: Any) -> str:
    """Model files hold these digests, so the recipe is frozen. It misses some edits, and is no key for results."""
    return digest_of(_describe(value, {}))


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return repr(value)
    if id(value) in seen:
        return list(seen).index(id(value))
    seen[id(value)] = value
    if isinstance(value, set | frozenset):
        return sorted(map(_name_digest, value))
    if (parts := _parts(value)) is not None:
        return [type(value).__name__, *(_describe(part, seen) for part in parts)]
    from dask.tokenize import tokenize

    return tokenize(value)


def _parts(value: Any) -> list[Any] | None:
    """Return what a value's behaviour rests on, or nothing if it is plain data."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__, _version(value.__name__) or digest(Path(str(value.__file__)).read_bytes())]
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        if version := _version(value.__globals__.get("__name__")):
            return [value.__module__, value.__qualname__, version, captured]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, captured, vars(value), _reached(value)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type) and not _version(value.__module__):
        members = {
            k: v
            for k, v in vars(value).items()
            if not k.startswith(("__", "_abc")) or isinstance(v, types.FunctionType)
        }
        return [value.__qualname__, value.__bases__, members]
    if hasattr(value, "__wrapped__"):  # a cached, compiled or static function
        return [value.__wrapped__]
    if not _version(type(value).__module__) and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return None


def _reached(function: types.FunctionType) -> dict[str, Any]:
    """Return the globals that a function names, and what it names in the user's other modules."""
    names: set[str] = set()
    codes = [function.__code__]
    while codes:
        names.update((code := codes.pop()).co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    reached = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    for module in list(reached.values()):
        if isinstance(module, types.ModuleType) and not _version(module.__name__):
            reached |= {f"{module.__name__}.{name}": vars(module)[name] for name in sorted(names & vars(module).keys())}
    return reached


def _version(module_name: str | None) -> str | None:
    """Return the version of an installed module; nothing for the user's own."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return None
    path, package = (getattr(module, "__file__", None), sys.modules.get(module.__name__.partition(".")[0], module))
    if path and not path.startswith(_INSTALLED) and "site-packages" not in path and package.__name__ != "segdask":
        return None
    return str(getattr(package, "__version__", sys.version_info[:2]))
