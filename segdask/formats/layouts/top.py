"""A glance at the top of a folder: enough to tell its format."""

from collections import Counter
from typing import NamedTuple

from segdask.formats import files

_MOST_KEPT = 200  # members of one kind
_FOLDER = "/"


class Top(NamedTuple):
    """Some of what lies at the top of a folder, by lower-case name."""

    url: str
    folders: dict[str, str]
    files: dict[str, str]
    counts: Counter[str]  # of all members, by suffix

    @classmethod
    def of(cls, url: str) -> "Top":
        top = cls(url, {}, {}, Counter())
        for name, is_folder, _ in files.listing(url, sizes=False):
            if name.startswith("."):
                continue
            kind = _FOLDER if is_folder else _suffix(name)
            top.counts[kind] += 1
            if top.counts[kind] <= _MOST_KEPT:
                (top.folders if is_folder else top.files)[name.lower()] = f"{url}/{name}"
        return top

    def ending(self, suffix: str) -> list[str]:
        """Return some of the files whose names end so."""
        return sorted(url for name, url in self.files.items() if name.endswith(suffix))

    def all_ending(self, suffix: str) -> list[str]:
        members = (
            item for item in files.listing(self.url, sizes=False) if not item.name.startswith(".")
        )
        return sorted(
            f"{self.url}/{item.name}" for item in members if item.name.lower().endswith(suffix)
        )

    def all_folders(self) -> list[str]:
        members = (
            item for item in files.listing(self.url, sizes=False) if not item.name.startswith(".")
        )
        return sorted(f"{self.url}/{item.name}" for item in members if item.is_folder)

    def find(self, *names: str) -> str | None:
        """Return the first of these files that is there."""
        for name in names:
            if name in self.files:
                return self.files[name]
            if self.counts[_suffix(name)] > _MOST_KEPT and files.exists(f"{self.url}/{name}"):
                return f"{self.url}/{name}"
        return None


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()
