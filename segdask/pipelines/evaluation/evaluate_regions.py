"""Scoring regions against people's.

A first pass finds what to expect of any segmentation, which the normalised probabilistic Rand index
needs. A second pass takes the measures.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from segdask.core.errors import ImageError
from segdask.core.types import Counts, Floats
from segdask.dataflow.job import ForEachShard, Job, sum_arrays
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.evaluation.boundaries import boundary_counts, f_measure
from segdask.evaluation.regions import joined_shares, region_measures
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.formats.labels.bsds import decode_truths, is_bsds
from segdask.formats.labels.legend import require_same_size
from segdask.formats.labels.masks import decode_regions
from segdask.pipelines.evaluation.matching import Matching
from segdask.pipelines.outputs.results import Counterparts

# The first pass sums floats, so its shards have a fixed size; chosen by hand.
_PRIOR_SHARD_SIZE = 16


@dataclass(frozen=True)
class RegionScores:
    measures: dict[str, float]  # means over the images; boundary_f pools their pixels
    summary: Summary  # an image with no regions counts as failed

    def as_dict(self) -> dict[str, float]:
        return self.measures | {"images": self.summary.n_done, "failed": self.summary.n_failed}

    def __str__(self) -> str:
        lines = [f"{name:30}{value:7.3f}" for name, value in self.measures.items()]
        return "\n".join([*lines, f"\nOn {self.summary.n_done:,} images."])


class _Sums(NamedTuple):
    measures: Counter[str]
    boundaries: Counts  # as `boundary_counts` gives them

    @classmethod
    def total(cls, sums: Sequence["_Sums"]) -> "_Sums":
        measures: Counter[str] = Counter()
        for own in sums:
            measures.update(own.measures)
        return cls(measures, np.sum([own.boundaries for own in sums], axis=0))


def evaluate_regions(session: Session, found: Dataset, matching: Matching) -> RegionScores:
    true = matching.true
    session.workers_for(len(true), read=[found.url])
    prior = _mean_shares(session, true)

    def measurer_for(shard: Shard) -> Callable[[Record], _Sums]:
        return partial(_measure, Counterparts(found, shard, matching.folders), prior)

    summary = Summary()
    job = Job("evaluate", true, ("mask",), ForEachShard(measurer_for))
    sums = session.reduce(job, combine=_Sums.total, summary=summary)
    summary.conclude()
    assert sums is not None
    means = {name: total / summary.n_done for name, total in sums.measures.items()}
    return RegionScores(means | {"boundary_f": f_measure(sums.boundaries)}, summary)


def _mean_shares(session: Session, true: Dataset) -> Floats:
    """Return the mean of the images' `joined_shares`."""
    summary = Summary()
    job = Job("expect", true, ("mask",), _shares, shard_size=_PRIOR_SHARD_SIZE)
    shares = session.reduce(job, combine=sum_arrays, summary=summary)
    if shares is None:
        summary.conclude()  # raises, with the cause
    assert shares is not None
    return np.asarray(shares / summary.n_done, np.float32)


def _read_truths(record: Record) -> list[np.ndarray]:
    """A plain mask serves as one person's regions."""
    data = record.parts["mask"]
    return decode_truths(data, record.origins["mask"]) if is_bsds(data) else [decode_regions(data)]


def _shares(record: Record) -> np.ndarray:
    return joined_shares(_read_truths(record))


def _measure(counterparts: Counterparts, prior: np.ndarray, record: Record) -> _Sums:
    found = counterparts.get(record.name)
    if found is None:
        raise ImageError("there are no regions for it")
    if found.error:
        raise ImageError(found.error)
    # Its one part is "mask" in a folder, and "regions" in a store.
    ((part, data),) = found.parts.items()
    labels = decode_regions(data)
    truths = _read_truths(record)
    require_same_size(labels.shape, found.origins[part], truths[0].shape, record.origins["mask"])
    measures = region_measures(labels, truths, prior)
    return _Sums(Counter(measures), boundary_counts(labels, truths))
