"""Distillation: a teacher labels images that have no labels, for a smaller model to learn from."""

import logging
from dataclasses import dataclass

from msgspec.structs import replace

from segdask.core.errors import UsageError
from segdask.formats.dataset import Dataset, sample
from segdask.pipelines.collection import Collection, dataset_of
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.model import Model
from segdask.pipelines.predict import predict
from segdask.recognition.multiseg.multiseg_recogniser import MultisegRecogniser

log = logging.getLogger("segdask")


@dataclass(frozen=True)
class _Listed:
    """A source whose images have been listed already."""

    dataset: Dataset

    @property
    def url(self) -> str:
        return self.dataset.url

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        return self.dataset


def teacher_config(student: Config) -> Config:
    """Return the teacher's settings, under which it reads the labels as the student does."""
    if not issubclass(student.recogniser_type(), MultisegRecogniser):
        raise UsageError(
            "Only the methods multiseg and weak, with its default learner, can learn from "
            "unlabelled images."
        )
    teacher = make_config(student.teacher)
    shared = {"method": student.method, "weak": student.weak, "seed": student.seed}
    return replace(teacher, **shared, extractor=teacher.extractor.pinned())


def list_unlabelled(images: Collection, config: Config) -> Dataset:
    """List as many of the images as are learned from. Any labels that they have are not read."""
    everything = images.listing(labelled=False).without_masks()
    limit = config.sampling.training_images
    if len(everything) > limit:
        log.warning(
            f"Learning from {limit:,} of the {len(everything):,} unlabelled images; "
            "sampling.training_images sets that."
        )
    (sampled,) = sample([everything], limit)
    return sampled


def label_with(teacher: Model, unlabelled: Dataset) -> Dataset:
    """Return the images, with the teacher's masks, which lie in the work store."""
    return dataset_of(predict(teacher, Collection(_Listed(unlabelled)))).listing()
