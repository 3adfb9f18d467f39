"""The digest in the name of a plug-in that has no name of its own, such as a lambda."""

import sys
import sysconfig
import types
from functools import partial
from pathlib import Path
from typing import Any

from segdask.core.digests import digest, digest_of

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def name_digest(value: Any) -> str:
    """Model files hold these digests, so the recipe is frozen. It misses some edits, and is no key for results."""
    return digest_of(_describe(value, {}))


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return repr(value)
    if id(value) in seen:
        return list(seen).index(id(value))
    seen[id(value)] = value
    if isinstance(value, set | frozenset):
        return sorted(map(name_digest, value))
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
        return [
            value.__name__,
            _version(value.__name__) or digest(Path(str(value.__file__)).read_bytes()),
        ]
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        if version := _version(value.__globals__.get("__name__")):
            return [value.__module__, value.__qualname__, version, captured]
        return [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            captured,
            vars(value),
            _reached(value),
        ]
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
    reached = {
        name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())
    }
    for module in list(reached.values()):
        if isinstance(module, types.ModuleType) and not _version(module.__name__):
            reached |= {
                f"{module.__name__}.{name}": vars(module)[name]
                for name in sorted(names & vars(module).keys())
            }
    return reached


def _version(module_name: str | None) -> str | None:
    """Return the version of an installed module; nothing for the user's own."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return None
    path, package = (
        getattr(module, "__file__", None),
        sys.modules.get(module.__name__.partition(".")[0], module),
    )
    if (
        path
        and not path.startswith(_INSTALLED)
        and "site-packages" not in path
        and package.__name__ != "segdask"
    ):
        return None
    return str(getattr(package, "__version__", sys.version_info[:2]))
