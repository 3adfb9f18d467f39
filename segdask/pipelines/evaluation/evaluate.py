"""Scoring a job's results: find them, match them with the truth, and keep the scores."""

import logging
from dataclasses import dataclass, field
from typing import Any

from segdask.core.errors import SegdaskError, UsageError
from segdask.dataflow.session import current_session
from segdask.dataflow.summary import Summary
from segdask.evaluation.confusion import Scores
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Wanted
from segdask.formats.locks import locked
from segdask.pipelines import collection
from segdask.pipelines.collection import Collection, Data
from segdask.pipelines.evaluation.evaluate_masks import evaluate_masks
from segdask.pipelines.evaluation.evaluate_regions import RegionScores, evaluate_regions
from segdask.pipelines.evaluation.matching import match_results
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import list_output
from segdask.pipelines.outputs.run_record import Evaluation, RunRecord
from segdask.pipelines.sources.locations import require_finished, require_source
from segdask.store.user_store import Store

# The caption and the format of each measure that does not come from the confusion matrix.
MEASURES = {
    "pixel_error": ("Mislabelled pixels, the mean of the images", "%.1f%%"),
    "pixel_error_with_object": ("The same, of the images that have an object", "%.1f%%"),
    "equal_error_rate": ("Detection at the equal-error rate", "%.1f%%"),
    "box_average_precision": ("Box average precision", "%.1f%%"),
    "roc_area": ("Area under the ROC curve of images", "%.3f"),
}

log = logging.getLogger("segdask")


@dataclass(frozen=True, repr=False, eq=False)
class Result(Scores):
    """The scores of some masks, and what they were measured on."""

    summary: Summary
    split: str | None = None  # of the truth
    n_missing: int = 0  # true masks with no prediction, all of whose pixels count as wrong
    n_model_labelled: int = 0  # true masks that a model made
    measures: dict[str, float | None] = field(default_factory=dict)  # some of `MEASURES`

    def as_dict(self) -> dict[str, Any]:
        about = {
            "images": self.summary.n_done,
            "missing": self.n_missing,
            "failed": self.summary.n_failed,
            "split": self.split,
            "model_labelled": self.n_model_labelled,
        }
        return super().as_dict() | self.measures | about

    def __str__(self) -> str:
        lines = [*self._class_lines(), ""]
        measure_lines = self._measure_lines()
        # Pixel error alone adds little to the accuracy, so it is shown only beside the others.
        if len(measure_lines) > 1:
            lines += measure_lines
        of_split = f" of the split {self.split}" if self.split else ""
        last = f"{self!r}, on {self.summary.n_done:,} images{of_split}."
        if self.n_model_labelled:
            last += f" The truth of {self.n_model_labelled:,} is model-labelled."
        return "\n".join([*lines, last])

    def _class_lines(self) -> list[str]:
        width = max(len("Class"), *map(len, self.classes))
        lines = [f"{'Class':{width}}  Accuracy     IoU"]
        for name, row in self.as_dict()["classes"].items():
            if row["pixels"]:
                lines.append(f"{name:{width}}  {row['accuracy']:8.1f}{row['iou']:8.1f}")
            else:
                lines.append(f"{name:{width}}  absent from the truth")
        return lines

    def _measure_lines(self) -> list[str]:
        lines = []
        for key, value in self.measures.items():
            if value is not None:
                caption, form = MEASURES[key]
                lines.append(f"{caption}: {form % value}")
        return lines


def evaluate(
    out: Data, truth: Data, split: str | None = None, classes: Wanted = None
) -> Result | RegionScores:
    """Score masks or regions against a dataset's, matching images and classes by name.

    A true mask that has no prediction counts as wrong. The scores of written masks are also kept
    beside them, for `segdask.write_report`.

    Parameters
    ----------
    out : path, URL or collection
        A job's output, or a lazy collection of masks or regions.
    truth : path, URL or collection
        A dataset with masks.
    split : str, optional
        One of the truth's splits. By default a held-out one is scored.
    classes : sequence of str, optional
        Only these are scored, and the rest count as background.

    Returns
    -------
    Result or RegionScores
        For masks, a `segdask.evaluation.Scores`, with `global_accuracy`, `class_accuracy` and
        `mean_iou` in percent. For regions, their `measures`. Either prints as a table, and has
        `as_dict()`.

    Examples
    --------
    >>> masks = segdask.predict("scenes.model", "photos")
    >>> scores = segdask.evaluate(masks, "scenes/test")
    >>> scores.global_accuracy > 90
    True
    >>> scores.as_dict()["images"]
    6
    """
    source = collection.dataset_of(truth, split)
    output = collection.open(out)
    is_lazy = isinstance(out, Collection) and bool(out.operations)
    with current_session() as session:
        if is_lazy:
            has_detections = "detections" in output.tables
            true = source.listing(annotated=has_detections)
            kind: str = output.holds
            results = _compute_results(output)
            manifest = None
        else:
            has_detections = files.exists(f"{output.url}/detections.csv")
            true = source.listing(annotated=has_detections)
            kind = _kind_to_score(output.url, true)
            results = list_output(output.url, kind)
            manifest = Manifest(output.url, kind)
        chosen_split = source.split or collection.open(truth).split
        matching = match_results(results, true, manifest, chosen_split)
        if kind == "regions":
            return evaluate_regions(session, results, matching)
        scored = evaluate_masks(session, results, matching, manifest, classes, has_detections)
    if not is_lazy:
        _save_for_the_report(output.url, scored.evaluation)
    return Result(
        classes=scored.evaluation.true_legend.classes,
        counts=scored.counts,
        summary=scored.summary,
        split=matching.split,
        n_missing=scored.evaluation.n_missing,
        n_model_labelled=scored.n_model_labelled,
        measures=scored.evaluation.measures,
    )


def _compute_results(lazy: Collection) -> Dataset:
    if lazy.holds == "images":
        raise UsageError("`evaluate` scores masks or regions, and this is a collection of images.")
    return lazy.results().without_errors()


def _kind_to_score(url: str, true: Dataset) -> str:
    """Return "masks" or "regions". Where an output has both, the truth decides."""
    require_source(url)
    require_finished(url)
    contents = Store(url).contents()
    if contents and contents.kind == "values":
        raise UsageError(
            f"{url} holds the results of `map`. Give `evaluate` the mapped collection itself."
        )
    if contents:
        return "regions" if contents.kind == "regions" else "masks"
    if not files.is_folder(f"{url}/regions"):
        return "masks"
    if not files.is_folder(f"{url}/masks"):
        return "regions"
    first = next(iter(true.with_masks()), None)
    is_bsds = first is not None and str(first.mask).lower().endswith(".mat")
    return "regions" if is_bsds else "masks"


def _save_for_the_report(url: str, evaluation: Evaluation) -> None:
    try:
        with locked(url):
            run_record = RunRecord.read(url)
            run_record.scored = evaluation
            run_record.save()
    except SegdaskError as error:
        log.warning(f"The scores will not be in the report: {error}")
