"""A digest of a user's function: of its code and all that it reaches, so that no edit is missed.

The user's own code is read as it is in memory, and objects as pickle would see them. A library,
which is a package from an index, is known by its files. Whatever cannot be read for certain gets a
random digest, and so is computed again.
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
from segdask.core.digests import digest, digest_of, package_version
from segdask.core.errors import SegdaskError
from segdask.core.settings import Settings
from segdask.dataflow.keys.stamps import (
    Namespace,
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
_HEAP_TYPE = 1 << 9  # CPython's Py_TPFLAGS_HEAPTYPE, the flag of a class that is made at run time
# The kinds of value that a user may have put in the place of a library's attribute.
_PLAIN_DATA = (*_SCALARS, tuple, list, dict, np.ndarray)
_PLAIN_CODE = (partial, type, types.FunctionType, types.ModuleType)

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
# What Python records in a module or a class: where it lies, and what has been done with it so far.
_BOOKKEEPING = {
    "__annotations__",
    "__builtins__",
    "__cached__",
    "__file__",
    "__firstlineno__",
    "__loader__",
    "__path__",
    "__slotnames__",
    "__spec__",
    "__warningregistry__",
    "_abc_impl",
}
# Instructions of CPython's bytecode.
_LOAD_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_LOAD_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")

log = logging.getLogger("segdask")


def fingerprint(value: object) -> str:
    """Return a digest that changes whenever the value's behaviour may have."""
    walk = _Walk()
    try:
        description = walk.describe(value)
        surroundings = (walk.libraries(), walk.files(), walk.variables())
        return digest_of(sys.version, package_version(), description, *surroundings)
    except Exception as error:  # objects raise what they like when they cannot be pickled
        log.info(
            f"Results will not be reused, since a change to the function could be missed: {error}."
        )
        return digest(uuid.uuid4().bytes)


def state_digest(value: object) -> str:
    """Return a fingerprint that leaves out the libraries' files, which are dated by each machine.

    It tells whether the user's code has changed on its way to another time or process.
    """
    walk = _Walk()
    try:
        return digest_of(walk.describe(value), walk.files(), walk.variables())
    except Exception:  # as in `fingerprint`
        return digest(uuid.uuid4().bytes)


