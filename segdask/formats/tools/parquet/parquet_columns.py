"""Which columns of a Parquet file hold the images, their masks and their classes."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from segdask.core.errors import LabelError

if TYPE_CHECKING:
    from pyarrow import Schema

BOX_FIELDS = ("label", "x0", "y0", "x1", "y1")
"""The fields of each box in our columns `boxes` and `ignored`."""

# For each part of a record, these are the names that its column may have, the likeliest first.
_FILE_COLUMNS = {
    "image": ("image", "img", "jpg", "png", "webp", "pixel_values"),
    "mask": ("mask", "annotation", "label", "segmentation", "segmentation_mask"),
    "instances": ("instances",),
    "objects": ("shapes",),
}
_WITHHELD = -1  # the Hugging Face hub's mark for a label that is not given


def file_columns(schema: "Schema") -> dict[str, str]:
    """Return the columns that hold the files of images and of labels, by the parts of a record."""
    binary = {field.name.lower(): field.name for field in schema if "binary" in str(field.type)}
    columns = {}
    # If just one column has a name like a mask's, it holds the masks.
    like_masks = [name for name in binary if _is_named_like_mask(name)]
    if len(like_masks) == 1:
        columns["mask"] = binary[like_masks[0]]
    for part, names in _FILE_COLUMNS.items():
        present = [name for name in names if name in binary]
        if present:
            columns[part] = binary[present[0]]
    return columns


def _is_named_like_mask(name: str) -> bool:
    return bool(re.search("mask|seg|label|annot", name)) and "inst" not in name


class ClassColumn(NamedTuple):
    """The column that gives each image's class, or a list of them."""

    name: str
    classes: list[str]  # that its numbers stand for, if the file says

    def tags(self, cell: object, place: str) -> list[str] | None:
        if cell is None or cell == _WITHHELD:
            return None
        labels = cell if isinstance(cell, list) else [cell]
        return [self._tag(label, place) for label in labels]

    def _tag(self, label: object, place: str) -> str:
        if not (self.classes and isinstance(label, int)):
            return str(label)
        if not 0 <= label < len(self.classes):
            raise LabelError(
                f"{place}: the {self.name} {label} is not among its {len(self.classes)} classes."
            )
        return self.classes[label]


def class_column(schema: "Schema") -> ClassColumn | None:
    """Return the column `label` or `labels`, or else the first that the hub calls a ClassLabel."""
    hub_classes = _hub_classes(schema)
    plain = [field.name for field in schema if not re.search("binary|struct", str(field.type))]
    names = [name for name in plain if name.lower() in ("label", "labels")]
    names += [name for name in hub_classes if name in plain]
    if not names:
        return None
    return ClassColumn(names[0], hub_classes.get(names[0], []))


def _hub_classes(schema: "Schema") -> dict[str, list[str]]:
    """Return the classes of each ClassLabel column, from the metadata that the hub writes."""
    classes = {}
    # The metadata may be missing, or of another form.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for name, feature in features.items():
            # A column of lists is described as [element], or as {"feature": element}.
            element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(element, dict) and element.get("_type") == "ClassLabel":
                classes[name] = list(map(str, element["names"]))
    return classes
