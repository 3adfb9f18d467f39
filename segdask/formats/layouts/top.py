"""A glance at the top of a folder: enough to tell its format."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from segdask.formats import files

_MAX_KEPT = 200  # folders, and files of each suffix; chosen by hand
_FOLDER = "/"  # stands for a suffix in `Top.counts`


class Top(NamedTuple):
    """Some of what lies at the top of a folder: URLs by lower-case name."""

    url: str
    folders: dict[str, str]
    files: dict[str, str]
    counts: Counter[str]  # of all members, by suffix

    @classmethod
    def of(cls, url: str) -> "Top":
        top = cls(url, {}, {}, Counter())
        for name, is_folder, _ in _visible(url):
            kind = _FOLDER if is_folder else _suffix(name)
            top.counts[kind] += 1
            if top.counts[kind] <= _MAX_KEPT:
                kept = top.folders if is_folder else top.files
                kept[name.lower()] = f"{url}/{name}"
        return top

    def ending(self, suffix: str) -> list[str]:
        """Return some of the files whose names end so."""
        return sorted(url for name, url in self.files.items() if name.endswith(suffix))

    def all_ending(self, suffix: str) -> list[str]:
        """Return all the files whose names end so, by listing the folder again."""
        names = (item.name for item in _visible(self.url))
        return sorted(f"{self.url}/{name}" for name in names if name.lower().endswith(suffix))

    def all_folders(self) -> list[str]:
        """Return all the subfolders, by listing the folder again."""
        return sorted(f"{self.url}/{item.name}" for item in _visible(self.url) if item.is_folder)

    def find(self, *names: str) -> str | None:
        """Return the first of these files that is there."""
        for name in names:
            if name in self.files:
                return self.files[name]
            if self.counts[_suffix(name)] > _MAX_KEPT and files.exists(f"{self.url}/{name}"):
                return f"{self.url}/{name}"
        return None


def _visible(url: str) -> Iterator[files.Listed]:
    return (item for item in files.listing(url, sizes=False) if not item.name.startswith("."))


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()
