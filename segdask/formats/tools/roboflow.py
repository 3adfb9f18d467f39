"""Roboflow's "PNG masks": `NAME_mask.png` beside each image, and their values in `_classes.csv`. It is only read."""

from dataclasses import replace
from functools import partial

from segdask.formats.dataset import Dataset, Entry
from segdask.formats.labels.annotations import report_rows
from segdask.formats.labels.class_tables import read_value_table
from segdask.formats.layouts.folder import list_images
from segdask.formats.layouts.top import Top
from segdask.formats.tools.format import Format

_ENDING = "_mask"


class RoboflowMasks(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        listed = top.find("_classes.csv")
        if not (listed and top.ending(f"{_ENDING}.png")):
            return None
        pictures = list_images(top.url, top.url)

        def is_mask(entry: Entry) -> bool:
            return str(entry.image).lower().endswith(f"{_ENDING}.png")

        def with_mask(entry: Entry) -> Entry:
            mask = pictures.find(entry.name + _ENDING)
            return entry._replace(mask=mask.image) if mask else entry

        dataset = pictures.relisted(with_mask(entry) for entry in pictures if not is_mask(entry))
        if not labelled:
            return dataset.without_masks()
        lone = (
            one.name
            for one in pictures
            if is_mask(one) and not dataset.find(one.name[: -len(_ENDING)])
        )
        report_rows(top.url, "have no image of the same name", lone, "masks")
        table = read_value_table(listed, "pixel value")
        return replace(dataset, reader=partial(table.read, dataset.reader), classes=table.classes)
