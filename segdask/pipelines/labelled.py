"""A source with its labels. For a folder of our results, that is the images that they were made from, with them."""

import json
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from segdask.dataflow.session import Session
from segdask.dataflow.sources import list_source
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.formats import files
from segdask.formats.annotations import Named
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.folder import layout
from segdask.pipelines.notes import Notes
from segdask.pipelines.output import list_output


def list_labelled(url: str, annotated: bool = False) -> Dataset:
    run = Notes.read(url).runs.get("masks") if files.is_folder(url) else None
    if not run or run.source == url or layout(url):
        return list_source(url, annotated)
    images, masks = list_source(run.source, labelled=False), list_output(url, "masks")
    if not annotated:
        logging.getLogger("segdask").info(f"{url} holds model-labelled masks of {run.source}.")
    pairs = ((entry, masks.find(entry.name)) for entry in images)
    entries = (entry._replace(mask=json.dumps(mask), labels=None) for entry, mask in pairs if mask)
    return Dataset(url, partial(_read, images.reader, masks.reader), masks.classes).add(entries)


def read_names(session: Session, dataset: Dataset, use: Sequence[str] = ("tags", "boxes")) -> Iterator[Named]:
    """Yield each image's tags and boxes, in order."""
    job, labelled = Job("read-labels", ("labels",), finish=partial(_names, use)), dataset.where("labels IS NOT NULL")
    shards = session.run(job.over(labelled, 512), job.name, len(labelled), Summary()) if len(labelled) else ()
    found = chain.from_iterable(shards)
    yield from (Named(None, []) if entry.labels is None else next(found) for entry in dataset)
    yield from found  # nothing is left, but this ends the job


def _names(use: Sequence[str], records: list[Record]) -> list[Named]:
    return [Named.of(record, use) for record in records]


def _read(images: Reader, masks: Reader, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Each entry carries its result's whole entry in the place of its mask."""
    results = [Entry(*json.loads(str(entry.mask))) for entry in entries]
    firsts = images([entry._replace(mask=None) for entry in entries], [part for part in parts if part == "image"])
    for first, second in zip(firsts, masks(results, [part for part in parts if part != "image"]), strict=True):
        yield Record(
            first.name, first.parts | second.parts, first.origins | second.origins, first.error or second.error
        )
