"""Scoring regions against people's: one pass for what to expect of any segmentation, then one for the measures."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from segdask.core.errors import ImageError
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task, results, shard_size
from segdask.evaluation.boundaries import boundary_counts, f_measure
from segdask.evaluation.regions import joined_shares, region_measures
from segdask.formats.dataset import Dataset, Record
from segdask.formats.labels.bsds import decode_truths, is_bsds
from segdask.formats.labels.legend import require_same_size
from segdask.formats.labels.masks import decode_regions
from segdask.pipelines.evaluation.matching import Matching
from segdask.pipelines.outputs.results import Counterparts
from segdask.store.values import pack


@dataclass(frozen=True)
class RegionScores:
    measures: dict[str, float]  # means over the images; boundary_f pools their pixels
    summary: Summary  # an image with no regions counts as failed

    def as_dict(self) -> dict[str, Any]:
        return self.measures | {"images": self.summary.n_done, "failed": self.summary.n_failed}

    def __str__(self) -> str:
        lines = [f"{name:30}{value:7.3f}" for name, value in self.measures.items()]
        return "\n".join([*lines, f"\nOn {self.summary.n_done:,} images."])


def evaluate_regions(session: Session, found: Dataset, matching: Matching) -> RegionScores:
    true = matching.true
    session.prepare(4 * len(true), [found.url, true.url])  # matching boundaries is slow
    survey, summary = Summary(), Summary()
    job = Job("expect", ("mask",), then=_shares, finish=_summed)
    shares = sum(session.run(job.over(true, 16), job.name, len(true), survey))
    if not survey.n_done:
        survey.conclude()

    def task(shard: Any) -> Task:
        measure = partial(
            _measure,
            Counterparts(found, shard, matching.folders),
            np.asarray(shares / survey.n_done, np.float32),
        )
        return Task(Job("evaluate", ("mask",), then=measure, finish=results), shard)

    totals: Counter[str] = Counter()
    counts = np.zeros(4, np.int64)
    for some in session.run(
        map(task, true.shards(shard_size(len(true)))), "evaluate", len(true), summary
    ):
        for measures, some_counts in some:
            totals.update(measures)
            counts += some_counts
    summary.conclude()
    means = {name: total / summary.n_done for name, total in totals.items()}
    return RegionScores(means | {"boundary_f": f_measure(counts)}, summary)


def read_truths(record: Record) -> list[np.ndarray]:
    """A plain mask serves as one person's regions."""
    data = record.parts["mask"]
    return decode_truths(data, record.origins["mask"]) if is_bsds(data) else [decode_regions(data)]


def _shares(record: Record) -> dict[str, bytes]:
    return {"value": pack(joined_shares(read_truths(record)))}


def _summed(records: list[Record]) -> Any:
    return sum(results(records))


def _measure(counterparts: Counterparts, prior: np.ndarray, record: Record) -> dict[str, bytes]:
    if not (found := counterparts.get(record.name)) or found.error:
        raise ImageError(found.error if found else "there are no regions for it")
    ((part, data),) = found.parts.items()
    labels, truths = decode_regions(data), read_truths(record)
    require_same_size(labels.shape, found.origins[part], truths[0].shape, record.origins["mask"])
    return {
        "value": pack([region_measures(labels, truths, prior), boundary_counts(labels, truths)])
    }
