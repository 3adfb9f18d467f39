"""Describing the training images. The descriptions stay in the work store, and the client keeps a few facts of each."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.settings import as_table
from segdask.core.types import VOID, Bytes, Counts, Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats.dataset import Record
from segdask.formats.masks import count_values
from segdask.pipelines.legend import Legend, read_mask, require_same_size
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.supervision import Marks, Reading, Supervision
from segdask.recognition.description import Description
from segdask.recognition.examples import make_example
from segdask.recognition.hints import lay_hints
from segdask.store.references import Kept
from segdask.store.values import pack, unpack

_SHARD_SIZE = 16  # a description is about a megabyte

log = logging.getLogger("segdask")

Describe = Callable[[Picture, Shape, Bytes | Marks], Any]
"""From a picture, its image's size, and its mask or else its marks, to what is learned from."""


class Labelled(NamedTuple):
    """What the client knows of an example."""

    image: int  # a checksum of its pixels, which its mirrored copy shares
    kept: Kept
    shape: list[int]
    areas: dict[int, int]  # of its mask's classes, in 2⁻²⁰ of the frame: whole numbers, whose sum has no order
    marks: list[list[int]] | None  # if it has no mask: the classes in its tags, and in its boxes


class Examples(NamedTuple):
    labelled: list[Labelled]
    summary: Summary
    n_classes: int

    @property
    def references(self) -> list[Kept]:
        return [example.kept for example in self.labelled]

    @property
    def groups(self) -> Counts:
        """Each one's image, numbered from 0."""
        return np.unique([example.image for example in self.labelled], return_inverse=True)[1]

    @property
    def areas(self) -> Counts:
        return self._table(lambda example: example.areas, np.int64)

    def marked(self, kind: int) -> np.ndarray:
        """Return which classes each one has in its tags (0) or boxes (1)."""
        return self._table(lambda example: dict.fromkeys(example.marks[kind] if example.marks else (), True), bool)

    @property
    def presence(self) -> np.ndarray:
        return (self.areas > 0) | self.marked(0) | self.marked(1)

    @property
    def frame(self) -> list[int]:
        shapes = sorted((example.shape for example in self.labelled), key=lambda shape: (math.prod(shape), shape))
        return shapes[len(shapes) // 2]

    def _table(self, row: Callable[[Labelled], dict[int, Any]], dtype: Any) -> np.ndarray:
        table = np.zeros((len(self.labelled), self.n_classes), dtype)
        for target, values in zip(table, map(row, self.labelled), strict=True):
            target[list(values)] = list(values.values())
        return table


def describe_all(
    session: Session,
    supervision: Supervision,
    description: Description,
    describe: tuple[str, Describe],
    mirror: bool,
    checked: bool,
    parts: tuple[str, ...] = (),
) -> Examples:
    """Return the examples that hold any label. `describe` is a key and a function; `parts` are more that it reads.

    Descriptions from earlier runs are large, so they are read and `checked` only if asked.
    """

    def tasks(mirrored: bool) -> Iterator[Task]:
        batched, reading = network_on_gpu(session, description, mirrored), supervision.reading
        for dataset, legend in zip(supervision.datasets, supervision.legends, strict=True):
            function = partial(_describe, description, describe[1], legend, reading, mirrored)
            for some, part, meaning in (
                (dataset.with_masks(), "mask", legend.meanings),
                (dataset.where("mask IS NULL"), "labels", reading),
            ):
                stage = Stage(make_key("describe", describe[0], meaning, mirrored), function, wanted, batched)
                yield from Job("describe", ("image", part, *parts), (stage,), finish=_facts).over(some, _SHARD_SIZE)

    summary, wanted = Summary(), None if checked else ("facts",)
    examples = list(chain.from_iterable(session.run(tasks(False), "describe", len(supervision), summary)))
    summary.conclude()
    if mirror:
        examples += chain.from_iterable(session.run(tasks(True), "describe-mirrored", len(supervision), Summary()))
    labelled = sorted((example for example in examples if example.areas or example.marks), key=lambda e: e[:2])
    return Examples(labelled, summary, len(supervision.classes))


def require_two_classes(examples: Examples, supervision: Supervision) -> None:
    found, classes = examples.presence.sum(0), supervision.classes
    present = [name for label, name in enumerate(classes) if found[label] or label == supervision.background]
    if len(present) < 2:
        held = f"only the class {present[0]!r}" if present else "nothing but void"
        url = supervision.datasets[0].url
        raise LabelError(f"{url}: the labels hold {held}. Learning needs examples of two classes or more.")
    if absent := [name for name in classes if name not in present]:
        log.warning(f"No label holds {', '.join(absent)}, so the model will never give that.")


def region_examples(description: Description, vocabularies: list[Vocabulary]) -> tuple[str, Describe]:
    key = make_key("regions", as_table(description), digest(pack(vocabularies)))
    return key, partial(_region_example, description, vocabularies)


def _region_example(
    description: Description, vocabularies: list[Vocabulary], picture: Picture, shape: Shape, labels: Bytes | Marks
) -> Any:
    described = description(picture, vocabularies)
    return make_example(described, lay_hints(described.cells, shape, *labels) if isinstance(labels, Marks) else labels)


def _describe(
    description: Description, describe: Describe, legend: Legend, reading: Reading, mirrored: bool, record: Record
) -> dict[str, bytes]:
    (picture, shape), side = read_picture(record, description, mirrored), np.s_[:, :: -1 if mirrored else 1]
    areas, named = {}, None
    labels: Bytes | Marks
    if "mask" in record.parts:
        mask = read_mask(record)
        require_same_size(mask.shape, record.origins["mask"], shape, "its image")
        labels = legend.translate(mask, record.origins["mask"])[side]
        counts = enumerate(count_values(labels)[:VOID].tolist())
        areas = {label: -(-count * 2**20 // mask.size) for label, count in counts if count}
    else:
        (tags, boxes), width = reading.marks(record), shape[1]
        if outside := [box for box in boxes if box[1] >= width or box[2] >= shape[0] or min(box[3:]) <= 0]:
            raise ImageError(f"its box {outside[0][1:]} lies outside its {width}×{shape[0]} pixels")
        labels = Marks(
            tags, [[c, width - x1, y0, width - x0, y1] for c, x0, y0, x1, y1 in boxes] if mirrored else boxes
        )
        named = [tags or [], [int(box[0]) for box in boxes]] if tags is not None or boxes else None
    value = pack(describe(picture, shape, labels))
    return {
        "value": value,
        "facts": pack([Picture(picture.pixels[side]).checksum(), digest(value), shape, areas, named]),
    }


def _facts(records: list[Record]) -> list[Labelled]:
    done = ((record.place, unpack(record.parts["facts"])) for record in records if record.place and not record.error)
    return [Labelled(image, Kept(mark, *place), *rest) for place, (image, mark, *rest) in done]
