"""Parquet files that hold the images themselves, laid out as Hugging Face's `datasets` has them."""

import json
import logging
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, NamedTuple

from segdask.core.errors import LabelError, SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import ABOUT_THE_IMAGE, encode_labels
from segdask.formats.layouts.splits import split_name, splits_of_files
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import report_strays
from segdask.formats.text import read_classes, safe_name
from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.native import boxes_of, other_parts, shard_name
from segdask.formats.tools.objects.items import Item

_CORNERS = ("label", "x0", "y0", "x1", "y1")
_ROWS_PER_GROUP = 64
_FILE_COLUMNS = {
    "image": ("image", "img", "jpg", "png", "webp", "pixel_values"),
    "mask": ("mask", "annotation", "label", "segmentation", "segmentation_mask"),
    "instances": ("instances",),
    "objects": ("shapes",),
}
_SMALL_COLUMNS = ("name", "key", "split", "text", "tags", "boxes", "ignored", *ABOUT_THE_IMAGE)

log = logging.getLogger("segdask")


class Parquet(Format):
    holds = frozenset(["splits", "captions", "tags", "ignored", "void"])

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        urls = top.ending(".parquet")
        if not urls or top.ending(".tar") or not holds_images(urls[0]):
            return None
        report_strays(top.url, ())
        return list_tables(top.url, top.all_ending(".parquet"), top.find("classes.txt"))

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        import pyarrow as pa
        from pyarrow.parquet import write_table

        picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        boxes = pa.list_(
            pa.struct({"label": pa.string()} | dict.fromkeys(_CORNERS[1:], pa.float64()))
        )
        columns = {
            "name": pa.string(),
            "image": picture,
            "mask": picture,
            "instances": pa.binary(),
            "shapes": pa.binary(),
            "tags": pa.list_(pa.string()),
            "boxes": boxes,
            "ignored": boxes,
            "caption": pa.string(),
            "more_captions": pa.list_(pa.string()),
            "url": pa.string(),
        }
        schema = pa.schema(columns, {"classes": json.dumps(self.classes)})
        file = pa.BufferOutputStream()
        write_table(pa.Table.from_pylist(list(map(_row, items)), schema), file, _ROWS_PER_GROUP)
        yield shard_name(number, split, "parquet"), file.getvalue().to_pybytes()


def _row(item: Item) -> dict[str, Any]:
    others = other_parts(item)
    return {
        "name": item.name,
        "image": {"bytes": item.image, "path": item.path},
        "mask": None
        if item.mask is None
        else {"bytes": item.mask_file(), "path": f"{item.name}.png"},
        "instances": others.get("instances"),
        "shapes": others.get("objects"),
        "tags": item.labels.get("tags"),
        "boxes": [dict(zip(_CORNERS, box, strict=True)) for box in boxes_of(item)],
        "ignored": [
            dict(zip(_CORNERS, box, strict=True)) for box in item.labels.get("ignored", ())
        ],
        "more_captions": item.labels.get("more_captions"),
    } | {key: str(item.labels[key]) for key in ("caption", "url") if key in item.labels}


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


class _ClassColumn(NamedTuple):
    """The column that gives each image's class, or a list of them."""

    name: str
    classes: list[str]  # that its numbers stand for, if the file says

    def tags(self, cell: Any, place: str) -> list[str] | None:
        if cell is None or cell == -1:  # the hub's mark for a label that is withheld
            return None
        tags = []
        for label in cell if isinstance(cell, list) else [cell]:
            is_number = bool(self.classes) and isinstance(label, int)
            if is_number and not 0 <= label < len(self.classes):
                raise LabelError(
                    f"{place}: the {self.name} {label} is not among its {len(self.classes)} classes."
                )
            tags.append(self.classes[label] if is_number else str(label))
        return tags


