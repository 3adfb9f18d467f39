"""A mapping that spills to a temporary file, so that a value for every image costs no memory."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from segdask.formats.dataset import to_bytes, to_text

Value = TypeVar("Value")


class DiskMap(Generic[Value]):
    """Values by name. A name keeps every value that it is given, and the latest one counts.

    Names are sorted by their bytes, and need not be valid text.
    """

    def __init__(
        self,
        items: Iterable[tuple[str, Value]],
        encode: Callable[[Value], bytes],
        decode: Callable[[bytes], Value],
    ) -> None:
        self._encode = encode
        self._decode = decode
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE items (name, value)")
        rows = ((to_bytes(name), encode(value)) for name, value in items)
        self._database.executemany("INSERT INTO items VALUES (?, ?)", rows)
        # An index is built faster at the end than row by row.
        self._database.execute("CREATE INDEX by_name ON items (name)")

    def add_if_new(self, name: str, value: Value) -> bool:
        """Give a name a value unless it has one, and tell whether it was new."""
        query = """
            INSERT INTO items SELECT :name, :value
            WHERE NOT EXISTS (SELECT 1 FROM items WHERE name = :name)
        """
        row = {"name": to_bytes(name), "value": self._encode(value)}
        return self._database.execute(query, row).rowcount > 0

    def get(self, name: str) -> Value | None:
        """Return a name's latest value, if it has any."""
        query = "SELECT value FROM items WHERE name = ? ORDER BY rowid DESC LIMIT 1"
        found = self._database.execute(query, [to_bytes(name)]).fetchone()
        return self._decode(found[0]) if found else None

    def get_all(self, name: str) -> list[Value]:
        """Return all of a name's values, the latest last."""
        query = "SELECT value FROM items WHERE name = ? ORDER BY rowid"
        return [self._decode(data) for (data,) in self._database.execute(query, [to_bytes(name)])]

    def names(self) -> Iterator[str]:
        """Yield each name once, in order."""
        query = "SELECT DISTINCT name FROM items ORDER BY name"
        return (to_text(name) for (name,) in self._database.execute(query))

    def latest_values(self) -> Iterator[Value]:
        """Yield each name's latest value, in the order of the names."""
        # Beside `max`, SQLite takes a plain column from the row that has the maximum.
        query = "SELECT value, max(rowid) FROM items GROUP BY name ORDER BY name"
        return (self._decode(data) for data, _ in self._database.execute(query))

    def all_items(
        self, rank: Callable[[Value], float] | None = None
    ) -> Iterator[tuple[str, Value]]:
        """Yield every value after its name, sorted by `rank` if that is given, and then by name."""
        order = "name, rowid"
        if rank:
            self._database.create_function("rank_of", 1, lambda data: rank(self._decode(data)))
            order = f"rank_of(value), {order}"
        for name, data in self._database.execute(f"SELECT name, value FROM items ORDER BY {order}"):
            yield to_text(name), self._decode(data)


def text_map(items: Iterable[tuple[str, str]] = ()) -> DiskMap[str]:
    """Return a mapping whose values are text."""
    return DiskMap(items, to_bytes, to_text)
