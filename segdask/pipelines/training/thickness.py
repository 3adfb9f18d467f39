"""How large the objects in some masks are, which decides how closely a network must look."""

from functools import partial

import numpy as np

from segdask.core.types import Doubles, void_of
from segdask.dataflow.job import Job, sum_arrays
from segdask.dataflow.session import Session
from segdask.formats.dataset import Record, sample
from segdask.formats.labels.legend import Legend
from segdask.pipelines.training.supervision import Supervision

_MOST_MASKS = 256  # chosen by hand
_TINY = 1e-3


def measure_thickness(session: Session, supervision: Supervision) -> float:
    """Return four times area over perimeter, as a share of the long side.

    It is the harmonic mean over the classes. Without masks, objects are taken to be tiny.
    """
    masked = sample([dataset.with_masks() for dataset in supervision.datasets], _MOST_MASKS)
    jobs = [
        Job("measure", dataset, ("mask",), partial(_measure, legend))
        for dataset, legend in zip(masked, supervision.legends, strict=True)
    ]
    sums = session.reduce(*jobs, combine=sum_arrays)
    if sums is None or not sums[0].any():
        return _TINY
    areas, perimeters = sums[:, sums[0] > 0]
    return float(4 / np.mean(perimeters / areas + _TINY))


def _measure(legend: Legend, record: Record) -> Doubles:
    """Return each class's area and perimeter, (2, classes), in units of the long side."""
    mask = legend.read(record)
    on_edges = []
    for first, second in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
        differs = first != second
        on_edges += [first[differs], second[differs]]

    def count(values: np.ndarray) -> np.ndarray:
        return np.bincount(values[values != void_of(mask)], minlength=len(legend.classes))

    side = max(mask.shape)
    return np.array([count(mask) / side**2, count(np.concatenate(on_edges)) / side])
