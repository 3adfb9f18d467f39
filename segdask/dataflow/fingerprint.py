"""A digest of a user's function: of its code and of all that it reaches, so that an edit is never missed.

The user's own code is read as it is in memory, and objects as pickle would see them. A library, which is a package
from an index, is known by its files. Whatever cannot be read for certain gets a random digest, and is computed again.
"""

import builtins
import copyreg
import ctypes
import dis
import gc
import importlib
import importlib.util
import logging
import os
import re
import sys
import sysconfig
import threading
import types
import uuid
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, cached_property, partial, reduce
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, ParamSpec, TypeVar

import numpy as np

from segdask.core import plugins
from segdask.core.digests import code_version, digest, digest_of
from segdask.core.errors import SegdaskError
from segdask.core.settings import Settings
from segdask.dataflow.stamps import (
    Uncertain,
    file_stamp,
    package_places,
    site_of,
    site_stamps,
    source_stamp,
)

_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "DLLs"))
_SCALARS = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_CACHED_FUNCTION = type(cache(int))
_HEAP_TYPE = 1 << 9  # the flag of a class that is made at run time
# These find code by a name that is made at run time.
_LOADERS = (eval, exec, __import__, importlib.import_module, sys.modules)
_LOADING_NAMES = {
    "import_module",
    "exec_module",
    "run_module",
    "run_path",
    "__subclasses__",
    "__globals__",
    "f_globals",
}
_WRITING_NAMES = {"write_text", "write_bytes", "O_APPEND", "FileHandler"}
# What Python notes in a module or a class: where it lies, and what has been done with it so far.
_BOOKKEEPING = {
    *(
        "__builtins__",
        "__cached__",
        "__file__",
        "__loader__",
        "__path__",
        "__spec__",
        "__warningregistry__",
    ),
    *("__annotations__", "__firstlineno__", "__slotnames__", "_abc_impl"),
}

log = logging.getLogger("segdask")


