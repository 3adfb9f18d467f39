"""Roboflow's "PNG masks". It is only read.

It has `NAME_mask.png` beside each image, and the classes of the masks' values in `_classes.csv`.
"""

from dataclasses import replace
from functools import partial

from segdask.formats.dataset import Dataset, Entry
from segdask.formats.labels.annotations import report_rows
from segdask.formats.labels.class_tables import read_value_table
from segdask.formats.layouts.folder import list_images
from segdask.formats.layouts.top import Top
from segdask.formats.tools.format import Format

_MASK_ENDING = "_mask"


class RoboflowMasksReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        table_url = top.find("_classes.csv")
        if not (table_url and top.ending(f"{_MASK_ENDING}.png")):
            return None
        images_and_masks = list_images(top.url, top.url)

        def with_mask(entry: Entry) -> Entry:
            mask = images_and_masks.find(entry.name + _MASK_ENDING)
            return entry._replace(mask=mask.image) if mask else entry

        images = (entry for entry in images_and_masks if not _is_mask(entry))
        dataset = images_and_masks.relisted(map(with_mask, images))
        if not labelled:
            return dataset.without_masks()

        mask_names = (entry.name for entry in images_and_masks if _is_mask(entry))
        orphans = (name for name in mask_names if not dataset.find(name[: -len(_MASK_ENDING)]))
        report_rows(top.url, "have no image of the same name", orphans, "masks")
        table = read_value_table(table_url, "pixel value")
        return replace(dataset, reader=partial(table.read, dataset.reader), classes=table.classes)


def _is_mask(entry: Entry) -> bool:
    return str(entry.image).lower().endswith(f"{_MASK_ENDING}.png")
