"""Cross-validation, split by image."""

from collections import Counter
from functools import partial
from itertools import pairwise
from typing import Any

from segdask.core.errors import UsageError
from segdask.dataflow.session import current_session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, results
from segdask.evaluation.confusion import Confusion, confusion
from segdask.formats import files, scans
from segdask.formats.dataset import Record, sample
from segdask.formats.labels.legend import Legend, Wanted, choose_classes, plain_legend, unite
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.evaluation.evaluate import Result, add_counts
from segdask.pipelines.model import load_once, publish
from segdask.pipelines.pictures import read_picture
from segdask.pipelines.training.train import Data, learn, prepare
from segdask.store.values import pack


def validate(
    data: Data,
    method: str | None = None,
    config: Config | files.Where | None = None,
    folds: int = 4,
    split: str | None = None,
    classes: Wanted = None,
    **changes: Any,
) -> Result:
    """Score each image that has a mask by a model that was trained without it. `split` and `classes` are `train`'s."""
    settings, datasets = prepare(data, method, config, split, changes)
    masked = [dataset.with_masks() for dataset in datasets]
    n_masks = sum(map(len, masked))
    if not (isinstance(folds, int) and 2 <= folds <= n_masks):
        raise UsageError(
            f"Validating in {folds} folds needs two or more, and as many masks; there are {n_masks}."
        )
    # A fold is the images whose lots lie between two limits.
    limits = [
        [d.condition for d in sample(masked, n_masks * i // folds)] if i else ["0"] * len(masked)
        for i in range(folds + 1)
    ]
    counts: Confusion = Counter()
    summary = Summary()
    parts = ("image", "mask", *(scans.PARTS if settings.method_settings().uses_scans else ()))
    with current_session() as session:
        session.prepare(2 * folds * sum(map(len, datasets)), [dataset.url for dataset in datasets])
        legends = unite([read_legend(dataset, session, only_present=True) for dataset in masked])
        if classes is not None:
            legends = [
                legend.within(choose_classes(legend.classes, classes), rest=0) for legend in legends
            ]
        for lower, upper in pairwise(limits):
            inside = [
                f"({below}) AND NOT ({before})" for before, below in zip(lower, upper, strict=True)
            ]
            others = [
                dataset.where(f"NOT ({fold})")
                for dataset, fold in zip(datasets, inside, strict=True)
            ]
            model = learn(session, others, settings, classes)
            *legends, own = unite([*legends, plain_legend(model.classes)])
            for dataset, fold, legend in zip(masked, inside, legends, strict=True):
                compare = partial(_compare, publish(model, session.work), legend, own)
                job = Job("validate", parts, then=compare, finish=_total)
                held_out = dataset.where(fold)
                for some in session.run(job.over(held_out), job.name, len(held_out), summary):
                    counts.update(some)
    return Result(legends[0].classes, counts, summary)


def _compare(model_url: str, true: Legend, predicted: Legend, record: Record) -> dict[str, bytes]:
    recogniser = load_once(model_url).recogniser
    labels = recogniser.predict(*read_picture(record, recogniser.settings.extractor)).labels
    return {
        "value": pack(
            list(confusion(true.read(record), predicted.translate(labels, model_url)).items())
        )
    }


def _total(records: list[Record]) -> Confusion:
    total: Confusion = Counter()
    for counts in results(records):
        add_counts(total, counts)
    return total