def list_tables(url: str, urls: Sequence[str], listed: str | None = None) -> Dataset:
    with opened(urls[0]) as table:
        classes = json.loads((table.schema_arrow.metadata or {}).get(b"classes", b"[]"))
        column = _class_column(table)
        if column and "mask" not in _pictures(table):
            classes = classes or column.classes
        if "objects" in table.schema_arrow.names:
            log.warning(
                f"{url}: the column `objects` is not read, since the file does not say how its boxes are laid out."
            )
    dataset = Dataset(
        url, _read, read_classes(listed) if listed else tuple(map(str, classes)) or None
    )
    splits = splits_of_files([posixpath.basename(one) for one in urls])
    for one, split in zip(urls, splits, strict=True):
        dataset.add(_entries(one, split))
    return dataset.tell_apart()


def _pictures(table: Any) -> dict[str, str]:
    """Return the columns that hold the files of the images and of their labels."""
    found = {
        field.name.lower(): field.name
        for field in table.schema_arrow
        if "binary" in str(field.type)
    }
    columns = {
        part: found[name]
        for part, names in _FILE_COLUMNS.items()
        for name in names[::-1]
        if name in found
    }
    likely_masks = [
        found[name]
        for name in found
        if re.search("mask|seg|label|annot", name) and "inst" not in name
    ]
    return {"mask": likely_masks[0]} | columns if len(likely_masks) == 1 else columns


def _class_column(table: Any) -> _ClassColumn | None:
    """Return the column `label` or `labels`, or else the first that the hub describes as a `ClassLabel`."""
    described = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        for name, feature in features.items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                described[name] = list(map(str, inner["names"]))
    plain = [
        field.name
        for field in table.schema_arrow
        if not any(k in str(field.type) for k in ("binary", "struct"))
    ]
    names = [name for name in plain if name.lower() in ("label", "labels")] + [
        n for n in described if n in plain
    ]
    return _ClassColumn(names[0], described.get(names[0], [])) if names else None


def _entries(url: str, split: str | None) -> Iterator[Entry]:
    with opened(url) as table:
        pictures = _pictures(table)
        if "image" not in pictures:
            raise SegdaskError(f"{url}: unlike the files beside it, it has no column of images.")
        column = _class_column(table)
        leaves = [table.schema.column(i).path for i in range(len(table.schema))]
        wanted = [name for name in table.schema_arrow.names if name.lower() in _SMALL_COLUMNS]
        wanted += [leaf for leaf in leaves if leaf == f"{pictures['image']}.path"]
        wanted += filter(None, [pictures.get("mask"), column and column.name])
        size = files.size(url) // max(1, table.metadata.num_rows)
        stem = posixpath.basename(url)[: -len(".parquet")]
        rows: Iterable[dict[str, Any]] = [{}] * table.metadata.num_rows
        if wanted:
            rows = (
                row
                for batch in table.iter_batches(256, columns=wanted)
                for row in batch.to_pylist()
            )
        for number, cells in enumerate(rows):
            row = {key.lower(): value for key, value in cells.items()}
            path = str((cells.get(pictures["image"]) or {}).get("path") or "")
            name = safe_name(str(row.get("name") or without_suffix(path) or row.get("key") or ""))
            for key in ("boxes", "ignored"):
                row[key] = [
                    list(map(box.get, _CORNERS))
                    for box in row.get(key) or ()
                    if isinstance(box, dict)
                ]
            row["caption"] = row.get("caption") or row.get("text")
            if column and row.get("tags") is None:
                row["tags"] = column.tags(cells[column.name], f"{url}, row {number + 1}")
            own_split = split_name(str(row["split"])) if row.get("split") else split
            mask = url if cells.get(pictures.get("mask", "")) else None
            yield Entry(
                name or f"{stem}/{number:06}",
                size,
                url,
                mask,
                number,
                encode_labels(row),
                split=own_split,
            )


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
                rows = (
                    table.read_row_group(group, list(columns.values()), use_threads=False)
                    if rows is None
                    else rows
                )
                cells = {part: rows[name][row - start].as_py() for part, name in columns.items()}
                held = {
                    part: cell.get("bytes") if isinstance(cell, dict) else cell
                    for part, cell in cells.items()
                }
                found = {
                    part: data or b"" for part, data in held.items() if data or part == "image"
                }
                if not entry.mask:
                    found.pop("mask", None)
                found |= (
                    {"labels": entry.labels.encode()} if entry.labels and "labels" in parts else {}
                )
                yield Record(entry.name, found, dict.fromkeys(found, f"{url}, row {row + 1}"))
