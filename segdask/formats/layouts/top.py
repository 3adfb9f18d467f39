"""The top of a folder, listed once: enough to tell its format, and to start a walk from."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from segdask.formats import files
from segdask.formats.files import Listed

_MAX_KEPT = 200  # folders, and files of each suffix; chosen by hand
_PAGE_SIZE = 10_000  # members in one row of `Top.pages`; chosen by hand
_FOLDER = "/"  # stands for a suffix in `Top.counts`


class Top(NamedTuple):
    """Some of what lies at the top of a folder: URLs by lower-case name."""

    url: str
    folders: dict[str, str]
    files: dict[str, str]
    counts: Counter[str]  # of all members, by suffix
    pages: sqlite3.Connection  # all members, in a temporary database, so as to cost no memory

    @classmethod
    def of(cls, url: str) -> "Top":
        top = cls(url, {}, {}, Counter(), sqlite3.connect("", check_same_thread=False))
        top.pages.execute("CREATE TABLE pages (members)")
        listing = files.listing(url, sizes=False)
        visible = (item for item in listing if not item.name.startswith("."))
        while page := list(islice(visible, _PAGE_SIZE)):
            top.pages.execute("INSERT INTO pages VALUES (?)", [json.dumps(page)])
            for name, is_folder, _ in page:
                kind = _FOLDER if is_folder else _suffix(name)
                top.counts[kind] += 1
                if top.counts[kind] <= _MAX_KEPT:
                    kept = top.folders if is_folder else top.files
                    kept[name.lower()] = f"{url}/{name}"
        return top

    def listing(self) -> Iterator[Listed]:
        """Yield what `files.listing` does, less the hidden members."""
        if files.is_remote(self.url):  # a server tells the sizes unasked
            return self._members()
        return (
            Listed(name, is_folder, _size(f"{self.url}/{name}"))
            for name, is_folder, _ in self._members()
        )

    def ending(self, suffix: str) -> list[str]:
        """Return some of the files whose names end so."""
        return sorted(url for name, url in self.files.items() if name.endswith(suffix))

    def all_ending(self, suffix: str) -> list[str]:
        """Return all the files whose names end so."""
        names = (item.name for item in self._members())
        return sorted(f"{self.url}/{name}" for name in names if name.lower().endswith(suffix))

    def all_folders(self) -> list[str]:
        """Return all the subfolders."""
        return sorted(f"{self.url}/{item.name}" for item in self._members() if item.is_folder)

    def find(self, *names: str) -> str | None:
        """Return the first of these files that is there."""
        for name in names:
            if name in self.files:
                return self.files[name]
            if self.counts[_suffix(name)] > _MAX_KEPT and files.exists(f"{self.url}/{name}"):
                return f"{self.url}/{name}"
        return None

    def _members(self) -> Iterator[Listed]:
        for (page,) in self.pages.execute("SELECT members FROM pages ORDER BY rowid"):
            yield from map(Listed._make, json.loads(page))


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:  # a broken link: reading it will tell the user
        return 0


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()
