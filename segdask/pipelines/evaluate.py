"""Scoring masks against the truth: a confusion matrix for each shard, summed."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.names import find_background
from segdask.core.types import VOID, Counts, Doubles
from segdask.dataflow.session import current_session
from segdask.dataflow.sources import list_source, require_source
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task, shard_size
from segdask.evaluation import Scores, confusion
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.pipelines import collection
from segdask.pipelines.evaluate_instances import evaluate_instances
from segdask.pipelines.evaluate_regions import RegionScores, evaluate_regions
from segdask.pipelines.legend import Legend, plain_legend, read_legend, read_mask, require_same_size, unite
from segdask.pipelines.notes import Evaluation, Notes
from segdask.pipelines.output import Counterparts, list_output
from segdask.store.collection import Store
from segdask.store.values import pack, unpack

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
    n_missing: int  # true masks with no prediction, all of whose pixels count as wrong
    summary: Summary
    measures: dict[str, float | None]  # pixel error, and those of detections

    def as_dict(self) -> dict[str, Any]:
        counts = {"images": self.summary.n_done, "missing": self.n_missing, "failed": self.summary.n_failed}
        return super().as_dict() | self.measures | counts

    def __str__(self) -> str:
        width = max(5, *map(len, self.classes))
        lines = [f"{'Class':{width}}  Accuracy     IoU"]
        for name, row in self.as_dict()["classes"].items():
            scores = f"{row['accuracy']:8.1f}{row['iou']:8.1f}" if row["pixels"] else "absent from the truth"
            lines.append(f"{name:{width}}  {scores}")
        more = [f"{MEASURES[key][0]}: {MEASURES[key][1] % v}" for key, v in self.measures.items() if v is not None]
        return "\n".join([*lines, "", *more * (len(more) > 1), f"{self!r}, on {self.summary.n_done:,} images."])


def evaluate(out: files.Where, truth: collection.Data) -> Result | RegionScores:
    """Score the masks in `out` against a dataset's, matching images and classes by name; or else its regions."""
    require_source(url := files.absolute(out))
    detects = files.exists(f"{url}/detections.csv")
    true = list_source(collection.open(truth).url, annotated=detects).with_masks()
    if not len(true):
        raise SegdaskError(f"{true.url}: no image has a mask to score against.")
    contents = Store(url).contents()
    kinds = [contents.kind] if contents else [kind for kind in ("masks", "regions") if files.is_folder(f"{url}/{kind}")]
    if "regions" in kinds and ("masks" not in kinds or str(next(iter(true)).mask).lower().endswith(".mat")):
        with current_session() as session:
            return evaluate_regions(session, list_output(url, "regions"), true)
    return _evaluate_masks(url, list_output(url, "masks"), true, detects)


def _evaluate_masks(url: str, predicted: Dataset, true: Dataset, detects: bool) -> Result:
    missing = _missing(predicted, true)
    with current_session() as session:
        session.prepare(len(true) // 10, [url, true.url])  # scoring is a tenth of the work of predicting
        legends = _match(read_legend(true, session), predicted, true)
        n_classes, summary = len(legends[0].classes), Summary()
        tasks = (_task(shard, predicted, legends) for shard in true.shards(4 * shard_size(len(true))))
        matrix = np.zeros((n_classes, n_classes + 1), np.int64)
        worst: list[tuple[float, str]] = []
        errors = np.zeros((2, 2))  # the sum and the count: of all images, and of those with more than one class
        for some, accuracies, own in session.run(tasks, "evaluate", len(true), summary):
            matrix, worst, errors = matrix + some, sorted(worst + accuracies)[:_N_WORST], errors + own
        means = [float(total / count) if count else None for total, count in errors]
        measures = {"pixel_error": means[0]}
        if detects:
            objects = [i for i, name in enumerate(legends[0].classes) if i != find_background(legends[0].classes)]
            measures["pixel_error_with_object"] = means[1]
            measures |= evaluate_instances(session, predicted, true, legends[0], objects)
    summary.conclude()
    if not matrix.any():
        raise LabelError(f"{true.url}: the masks hold nothing but void, so there is nothing to score.")
    notes = Notes.read(url)
    meanings = [list(legend.meanings) for legend in legends]
    notes.evaluation = Evaluation(
        true.url, legends[0].classes, matrix.tolist(), worst, meanings[0], meanings[1], missing, measures
    )
    try:
        notes.save()
    except SegdaskError as error:
        log.warning(f"The scores will not be in the report: {error}")
    return Result(legends[0].classes, matrix, missing, summary, measures)


def _missing(predicted: Dataset, true: Dataset) -> int:
    absent = (entry.name for entry in true if not predicted.find(entry.name))
    first = next(absent, None)
    count = (first is not None) + sum(1 for _ in absent)
    if count == len(true):
        raise SegdaskError(f"{predicted.url}: none of its masks is named as an image of {true.url}, such as {first}.")
    if count:
        log.warning(f"{count:,} of {len(true):,} images have no prediction and count as wrong, such as {first}.")
    return count


def _match(legend: Legend, predicted: Dataset, true: Dataset) -> list[Legend]:
    """Return the legends of the truth and of the prediction. Where either lacks names, values are matched."""
    names = predicted.classes or legend.classes
    if not true.classes or (
        names in (("background", "object"), tuple(map(str, range(len(names))))) and names != legend.classes
    ):
        longer, shorter = (legend.classes, names) if true.classes else (names, legend.classes)
        names = longer + shorter[len(longer) :]
        return [Legend(names, legend.meanings), plain_legend(names)]
    legends = unite([legend, plain_legend(names)])
    if len(legends[0].classes) == len(legend.classes) + len(names):
        raise LabelError(
            f"{predicted.url} and {true.url} have no class in common: {names[0]}, … against {legend.classes[0]}, …"
        )
    return legends


def _task(shard: Shard, predicted: Dataset, legends: list[Legend]) -> Task:
    compare = partial(_compare, Counterparts(predicted, shard), legends[0], legends[1])
    return Task(Job("evaluate", ("mask",), then=compare, finish=partial(_total, len(legends[0].classes))), shard)


def _compare(
    predictions: Counterparts, true_legend: Legend, predicted_legend: Legend, record: Record
) -> dict[str, bytes]:
    truth = true_legend.translate(read_mask(record), record.origins["mask"])
    labels = np.full_like(truth, VOID)
    if found := predictions.get(record.name):
        try:
            if found.error:
                raise ImageError(found.error)
            labels = predicted_legend.translate(read_mask(found), found.origins["mask"])
        except ImageError as error:  # leaving the image out would flatter the scores
            raise SegdaskError(f"The prediction for {record.name} cannot be scored: {error}.") from None
        require_same_size(labels.shape, found.origins["mask"], truth.shape, record.origins["mask"])
    n_classes = len(true_legend.classes)
    return {"value": pack(confusion(truth, labels)[:n_classes, [*range(n_classes), VOID]])}


def _total(n_classes: int, records: list[Record]) -> tuple[Counts, list[tuple[float, str]], Doubles]:
    total, accuracies, errors = np.zeros((n_classes, n_classes + 1), np.int64), [], np.zeros((2, 2))
    for record in records:
        if not record.error and (matrix := unpack(record.parts["value"])).any():
            total += matrix
            accuracies.append((float(100 * matrix.trace() / matrix.sum()), record.name))
            errors[: 1 + (matrix.any(1).sum() > 1)] += 100 - accuracies[-1][0], 1
    return total, sorted(accuracies)[:_N_WORST], errors
