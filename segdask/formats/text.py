"""Text files as people and spreadsheets save them: lists of classes, and tables."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

from segdask.core.errors import LabelError, SegdaskError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES, MAX_TEXT_BYTES
from segdask.core.names import plain_name
from segdask.formats import files

# White space, DOS's end-of-file mark and the no-break space: editors leave them at the ends.
PADDING = " \t\n\x1a\xa0"
NOT_UTF8 = "this is not UTF-8 text. Save it again with the encoding UTF-8."
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = tuple("=+-@\t\r")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # lines from the top; chosen by hand
_MAX_HEADER_LENGTH = 2**16  # characters; chosen by hand


@contextmanager
def open_text(url: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(files.open_binary(url), "utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise SegdaskError(f"{url}: {NOT_UTF8}") from None


def read_text(url: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the whole of a file, which may have at most `limit` bytes."""
    size = files.size(url)
    if size > limit:
        raise SegdaskError(f"{url}: it is past the limit of {limit >> 20} MB for such a file.")
    with open_text(url) as file:
        text = file.read(size)
    if "\0" in text:  # as in UTF-16
        raise SegdaskError(f"{url}: {NOT_UTF8}")
    return text


def read_classes(url: str) -> tuple[str, ...]:
    """Return the names in a `classes.txt`; a name's position is its value in masks."""
    lines = read_text(url, MAX_CLASSES_BYTES).rstrip(PADDING).split("\n")
    names = [" ".join(line.split()) for line in lines]
    if not any(names):
        raise LabelError(f"{url}: it lists no class. Write one class on each line.")
    if len(names) > MAX_CLASSES:
        raise LabelError(
            f"{url}: it has {len(names):,} lines, and masks can hold {MAX_CLASSES:,} classes."
        )
    first_lines: dict[str, int] = {}
    for line, name in enumerate(names, 1):
        if not name or name.startswith("#"):
            fault = "a comment" if name else "empty"
            raise LabelError(
                f"{url}: line {line} is {fault}, so the values of the classes below it are "
                "ambiguous. Remove the line, or put a class's name on it."
            )
        first = first_lines.setdefault(plain_name(name), line)
        if first != line:
            raise LabelError(f"{url}: lines {first} and {line} both name the class {name!r}.")
    return tuple(names)


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]  # in lower case


def read_table(url: str, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its cells by column.

    The delimiter and the header's letter case may be any, and a title may stand above the header.
    """
    with open_text(url) as file:
        header_line, delimiter, columns = _find_header(url, file, required)
        rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                line = header_line + rows.line_num
                cells = [_unescaped(cell.strip()) for cell in row]
                if any(cells[len(columns) :]):
                    raise SegdaskError(
                        f"{url}: line {line} has more cells than the header. "
                        f"Put quotes around a cell that holds {delimiter!r}."
                    )
                repeats_header = [cell.casefold() for cell in cells] == columns
                if any(cells) and not repeats_header:
                    given = dict(zip(columns, cells, strict=False))
                    yield line, dict.fromkeys(columns, "") | given
        except csv.Error as error:
            raise SegdaskError(f"{url}: line {header_line + rows.line_num}: {error}.") from None


def _find_header(url: str, file: IO[str], required: Sequence[str]) -> _Header:
    """Read up to the first line that has the required columns."""
    for number in range(1, _HEADER_WITHIN + 1):
        line = file.readline(_MAX_HEADER_LENGTH)
        if not line:
            break
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [cell.strip().casefold() for cell in cells]
            if set(required) <= set(columns):
                return _Header(number, delimiter, columns)
    raise SegdaskError(
        f"{url}: no line near the top is a header with the columns {', '.join(required)}."
    )


def safe_name(name: str) -> str:
    """Return someone's text as a relative path that stays in its folder."""
    steps = name.replace("\\", "/").replace("\0", "").split("/")
    return "/".join(step for step in steps if step not in ("", ".", ".."))


def format_lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode(errors="backslashreplace")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a CSV file in which a spreadsheet takes no text for a formula."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow(map(_escaped, row))
    return file.getvalue().encode(errors="backslashreplace")


def _escaped(cell: object) -> object:
    """Put an apostrophe before text that looks like a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def _unescaped(cell: str) -> str:
    if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS):
        return cell[1:]
    return cell
