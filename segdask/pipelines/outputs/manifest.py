"""An output's manifest: for each result that we wrote, which image and which model it was made from.

A task writes its own file of lines before it writes the results, so no result of ours is ever without its line.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import DamageError
from segdask.formats import files
from segdask.formats.dataset import to_bytes
from segdask.formats.locks import OUR_FOLDER


class Line(NamedTuple):
    name: str
    file: str  # its image's name with the suffix, if it has rows in a table that names it so
    image: str  # a digest of the image's file
    result: str  # a digest of the result's
    model: str
    source: int  # an index into the run's `sources`
    facts: dict[str, str]  # small parts of the result, such as its rows in tables


def line_of(history: Sequence[Line], result: str) -> Line | None:
    """Return the latest line of the result with this digest. A result with none has been changed by someone."""
    return next((line for line in reversed(history) if line.result == result), None)


def origin_of(history: Sequence[Line], result: str) -> Line | None:
    """Return a result's own line, or for a corrected result the line of the one that was corrected."""
    return line_of(history, result) or (history[-1] if history else None)


def write_lines(out: str, kind: str, generation: int, lines: Sequence[Line]) -> str | None:
    """Add lines to a manifest, and return the name of their file. Those of a later generation count as later."""
    if not lines:
        return None
    data = json.dumps(lines).encode()
    name = f"{generation:06}-{digest(data)}.json"
    files.write(f"{out}/{OUR_FOLDER}/{kind}/{name}", data)
    return name


class Manifest:
    """All the lines, in a temporary database."""

    def __init__(self, out: str, kind: str) -> None:
        self.out = out
        self.kind = kind
        self.folder = f"{out}/{OUR_FOLDER}/{kind}"
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE lines (name, line)")
        self.files = sorted(
            item.name for item in files.listing(self.folder) if item.name.endswith(".json")
        )
        for name in self.files:
            try:
                lines = [Line(*cells) for cells in json.loads(files.read(f"{self.folder}/{name}"))]
            except (ValueError, TypeError):
                raise DamageError(
                    f"{self.folder}/{name} is damaged. Delete it: the results that it speaks of are then kept."
                ) from None
            self.index.executemany(
                "INSERT INTO lines VALUES (?, ?)",
                ((to_bytes(x.name), json.dumps(x)) for x in lines),
            )
        self.index.execute("CREATE INDEX by_name ON lines (name)")

    def __bool__(self) -> bool:
        return bool(self.files)

    def history(self, name: str) -> list[Line]:
        """Return the lines of one name, the latest last."""
        rows = self.index.execute(
            "SELECT line FROM lines WHERE name = ? ORDER BY rowid", [to_bytes(name)]
        )
        return [Line(*json.loads(text)) for (text,) in rows]

    def histories(self, names: Iterable[str]) -> dict[str, list[Line]]:
        return {name: lines for name in names if (lines := self.history(name))} if self else {}

    def latest(self) -> Iterator[Line]:
        """Yield the latest line of each name."""
        rows = self.index.execute("SELECT line, max(rowid) FROM lines GROUP BY name")
        return (Line(*json.loads(text)) for text, _ in rows)

    def keep_only(self, names: Iterable[str]) -> None:
        """Remove these files' lines from the output, but for those of some names."""
        kept = write_lines(
            self.out, self.kind, 0, [line for name in names for line in self.history(name)]
        )
        for name in self.files:
            if name != kept:
                files.remove(f"{self.folder}/{name}")
