"""Parquet files that hold the images themselves, laid out as Hugging Face's `datasets` has them."""

import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from segdask.core.errors import SegdaskError
from segdask.formats import files
from segdask.formats.annotations import encode_labels
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import SUFFIXES
from segdask.formats.text import read_classes, safe_name
from segdask.formats.tools.format import Files, Format, Item, Top
from segdask.formats.tools.native import boxes_of

_CORNERS = ("label", "x0", "y0", "x1", "y1")
_ROWS_PER_GROUP = 64


class Parquet(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        urls = top.ending(".parquet")
        if not urls or top.ending(".tar") or not holds_images(urls[0]):
            return None
        urls = sorted(
            f"{top.url}/{item.name}" for item in files.listing(top.url) if item.name.lower().endswith(".parquet")
        )
        return list_tables(top.url, urls, top.find("classes.txt"))

    def write_shard(self, items: Iterable[Item], number: int) -> Files:
        import pyarrow as pa
        from pyarrow.parquet import write_table

        picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        box = pa.struct({"label": pa.string()} | dict.fromkeys(_CORNERS[1:], pa.float64()))
        columns = {
            "name": pa.string(),
            "image": picture,
            "mask": picture,
            "tags": pa.list_(pa.string()),
            "boxes": pa.list_(box),
        }
        rows = [
            {
                "name": (name := item.name.encode(errors="backslashreplace").decode()),
                "image": {"bytes": item.image, "path": f"{name}.{item.suffix}"},
                "mask": None if item.mask is None else {"bytes": item.mask_file(), "path": f"{name}.png"},
                "tags": item.labels.get("tags"),
                "boxes": [dict(zip(_CORNERS, own, strict=True)) for own in boxes_of(item)],
            }
            for item in items
        ]
        schema = pa.schema(columns, {"classes": json.dumps(self.classes)})
        write_table(pa.Table.from_pylist(rows, schema), file := pa.BufferOutputStream(), _ROWS_PER_GROUP)
        yield f"{number:05}.parquet", file.getvalue().to_pybytes()


@contextmanager
def opened(url: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with files.open_binary(url) as file:
            yield ParquetFile(file)
    except pyarrow.ArrowException as error:
        raise SegdaskError(f"{url}: this is not a sound Parquet file: {error}") from None


def holds_images(url: str) -> bool:
    with opened(url) as table:
        return "image" in _pictures(table)


def list_tables(url: str, urls: Sequence[str], listed: str | None = None) -> Dataset:
    with opened(urls[0]) as table:
        own = json.loads((table.schema_arrow.metadata or {}).get(b"classes", b"[]"))
    dataset = Dataset(url, _read, read_classes(listed) if listed else tuple(map(str, own)) or None)
    dataset.add(entry for one in urls for entry in _entries(one))
    shared = "SELECT name FROM entries GROUP BY 1 HAVING count(*) > 1"  # these are told apart by their place
    dataset.index.execute(f"UPDATE entries SET name = CAST(name || '-' || rowid AS BLOB) WHERE name IN ({shared})")
    return dataset


def _pictures(table: Any) -> dict[str, str]:
    """Return the columns that hold the files of the images and of the masks."""
    found = {field.name.lower(): field.name for field in table.schema_arrow if "binary" in str(field.type)}
    wanted = {"image": ("image", "img", "jpg", "pixel_values"), "mask": ("mask", "annotation", "label", "segmentation")}
    return {part: found[name] for part, names in wanted.items() for name in names[::-1] if name in found}


def _entries(url: str) -> Iterator[Entry]:
    with opened(url) as table:
        pictures, leaves = _pictures(table), [table.schema.column(i).path for i in range(len(table.schema))]
        small = [name for name in table.schema_arrow.names if name.lower() in ("name", "tags", "caption", "boxes")]
        wanted = [
            *small,
            *(leaf for leaf in leaves if leaf == f"{pictures.get('image')}.path"),
            *filter(None, [pictures.get("mask")]),
        ]
        size, stem = files.size(url) // max(1, table.metadata.num_rows), posixpath.basename(url)[: -len(".parquet")]
        rows = (
            (row for batch in table.iter_batches(256, columns=wanted) for row in batch.to_pylist())
            if wanted
            else [{}] * table.metadata.num_rows
        )
        for number, cells in enumerate(rows):
            row = {key.lower(): value for key, value in cells.items()}
            path, _, suffix = str((cells.get(pictures["image"]) or {}).get("path") or "").rpartition(".")
            name = (
                safe_name(str(row.get("name") or (suffix.lower() in SUFFIXES and path) or "")) or f"{stem}/{number:06}"
            )
            boxes = [[box.get(key) for key in _CORNERS] for box in row.get("boxes") or () if isinstance(box, dict)]
            labels = encode_labels(row.get("tags"), row.get("caption"), None, boxes)
            yield Entry(name, size, url, url if cells.get(pictures.get("mask")) else None, number, labels)


def _read(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    for url, run in groupby(entries, lambda entry: str(entry.image)):
        with opened(url) as table:
            columns = {part: name for part, name in _pictures(table).items() if part in parts}
            group, start, stop, rows = -1, 0, 0, None
            for entry in run:
                if (row := entry.row or 0) < start:
                    group, start, stop = -1, 0, 0
                while row >= stop:
                    group, start, stop, rows = (
                        group + 1,
                        stop,
                        stop + table.metadata.row_group(group + 1).num_rows,
                        None,
                    )
                rows = table.read_row_group(group, list(columns.values()), use_threads=False) if rows is None else rows
                cells = {part: rows[name][row - start].as_py() for part, name in columns.items()}
                held = {part: cell.get("bytes") if isinstance(cell, dict) else cell for part, cell in cells.items()}
                found = {part: data or b"" for part, data in held.items() if data or part == "image"}
                found |= {"labels": entry.labels.encode()} if entry.labels and "labels" in parts else {}
                yield Record(entry.name, found, dict.fromkeys(found, f"{url}, row {row + 1}"))
