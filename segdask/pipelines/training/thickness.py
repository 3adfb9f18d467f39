"""How large the objects in some masks are, which decides how closely a network must look."""

from functools import partial

import numpy as np

from segdask.core.types import Doubles, void_of
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, results
from segdask.formats.dataset import Record, sample
from segdask.formats.labels.legend import Legend
from segdask.pipelines.training.supervision import Supervision
from segdask.store.values import pack

_MOST_MASKS = 256


def measure_thickness(session: Session, supervision: Supervision) -> float:
    """Return four times area over perimeter, as a share of the long side: the harmonic mean of the classes'.

    Without masks, objects are taken to be tiny.
    """
    sums = np.zeros((2, len(supervision.classes)))
    for some, legend in zip(
        sample([d.with_masks() for d in supervision.datasets], _MOST_MASKS),
        supervision.legends,
        strict=True,
    ):
        job = Job("measure", ("mask",), then=partial(_measure, legend), finish=_total)
        sums += sum(session.run(job.over(some), job.name, len(some), Summary())) if len(some) else 0
    areas, perimeters = sums[:, sums[0] > 0]
    return float(4 / np.mean(perimeters / areas + 1e-3)) if len(areas) else 1e-3


def _measure(legend: Legend, record: Record) -> dict[str, bytes]:
    mask = legend.read(record)
    sides = ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]))
    edges = np.concatenate(
        [side[first != second] for first, second in sides for side in (first, second)]
    )
    areas, perimeters = (
        np.bincount(v[v != void_of(mask)], minlength=len(legend.classes)) for v in (mask, edges)
    )
    return {"value": pack(np.array([areas / max(mask.shape) ** 2, perimeters / max(mask.shape)]))}


def _total(records: list[Record]) -> Doubles | int:
    return sum(results(records))
