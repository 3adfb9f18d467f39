"""Cross-validation, split by image."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from segdask.core.errors import UsageError
from segdask.core.types import VOID, Counts
from segdask.dataflow.session import current_session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, results
from segdask.evaluation import confusion
from segdask.formats import files, scans
from segdask.formats.dataset import Record, sample
from segdask.pipelines.config import Config
from segdask.pipelines.evaluate import Result
from segdask.pipelines.legend import Legend, plain_legend, read_legend, read_mask, unite
from segdask.pipelines.model import load_once, publish
from segdask.pipelines.pictures import read_picture
from segdask.pipelines.train import Data, learn, prepare
from segdask.store.values import pack


def validate(
    data: Data, method: str | None = None, config: Config | files.Where | None = None, folds: int = 4, **changes: Any
) -> Result:
    """Score each image that has a mask by a model that was trained without it."""
    settings, datasets = prepare(data, method, config, changes)
    masked = [dataset.with_masks() for dataset in datasets]
    if not 2 <= folds <= (n_masks := sum(map(len, masked))):
        raise UsageError(f"Validating in {folds} folds needs two or more, and as many masks; there are {n_masks}.")
    # A fold is the images whose lots lie between two limits.
    limits = [
        [d.condition for d in sample(masked, n_masks * i // folds)] if i else ["0"] * len(masked)
        for i in range(folds + 1)
    ]
    matrix, summary = np.zeros((256, 256), np.int64), Summary()
    with current_session() as session:
        session.prepare(2 * folds * sum(map(len, datasets)), [dataset.url for dataset in datasets])
        legends = unite([read_legend(dataset, session) for dataset in masked])
        for lower, upper in pairwise(limits):
            inside = [f"({below}) AND NOT ({before})" for before, below in zip(lower, upper, strict=True)]
            model = learn(
                session, [d.where(f"NOT ({fold})") for d, fold in zip(datasets, inside, strict=True)], settings
            )
            *legends, own = unite([*legends, plain_legend(model.classes)])
            for dataset, fold, legend in zip(masked, inside, legends, strict=True):
                compare = partial(_compare, publish(model, session.work), legend, own)
                job, held_out = (
                    Job("validate", ("image", "mask", *scans.PARTS * settings.uses_scans), then=compare, finish=_total),
                    dataset.where(fold),
                )
                matrix += sum(session.run(job.over(held_out), job.name, len(held_out), summary))
    n_classes = len(legends[0].classes)
    return Result(legends[0].classes, matrix[:n_classes, [*range(n_classes), VOID]], 0, summary, {})


def _compare(model_url: str, true: Legend, predicted: Legend, record: Record) -> dict[str, bytes]:
    recogniser = load_once(model_url).recogniser
    labels = recogniser.predict(*read_picture(record, recogniser.settings.description)).labels
    truth = true.translate(read_mask(record), record.origins["mask"])
    return {"value": pack(confusion(truth, predicted.translate(labels, model_url)))}


def _total(records: list[Record]) -> Counts:
    return sum(results(records), np.zeros((256, 256), np.int64))
