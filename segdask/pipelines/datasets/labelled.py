"""A source with its labels.

For our results, that is the images that they were made from, paired with them.
"""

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
from segdask.formats.dataset import Dataset, Entry, Parts, Reader, Record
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
_LABELS_SHARD_SIZE = 512  # images, of which only the labels are read; chosen by hand

log = logging.getLogger("segdask")


class _Pair(NamedTuple):
    """An image and its result. An entry carries this in its `extra`."""

    source: int  # the number of the image's source
    image: Entry
    result: Entry
    history: list[Line]  # the result's, in the manifest

    @classmethod
    def of(cls, entry: Entry) -> "_Pair":
        source, image, result, history = json.loads(str(entry.extra))
        return cls(source, Entry(*image), Entry(*result), [Line(*line) for line in history])


Join = Callable[[Reader, Reader, list[_Pair], Sequence[str]], Iterator[Record]]
"""Given the readers of the images and of the results, it reads some parts of each pair."""


def list_labelled(url: str, annotated: bool = False) -> Dataset:
    """List a dataset or an output. Tags and boxes, mined ones too, are read only if `annotated`."""
    run = RunRecord.read(url).runs.get("masks") if files.is_folder(url) else None
    if not run:
        return list_source(url, annotated)
    if not layout(url):
        return _list_results(url, run, annotated)
    # The results lie in a dataset's own folder.
    manifest = Manifest(url, "masks")
    dataset = list_source(url, annotated)
    return dataset.amended(_checked_against, lambda entry: manifest.history(entry.name))


def _checked_against(record: Record, history: Sequence[Sequence[Any]]) -> Record:
    """Fail a record whose mask was made from another image. Else add the model's confidences.

    The history's lines may have become plain lists, on their way through JSON.
    """
    parts = record.parts
    if "mask" not in parts:
        return record
    line = origin_of([Line(*cells) for cells in history], digest(parts["mask"]))
    if not line:
        return record
    if "image" in parts and digest(parts["image"]) != line.image:
        cause = (
            "it has changed since its mask was made, or the mask was made after `map`; "
            "predict again, with --overwrite"
        )
        return record.failed(cause)
    if CLASS_CONFIDENCES in line.facts:
        return record.with_parts({CLASS_CONFIDENCES: line.facts[CLASS_CONFIDENCES].encode()})
    return record


def _list_results(url: str, run: Run, annotated: bool) -> Dataset:
    masks = list_output(url, "masks", mined_tags=annotated)
    manifest = Manifest(url, "masks")
    sources = _list_sources(url, run, manifest, annotated)
    lone = []

    def entries() -> Iterator[Entry]:
        for mask in masks.by_name():
            history = manifest.history(mask.name)
            pair = _find_image(mask, history, sources)
            if pair:
                yield _paired(pair, mask=mask.mask, labels=None)
            elif history:
                cause = f"it has gone from {run.sources[history[-1].source]}"
                yield Entry(mask.name, 0, None, mask.mask, error=cause)
            else:
                lone.append(mask.name)

    category_ids: dict[str, int] = {}
    for source in sources.values():
        category_ids |= source.category_ids
    readers = {number: source.reader for number, source in sources.items()}
    dataset = _labelled_by(masks, url, readers, category_ids).add(entries())
    report_rows(url, "have no image of the same name", lone, "masks")
    return settle_splits(dataset)


def _list_sources(url: str, run: Run, manifest: Manifest, annotated: bool) -> dict[int, Dataset]:
    """List those of an output's sources that are still there, by number, the latest first."""
    in_use = {line.source for line in manifest.latest()} or {run.sources.index(run.source)}
    numbers = sorted(in_use, reverse=True)
    sources = {}
    for number in numbers:
        images = _list_origin(run.sources[number], annotated)
        if images is not None:
            sources[number] = images
    if not sources and run.source.startswith("<"):
        raise SegdaskError(
            f"{url} holds the masks of images that lay in no one folder, so they cannot be found "
            "again. Give the collection that `predict` returned, in the place of its output."
        )
    if not sources:
        raise SegdaskError(
            f"{url} holds the masks of {run.source}, which is gone. Put it back, or run `predict` "
            "on the images where they are now, into this same output."
        )
    if not manifest:
        log.warning(
            f"{url} has no record of its images, so one that has changed since its mask was made "
            "is not noticed."
        )
    if not annotated:
        places = ", ".join(run.sources[number] for number in numbers)
        log.info(f"{url} holds model-labelled masks of {places}.")
    return sources


def _find_image(mask: Entry, history: list[Line], sources: dict[int, Dataset]) -> _Pair | None:
    """Seek a mask's image in the source that the manifest names, and then in the others."""
    numbers = list(sources)
    if history and history[-1].source in sources:
        numbers.insert(0, history[-1].source)
    for number in numbers:
        image = sources[number].find(mask.name)
        if image:
            return _Pair(number, image, mask, history)
    return None


def _list_origin(url: str, annotated: bool) -> Dataset | None:
    """List images with their splits and captions, or without if their labels are at fault."""
    try:
        try:
            return list_source(url, annotated)
        except LabelError:
            return list_source(url, labelled=False)
    except SegdaskError:
        return None