def fingerprint(value: Any) -> str:
    """Return a digest that changes whenever the value's behaviour may have."""
    walk = _Walk()
    try:
        return digest_of(
            sys.version,
            code_version(),
            walk.describe(value),
            walk.libraries(),
            walk.files(),
            walk.variables(),
        )
    except Exception as error:  # objects raise what they like when they cannot be pickled
        log.info(
            f"Results will not be reused, since a change to the function could be missed: {error}."
        )
        return digest(uuid.uuid4().bytes)


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[
            int, tuple[int, Any]
        ] = {}  # holds each value, so that no other takes its id
        self.packages: dict[
            str, Path | None
        ] = {}  # those met, with the site folder of each that is a library
        self.strings: set[str] = set()
        self.writes = False

    def describe(self, value: Any) -> Any:
        """Return JSON values that stand for a value."""
        kind = type(value)
        if kind is str:
            self.strings.add(value)
        if kind in _SCALARS:
            return repr(value)
        if kind in (bytes, bytearray):
            return [kind.__name__, digest(value)]
        if kind is tuple:
            return ["tuple", *map(self.describe, value)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(map(self._describe_member, value))]
        if isinstance(value, np.dtype):
            return ["dtype", repr(value)]
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = (len(self.seen), value)
        return [kind.__name__, *map(self.describe, self._parts(value))]

    def libraries(self) -> list[str]:
        """Return the state of the libraries that were met, and of those that they require."""
        stamps: set[str] = set()
        for site in set(filter(None, self.packages.values())):
            stamps |= site_stamps(
                site, [name for name, home in self.packages.items() if home == site]
            )
        return sorted(stamps)

    def files(self) -> dict[str, str]:
        """Return the state of the files that were named, unless the code writes: its log would never be the same."""
        paths = [] if self.writes else filter(os.path.isfile, self.strings)
        return {path: file_stamp(path) for path in paths}

    def variables(self) -> dict[str, str]:
        """Return the environment variables that were named."""
        return {name: os.environ[name] for name in self.strings & os.environ.keys()}

    def _describe_member(self, value: Any) -> str:
        """A set's order differs between processes, so no member's description may depend on another's."""
        n_seen = len(self.seen)
        extractor = digest_of(self.describe(value))
        while len(self.seen) > n_seen:
            self.seen.popitem()
        return extractor

    def _parts(self, value: Any) -> list[Any]:
        """Return what a value's behaviour rests on."""
        kind = type(value)
        if any(value is loader for loader in _LOADERS) or isinstance(value, ctypes.CDLL):
            raise Uncertain("it finds code at run time")
        if kind is list:
            return value
        if kind in (dict, types.MappingProxyType):
            return list(value.items())
        if kind is np.ndarray and value.dtype.names:  # the padding between fields holds anything
            return [value.dtype, *(value[name] for name in value.dtype.names)]
        if kind is np.ndarray and not value.dtype.hasobject:
            return [
                value.dtype,
                value.shape,
                digest(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data),
            ]
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if kind is types.FunctionType:
            return self._function(value)
        if name := self._library_name(value):
            return [name]
        if isinstance(value, type):
            return self._class(value)
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [kind, value.fget, value.fset, value.fdel, getattr(value, "__dict__", None)]
        if kind is cached_property:
            return [value.func]
        if kind in (staticmethod, classmethod, _CACHED_FUNCTION):
            return [value.__wrapped__]
        if kind in _LOCKS:
            return []
        if kind in (TypeVar, ParamSpec):
            return [repr(value)]
        if kind in _DESCRIPTORS:
            return [value.__qualname__]
        if kind is np.vectorize:  # less its cache
            return [value.pyfunc, value.otypes, value.excluded, value.signature]
        if kind is np.ufunc and value.__name__.endswith(
            "(vectorized)"
        ):  # from `frompyfunc`, which hides the function
            return [
                value.nin,
                value.nout,
                value.identity,
                next(filter(callable, gc.get_referents(value))),
            ]
        if kind.__module__.startswith("numba.") and hasattr(
            value, "py_func"
        ):  # it pickles with a random name
            fixed = (
                None if getattr(value, "_can_compile", True) else repr(value.nopython_signatures)
            )
            return [
                kind,
                value.py_func,
                sorted(value.targetoptions.items()),
                repr(value.locals),
                fixed,
            ]
        return self._object(value)

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        reducer: Any = copyreg.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # pickled by name, as compiled functions are
            module = sys.modules.get(getattr(value, "__module__", ""))
            if not module or not _is_compiled(module):
                raise Uncertain(f"{reduced} cannot be read")
            return [reduced, module, getattr(value, "__self__", None)]
        items = [
            list(iterator or ()) for iterator in reduced[3:5]
        ]  # those of a list, and those of a dict
        parts = [kind, *reduced[:3], items, *reduced[5:]]
        if isinstance(value, set | frozenset):
            parts[2] = set(value)
        if not self._is_library(kind.__module__):  # its own way of pickling may leave something out
            parts.append(object.__getstate__(value))
        if isinstance(value, PurePath):
            parts.append(str(value))
        if isinstance(value, Settings) and value.__struct_config__.tag == "plugin":
            with suppress(SegdaskError):  # a fitted classifier does not need its plug-in
                parts.append(plugins.find(value.use))  # type: ignore[attr-defined]
        return parts

    def _module(self, module: types.ModuleType) -> list[Any]:
        if sys.modules.get(module.__name__) is module and self._is_library(module.__name__):
            return [module.__name__, self._patches(vars(module))]
        return [type(module), source_stamp(vars(module)), _members(module)]

    def _class(self, kind: type) -> list[Any]:
        module = sys.modules.get(kind.__module__)
        compiled = module if module and _is_compiled(module) else None
        members = dict(_members(kind))
        if is_dataclass(kind):  # its docstring is made from its defaults, addresses and all
            del members["__doc__"]
        return [kind.__qualname__, type(kind), kind.__bases__, members, compiled]

    def _function(self, function: types.FunctionType) -> list[Any]:
        held = [function.__defaults__, function.__kwdefaults__]
        home = function.__globals__.get("__name__", "")
        if home == "functools" and hasattr(
            function, "registry"
        ):  # `singledispatch`, less its cache
            return [function.registry]
        if self._is_library(home) and (name := self._library_name(function)):
            return [name, self._patches(function.__globals__)]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                held.append(cell.cell_contents)
        held.append(vars(function))
        if self._is_library(home) and function.__code__.co_filename != "<string>":
            return [home, function.__code__.co_qualname, function.__code__.co_code, *held]
        scope = function.__globals__
        return [function.__name__, source_stamp(scope), self._code(function.__code__, scope), *held]

    def _code(self, code: types.CodeType, scope: dict[str, Any]) -> tuple[Any, ...]:
        """Return the instructions, and the globals and the imports that they name."""
        names = set(code.co_names)
        if names & _LOADING_NAMES or names >= {"sys", "modules"}:
            raise Uncertain(f"{code.co_name} finds code at run time")
        self.writes |= bool(names & _WRITING_NAMES) or (
            "open" in names and any(map(_is_write_mode, code.co_consts))
        )
        constants = [
            self._code(c, scope) if isinstance(c, types.CodeType) else c for c in code.co_consts
        ]
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        reached = []
        for i, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                lookups = takewhile(
                    lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[i + 1 :]
                )
                value = scope.get(step.argval, getattr(builtins, step.argval, None))
                reached.append(
                    scope if value is globals else self._follow(value, [s.argval for s in lookups])
                )
            elif step.opname == "IMPORT_NAME":
                reached.append(
                    self._import(
                        "." * steps[i - 2].argval + step.argval, steps[i - 1].argval, scope
                    )
                )
        arguments = (
            code.co_argcount,
            code.co_posonlyargcount,
            code.co_kwonlyargcount,
            code.co_flags,
            code.co_varnames,
        )
        instructions = (code.co_code, code.co_exceptiontable, " ".join(code.co_names).encode())
        return (repr(arguments), instructions, constants, reached)

    def _follow(self, value: Any, attributes: list[str]) -> Any:
        """Return what `module.a.b` names, so that the rest of the module does not count."""
        stamps = []
        for attribute in attributes:
            if not isinstance(value, types.ModuleType) or not hasattr(value, attribute):
                break
            module = value
            value = getattr(module, attribute)
            if not self._is_library(module.__name__):
                stamps.append(source_stamp(vars(module)))
            elif not self._is_setting(
                value
            ):  # such as sys.stderr, or a method of NumPy's global generator
                return (module.__name__, attribute)
        return (value, *stamps)

    def _import(self, name: str, members: tuple[str, ...] | None, scope: dict[str, Any]) -> Any:
        name = importlib.util.resolve_name(name, scope.get("__package__"))
        if self._is_library(
            name
        ):  # left alone: it may be slow to import, or be meant for the workers
            return name
        module = __import__(name, fromlist=members or ())
        return (
            [self._follow(module, [member]) for member in members]
            if members
            else (module, sys.modules[name])
        )

    def _is_setting(self, value: Any) -> bool:
        """Tell whether a library's attribute is of a kind that a user may have changed."""
        plain = (
            *_SCALARS,
            tuple,
            list,
            dict,
            partial,
            type,
            types.FunctionType,
            types.ModuleType,
            np.ndarray,
        )
        return isinstance(value, plain) or not self._is_library(type(value).__module__)

    def _patches(self, scope: dict[str, Any]) -> dict[str, Any]:
        """Return the user's functions among a library's globals."""
        patches = {}
        for name, value in sorted(scope.items()):
            home = (
                value.__globals__.get("__name__", "") if type(value) is types.FunctionType else ""
            )
            if home in sys.modules and not self._is_library(home):
                patches[name] = value
        return patches

    def _library_name(self, value: Any) -> str | None:
        """Return the name by which a library knows a class, a function or a constant."""
        if (
            isinstance(value, type)
            and not value.__flags__ & _HEAP_TYPE
            and value.__module__ == "builtins"
        ):
            return value.__qualname__  # Python's own types, not all of which can be imported
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        homes = (
            ["numpy", "scipy.special"]
            if type(value) is np.ufunc
            else [getattr(value, "__module__", None)]
        )
        for home in homes:
            if (
                isinstance(name, str)
                and isinstance(home, str)
                and home in sys.modules
                and self._is_library(home)
            ):
                with suppress(AttributeError):
                    if reduce(getattr, name.split("."), sys.modules[home]) is value:
                        return f"{home}.{name}"
        return None

    def _is_library(self, module_name: str) -> bool:
        """Tell whether a module is Python's, ours or a library's. A library is noted."""
        package = module_name.partition(".")[0]
        if package == "segdask":
            return True
        places = package_places(package)
        if places is None:
            return False
        if package in sys.stdlib_module_names and all(
            place.startswith(_STANDARD_LIBRARY) for place in places
        ):
            return True
        if package not in self.packages:
            self.packages[package] = site_of(package, places)
        return self.packages[package] is not None


def _members(namespace: Any) -> list[tuple[str, Any]]:
    return sorted(item for item in vars(namespace).items() if item[0] not in _BOOKKEEPING)


def _is_write_mode(constant: Any) -> bool:
    return isinstance(constant, str) and bool(re.fullmatch(r"[aw][bt+]{0,2}", constant))


def _is_compiled(module: types.ModuleType) -> bool:
    return str(vars(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
