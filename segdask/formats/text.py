"""Text files as people and spreadsheets save them: lists of classes, and tables."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO

from segdask.core.errors import LabelError, SegdaskError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES, MAX_TEXT_BYTES
from segdask.core.names import plain_name
from segdask.formats import files

_FORMULAS = tuple("=+-@\t\r")
_HEADER_WITHIN = 30  # lines from the top


@contextmanager
def open_text(url: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(files.open_binary(url), "utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise SegdaskError(
            f"{url}: this is not UTF-8 text. Save it again with the encoding UTF-8."
        ) from None


def read_text(url: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the whole of a file."""
    if files.size(url) > limit:
        raise SegdaskError(f"{url}: it is past the limit of {limit >> 20} MB for such a file.")
    with open_text(url) as file:
        text = file.read(min(limit, files.size(url)))
    if "\0" in text:
        raise SegdaskError(f"{url}: this is not UTF-8 text. Save it again with the encoding UTF-8.")
    return text


def read_classes(url: str) -> tuple[str, ...]:
    """Return the names in a `classes.txt`; a name's position is its value in masks."""
    names = [
        " ".join(line.split())
        for line in read_text(url, MAX_CLASSES_BYTES).rstrip(" \t\n\x1a\xa0").split("\n")
    ]
    if not any(names):
        raise LabelError(f"{url}: it lists no class. Write one class on each line.")
    if len(names) > MAX_CLASSES:
        raise LabelError(
            f"{url}: it has {len(names):,} lines, and masks can hold {MAX_CLASSES:,} classes."
        )
    seen: dict[str, int] = {}
    for line, name in enumerate(names, 1):
        if not name or name.startswith("#"):
            raise LabelError(
                f"{url}: line {line} is {'a comment' if name else 'empty'}, so the values of the classes below it "
                "are in doubt. Remove the line, or put a class's name on it."
            )
        if (first := seen.setdefault(plain_name(name), line)) != line:
            raise LabelError(f"{url}: lines {first} and {line} both name the class {name!r}.")
    return tuple(names)


def read_table(url: str, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its cells by column, whatever the separator, case or title."""
    with open_text(url) as file:
        header_line, delimiter, columns = _find_header(url, file, required)
        rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                line, cells = (
                    header_line + rows.line_num,
                    [_unguarded(cell.strip()) for cell in row],
                )
                if any(cells[len(columns) :]):
                    raise SegdaskError(
                        f"{url}: line {line} has more cells than the header. Put quotes around a cell that "
                        f"holds {delimiter!r}."
                    )
                if any(cells) and [cell.casefold() for cell in cells] != columns:
                    yield line, dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        except csv.Error as error:
            raise SegdaskError(f"{url}: line {header_line + rows.line_num}: {error}.") from None


def _find_header(url: str, file: IO[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(
        islice(iter(lambda: file.readline(2**16), ""), _HEADER_WITHIN), 1
    ):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [cell.strip().casefold() for cell in cells]
            if set(required) <= set(columns):
                return number, delimiter, columns
    raise SegdaskError(
        f"{url}: no line near the top is a header with the columns {', '.join(required)}."
    )


def safe_name(name: str) -> str:
    """Return someone's text as a relative path that stays in its folder."""
    return "/".join(
        step
        for step in name.replace("\\", "/").replace("\0", "").split("/")
        if step not in ("", ".", "..")
    )


def _unguarded(cell: str) -> str:
    """Undo what `format_table` does to text that looks like a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULAS) else cell


def format_lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode(errors="backslashreplace")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a CSV file in which a spreadsheet takes no text for a formula."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{c}" if isinstance(c, str) and c.startswith(_FORMULAS) else c for c in row
        )
    return file.getvalue().encode(errors="backslashreplace")