class _Walk:
    """A depth-first walk over all that a value refers to.

    `describe` takes a value apart with `_parts`, and describes each part in turn. On the way it
    collects the libraries, files and environment variables that the value may depend on.
    """

    def __init__(self) -> None:
        # By id, each value's number and the value itself, which is held so that the id stays its.
        self.seen: dict[int, tuple[int, object]] = {}
        # The packages met, with the site folder of each that is a library.
        self.packages: dict[str, Path | None] = {}
        # Any of these may name a file or an environment variable.
        self.strings: set[str] = set()
        self.writes_files = False

    def describe(self, value: Any) -> object:
        """Return JSON values that stand for a value. One that was met before is just its number."""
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
            number, _ = self.seen[id(value)]
            return number
        self.seen[id(value)] = (len(self.seen), value)
        return [kind.__name__, *map(self.describe, self._parts(value))]

    def libraries(self) -> list[str]:
        """Return the state of the libraries that were met, and of those that they require."""
        stamps: set[str] = set()
        for site in set(filter(None, self.packages.values())):
            packages = [package for package, home in self.packages.items() if home == site]
            stamps |= site_stamps(site, packages)
        return sorted(stamps)

    def files(self) -> dict[str, str]:
        """Return the state of the files that were named."""
        if self.writes_files:  # its own log would never be the same twice
            return {}
        return {path: file_stamp(path) for path in self.strings if os.path.isfile(path)}

    def variables(self) -> dict[str, str]:
        """Return the environment variables that were named."""
        return {name: os.environ[name] for name in self.strings & os.environ.keys()}

    def _describe_member(self, value: object) -> str:
        """A set's order differs between processes, so what one member has seen is forgotten."""
        n_seen = len(self.seen)
        description = digest_of(self.describe(value))
        while len(self.seen) > n_seen:
            self.seen.popitem()
        return description

    # The parts of each kind of value

    def _parts(self, value: Any) -> list[object]:
        """Return what a value's behaviour rests on."""
        kind = type(value)
        if any(value is loader for loader in _LOADERS) or isinstance(value, ctypes.CDLL):
            raise Uncertain("it finds code at run time")
        if kind is list:
            return value
        if kind in (dict, types.MappingProxyType):
            return list(value.items())
        if kind is np.ndarray and (value.dtype.names or not value.dtype.hasobject):
            return _array_parts(value)
        if isinstance(value, types.ModuleType):
            return self._module_parts(value)
        if kind is types.FunctionType:
            return self._function_parts(value)
        name = self._library_name(value)
        if name:
            return [name]
        if isinstance(value, type):
            return _class_parts(value)
        parts = _unpicklable_parts(value)
        return self._pickled_parts(value) if parts is None else parts

    def _pickled_parts(self, value: Any) -> list[object]:
        kind = type(value)
        reducer = copyreg.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # pickled by name, as compiled functions are
            module = _compiled_module(getattr(value, "__module__", ""))
            if module is None:
                raise Uncertain(f"{reduced} cannot be read")
            return [reduced, module, getattr(value, "__self__", None)]
        # Pickle's tuple is a constructor, its arguments, and then if need be a state, iterators
        # over the items of a list and of a dict, and a function that sets the state.
        constructor, arguments = reduced[:2]
        if isinstance(value, set | frozenset):  # its argument is a list, in any order
            arguments = set(value)
        items = [list(iterator or ()) for iterator in reduced[3:5]]
        parts = [kind, constructor, arguments, *reduced[2:3], items, *reduced[5:]]
        if not self._is_library(kind.__module__):  # its own way of pickling may leave something out
            parts.append(object.__getstate__(value))
        if isinstance(value, PurePath):
            parts.append(str(value))
        if isinstance(value, Settings) and value.__struct_config__.tag == "plugin":
            with suppress(SegdaskError):  # a fitted classifier does not need its plug-in
                parts.append(plugins.find(value.use))  # type: ignore[attr-defined]
        return parts

    def _module_parts(self, module: types.ModuleType) -> list[object]:
        if sys.modules.get(module.__name__) is module and self._is_library(module.__name__):
            return [module.__name__, self._monkey_patches(vars(module))]
        return [type(module), source_stamp(vars(module)), _members(module)]

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        code = function.__code__
        namespace = function.__globals__
        home = namespace.get("__name__", "")
        if home == "functools" and hasattr(function, "registry"):
            return [function.registry]  # `singledispatch`, less its cache
        in_library = self._is_library(home)
        name = self._library_name(function) if in_library else None
        if name:
            return [name, self._monkey_patches(namespace)]
        held = _held_values(function)
        # A library's closure is known by its place, unless its code was generated.
        if in_library and code.co_filename != "<string>":
            return [home, code.co_qualname, code.co_code, *held]
        stamp = source_stamp(namespace)
        return [function.__name__, stamp, self._code_parts(code, namespace), *held]

    # What code refers to

    def _code_parts(self, code: types.CodeType, namespace: Namespace) -> tuple[object, ...]:
        """Return the instructions, and the globals and the imports that they name."""
        names = set(code.co_names)
        if names & _LOADING_NAMES or names >= {"sys", "modules"}:
            raise Uncertain(f"{code.co_name} finds code at run time")
        if _writes_files(code):
            self.writes_files = True
        signature = (
            code.co_argcount,
            code.co_posonlyargcount,
            code.co_kwonlyargcount,
            code.co_flags,
            code.co_varnames,
        )
        # As bytes, the names are not taken for those of files.
        instructions = (code.co_code, code.co_exceptiontable, " ".join(code.co_names).encode())
        constants = []
        for constant in code.co_consts:
            is_nested_code = isinstance(constant, types.CodeType)
            constants.append(self._code_parts(constant, namespace) if is_nested_code else constant)
        return (repr(signature), instructions, constants, self._references(code, namespace))

    def _references(self, code: types.CodeType, namespace: Namespace) -> list[object]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        references = []
        for i, step in enumerate(steps):
            if step.opname in _LOAD_GLOBAL:
                value = namespace.get(step.argval, getattr(builtins, step.argval, None))
                lookups = takewhile(lambda later: later.opname in _LOAD_ATTRIBUTE, steps[i + 1 :])
                attributes = [lookup.argval for lookup in lookups]
                reached = namespace if value is globals else self._follow(value, attributes)
                references.append(reached)
            elif step.opname == "IMPORT_NAME":
                # The two steps before it load the number of leading dots, and the members.
                name = "." * steps[i - 2].argval + step.argval
                members = steps[i - 1].argval
                references.append(self._import(name, members, namespace))
        return references

    def _follow(self, value: object, attributes: list[str]) -> object:
        """Return what `module.a.b` names, so that the rest of the module does not count."""
        stamps = []
        for attribute in attributes:
            if not isinstance(value, types.ModuleType) or not hasattr(value, attribute):
                break
            module = value
            value = getattr(module, attribute)
            if not self._is_library(module.__name__):
                stamps.append(source_stamp(vars(module)))
            elif not self._may_be_the_users(value):
                # It is such as sys.stderr, or a method of NumPy's global generator.
                return (module.__name__, attribute)
        return (value, *stamps)

    def _import(self, name: str, members: tuple[str, ...] | None, namespace: Namespace) -> object:
        name = importlib.util.resolve_name(name, namespace.get("__package__"))
        if self._is_library(name):
            # It is not imported: that may be slow, or be meant for the workers.
            return name
        module = __import__(name, fromlist=members or ())
        if members:
            return [self._follow(module, [member]) for member in members]
        return (module, sys.modules[name])

    # Telling libraries from the user's code

    def _may_be_the_users(self, value: object) -> bool:
        """Tell whether a library's attribute is of a kind that a user may have changed."""
        if isinstance(value, _PLAIN_DATA + _PLAIN_CODE):
            return True
        return not self._is_library(type(value).__module__)

    def _monkey_patches(self, namespace: Namespace) -> Namespace:
        """Return the user's functions among a library's globals."""
        patches = {}
        for name, value in sorted(namespace.items()):
            if type(value) is types.FunctionType:
                home = value.__globals__.get("__name__", "")
                if home in sys.modules and not self._is_library(home):
                    patches[name] = value
        return patches

    def _library_name(self, value: object) -> str | None:
        """Return the name by which a library knows a class, a function or a constant."""
        if isinstance(value, type) and _is_pythons_own(value):
            return value.__qualname__  # not all of those can be imported
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        if not isinstance(name, str):
            return None
        # A ufunc may not know its module.
        is_ufunc = type(value) is np.ufunc
        homes = ["numpy", "scipy.special"] if is_ufunc else [getattr(value, "__module__", None)]
        for home in homes:
            if isinstance(home, str) and home in sys.modules and self._is_library(home):
                with suppress(AttributeError):
                    if reduce(getattr, name.split("."), sys.modules[home]) is value:
                        return f"{home}.{name}"
        return None

    def _is_library(self, module_name: str) -> bool:
        """Tell whether a module is Python's, ours or a library's. A library is remembered."""
        package = module_name.partition(".")[0]
        if package == "segdask":
            return True
        places = package_places(package)
        if places is None:
            return False
        lies_in_python = all(place.startswith(_STANDARD_LIBRARY) for place in places)
        if package in sys.stdlib_module_names and lies_in_python:
            return True
        if package not in self.packages:
            self.packages[package] = site_of(package, places)
        return self.packages[package] is not None


