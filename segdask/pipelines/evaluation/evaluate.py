"""Scoring masks against the truth: a confusion matrix for each shard, summed."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError, SegdaskError, UsageError
from segdask.core.names import find_background, number_names, unite_names
from segdask.core.types import VOID, void_of
from segdask.dataflow.job import ForEachShard, Job, shard_size
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.evaluation.confusion import Confusion, Scores, confusion
from segdask.formats import files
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
from segdask.formats.locks import locked
from segdask.pipelines import collection
from segdask.pipelines.datasets.survey import UNNAMED_BINARY, read_legend
from segdask.pipelines.evaluation.evaluate_instances import evaluate_instances
from segdask.pipelines.evaluation.evaluate_regions import RegionScores, evaluate_regions
from segdask.pipelines.evaluation.matching import Matching, match_results
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import Counterparts, list_output, result_name
from segdask.pipelines.outputs.run_record import Evaluation, RunRecord
from segdask.pipelines.sources.locations import require_finished, require_source
from segdask.store.user_store import Store

MEASURES = {
    "pixel_error": ("Mislabelled pixels, the mean of the images", "%.1f%%"),
    "pixel_error_with_object": ("The same, of the images that have an object", "%.1f%%"),
    "equal_error_rate": ("Detection at the equal-error rate", "%.1f%%"),
    "box_average_precision": ("Box average precision", "%.1f%%"),
    "roc_area": ("Area under the ROC curve of images", "%.3f"),
}
_N_WORST = 12

log = logging.getLogger("segdask")


@dataclass(frozen=True, repr=False, eq=False)
class Result(Scores):
    summary: Summary
    split: str | None = None  # of the truth
    n_missing: int = 0  # true masks with no prediction, all of whose pixels count as wrong
    n_model_labelled: int = 0  # true masks that a model made
    measures: dict[str, float | None] = field(
        default_factory=dict
    )  # pixel error, and those of detections

    def as_dict(self) -> dict[str, Any]:
        counts = {
            "images": self.summary.n_done,
            "missing": self.n_missing,
            "failed": self.summary.n_failed,
        }
        truth = {"split": self.split, "model_labelled": self.n_model_labelled}
        return super().as_dict() | self.measures | counts | truth

    def __str__(self) -> str:
        width = max(5, *map(len, self.classes))
        lines = [f"{'Class':{width}}  Accuracy     IoU"]
        for name, row in self.as_dict()["classes"].items():
            scores = (
                f"{row['accuracy']:8.1f}{row['iou']:8.1f}"
                if row["pixels"]
                else "absent from the truth"
            )
            lines.append(f"{name:{width}}  {scores}")
        more = [
            f"{MEASURES[key][0]}: {MEASURES[key][1] % v}"
            for key, v in self.measures.items()
            if v is not None
        ]
        of_split = f" of the split {self.split}" if self.split else ""
        last = f"{self!r}, on {self.summary.n_done:,} images{of_split}."
        if self.n_model_labelled:
            last += f" The truth of {self.n_model_labelled:,} is model-labelled."
        return "\n".join([*lines, "", *(more if len(more) > 1 else ()), last])


def evaluate(
    out: collection.Data, truth: collection.Data, split: str | None = None, classes: Wanted = None
) -> Result | RegionScores:
    """Score the masks in `out` against a dataset's, matching images and classes by name; or else its regions.

    Of a dataset with splits, a held-out one is scored unless `split` names others. `classes` keeps only some, and the
    rest count as background.
    """
    source = collection.dataset_of(truth, split)
    is_lazy = isinstance(out, collection.Collection) and bool(out.operations)
    url = None if is_lazy else collection.open(out).url
    with current_session() as session:
        detects = (
            "detections" in collection.open(out).tables
            if url is None
            else files.exists(f"{url}/detections.csv")
        )
        true = source.listing(annotated=detects)
        kind, results = _run(collection.open(out)) if url is None else _list_results(url, true)
        manifest = None if url is None else Manifest(url, kind)
        matching = match_results(
            results, true, manifest, source.split or collection.open(truth).split
        )
        if kind == "regions":
            return evaluate_regions(session, results, matching)
        result, evaluation = _evaluate_masks(session, results, matching, manifest, classes, detects)
    if url is not None:
        _note_for_the_report(url, evaluation)
    return result


def _run(lazy: collection.Collection) -> tuple[str, Dataset]:
    if lazy.holds == "images":
        raise UsageError("`evaluate` scores masks or regions, and this is a collection of images.")
    return lazy.holds, lazy.results().without_errors()


def _list_results(url: str, true: Dataset) -> tuple[str, Dataset]:
    require_source(url)
    require_finished(url)
    contents = Store(url).contents()
    if contents and contents.kind == "values":
        raise UsageError(
            f"{url} holds the results of `map`. Give `evaluate` the mapped collection itself."
        )
    kinds = (
        [contents.kind]
        if contents
        else [kind for kind in ("masks", "regions") if files.is_folder(f"{url}/{kind}")]
    )
    truth_is_regions = any(
        str(entry.mask).lower().endswith(".mat") for entry in islice(true.with_masks(), 1)
    )
    kind = (
        "regions" if "regions" in kinds and ("masks" not in kinds or truth_is_regions) else "masks"
    )
    return kind, list_output(url, kind)


def _note_for_the_report(url: str, evaluation: Evaluation) -> None:
    try:
        with locked(url):
            notes = RunRecord.read(url)
            notes.scored = evaluation
            notes.save()
    except SegdaskError as error:
        log.warning(f"The scores will not be in the report: {error}")


@dataclass
class _Tally:
    """What is summed over the images."""

    counts: Confusion = field(default_factory=Counter)
    worst: list[tuple[float, str]] = field(default_factory=list)  # accuracy and name
    errors: Counter[str] = field(
        default_factory=Counter
    )  # each image's share of wrong pixels, by measure
    n_images: Counter[str] = field(
        default_factory=Counter
    )  # for each of those measures, and of each doubtful kind

    @classmethod
    def total(cls, tallies: Sequence["_Tally"]) -> "_Tally":
        total = cls()
        for tally in tallies:
            total.counts.update(tally.counts)
            total.worst += tally.worst
            total.errors.update(tally.errors)
            total.n_images.update(tally.n_images)
        total.worst = sorted(total.worst)[:_N_WORST]
        return total

    def mean_error(self, measure: str) -> float | None:
        return self.errors[measure] / self.n_images[measure] if self.n_images[measure] else None


def _evaluate_masks(
    session: Session,
    predicted: Dataset,
    matching: Matching,
    manifest: Manifest | None,
    wanted: Wanted,
    detects: bool,
) -> tuple[Result, Evaluation]:
    true, split, folders = matching
    n_missing = _count_missing(predicted, matching)
    session.workers_for(len(true), read=[predicted.url])
    true_legend, predicted_legend = _match_classes(session, predicted, true, wanted)
    classes = true_legend.classes

    def compare(shard: Shard) -> Callable[[Record], _Tally]:
        names = [result_name(name, folders) for name in shard.names]
        histories = manifest.histories(names) if manifest else {}
        images = {name: lines[-1].image for name, lines in histories.items()}
        counterparts = Counterparts(predicted, shard, folders)
        return _Comparison(counterparts, true_legend, predicted_legend, images).compare

    parts = ("mask", "image") if manifest else ("mask",)
    size = 4 * shard_size(len(true))  # scoring an image is quick
    job = Job("evaluate", true, parts, ForEachShard(compare), shard_size=size)
    summary = Summary()
    tally = session.reduce(job, combine=_Tally.total, summary=summary) or _Tally()
    summary.conclude()
    if not tally.counts:
        raise LabelError(
            f"{true.url}: the masks hold nothing but void, so there is nothing to score."
        )
    measures = {"pixel_error": tally.mean_error("pixel_error")}
    if detects:
        background = find_background(classes)
        background = (
            int(Scores(classes, tally.counts).true_pixels.argmax())
            if background is None
            else background
        )
        objects = [label for label in range(len(classes)) if label != background]
        measures["pixel_error_with_object"] = tally.mean_error("pixel_error_with_object")
        measures |= evaluate_instances(session, predicted, matching, true_legend, objects)
    if n_model_labelled := tally.n_images["model-labelled"]:
        log.warning(
            f"{true.url}: {n_model_labelled:,} of {len(true):,} true masks are model-labelled, so the scores measure "
            "agreement with that model."
        )
    if n_other := tally.n_images["other image"]:
        log.warning(
            f"{n_other:,} of {len(true):,} masks were made from other files than the images of {true.url}."
        )
    counts = [(*pair, count) for pair, count in sorted(tally.counts.items())]
    evaluation = Evaluation(
        true.url, counts, tally.worst, true_legend, predicted_legend, folders, n_missing, measures
    )
    return Result(
        classes, tally.counts, summary, split, n_missing, n_model_labelled, measures
    ), evaluation


def _count_missing(predicted: Dataset, matching: Matching) -> int:
    absent = (
        entry.name
        for entry in matching.true
        if not predicted.find(result_name(entry.name, matching.folders))
    )
    first = next(absent, None)
    if first is None:
        return 0
    count = 1 + sum(1 for _ in absent)
    log.warning(
        f"{count:,} of {len(matching.true):,} images have no prediction and count as wrong, such as {first}."
    )
    return count


def _match_classes(
    session: Session, predicted: Dataset, true: Dataset, wanted: Wanted
) -> list[Legend]:
    """Return the legends of the truth and of the prediction. Where either lacks names, values are matched."""
    names = predicted.classes or ()
    is_unnamed = names in (UNNAMED_BINARY, tuple(map(str, range(len(names)))))
    by_name = bool(true.classes) and not is_unnamed
    legend = read_legend(true, session, only_present=by_name)
    if by_name:
        if not number_names(names).keys() & number_names(true.classes or ()).keys():
            raise LabelError(
                f"{predicted.url} and {true.url} have no class in common: {names[0]}, … against {legend.classes[0]}, …"
            )
        legends = unite(
            [
                legend,
                read_legend(predicted, session, only_present=True)
                if len(names) > VOID
                else plain_legend(names),
            ]
        )
    else:
        first, second = (legend.classes, names) if true.classes else (names, legend.classes)
        names = first + second[len(first) :]
        legends = [legend._replace(classes=names), plain_legend(names)]
    if wanted is None:
        return legends
    classes = choose_classes(unite_names(legends[0].classes, true.classes or ()), wanted)
    return [legend.within(classes, rest=0) for legend in legends]


class _Comparison(NamedTuple):
    predictions: Counterparts
    true_legend: Legend
    predicted_legend: Legend
    images: dict[
        str, str
    ]  # the digest of the image that each prediction was made from, if that is known

    def compare(self, record: Record) -> _Tally:
        truth = self.true_legend.read(record)
        labels = np.full_like(truth, void_of(truth))
        tally = _Tally()
        if is_ours(record.parts["mask"]):
            tally.n_images["model-labelled"] = 1
        if found := self.predictions.get(record.name):
            try:
                if found.error:
                    raise ImageError(found.error)
                labels = self.predicted_legend.read(found)
            except ImageError as error:  # leaving the image out would flatter the scores
                raise SegdaskError(
                    f"The prediction for {record.name} cannot be scored: {error}."
                ) from None
            require_same_size(
                labels.shape, found.origins["mask"], truth.shape, record.origins["mask"]
            )
            if found.name in self.images and self.images[found.name] != digest(
                record.parts["image"]
            ):
                tally.n_images["other image"] = 1
        tally.counts = confusion(truth, labels)
        if tally.counts:
            _add_accuracy(tally, result_name(record.name, self.predictions.folders))
        return tally


def _add_accuracy(tally: _Tally, name: str) -> None:
    """Complete one image's tally from its counts."""
    n_right = sum(count for (true, given), count in tally.counts.items() if true == given)
    accuracy = 100 * n_right / tally.counts.total()
    tally.worst = [(accuracy, name)]
    measures = ["pixel_error"]
    if len({true for true, _ in tally.counts}) > 1:
        measures.append("pixel_error_with_object")
    tally.errors.update(dict.fromkeys(measures, 100 - accuracy))
    tally.n_images.update(measures)
