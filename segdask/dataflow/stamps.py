"""Stamps of files, source modules and installed libraries: short texts that change whenever those do."""

import importlib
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

_MOST_BYTES = (
    2**26
)  # of a file that is known by its contents; a larger one is known by its size and date


class Uncertain(Exception):
    """The same digest might stand for other behaviour."""


def source_stamp(scope: dict[str, Any]) -> str | None:
    """Return what the file of a user's module adds to the module in memory."""
    path = scope.get("__file__")
    if not path or scope.get("__name__") == "__main__" or not os.path.isfile(path):
        return None
    edited = os.path.getmtime(path) > _process_start()
    compiled = path.endswith(tuple(EXTENSION_SUFFIXES))
    if edited and compiled:
        raise Uncertain(f"{path} has changed since Python started")
    return file_stamp(path) if edited or compiled else None  # a worker would import the edited file


def file_stamp(path: str) -> str:
    status = os.stat(path)
    return (
        digest(Path(path).read_bytes())
        if status.st_size <= _MOST_BYTES
        else f"{status.st_size} {status.st_mtime_ns}"
    )


@cache
def _process_start() -> float:
    """Return a time before which this process cannot have imported anything."""
    import psutil

    start = psutil.Process().create_time()
    if sys.platform == "linux":  # there it counts from a time of booting that is rounded to seconds
        start += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return start + 0.02  # two ticks of the clock that counts it


def package_places(package: str) -> list[str] | None:
    """Return a package's folders or a module's file; none if it is built in, and nothing if it has no origin."""
    if package in ("", "__main__"):
        return None
    spec = (
        getattr(sys.modules[package], "__spec__", None)
        if package in sys.modules
        else importlib.util.find_spec(package)
    )
    if spec is None:
        return None
    return list(
        spec.submodule_search_locations
        or ([spec.origin] if spec.has_location and spec.origin else [])
    )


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
    return (
        site if any(package in found.packages for found in _distributions(site).values()) else None
    )


def site_stamps(site: Path, packages: list[str]) -> set[str]:
    distributions = _distributions(site)
    # Libraries import more than they declare, so whatever is installed beside them counts.
    stamps = {found.stamp for found in distributions.values()}
    if any(found.installed_at > _process_start() for found in distributions.values()):
        stamps.add(str(_process_start()))  # this process may hold what was there before
    names = [name for name, found in distributions.items() if found.packages.intersection(packages)]
    for name in names:
        names += [
            other
            for other in distributions[name].requires
            if other in distributions and other not in names
        ]
    wanted = {package for name in names for package in distributions[name].packages}
    for entry in os.scandir(site):
        if entry.name.partition(".")[0] in wanted and not entry.name.endswith("-info"):
            stamps.add(digest_of(entry.name, sorted(_sizes_and_dates(entry))))
    return stamps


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
    """`importlib.metadata` takes ten times as long."""
    return {
        _normalised(folder.name.partition("-")[0]): _read_distribution(folder)
        for folder in site.glob("*-info")
    }


def _read_distribution(folder: Path) -> _Distribution:
    def read(name: str) -> str:
        return (folder / name).read_text("utf-8", "replace") if (folder / name).is_file() else ""

    paths = re.findall(r"\n(\w+)[/.]", "\n" + read("RECORD"))
    packages = frozenset(paths or read("top_level.txt").split()) - {"__pycache__"}
    is_own = re.search(r'"(dir|vcs)_info"', read("direct_url.json")) and "conda" not in read(
        "INSTALLER"
    )
    requires = re.findall(r"\nRequires-Dist: ([\w.-]+)(?!.*extra ==)", read("METADATA"))
    status = folder.stat()
    stamp = f"{folder.name} {status.st_mtime_ns}"
    return _Distribution(
        stamp,
        status.st_mtime,
        frozenset() if is_own else packages,
        list(map(_normalised, requires)),
    )


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
