"""Describing the training images. The examples stay in the work store; the client has facts."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage
from segdask.dataflow.summary import Summary
from segdask.formats import scans
from segdask.formats.dataset import Dataset, Record
from segdask.formats.labels.legend import plain_legend
from segdask.pipelines.config import Config
from segdask.pipelines.stages.describe_stage import Described, Describer, Facts, restore_example
from segdask.pipelines.stages.pictures import WHOLE, View
from segdask.pipelines.training.supervision import Supervision
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.store.references import Reference, Stored

_SHARD_SIZE = 16  # an example is up to a megabyte


class StoredExample(NamedTuple):
    facts: Facts
    reference: Reference
    view: View = WHOLE
    model_labelled: bool = False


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
        return [(one.facts, one.reference.digest, one.model_labelled) for one in self.stored]

    def training_set(
        self, session: Session, supervision: Supervision, preprocessing: Preprocessing
    ) -> TrainingSet:
        shape = (len(self.stored), len(supervision.classes))
        areas = np.zeros(shape, np.int64)
        tagged = np.zeros(shape, bool)
        boxed = np.zeros(shape, bool)
        for row, (facts, *_) in enumerate(self.stored):
            areas[row, list(facts.areas)] = list(facts.areas.values())
            tagged[row, facts.tagged] = True
            boxed[row, facts.boxed] = True
        images = [example.facts.image for example in self.stored]
        references = [example.reference for example in self.stored]
        restore = partial(restore_example, preprocessing.restore, preprocessing.compresses_well)
        return TrainingSet(
            source=supervision.datasets[0].url,
            classes=supervision.classes,
            background=supervision.background,
            examples=Stored(references, restore),
            groups=np.unique(images, return_inverse=True)[1],
            areas=areas,
            tagged=tagged,
            boxed=boxed,
            model_labelled=np.array([example.model_labelled for example in self.stored], bool),
            run=partial(session.call, name="fit"),
        )


def describe_all(
    session: Session,
    supervision: Supervision,
    model_labelled: Dataset | None,
    config: Config,
    preprocessing: Preprocessing,
    checked: bool,
) -> Examples:
    """Return the examples that hold any label. Those of earlier runs are read only if `checked`."""
    method = config.recogniser_type()
    describer = Describer(
        method, config.extractor, preprocessing, session.work, session.has_gpu, checked
    )
    summary = Summary()
    described = session.map(*_jobs("describe", describer, supervision), summary=summary)
    examples = [done.value for done in described]
    for view in _further_views(config) if examples else ():
        name = "describe-cropped" if view.crop else "describe-mirrored"
        jobs = _jobs(name, describer._replace(view=view), supervision)
        examples += [done.value._replace(view=view) for done in session.map(*jobs)]
    if model_labelled is not None and examples:
        stage = describer.stage(plain_legend(supervision.classes))
        job = _job("describe-unlabelled", describer, model_labelled, "mask", stage)
        # An image that has labels of its own is learned from by those alone.
        known = {example.facts.image for example in examples if example.facts.is_labelled}
        for done in session.map(job, summary=summary):
            if done.value.facts.image not in known:
                examples.append(done.value._replace(model_labelled=True))
    summary.conclude()
    labelled = [example for example in examples if example.facts.is_labelled]
    labelled.sort(key=lambda example: (example.facts.image, example.view, example.reference))
    return Examples(labelled, summary)


def _further_views(config: Config) -> list[View]:
    """Return the views of each labelled image that are learned from, besides the whole of it."""
    sampling = config.sampling
    views = [View(mirrored=True)] if sampling.mirror else []
    # A scan's points are placed on the whole frame.
    if config.recogniser_type().takes_crops and not config.extractor.uses_scans:
        for crop in range(1, sampling.crops + 1):
            views.append(View(mirrored=sampling.mirror and crop % 2 == 1, crop=crop))
    return views


def _jobs(name: str, describer: Describer, supervision: Supervision) -> list[Job[StoredExample]]:
    of_weak_labels = describer.stage(supervision.label_reader)
    jobs = []
    for dataset, legend in zip(supervision.datasets, supervision.legends, strict=True):
        jobs.append(_job(name, describer, dataset.with_masks(), "mask", describer.stage(legend)))
        # A crop may have lost what its image's tags and boxes name.
        if not describer.view.crop:
            jobs.append(_job(name, describer, dataset.lacking_masks(), "labels", of_weak_labels))
    return jobs


def _job(
    name: str, describer: Describer, images: Dataset, label_part: str, stage: Stage[Described]
) -> Job[StoredExample]:
    scan_parts = scans.PARTS if describer.extractor.uses_scans else ()
    parts = ("image", label_part, *scan_parts)
    return Job(name, images, parts, _stored_example, (stage,), _SHARD_SIZE)


def _stored_example(result: Record) -> StoredExample:
    return StoredExample(Facts.of(result), Reference.to(result))
