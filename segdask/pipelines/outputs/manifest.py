"""An output's manifest: for each result that we wrote, which image and model it was made from.

A task writes its own file of lines before it writes the results, so no result of ours is ever
without its line.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import DamageError
from segdask.formats import files
from segdask.formats.locks import OUR_FOLDER
from segdask.store.disk_map import DiskMap


class Line(NamedTuple):
    """One result, as it was written. The lines of one name, the latest last, are its history."""

    name: str
    file: str  # its image's name with the suffix, if it has rows in a table that names it so
    image: str  # a digest of the image's file
    result: str  # a digest of the result's
    model: str
    source: int  # an index into the run's `sources`
    facts: dict[str, str]  # small parts of the result, such as its rows in tables


def line_of(history: Sequence[Line], result: str) -> Line | None:
    """Return the latest line of the result with this digest. If it has none, it was corrected."""
    for line in reversed(history):
        if line.result == result:
            return line
    return None


def origin_of(history: Sequence[Line], result: str) -> Line | None:
    """Return a result's own line, or for a corrected one the line of what was corrected."""
    if not history:
        return None
    return line_of(history, result) or history[-1]


def write_lines(out: str, kind: str, generation: int, lines: Sequence[Line]) -> str | None:
    """Add lines to a manifest, and return their file's name. A later generation counts as later."""
    if not lines:
        return None
    data = json.dumps(lines).encode()
    name = f"{generation:06}-{digest(data)}.json"
    files.write(f"{out}/{OUR_FOLDER}/{kind}/{name}", data)
    return name


class Manifest:
    """The lines that an output has for one kind of result, as they were when it was opened."""

    def __init__(self, out: str, kind: str) -> None:
        self.out = out
        self.kind = kind
        self.folder = f"{out}/{OUR_FOLDER}/{kind}"
        names = (item.name for item in files.listing(self.folder))
        self.files = sorted(name for name in names if name.endswith(".json"))
        items = ((line.name, line) for file in self.files for line in self._read(file))
        self._lines = DiskMap(items, _encode_line, _decode_line)

    def __bool__(self) -> bool:
        return bool(self.files)

    def history(self, name: str) -> list[Line]:
        """Return the lines of one name, the latest last."""
        return self._lines.get_all(name)

    def histories(self, names: Iterable[str]) -> dict[str, list[Line]]:
        """Return the histories of those of these names that have any."""
        if not self:
            return {}
        found = {name: self.history(name) for name in names}
        return {name: history for name, history in found.items() if history}

    def latest(self) -> Iterator[Line]:
        """Yield the latest line of each name."""
        return self._lines.latest_values()

    def keep_only(self, names: Iterable[str]) -> None:
        """Remove these files' lines from the output, but for those of some names."""
        lines = [line for name in names for line in self.history(name)]
        kept = write_lines(self.out, self.kind, 0, lines)
        for file in self.files:
            if file != kept:
                files.remove(f"{self.folder}/{file}")

    def _read(self, file: str) -> list[Line]:
        url = f"{self.folder}/{file}"
        try:
            return [Line(*cells) for cells in json.loads(files.read(url))]
        except (ValueError, TypeError):
            raise DamageError(
                f"{url} is damaged. Delete it: the results that it speaks of are then kept."
            ) from None


def _encode_line(line: Line) -> bytes:
    return json.dumps(line).encode()


def _decode_line(data: bytes) -> Line:
    return Line(*json.loads(data.decode()))