def with_new_masks(images: Dataset, masks: Dataset) -> Dataset:
    """Return the images that have an entry in `masks`, with those masks for their labels."""
    pairs = _pairs_by_name(images, masks)
    # An image whose mask could not be made still counts as one that has a mask, and then fails.
    entries = (_paired(pair, mask=pair.result.mask or "failed", labels=None) for pair in pairs)
    return _labelled_by(masks, images.url, {0: images.reader}, images.category_ids).add(entries)


def with_new_images(images: Dataset, new: Dataset) -> Dataset:
    """Return the same labels, on the images in `new`."""
    pairs = _pairs_by_name(images, new)
    entries = (_paired(pair, pair.image.mask, pair.image.labels) for pair in pairs)
    reader = partial(_read_pairs, _with_image, {0: images.reader}, new.reader)
    return images.relisted(entries, reader)


def _labelled_by(
    masks: Dataset, url: str, sources: dict[int, Reader], category_ids: dict[str, int]
) -> Dataset:
    """Return an empty listing for pairs of an image from these sources and one of the masks."""
    reader = partial(_read_pairs, _with_mask, sources, masks.reader)
    return Dataset(
        url, reader, masks.classes, category_ids=category_ids, background=masks.background
    )


def _pairs_by_name(images: Dataset, results: Dataset) -> Iterator[_Pair]:
    for image in images:
        result = results.find(image.name)
        if result:
            yield _Pair(0, image, result, [])


def _paired(pair: _Pair, mask: str | None, labels: str | None) -> Entry:
    return pair.image._replace(
        mask=mask, labels=labels, error=pair.result.error, extra=json.dumps(pair)
    )


def _read_pairs(
    join: Join,
    sources: dict[int, Reader],
    results: Reader,
    entries: Sequence[Entry],
    parts: Sequence[str],
) -> Iterator[Record]:
    for source, run in groupby(entries, _source_of):
        if source is None:
            for entry in run:
                yield Record(entry.name, {}, {"image": entry.image or ""}, entry.error)
        else:
            yield from join(sources[source], results, list(map(_Pair.of, run)), parts)


def _source_of(entry: Entry) -> int | None:
    """Return the number of an entry's source, unless the entry has failed."""
    return None if entry.error else _Pair.of(entry).source


def _with_mask(
    source: Reader, results: Reader, pairs: list[_Pair], parts: Sequence[str]
) -> Iterator[Record]:
    image_parts = [part for part in parts if part in _OF_THE_SOURCE]
    mask_parts = [part for part in parts if part not in _OF_THE_SOURCE]
    images = source([pair.image for pair in pairs], image_parts)
    masks = results([pair.result for pair in pairs], mask_parts)
    for pair, image, mask in zip(pairs, images, masks, strict=True):
        # The first origin is the file that a failure names, so the image's comes first.
        origins = {"image": ""} | image.origins | mask.origins
        error = image.error or mask.error
        if error:
            yield Record(image.name, {}, origins, error)
        else:
            record = Record(image.name, about_the_image(image.parts) | mask.parts, origins)
            yield _checked_against(record, pair.history).only(parts)


def _with_image(
    source: Reader, results: Reader, pairs: list[_Pair], parts: Sequence[str]
) -> Iterator[Record]:
    olds = source([pair.image for pair in pairs], parts)
    news = results([pair.result for pair in pairs], [part for part in parts if part == "image"])
    for old, new in zip(olds, news, strict=True):
        error = old.error or new.error
        if not error and "image" in parts:
            error = _why_boxes_do_not_fit(old, new)
        origins = old.origins | {"image": f"{old.origins.get('image', old.name)}, after `map`"}
        yield Record(old.name, {} if error else old.parts | new.parts, origins, error)


def _why_boxes_do_not_fit(old: Record, new: Record) -> str | None:
    if not Named.of(old).boxes and "objects" not in old.parts:
        return None
    try:
        is_resized = read_shape(old.parts["image"]) != read_shape(new.parts["image"])
    except ImageError as error:
        return str(error)
    return "`map` has changed its size, so its boxes no longer fit" if is_resized else None


def about_the_image(parts: Parts) -> Parts:
    """Return the parts, with the caption and the URL among the labels and no tags or boxes."""
    labels = json.loads(parts.get("labels", b"{}"))
    about = {key: labels[key] for key in ABOUT_THE_IMAGE if key in labels}
    kept = {part: data for part, data in parts.items() if part != "labels"}
    if about:
        kept["labels"] = json.dumps(about, sort_keys=True).encode()
    return kept


def read_names(
    session: Session, dataset: Dataset, use: Sequence[str] = ("tags", "boxes")
) -> Iterator[Named | None]:
    """Yield each image's tags and boxes, in order; nothing for one whose labels cannot be read."""
    read = partial(Named.of, use=use)
    annotated = dataset.with_annotations()
    job = Job("read-labels", annotated, ("labels",), read, shard_size=_LABELS_SHARD_SIZE)
    for entry, done in beside_entries(dataset, session.map(job)):
        if entry.labels is None:
            yield Named(None, [], [])
        else:
            yield done.value if done else None
