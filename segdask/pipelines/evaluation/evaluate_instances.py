"""Scoring detections: their masks, their boxes, and how they rank the images."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.connected_components import true_instances
from segdask.core.names import plain_name
from segdask.dataflow.job import ForEachShard, Job, shard_size
from segdask.dataflow.session import Session
from segdask.evaluation.instances import Matches, box_fits, join, mask_fits, match, roc_area
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.legend import Legend
from segdask.formats.labels.masks import decode_regions
from segdask.pipelines.evaluation.matching import Matching
from segdask.pipelines.outputs.results import Counterparts


class Judged(NamedTuple):
    """One class in one image."""

    masks: Matches
    boxes: Matches


def evaluate_instances(
    session: Session, found: Dataset, matching: Matching, legend: Legend, labels: list[int]
) -> dict[str, float | None]:
    """Return means over the classes `labels` that are in the truth. `found` has the parts "found" and "instances"."""
    true = matching.true

    def judge(shard: Shard) -> Callable[[Record], list[Judged]]:
        results = Counterparts(found, shard, matching.folders, ("found", "instances"))
        return partial(_judge, results, legend, labels)

    size = 4 * shard_size(len(true))  # judging an image is quick
    job = Job("evaluate-detections", true, ("mask", "labels"), ForEachShard(judge), shard_size=size)
    images = [done.value for done in session.map(job)]
    measures: dict[str, list[float]] = {
        "equal_error_rate": [],
        "box_average_precision": [],
        "roc_area": [],
    }
    for column in zip(*images, strict=True):
        masks = [judged.masks for judged in column]
        boxes = [judged.boxes for judged in column]
        with_it, without = (
            [max(m.scores, default=0) for m in masks if bool(m.n_true) == has]
            for has in (True, False)
        )
        if with_it:
            measures["equal_error_rate"].append(100 * join(masks).equal_error())
            measures["box_average_precision"].append(100 * join(boxes).average_precision())
            measures["roc_area"] += [roc_area(with_it, without)] if without else []
    return {name: float(np.mean(values)) if values else None for name, values in measures.items()}


def _judge(
    results: Counterparts, legend: Legend, labels: list[int], record: Record
) -> list[Judged]:
    truth, judged = legend.read(record), []
    parts = result.parts if (result := results.get(record.name)) else {}
    rows, listed = json.loads(parts.get("found", b"[]")), Named.of(record).boxes
    numbers = decode_regions(parts["instances"]) if rows else truth
    for label in labels:
        name = plain_name(legend.classes[label])
        pieces, boxes = true_instances(
            truth == label, [box[1:5] for box in listed if plain_name(box[0]) == name]
        )
        objects = [pieces == number + 1 for number in range(len(boxes))]
        own = {number: row for number, row in enumerate(rows, 1) if plain_name(row[0]) == name}
        scores, corners = [row[5] for row in own.values()], [row[1:5] for row in own.values()]
        fits = mask_fits([numbers == number for number in own], objects), box_fits(corners, boxes)
        judged.append(Judged(*(match(scores, fit) for fit in fits)))
    return judged
