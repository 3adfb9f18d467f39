"""A source with its labels. For a folder of our results, that is the images that they were made from, with them."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from segdask.dataflow.sources import list_source
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.folder import layout
from segdask.pipelines.notes import Notes
from segdask.pipelines.output import list_output


def list_labelled(url: str, annotated: bool = False) -> Dataset:
    run = Notes.read(url).runs.get("masks") if files.is_folder(url) else None
    if not run or run.source == url or layout(url):
        return list_source(url, annotated)
    images, masks = list_source(run.source), list_output(url, "masks")
    if not annotated:
        logging.getLogger("segdask").info(f"{url} holds model-labelled masks of {run.source}.")
    # Each entry carries its mask's address and row in the place of its own mask.
    pairs = ((entry, masks.find(entry.name)) for entry in images)
    entries = (entry._replace(mask=f"{mask.row or 0} {mask.mask}", labels=None) for entry, mask in pairs if mask)
    return Dataset(url, partial(_read, images.reader, masks.reader), masks.classes).add(entries)


def _read(images: Reader, masks: Reader, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    places = [str(entry.mask).split(" ", 1) for entry in entries]
    results = [Entry(e.name, 0, url, url, int(row)) for e, (row, url) in zip(entries, places, strict=True)]
    firsts = images([entry._replace(mask=None) for entry in entries], [part for part in parts if part == "image"])
    for first, second in zip(firsts, masks(results, [part for part in parts if part == "mask"]), strict=True):
        yield Record(
            first.name, first.parts | second.parts, first.origins | second.origins, first.error or second.error
        )
