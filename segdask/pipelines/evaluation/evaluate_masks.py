"""Scoring masks against the truth: a confusion matrix for each shard, summed."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.names import find_background, number_names, unite_names
from segdask.core.types import VOID, Mask, void_of
from segdask.dataflow.job import ForEachShard, Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.evaluation.confusion import Confusion, Scores, confusion
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.formats.labels.legend import (
    Legend,
    Wanted,
    choose_classes,
    plain_legend,
    require_same_size,
    unite,
)
from segdask.formats.labels.masks import is_ours
from segdask.pipelines.datasets.survey import UNNAMED_BINARY, read_legend
from segdask.pipelines.evaluation.evaluate_instances import evaluate_instances
from segdask.pipelines.evaluation.matching import Matching
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import Counterparts, result_name
from segdask.pipelines.outputs.run_record import Evaluation

_N_WORST = 12  # images that the report shows; chosen by hand

log = logging.getLogger("segdask")


class ScoredMasks(NamedTuple):
    counts: Confusion
    summary: Summary
    n_model_labelled: int  # true masks that a model made
    evaluation: Evaluation  # as the run record keeps it


@dataclass
class _Tally:
    """What is summed over the images."""

    counts: Confusion = field(default_factory=Counter)
    # The accuracy and the name of the worst images.
    worst: list[tuple[float, str]] = field(default_factory=list)
    # For each measure, the sum of the images' percentages of wrong pixels, and how many they are.
    errors: Counter[str] = field(default_factory=Counter)
    n_images: Counter[str] = field(default_factory=Counter)
    n_model_labelled: int = 0
    n_of_other_images: int = 0  # predictions that were made from another file than the truth's

    @classmethod
    def total(cls, tallies: Sequence["_Tally"]) -> "_Tally":
        total = cls()
        for tally in tallies:
            total.counts.update(tally.counts)
            total.worst += tally.worst
            total.errors.update(tally.errors)
            total.n_images.update(tally.n_images)
            total.n_model_labelled += tally.n_model_labelled
            total.n_of_other_images += tally.n_of_other_images
        total.worst = sorted(total.worst)[:_N_WORST]
        return total

    def mean_error(self, measure: str) -> float | None:
        return self.errors[measure] / self.n_images[measure] if self.n_images[measure] else None


def evaluate_masks(
    session: Session,
    predicted: Dataset,
    matching: Matching,
    manifest: Manifest | None,
    wanted: Wanted,
    has_detections: bool,
) -> ScoredMasks:
    true = matching.true
    n_missing = _count_missing(predicted, matching)
    session.workers_for(len(true), read=[predicted.url])
    true_legend, predicted_legend = _match_classes(session, predicted, true, wanted)

    def comparison_for(shard: Shard) -> Callable[[Record], _Tally]:
        names = [result_name(name, matching.folders) for name in shard.names]
        histories = manifest.histories(names) if manifest else {}
        image_digests = {name: lines[-1].image for name, lines in histories.items()}
        counterparts = Counterparts(predicted, shard, matching.folders)
        return _Comparison(counterparts, true_legend, predicted_legend, image_digests).compare

    parts = ("mask", "image") if manifest else ("mask",)
    step = ForEachShard(comparison_for)
    job = Job("evaluate", true, parts, step, shard_size=matching.shard_size)
    summary = Summary()
    tally = session.reduce(job, combine=_Tally.total, summary=summary) or _Tally()
    summary.conclude()
    if not tally.counts:
        raise LabelError(
            f"{true.url}: the masks hold nothing but void, so there is nothing to score."
        )

    measures = {"pixel_error": tally.mean_error("pixel_error")}
    if has_detections:
        objects = _object_classes(true_legend.classes, tally.counts)
        measures["pixel_error_with_object"] = tally.mean_error("pixel_error_with_object")
        measures |= evaluate_instances(session, predicted, matching, true_legend, objects)
    _warn_of_unsound_scores(true, tally)
    evaluation = Evaluation(
        truth=true.url,
        counts=[(*pair, count) for pair, count in sorted(tally.counts.items())],
        worst=tally.worst,
        true_legend=true_legend,
        predicted_legend=predicted_legend,
        folders=matching.folders,
        n_missing=n_missing,
        measures=measures,
    )
    return ScoredMasks(tally.counts, summary, tally.n_model_labelled, evaluation)


def _count_missing(predicted: Dataset, matching: Matching) -> int:
    """Return the number of true masks that have no prediction, and warn of them."""
    names = (entry.name for entry in matching.true)
    missing = (name for name in names if not predicted.find(result_name(name, matching.folders)))
    first = next(missing, None)
    if first is None:
        return 0
    count = 1 + sum(1 for _ in missing)
    log.warning(
        f"{count:,} of {len(matching.true):,} images have no prediction and count as wrong, "
        f"such as {first}."
    )
    return count


def _object_classes(classes: tuple[str, ...], counts: Confusion) -> list[int]:
    """Return all classes but the background. If none is named so, that is the largest."""
    background = find_background(classes)
    if background is None:
        background = int(Scores(classes, counts).true_pixels.argmax())
    return [label for label in range(len(classes)) if label != background]


def _warn_of_unsound_scores(true: Dataset, tally: _Tally) -> None:
    if tally.n_model_labelled:
        log.warning(
            f"{true.url}: {tally.n_model_labelled:,} of {len(true):,} true masks are "
            "model-labelled, so the scores measure agreement with that model."
        )
    if tally.n_of_other_images:
        log.warning(
            f"{tally.n_of_other_images:,} of {len(true):,} masks were made from other files than "
            f"the images of {true.url}."
        )


def _match_classes(
    session: Session, predicted: Dataset, true: Dataset, wanted: Wanted
) -> list[Legend]:
    """Return the legends of the truth and of the prediction, which number the classes alike."""
    names = predicted.classes or ()
    numerals = tuple(map(str, range(len(names))))
    if true.classes and names not in (UNNAMED_BINARY, numerals):
        legends = _match_by_name(session, predicted, true)
    else:
        legends = _match_by_value(session, predicted, true)
    if wanted is None:
        return legends
    classes = choose_classes(unite_names(legends[0].classes, true.classes or ()), wanted)
    return [legend.within(classes, rest=0) for legend in legends]


def _match_by_name(session: Session, predicted: Dataset, true: Dataset) -> list[Legend]:
    true_legend = read_legend(true, session, only_present=True)
    names = predicted.classes or ()
    if number_names(names).keys().isdisjoint(number_names(true.classes or ())):
        raise LabelError(
            f"{predicted.url} and {true.url} have no class in common: "
            f"{names[0]}, … against {true_legend.classes[0]}, …"
        )
    if len(names) > VOID:
        # Of so many classes, only those that occur in the masks are kept.
        predicted_legend = read_legend(predicted, session, only_present=True)
    else:
        predicted_legend = plain_legend(names)
    return unite([true_legend, predicted_legend])


def _match_by_value(session: Session, predicted: Dataset, true: Dataset) -> list[Legend]:
    """One side lacks names, so the other's are taken, as far as they go."""
    true_legend = read_legend(true, session, only_present=False)
    preferred = true_legend.classes
    other = predicted.classes or ()
    if not true.classes:
        preferred, other = other, preferred
    names = preferred + other[len(preferred) :]
    return [true_legend._replace(classes=names), plain_legend(names)]


