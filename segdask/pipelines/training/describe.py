"""Describing the training images. The examples stay in the work store; the client has facts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats import scans
from segdask.formats.dataset import Record
from segdask.pipelines.config import Config
from segdask.pipelines.stages.describe_stage import Describer, Facts
from segdask.pipelines.training.supervision import Supervision
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.store.references import Reference, Stored
from segdask.store.values import unpack

_SHARD_SIZE = 16  # an example is about a megabyte


class StoredExample(NamedTuple):
    facts: Facts
    reference: Reference


@dataclass(frozen=True)
class Examples:
    stored: list[StoredExample]  # in an order that depends only on their contents
    summary: Summary

    @property
    def frame(self) -> Shape:
        """The median size of the images."""
        shapes = [example.facts.shape for example in self.stored]
        shapes.sort(key=lambda shape: (math.prod(shape), shape))
        return shapes[len(shapes) // 2]

    @property
    def contents(self) -> list[object]:
        """All that a fit depends on, as JSON values."""
        return [(facts, reference.digest) for facts, reference in self.stored]

    def training_set(
        self, session: Session, supervision: Supervision, preprocessing: Preprocessing
    ) -> TrainingSet:
        shape = (len(self.stored), len(supervision.classes))
        areas = np.zeros(shape, np.int64)
        tagged = np.zeros(shape, bool)
        boxed = np.zeros(shape, bool)
        for row, (facts, _) in enumerate(self.stored):
            areas[row, list(facts.areas)] = list(facts.areas.values())
            tagged[row, facts.tagged] = True
            boxed[row, facts.boxed] = True
        images = [example.facts.image for example in self.stored]
        references = [example.reference for example in self.stored]
        return TrainingSet(
            source=supervision.datasets[0].url,
            classes=supervision.classes,
            background=supervision.background,
            examples=Stored(references, partial(_restore, preprocessing.restore)),
            groups=np.unique(images, return_inverse=True)[1],
            areas=areas,
            tagged=tagged,
            boxed=boxed,
            run=partial(session.call, name="fit"),
        )


def describe_all(
    session: Session,
    supervision: Supervision,
    config: Config,
    preprocessing: Preprocessing,
    checked: bool,
) -> Examples:
    """Return the examples that hold any label. Those of earlier runs are read only if `checked`."""
    describer = Describer(
        config.recogniser_type(), config.extractor, preprocessing, session.has_gpu, False, checked
    )
    summary = Summary()
    done = list(session.map(*_jobs("describe", describer, supervision), summary=summary))
    summary.conclude()
    if config.sampling.mirror:
        mirroring = describer._replace(mirrored=True)
        done += session.map(*_jobs("describe-mirrored", mirroring, supervision))
    labelled = [one.value for one in done if one.value.facts.is_labelled]
    labelled.sort(key=lambda example: (example.facts.image, example.reference))
    return Examples(labelled, summary)


def _jobs(name: str, describer: Describer, supervision: Supervision) -> list[Job[StoredExample]]:
    scan_parts = scans.PARTS if describer.extractor.uses_scans else ()
    jobs = []
    for dataset, legend in zip(supervision.datasets, supervision.legends, strict=True):
        for images, part, stage in (
            (dataset.with_masks(), "mask", describer.stage(legend)),
            (dataset.lacking_masks(), "labels", describer.stage(supervision.label_reader)),
        ):
            parts = ("image", part, *scan_parts)
            jobs.append(Job(name, images, parts, _stored_example, (stage,), _SHARD_SIZE))
    return jobs


def _stored_example(result: Record) -> StoredExample:
    return StoredExample(Facts.of(result), Reference.to(result))


def _restore(restore: Callable[[Any], object], data: bytes) -> object:
    return restore(unpack(data))
