"""A source with its labels. For our results, that is the images that they were made from, paired with them."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.dataflow.job import Job, beside_entries
from segdask.dataflow.session import Session
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.images import read_shape
from segdask.formats.labels.annotations import ABOUT_THE_IMAGE, Named, report_rows
from segdask.formats.layouts.folder import layout
from segdask.formats.layouts.splits import settle_splits
from segdask.formats.scans import PARTS as SCAN_PARTS
from segdask.pipelines.outputs.manifest import Line, Manifest, origin_of
from segdask.pipelines.outputs.result_parts import CLASS_CONFIDENCES
from segdask.pipelines.outputs.results import list_output
from segdask.pipelines.outputs.run_record import Run, RunRecord
from segdask.pipelines.sources.locations import list_source

_OF_THE_SOURCE = ("image", "labels", *SCAN_PARTS)  # the parts that a mask does not replace

log = logging.getLogger("segdask")


class _Pair(NamedTuple):
    """What an entry carries in its `extra`."""

    source: int
    image: Entry
    result: Entry
    history: list[Line]

    @classmethod
    def of(cls, entry: Entry) -> "_Pair":
        source, image, result, history = json.loads(str(entry.extra))
        return cls(source, Entry(*image), Entry(*result), [Line(*line) for line in history])


def list_labelled(url: str, annotated: bool = False) -> Dataset:
    run = RunRecord.read(url).runs.get("masks") if files.is_folder(url) else None
    if not run:
        return list_source(url, annotated)
    if not layout(url):
        return _list_results(url, run, annotated)
    manifest = Manifest(url, "masks")  # the results lie in a dataset's own folder
    return list_source(url, annotated).amended(
        _checked_against, lambda entry: manifest.history(entry.name)
    )


def _checked_against(record: Record, history: Sequence[Sequence[Any]]) -> Record:
    """Fail a record whose mask was made from another image. Else add the model's confidences to it."""
    parts = record.parts
    line = (
        origin_of([Line(*cells) for cells in history], digest(parts["mask"]))
        if "mask" in parts
        else None
    )
    if line and "image" in parts and digest(parts["image"]) != line.image:
        cause = "it has changed since its mask was made, or the mask was made after `map`; predict again, with --overwrite"
        return record._replace(parts={}, error=cause)
    if line and CLASS_CONFIDENCES in line.facts:
        return record._replace(
            parts=parts | {CLASS_CONFIDENCES: line.facts[CLASS_CONFIDENCES].encode()}
        )
    return record


def _list_results(url: str, run: Run, annotated: bool) -> Dataset:
    masks = list_output(url, "masks")
    manifest = Manifest(url, "masks")
    in_use = {line.source for line in manifest.latest()} or {run.sources.index(run.source)}
    sources = {
        number: _list_origin(run.sources[number], annotated)
        for number in sorted(in_use, reverse=True)
    }
    if all(source is None for source in sources.values()):
        raise SegdaskError(
            f"{url} holds the masks of {run.source}, which is gone. Put it back, or run `predict` on the images "
            "where they are now, into this same output."
        )
    if not manifest:
        log.warning(
            f"{url} has no record of its images, so one that has changed since its mask was made is not noticed."
        )
    if not annotated:
        log.info(
            f"{url} holds model-labelled masks of {', '.join(run.sources[number] for number in sources)}."
        )
    lone = []

    def entries() -> Iterator[Entry]:
        for mask in masks.by_name():
            history = manifest.history(mask.name)
            numbers = [history[-1].source] if history else []
            found = (
                (n, images.find(mask.name))
                for n in (*numbers, *sources)
                if (images := sources[n]) is not None
            )
            number, image = next(((n, entry) for n, entry in found if entry), (0, None))
            if image:
                yield _paired(_Pair(number, image, mask, history), mask=mask.mask, labels=None)
            elif history:
                yield Entry(
                    mask.name,
                    0,
                    None,
                    mask.mask,
                    error=f"it has gone from {run.sources[numbers[0]]}",
                )
            else:
                lone.append(mask.name)

    readers = {number: source.reader for number, source in sources.items() if source is not None}
    ids = {
        key: number
        for source in sources.values()
        if source
        for key, number in source.category_ids.items()
    }
    reader = partial(_read_pairs, _with_mask, readers, masks.reader)
    dataset = Dataset(
        url, reader, masks.classes, category_ids=ids, background=masks.background
    ).add(entries())
    report_rows(url, "have no image of the same name", lone, "masks")
    return settle_splits(dataset)