def _array_parts(array: np.ndarray) -> list[object]:
    if array.dtype.names:  # field by field, since the padding between them holds anything
        return [array.dtype, *(array[name] for name in array.dtype.names)]
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return [array.dtype, array.shape, digest(data)]


def _class_parts(kind: type) -> list[object]:
    members = dict(_members(kind))
    if is_dataclass(kind):  # its docstring is made from its defaults, addresses and all
        del members["__doc__"]
    compiled_module = _compiled_module(kind.__module__)
    return [kind.__qualname__, type(kind), kind.__bases__, members, compiled_module]


def _unpicklable_parts(value: Any) -> list[object] | None:
    """Return the parts of a value that pickle refuses, or sees differently from run to run."""
    kind = type(value)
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
    if kind is np.ufunc and value.__name__.endswith("(vectorized)"):
        # It comes from `frompyfunc`, and only the garbage collector sees the function inside.
        function = next(filter(callable, gc.get_referents(value)))
        return [value.nin, value.nout, value.identity, function]
    if kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
        # It pickles with a random name. Its signatures grow with use, unless they were fixed.
        are_fixed = not getattr(value, "_can_compile", True)
        signatures = repr(value.nopython_signatures) if are_fixed else None
        options = sorted(value.targetoptions.items())
        return [kind, value.py_func, options, repr(value.locals), signatures]
    return None


def _held_values(function: types.FunctionType) -> list[object]:
    """Return a function's defaults, the values in its closure, and its attributes."""
    held: list[object] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is still empty
            held.append(cell.cell_contents)
    held.append(vars(function))
    return held


def _members(owner: type | types.ModuleType) -> list[tuple[str, object]]:
    return sorted((name, value) for name, value in vars(owner).items() if name not in _BOOKKEEPING)


def _writes_files(code: types.CodeType) -> bool:
    if _WRITING_NAMES.intersection(code.co_names):
        return True
    return "open" in code.co_names and any(map(_is_write_mode, code.co_consts))


def _is_write_mode(constant: object) -> bool:
    return isinstance(constant, str) and bool(re.fullmatch(r"[aw][bt+]{0,2}", constant))


def _is_pythons_own(kind: type) -> bool:
    return kind.__module__ == "builtins" and not kind.__flags__ & _HEAP_TYPE


def _compiled_module(name: str) -> types.ModuleType | None:
    """Return the module of that name, if it has been imported from machine code."""
    module = sys.modules.get(name)
    if module and str(vars(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)):
        return module
    return None
