"""Writing a Parquet file for each shard, with a row for each image."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from segdask.core.extras import require
from segdask.formats.labels.annotations import BoxRow
from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.native import boxes_of, instance_parts, shard_name
from segdask.formats.tools.objects.items import Item
from segdask.formats.tools.parquet.parquet_columns import BOX_FIELDS

if TYPE_CHECKING:
    from pyarrow import Schema

_ROWS_PER_GROUP = 64  # a reader must load a whole group to get one image; chosen by hand


@dataclass(frozen=True)
class Parquet(Format):
    holds = frozenset(["splits", "captions", "tags", "ignored", "void"])

    def __post_init__(self) -> None:
        # Without PyArrow, stop here, before any shard is sent to a worker.
        require("pyarrow", "tables", load=False)

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        pyarrow = require("pyarrow", "tables")
        parquet = require("pyarrow.parquet", "tables")
        table = pyarrow.Table.from_pylist([_row(item) for item in items], _schema(self.classes))
        file = pyarrow.BufferOutputStream()
        parquet.write_table(table, file, row_group_size=_ROWS_PER_GROUP)
        yield shard_name(number, split, "parquet"), file.getvalue().to_pybytes()


def _schema(classes: tuple[str, ...]) -> "Schema":
    pyarrow = require("pyarrow", "tables")
    text = pyarrow.string()
    binary = pyarrow.binary()
    image = pyarrow.struct({"bytes": binary, "path": text})  # the hub's feature `Image`
    label, *corners = BOX_FIELDS
    box = pyarrow.struct({label: text} | dict.fromkeys(corners, pyarrow.float64()))
    columns = {
        "name": text,
        "image": image,
        "mask": image,
        "instances": binary,
        "shapes": binary,
        "tags": pyarrow.list_(text),
        "boxes": pyarrow.list_(box),
        "ignored": pyarrow.list_(box),
        "caption": text,
        "more_captions": pyarrow.list_(text),
        "url": text,
    }
    return pyarrow.schema(columns, metadata={"classes": json.dumps(classes)})


def _row(item: Item) -> dict[str, object]:
    """Return an image's cells. Those that are left out are null."""
    parts = instance_parts(item)
    labels = item.labels
    row: dict[str, object] = {
        "name": item.name,
        "image": {"bytes": item.image, "path": item.path},
        "instances": parts.get("instances"),
        "shapes": parts.get("objects"),
        "tags": labels.get("tags"),
        "boxes": _as_structs(boxes_of(item)),
        "ignored": _as_structs(labels.get("ignored", ())),
        "more_captions": labels.get("more_captions"),
    }
    if item.mask is not None:
        row["mask"] = {"bytes": item.mask_file(), "path": f"{item.name}.png"}
    if "caption" in labels:
        row["caption"] = str(labels["caption"])
    if "url" in labels:
        row["url"] = str(labels["url"])
    return row


def _as_structs(boxes: Iterable[BoxRow]) -> list[dict[str, object]]:
    return [dict(zip(BOX_FIELDS, box, strict=True)) for box in boxes]