def _list_origin(url: str, annotated: bool) -> Dataset | None:
    """List images with their splits and captions; without those if their own labels are at fault."""
    try:
        try:
            return list_source(url, annotated)
        except LabelError:
            return list_source(url, labelled=False)
    except SegdaskError:
        return None


def with_new_masks(images: Dataset, masks: Dataset) -> Dataset:
    """Return the images that have an entry in `masks`, with those masks for their labels."""
    pairs = (_Pair(0, image, mask, []) for image in images if (mask := masks.find(image.name)))
    entries = (_paired(pair, mask=pair.result.mask or "failed", labels=None) for pair in pairs)
    reader = partial(_read_pairs, _with_mask, {0: images.reader}, masks.reader)
    return Dataset(
        images.url,
        reader,
        masks.classes,
        category_ids=images.category_ids,
        background=masks.background,
    ).add(entries)


def with_new_images(images: Dataset, new: Dataset) -> Dataset:
    """Return the same labels, on the images in `new`."""
    pairs = (_Pair(0, image, result, []) for image in images if (result := new.find(image.name)))
    entries = (_paired(pair, pair.image.mask, pair.image.labels) for pair in pairs)
    return images.relisted(
        entries, partial(_read_pairs, _with_image, {0: images.reader}, new.reader)
    )


def _paired(pair: _Pair, mask: str | None, labels: str | None) -> Entry:
    return pair.image._replace(
        mask=mask, labels=labels, error=pair.result.error, extra=json.dumps(pair)
    )


def _read_pairs(
    join: "Join",
    sources: dict[int, Reader],
    results: Reader,
    entries: Sequence[Entry],
    parts: Sequence[str],
) -> Iterator[Record]:
    for (error, source), run in groupby(
        entries, lambda e: (e.error, None if e.error else _Pair.of(e).source)
    ):
        if source is None:
            yield from (
                Record(entry.name, {}, {"image": entry.image or ""}, error) for entry in run
            )
        else:
            yield from join(sources[source], results, list(map(_Pair.of, run)), parts)


def _with_mask(
    source: Reader, results: Reader, pairs: list[_Pair], parts: Sequence[str]
) -> Iterator[Record]:
    images = source(
        [pair.image for pair in pairs], [part for part in parts if part in _OF_THE_SOURCE]
    )
    masks = results(
        [pair.result for pair in pairs], [part for part in parts if part not in _OF_THE_SOURCE]
    )
    for pair, image, mask in zip(pairs, images, masks, strict=True):
        origins = {"image": image.origins.get("image", "")} | image.origins | mask.origins
        if error := image.error or mask.error:
            yield Record(image.name, {}, origins, error)
        else:
            record = _checked_against(
                Record(image.name, about_the_image(image.parts) | mask.parts, origins), pair.history
            )
            yield record._replace(
                parts={part: data for part, data in record.parts.items() if part in parts}
            )


def _with_image(
    source: Reader, results: Reader, pairs: list[_Pair], parts: Sequence[str]
) -> Iterator[Record]:
    olds = source([pair.image for pair in pairs], parts)
    news = results([pair.result for pair in pairs], [part for part in parts if part == "image"])
    for old, new in zip(olds, news, strict=True):
        error = old.error or new.error
        if not error and "image" in parts and (Named.of(old).boxes or "objects" in old.parts):
            try:
                if read_shape(old.parts["image"]) != read_shape(new.parts["image"]):
                    error = "`map` has changed its size, so its boxes no longer fit"
            except ImageError as cause:
                error = str(cause)
        origins = old.origins | {"image": f"{old.origins.get('image', old.name)}, after `map`"}
        yield Record(old.name, {} if error else old.parts | new.parts, origins, error)


Join = Callable[[Reader, Reader, list[_Pair], Sequence[str]], Iterator[Record]]


def about_the_image(parts: dict[str, bytes]) -> dict[str, bytes]:
    """Return the parts with the caption and the URL among the labels, and without the tags and boxes."""
    labels = json.loads(parts.get("labels", b"{}"))
    about = {key: labels[key] for key in ABOUT_THE_IMAGE if key in labels}
    others = {part: data for part, data in parts.items() if part != "labels"}
    return others | {"labels": json.dumps(about, sort_keys=True).encode()} if about else others


def read_names(
    session: Session, dataset: Dataset, use: Sequence[str] = ("tags", "boxes")
) -> Iterator[Named | None]:
    """Yield each image's tags and boxes, in order; nothing for one whose labels cannot be read."""
    read = partial(Named.of, use=use)
    job = Job("read-labels", dataset.with_annotations(), ("labels",), read, shard_size=512)
    for entry, names in beside_entries(dataset, session.map(job)):
        yield Named(None, [], []) if entry.labels is None else names
