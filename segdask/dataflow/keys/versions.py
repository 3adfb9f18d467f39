"""The key of a stored result: its step's name, the code and libraries behind it, and its settings.

Nobody raises a version by hand. A module's version is a digest of its own file, of every module of
ours that it imports, directly or not, and of the versions of the libraries that those name.
"""

import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from segdask.core.digests import digest, digest_of

_ROOT = Path(__file__).parents[3]

# The dataflow decides where and when a result is computed, and never what it is.
_IRRELEVANT = "segdask.dataflow"

# The libraries that can change a result: the name in the code, then its distributions' names.
LIBRARIES = {
    "PIL": ("pillow",),
    "faiss": ("faiss-cpu",),
    "laspy": ("laspy",),
    "lightgbm": ("lightgbm",),
    "maxflow": ("PyMaxflow",),
    "numba": ("numba", "llvmlite"),
    "numpy": ("numpy",),
    "onnx": ("onnx",),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
    "plyfile": ("plyfile",),
    "scipy": ("scipy",),
    "simplejpeg": ("simplejpeg",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "skops": ("skops",),
}

# Parsing a hundred modules would add a third of a second to each command, so patterns find these.
_OUR_IMPORT = re.compile(r"from (segdask[\w.]*) import (\([^)]*\)|.*)")
_OTHER_IMPORT = re.compile(r'(?:import |from |require\(")(\w+)')


class _Module(NamedTuple):
    digest: str
    imports: set[str]  # of ours
    libraries: set[str]


def make_key(name: str, module: str, *settings: object) -> str:
    """Return the key of what the code in `module` computes under these settings, which are JSON."""
    return f"{name}-{digest_of(module_version(module), *settings)}"


@cache
def module_version(module: str) -> str:
    modules = modules_behind(module)
    code = [_read(name).digest for name in modules]
    libraries = sorted({library for name in modules for library in _read(name).libraries})
    return digest_of(code, [_library_version(library) for library in libraries])


def modules_behind(module: str) -> list[str]:
    """Return a module of ours, and all of ours that it imports, directly or not."""
    found = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            waiting += _read(name).imports
    return sorted(found)


@cache
def _read(module: str) -> _Module:
    path = _path_of(module)
    assert path is not None
    source = path.read_text("utf-8")
    names = set()
    for package, members in _OUR_IMPORT.findall(source):
        names.add(package)
        names.update(f"{package}.{member}" for member in re.findall(r"\w+", members))
    imports = {name for name in names if _is_relevant(name)}
    libraries = LIBRARIES.keys() & _OTHER_IMPORT.findall(source)
    # Learned weights count as part of the modules that name their files' type.
    weights = _weights_digest() if ".npz" in source else ""
    return _Module(digest((source + weights).encode()), imports, libraries)


def _is_relevant(name: str) -> bool:
    # The package's own module only lists the public names, and so would bring in everything.
    return name != "segdask" and not name.startswith(_IRRELEVANT) and _path_of(name) is not None


@cache
def _path_of(module: str) -> Path | None:
    """Return a module's file, or None if the name is a class's, a function's or a constant's."""
    if not module.islower():
        return None
    place = _ROOT.joinpath(*module.split("."))
    for path in (place.with_suffix(".py"), place / "__init__.py"):
        if path.is_file():
            return path
    return None


@cache
def _weights_digest() -> str:
    paths = sorted((_ROOT / "segdask").rglob("*.npz"))
    return digest(b"".join(path.read_bytes() for path in paths))


@cache
def _library_version(library: str) -> list[str]:
    versions = []
    for distribution in LIBRARIES[library]:
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(distribution))
    return versions
