"""The digest in the name of a plug-in that has no name of its own, such as a lambda.

Model files hold these digests, so the recipe is frozen. It misses some edits to the code, and so is
no key for results: `dataflow.fingerprint` makes those.
"""

import sys
import sysconfig
import types
from functools import partial
from pathlib import Path

from segdask.core.digests import digest, digest_of

_INSTALLED_PATHS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def name_digest(value: object) -> str:
    return digest_of(_describe(value, {}))


def _describe(value: object, seen: dict[int, object]) -> object:
    """Return JSON values that stand for a value. `seen` has the objects met so far, by their id."""
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return repr(value)
    if id(value) in seen:
        return list(seen).index(id(value))
    seen[id(value)] = value  # which keeps it alive, so that its id is not used again
    if isinstance(value, set | frozenset):
        return sorted(map(name_digest, value))
    parts = _parts(value)
    if parts is None:
        from dask.tokenize import tokenize

        return tokenize(value)
    return [type(value).__name__, *(_describe(part, seen) for part in parts)]


def _parts(value: object) -> list[object] | None:
    """Return what a value's behaviour rests on, or None if it is plain data."""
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
        return _module_parts(value)
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type) and not _installed_version(value.__module__):
        return _class_parts(value)
    if hasattr(value, "__wrapped__"):  # a cached, compiled or static function
        return [value.__wrapped__]
    if not _installed_version(type(value).__module__) and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return None


def _module_parts(module: types.ModuleType) -> list[object]:
    version = _installed_version(module.__name__)
    if not version:
        version = digest(Path(str(module.__file__)).read_bytes())
    return [module.__name__, version]


def _function_parts(function: types.FunctionType) -> list[object]:
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    version = _installed_version(function.__globals__.get("__name__"))
    if version:
        return [function.__module__, function.__qualname__, version, captured]
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        captured,
        vars(function),
        _globals_used(function),
    ]


def _class_parts(kind: type) -> list[object]:
    members = {}
    for name, member in vars(kind).items():
        is_bookkeeping = name.startswith(("__", "_abc"))
        if not is_bookkeeping or isinstance(member, types.FunctionType):
            members[name] = member
    return [kind.__qualname__, kind.__bases__, members]


def _globals_used(function: types.FunctionType) -> dict[str, object]:
    """Return the globals that a function names, and what it names in the user's other modules."""
    names = _names_in(function.__code__)
    scope = function.__globals__
    used = {name: scope[name] for name in sorted(names & scope.keys())}
    modules = [value for value in used.values() if isinstance(value, types.ModuleType)]
    for module in modules:
        if not _installed_version(module.__name__):
            for name in sorted(names & vars(module).keys()):
                used[f"{module.__name__}.{name}"] = vars(module)[name]
    return used


def _names_in(code: types.CodeType) -> set[str]:
    """Return the global names and attributes that some code uses, in its inner functions too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_in(constant)
    return names


def _installed_version(module_name: str | None) -> str | None:
    """Return the version of an installed module's package, or None if the module is the user's."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return None
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    path = getattr(module, "__file__", None)
    is_installed = not path or path.startswith(_INSTALLED_PATHS) or "site-packages" in path
    if not is_installed and package.__name__ != "segdask":
        return None
    return str(getattr(package, "__version__", sys.version_info[:2]))
