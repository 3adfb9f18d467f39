"""Listing and reading the images in Parquet files."""

import json
import logging
import posixpath
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby, repeat
from typing import TYPE_CHECKING, Any

from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import ABOUT_THE_IMAGE, BoxRow, encode_labels
from segdask.formats.layouts.splits import split_name, splits_of_files
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import report_strays
from segdask.formats.text import read_classes, safe_name
from segdask.formats.tools.format import Format
from segdask.formats.tools.parquet.parquet_columns import BOX_FIELDS, class_column, file_columns

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

# These columns are small, and are read while listing.
_LISTED_COLUMNS = ("name", "key", "split", "text", "tags", "boxes", "ignored", *ABOUT_THE_IMAGE)
_ROWS_PER_BATCH = 256  # while listing; chosen by hand

_Row = dict[str, Any]
"""A row's cells by column, of whatever types the file gives them."""

log = logging.getLogger("segdask")


class ParquetReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        urls = top.ending(".parquet")
        # Beside a WebDataset's archives, img2dataset writes Parquet files that hold no images.
        if not urls or top.ending(".tar") or not holds_images(urls[0]):
            return None
        report_strays(top.url, ())
        return list_tables(top.url, top.all_ending(".parquet"), top.find("classes.txt"))


@contextmanager
def opened(url: str) -> Iterator["ParquetFile"]:
    """Open a Parquet file. Without PyArrow, this is an error that names the file and the extra."""
    try:
        pyarrow = require("pyarrow", "tables")
        parquet = require("pyarrow.parquet", "tables")
    except SegdaskError as error:
        raise SegdaskError(f"{url} is a Parquet file. {error}") from None
    try:
        with files.open_binary(url) as file:
            yield parquet.ParquetFile(file)
    except pyarrow.ArrowException as error:
        raise SegdaskError(f"{url}: this is not a sound Parquet file: {error}") from None


def holds_images(url: str) -> bool:
    with opened(url) as table:
        return "image" in file_columns(table.schema_arrow)


def list_tables(url: str, urls: Sequence[str], listed: str | None = None) -> Dataset:
    """List the Parquet files `urls` of the source `url`. `listed` is its `classes.txt`, if any."""
    with opened(urls[0]) as table:
        classes = _classes_of(table)
        if "objects" in table.schema_arrow.names:
            log.warning(
                f"{url}: the column `objects` is not read, "
                "since the file does not say how its boxes are laid out."
            )
    if listed:
        classes = read_classes(listed)
    dataset = Dataset(url, _read, classes or None)
    splits = splits_of_files([posixpath.basename(table_url) for table_url in urls])
    for table_url, split in zip(urls, splits, strict=True):
        dataset.add(_entries(table_url, split))
    return dataset.tell_apart()


def _classes_of(table: "ParquetFile") -> tuple[str, ...]:
    """Return the classes that we wrote in the metadata, or else those of a column of classes."""
    schema = table.schema_arrow
    metadata = schema.metadata or {}
    classes = json.loads(metadata.get(b"classes", b"[]"))
    column = class_column(schema)
    # Beside masks, such a column gives each image's kind, and not the classes of the masks.
    if not classes and column and "mask" not in file_columns(schema):
        classes = column.classes
    return tuple(map(str, classes))


def _entries(url: str, split_of_file: str | None) -> Iterator[Entry]:
    with opened(url) as table:
        columns = file_columns(table.schema_arrow)
        if "image" not in columns:
            raise SegdaskError(f"{url}: unlike the files beside it, it has no column of images.")
        classes = class_column(table.schema_arrow)
        wanted = _columns_to_list(table, columns)
        if classes:
            wanted.append(classes.name)
        mean_size = files.size(url) // max(1, table.metadata.num_rows)
        stem = posixpath.basename(url)[: -len(".parquet")]

        for number, cells in enumerate(_rows(table, wanted)):
            row = {column.lower(): cell for column, cell in cells.items()}
            if classes and row.get("tags") is None:
                row["tags"] = classes.tags(cells[classes.name], f"{url}, row {number + 1}")
            name = _name_of(row, cells.get(columns["image"])) or f"{stem}/{number:06}"
            has_mask = "mask" in columns and cells.get(columns["mask"])
            split = split_name(str(row["split"])) if row.get("split") else split_of_file
            yield Entry(
                name,
                size=mean_size,
                image=url,
                mask=url if has_mask else None,
                row=number,
                labels=_labels_of(row),
                split=split,
            )