class _Comparison(NamedTuple):
    """Compares the true masks of one shard with their predictions."""

    predictions: Counterparts
    true_legend: Legend
    predicted_legend: Legend
    image_digests: dict[str, str]  # of the image that each prediction was made from, if known

    def compare(self, record: Record) -> _Tally:
        truth = self.true_legend.read(record)
        tally = _Tally()
        if is_ours(record.parts["mask"]):
            tally.n_model_labelled = 1
        found = self.predictions.get(record.name)
        if found is None:
            labels = np.full_like(truth, void_of(truth))
        else:
            labels = self._read_prediction(found, record.name)
            require_same_size(
                labels.shape, found.origins["mask"], truth.shape, record.origins["mask"]
            )
            made_from = self.image_digests.get(found.name)
            if made_from is not None and made_from != digest(record.parts["image"]):
                tally.n_of_other_images = 1
        tally.counts = confusion(truth, labels)
        if tally.counts:
            _add_accuracy(tally, result_name(record.name, self.predictions.folders))
        return tally

    def _read_prediction(self, found: Record, name: str) -> Mask:
        """A damaged prediction stops the job, as leaving the image out would flatter the scores."""
        try:
            if found.error:
                raise ImageError(found.error)
            return self.predicted_legend.read(found)
        except ImageError as error:
            raise SegdaskError(f"The prediction for {name} cannot be scored: {error}.") from None


def _add_accuracy(tally: _Tally, name: str) -> None:
    """Complete one image's tally from its counts."""
    n_right = sum(count for (true, given), count in tally.counts.items() if true == given)
    accuracy = 100 * n_right / tally.counts.total()
    tally.worst = [(accuracy, name)]
    measures = ["pixel_error"]
    true_classes = {true for true, _ in tally.counts}
    if len(true_classes) > 1:
        measures.append("pixel_error_with_object")
    tally.errors.update(dict.fromkeys(measures, 100 - accuracy))
    tally.n_images.update(measures)
