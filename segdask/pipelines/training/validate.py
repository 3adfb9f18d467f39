"""Cross-validation, split by image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from segdask.core.errors import UsageError
from segdask.dataflow.job import Job
from segdask.dataflow.session import current_session
from segdask.dataflow.summary import Summary
from segdask.evaluation.confusion import Confusion, confusion
from segdask.formats import files, scans
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.labels.legend import Legend, Wanted, choose_classes, plain_legend, unite
from segdask.pipelines.collection import Data
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.evaluation.evaluate import Result
from segdask.pipelines.model import load_once, publish
from segdask.pipelines.stages.pictures import read_picture_to_label
from segdask.pipelines.training.train import learn, prepare


def validate(
    data: Data,
    method: str | None = None,
    config: Config | files.Where | None = None,
    folds: int = 4,
    split: str | None = None,
    classes: Wanted = None,
    **changes: Any,
) -> Result:
    """Score each image that has a mask by a model that was trained without it.

    Parameters
    ----------
    data, method, config, split, classes, **changes
        As for `train`.
    folds : int
        How many models are trained. An image's fold is chosen by a hash of its name.

    Returns
    -------
    Result

    Examples
    --------
    >>> segdask.validate("scenes/test", config="fast", folds=2).summary
    6 images done, 0 failed
    """
    counts: Confusion = Counter()
    summary = Summary()
    with current_session() as session:
        settings, datasets = prepare(data, method, config, split, changes)
        masked = [dataset.with_masks() for dataset in datasets]
        n_masks = sum(map(len, masked))
        if not isinstance(folds, int) or not 2 <= folds <= n_masks:
            raise UsageError(
                f"Validating in {folds} folds needs two or more, and as many masks; there are "
                f"{n_masks}."
            )
        parts = ("image", "mask", *(scans.PARTS if settings.method_settings().uses_scans else ()))
        legends = unite([read_legend(dataset, session, only_present=True) for dataset in masked])
        if classes is not None:
            legends = [one.within(choose_classes(one.classes, classes), rest=0) for one in legends]
        for fold in _folds(masked, folds):
            others = [whole - held_out for whole, held_out in zip(datasets, fold, strict=True)]
            model = learn(session, others, settings, classes)
            *legends, model_legend = unite([*legends, plain_legend(model.classes)])
            compare = partial(_compare, publish(model, session.work), model_legend)
            jobs = [
                Job("validate", held_out, parts, partial(compare, legend))
                for held_out, legend in zip(fold, legends, strict=True)
            ]
            counts.update(session.reduce(*jobs, combine=_sum, summary=summary))
    return Result(legends[0].classes, counts, summary)


def _folds(datasets: list[Dataset], n_folds: int) -> Iterator[list[Dataset]]:
    """Yield each fold's images of each dataset."""
    n_images = sum(map(len, datasets))
    growing = [sample(datasets, n_images * i // n_folds) for i in range(n_folds + 1)]
    for smaller, larger in pairwise(growing):
        yield [more - fewer for fewer, more in zip(smaller, larger, strict=True)]


def _compare(model_url: str, predicted: Legend, true: Legend, record: Record) -> Confusion:
    recogniser = load_once(model_url).recogniser
    picture, shape = read_picture_to_label(record, recogniser.settings.extractor)
    labels = recogniser.predict(picture, shape).labels
    return confusion(true.read(record), predicted.translate(labels, model_url))


def _sum(confusions: Sequence[Confusion]) -> Confusion:
    total: Confusion = Counter()
    for counts in confusions:
        total.update(counts)
    return total
