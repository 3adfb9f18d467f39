"""Stamps of files, modules and installed libraries: short texts that change whenever those do."""

import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, NamedTuple

from segdask.core.digests import digest, digest_of

# A larger file is known by its size and date, and not by its contents; chosen by hand.
_MAX_HASHED_BYTES = 2**26
_TWO_TICKS = 0.02  # in seconds, of the clock by which Linux dates a process

Namespace = dict[str, Any]  # a module's globals


class Uncertain(Exception):
    """The same digest might stand for other behaviour."""


def source_stamp(namespace: Namespace) -> str | None:
    """Return what the file of a user's module adds to the module in memory, if anything."""
    path = namespace.get("__file__")
    if not path or namespace.get("__name__") == "__main__" or not os.path.isfile(path):
        return None
    is_edited = os.path.getmtime(path) > _process_start()
    is_compiled = path.endswith(tuple(EXTENSION_SUFFIXES))
    if is_edited and is_compiled:
        raise Uncertain(f"{path} has changed since Python started")
    # Compiled code cannot be read in memory, and a worker would import the edited file.
    return file_stamp(path) if is_edited or is_compiled else None


def file_stamp(path: str) -> str:
    status = os.stat(path)
    if status.st_size > _MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}"
    return digest(Path(path).read_bytes())


@cache
def _process_start() -> float:
    """Return a time before which this process cannot have imported anything."""
    import psutil

    start = psutil.Process().create_time()
    if sys.platform == "linux":
        # There psutil counts from a time of booting that is rounded to seconds.
        exact_boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        start += exact_boot_time - psutil.boot_time()
    return start + _TWO_TICKS


def package_places(package: str) -> list[str] | None:
    """Return a package's folders, or a module's file, without importing it.

    The list is empty for a built-in module. None stands for one that cannot be found by its name.
    """
    if package in ("", "__main__"):
        return None
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package)
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec.has_location and spec.origin else []


class _Distribution(NamedTuple):
    stamp: str
    installed_at: float
    packages: frozenset[str]  # none if it was installed from the user's folder or repository
    requires: list[str]


def site_of(package: str, places: list[str]) -> Path | None:
    """Return the folder in which a library is installed; nothing for a package of the user's."""
    sites = {Path(place).parent for place in places}
    if len(sites) != 1:
        return None
    site = sites.pop()
    if site.name not in ("site-packages", "dist-packages"):
        return None
    distributions = _distributions(site).values()
    return site if any(package in one.packages for one in distributions) else None


def site_stamps(site: Path, packages: list[str]) -> set[str]:
    """Return the stamps of all that is installed in a folder, and of some packages' files."""
    distributions = _distributions(site)
    # Libraries import more than they declare, so whatever is installed beside them counts.
    stamps = {one.stamp for one in distributions.values()}
    if any(one.installed_at > _process_start() for one in distributions.values()):
        stamps.add(str(_process_start()))  # this process may hold what was there before
    needed = _with_requirements(packages, distributions)
    for entry in os.scandir(site):
        if entry.name.partition(".")[0] in needed and not entry.name.endswith("-info"):
            stamps.add(digest_of(entry.name, sorted(_sizes_and_dates(entry))))
    return stamps


def _with_requirements(packages: list[str], distributions: dict[str, _Distribution]) -> set[str]:
    """Return the packages of the distributions that have these, and of all that they require."""
    pending = [name for name, one in distributions.items() if one.packages.intersection(packages)]
    reached = set()
    while pending:
        name = pending.pop()
        if name in distributions and name not in reached:
            reached.add(name)
            pending += distributions[name].requires
    return {package for name in reached for package in distributions[name].packages}


def _sizes_and_dates(entry: os.DirEntry[str]) -> Iterator[tuple[str, int, int]]:
    if not entry.is_dir():
        status = entry.stat()
        if status.st_mtime > _process_start():
            raise Uncertain(f"{entry.path} has changed since Python started")
        yield entry.name, status.st_size, status.st_mtime_ns
    elif entry.name not in ("__pycache__", "tests"):
        for inner in os.scandir(entry):
            yield from _sizes_and_dates(inner)


def _distributions(site: Path) -> dict[str, _Distribution]:
    return _read_site(site, site.stat().st_mtime_ns)


@lru_cache(8)
def _read_site(site: Path, changed_at: int) -> dict[str, _Distribution]:
    """Return a folder's distributions by name. `changed_at` serves only as the cache's key.

    `importlib.metadata` takes ten times as long.
    """
    distributions = {}
    for folder in site.glob("*-info"):
        name = folder.name.partition("-")[0]
        distributions[_normalised(name)] = _read_distribution(folder)
    return distributions


def _read_distribution(folder: Path) -> _Distribution:
    def read(name: str) -> str:
        path = folder / name
        return path.read_text("utf-8", "replace") if path.is_file() else ""

    # Each line of RECORD starts with the path of an installed file.
    top_names = re.findall(r"\n(\w+)[/.]", "\n" + read("RECORD")) or read("top_level.txt").split()
    packages = frozenset(top_names) - {"__pycache__"}
    # Conda's packages were installed from a folder too, when they were built.
    is_from_source = re.search(r'"(dir|vcs)_info"', read("direct_url.json"))
    if is_from_source and "conda" not in read("INSTALLER"):
        packages = frozenset()
    requires = re.findall(r"\nRequires-Dist: ([\w.-]+)(?!.*extra ==)", read("METADATA"))
    status = folder.stat()
    return _Distribution(
        stamp=f"{folder.name} {status.st_mtime_ns}",
        installed_at=status.st_mtime,
        packages=packages,
        requires=[_normalised(name) for name in requires],
    )


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
