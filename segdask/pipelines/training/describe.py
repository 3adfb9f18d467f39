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
from segdask.core.types import Mask
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats import scans
from segdask.formats.dataset import Record
from segdask.formats.labels.legend import Legend, require_same_size
from segdask.formats.labels.masks import count_classes
from segdask.pipelines.config import Config
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.training.supervision import Reading, Supervision
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.recognition.weak_labels.constraints import TagsAndBoxes
from segdask.store.references import Kept, Stored
from segdask.store.values import pack, unpack

_SHARD_SIZE = 16  # a description is about a megabyte
_N_NAMED = 20  # classes, in a message

log = logging.getLogger("segdask")


class Labelled(NamedTuple):
    """What the client knows of an example."""

    image: int  # a checksum of its pixels, which its mirrored copy shares
    kept: Kept
    shape: list[int]
    areas: dict[
        int, int
    ]  # of its mask's classes, in 2⁻²⁰ of the frame: whole numbers, whose sum has no order
    marks: list[list[int]] | None  # if it has no mask: the classes in its tags, and in its boxes


class Examples(NamedTuple):
    labelled: list[Labelled]
    summary: Summary
    n_classes: int

    def training_set(
        self, session: Session, supervision: Supervision, preprocessing: Preprocessing
    ) -> TrainingSet:
        def marked(kind: int) -> np.ndarray:
            return self._table(
                lambda example: dict.fromkeys(example.marks[kind] if example.marks else (), True),
                bool,
            )

        return TrainingSet(
            supervision.datasets[0].url,
            supervision.classes,
            supervision.background,
            Stored([example.kept for example in self.labelled], preprocessing.restore),
            np.unique([example.image for example in self.labelled], return_inverse=True)[1],
            self._table(lambda example: example.areas, np.int64),
            marked(0),
            marked(1),
            partial(session.map, name="fit"),
        )

    @property
    def frame(self) -> list[int]:
        shapes = sorted(
            (example.shape for example in self.labelled),
            key=lambda shape: (math.prod(shape), shape),
        )
        return shapes[len(shapes) // 2]

    def _table(self, row: Callable[[Labelled], dict[int, Any]], dtype: Any) -> np.ndarray:
        table = np.zeros((len(self.labelled), self.n_classes), dtype)
        for target, values in zip(table, map(row, self.labelled), strict=True):
            target[list(values)] = list(values.values())
        return table


def describe_all(
    session: Session,
    supervision: Supervision,
    settings: Config,
    preprocessing: Preprocessing,
    checked: bool,
) -> Examples:
    """Return the examples that hold any label.

    Descriptions from earlier runs are large, so they are read and `checked` only if asked.
    """
    extractor, shaping = (
        settings.extractor,
        (settings.recogniser_type().preprocessing.__qualname__, preprocessing.depends_on),
    )
    words, parts = digest(pack(preprocessing.vocabularies)), scans.PARTS * extractor.uses_scans

    def tasks(mirrored: bool) -> Iterator[Task]:
        batched, reading = network_on_gpu(session, extractor, mirrored), supervision.reading
        for dataset, legend in zip(supervision.datasets, supervision.legends, strict=True):
            function = partial(
                _describe, extractor, preprocessing.describe, legend, reading, mirrored
            )
            for some, part, meaning in (
                (
                    dataset.with_masks(),
                    "mask",
                    [sorted(legend.meanings.items()), legend.white, len(legend.classes)],
                ),
                (dataset.where("mask IS NULL"), "labels", reading),
            ):
                stage = Stage(
                    make_key("describe", shaping, words, meaning, mirrored),
                    function,
                    wanted,
                    batched,
                )
                yield from Job("describe", ("image", part, *parts), (stage,), finish=_facts).over(
                    some, _SHARD_SIZE
                )

    summary, wanted = Summary(), None if checked else ("facts",)
    examples = list(
        chain.from_iterable(session.run(tasks(False), "describe", len(supervision), summary))
    )
    summary.conclude()
    if settings.sampling.mirror:
        examples += chain.from_iterable(
            session.run(tasks(True), "describe-mirrored", len(supervision), Summary())
        )
    labelled = sorted(
        (example for example in examples if example.areas or example.marks), key=lambda e: e[:2]
    )
    return Examples(labelled, summary, len(supervision.classes))


def require_two_classes(training: TrainingSet) -> None:
    found, classes = training.presence.sum(0), training.classes
    present = [
        name for label, name in enumerate(classes) if found[label] or label == training.background
    ]
    if len(present) < 2:
        held = f"only the class {present[0]!r}" if present else "nothing but void"
        raise LabelError(
            f"{training.source}: the labels hold {held}. Learning needs examples of two classes or more."
        )
    if absent := [
        name
        for label, name in enumerate(classes)
        if not found[label] and label != training.background
    ]:
        more = f" and {len(absent) - _N_NAMED:,} more" if len(absent) > _N_NAMED else ""
        log.warning(
            f"No label holds {', '.join(absent[:_N_NAMED])}{more}, so the model will never give that."
        )


def _describe(
    extractor: FeatureExtractor,
    describe: Any,
    legend: Legend,
    reading: Reading,
    mirrored: bool,
    record: Record,
) -> dict[str, bytes]:
    (picture, shape), side = (
        read_picture(record, extractor, mirrored),
        np.s_[:, :: -1 if mirrored else 1],
    )
    areas, named = {}, None
    labels: Mask | TagsAndBoxes
    if "mask" in record.parts:
        mask = legend.read(record)
        require_same_size(mask.shape, record.origins["mask"], shape, "its image")
        labels = mask[side]
        areas = {
            label: -(-count * 2**20 // mask.size) for label, count in count_classes(mask).items()
        }
    else:
        marks = reading.marks(record)
        tags, boxes, _ = marks
        width = shape[1]
        if outside := [
            box for box in boxes if box[1] >= width or box[2] >= shape[0] or min(box[3:]) <= 0
        ]:
            raise ImageError(f"its box {outside[0][1:]} lies outside its {width}×{shape[0]} pixels")
        labels = marks.mirrored(width) if mirrored else marks
        named = [tags or [], [int(box[0]) for box in boxes]] if tags is not None or boxes else None
    value = pack(describe(picture, shape, labels))
    return {
        "value": value,
        "facts": pack(
            [Picture(picture.pixels[side]).checksum(), digest(value), shape, areas, named]
        ),
    }


def _facts(records: list[Record]) -> list[Labelled]:
    done = (
        (record.place, unpack(record.parts["facts"]))
        for record in records
        if record.place and not record.error
    )
    return [Labelled(image, Kept(mark, *place), *rest) for place, (image, mark, *rest) in done]