def _columns_to_list(table: "ParquetFile", columns: dict[str, str]) -> list[str]:
    """Return the small columns, the images' paths without their bytes, and the masks."""
    wanted = [name for name in table.schema_arrow.names if name.lower() in _LISTED_COLUMNS]
    leaves = [table.schema.column(number).path for number in range(len(table.schema))]
    image_path = f"{columns['image']}.path"
    if image_path in leaves:
        wanted.append(image_path)
    if "mask" in columns:
        wanted.append(columns["mask"])
    return wanted


def _rows(table: "ParquetFile", columns: list[str]) -> Iterator[_Row]:
    if not columns:
        yield from repeat({}, table.metadata.num_rows)
        return
    for batch in table.iter_batches(_ROWS_PER_BATCH, columns=columns):
        yield from batch.to_pylist()


def _name_of(row: _Row, image: _Row | None) -> str:
    """Return the name that a row gives its image, which may be empty."""
    path = str((image or {}).get("path") or "")
    return safe_name(str(row.get("name") or without_suffix(path) or row.get("key") or ""))


def _labels_of(row: _Row) -> str | None:
    fields = dict(row)
    fields["boxes"] = _box_rows(row.get("boxes") or ())
    fields["ignored"] = _box_rows(row.get("ignored") or ())
    fields["caption"] = row.get("caption") or row.get("text")
    return encode_labels(fields)


def _box_rows(cell: Iterable[object]) -> list[BoxRow]:
    boxes = [box for box in cell if isinstance(box, dict)]
    return [[box.get(field) for field in BOX_FIELDS] for box in boxes]


def _read(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for url, of_file in groupby(entries, lambda entry: str(entry.image)):
        with opened(url) as table:
            all_columns = file_columns(table.schema_arrow)
            columns = {part: name for part, name in all_columns.items() if part in parts}
            rows = _RowReader(table, columns)
            for entry in of_file:
                number = entry.row or 0
                found = _files_in(rows.read(number))
                if not entry.mask:
                    found.pop("mask", None)
                if entry.labels and "labels" in parts:
                    found["labels"] = entry.labels.encode()
                yield Record(entry.name, found, dict.fromkeys(found, f"{url}, row {number + 1}"))


def _files_in(cells: _Row) -> dict[str, bytes]:
    """A cell holds a file's bytes, alone or as the hub has them: with a path, in a struct."""
    found = {}
    for part, cell in cells.items():
        data = cell.get("bytes") if isinstance(cell, dict) else cell
        if data:
            found[part] = data
        elif part == "image":
            found[part] = b""  # decoding will fail, and so report this image
    return found


class _RowReader:
    """Reads rows by number. Parquet is read a row group at a time, so the last one is kept."""

    def __init__(self, table: "ParquetFile", columns: dict[str, str]) -> None:
        self._table = table
        self._columns = columns
        metadata = table.metadata
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self._first_rows = list(accumulate(sizes, initial=0))
        self._kept_group: int | None = None

    def read(self, number: int) -> _Row:
        """Return a row's cells, by the parts of a record."""
        group = bisect_right(self._first_rows, number) - 1
        if group != self._kept_group:
            names = list(self._columns.values())
            self._kept = self._table.read_row_group(group, names, use_threads=False)
            self._kept_group = group
        offset = number - self._first_rows[group]
        return {part: self._kept[name][offset].as_py() for part, name in self._columns.items()}
