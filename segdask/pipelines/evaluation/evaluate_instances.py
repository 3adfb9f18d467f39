"""Scoring detections: their masks, their boxes, and how they rank the images."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.connected_components import true_instances
from segdask.core.names import plain_name
from segdask.dataflow.job import ForEachShard, Job
from segdask.dataflow.session import Session
from segdask.evaluation.instances import Matches, box_fits, join, mask_fits, match, roc_area
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.legend import Legend
from segdask.formats.labels.masks import decode_regions
from segdask.pipelines.evaluation.matching import Matching
from segdask.pipelines.outputs.results import Counterparts


class _ClassMatches(NamedTuple):
    """Which detections of one class in one image are right, by their masks and by their boxes."""

    masks: Matches
    boxes: Matches


class _Detection(NamedTuple):
    number: int  # in the image of instances
    name: str  # of its class, in the plain form
    box: list[float]
    score: float


def evaluate_instances(
    session: Session, found: Dataset, matching: Matching, legend: Legend, labels: list[int]
) -> dict[str, float | None]:
    """Return each measure's mean over those of the classes `labels` that are in the truth.

    `found` has the parts "found" and "instances".
    """

    def matcher_for(shard: Shard) -> Callable[[Record], list[_ClassMatches]]:
        results = Counterparts(found, shard, matching.folders, ("found", "instances"))
        return partial(_match_image, results, legend, labels)

    step = ForEachShard(matcher_for)
    parts = ("mask", "labels")
    job = Job("evaluate-detections", matching.true, parts, step, shard_size=matching.shard_size)
    by_image = [done.value for done in session.map(job)]

    equal_error_rates = []
    average_precisions = []
    roc_areas = []
    for of_one_class in zip(*by_image, strict=True):
        masks = [matches.masks for matches in of_one_class]
        boxes = [matches.boxes for matches in of_one_class]
        # An image is ranked by its best detection.
        positives = [max(image.scores, default=0) for image in masks if image.n_true]
        negatives = [max(image.scores, default=0) for image in masks if not image.n_true]
        if positives:
            equal_error_rates.append(100 * join(masks).equal_error())
            average_precisions.append(100 * join(boxes).average_precision())
        if positives and negatives:
            roc_areas.append(roc_area(positives, negatives))
    return {
        "equal_error_rate": _mean(equal_error_rates),
        "box_average_precision": _mean(average_precisions),
        "roc_area": _mean(roc_areas),
    }


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _match_image(
    results: Counterparts, legend: Legend, labels: list[int], record: Record
) -> list[_ClassMatches]:
    """Match one image's detections with its true objects, class by class."""
    truth = legend.read(record)
    annotated_boxes = Named.of(record).boxes
    result = results.get(record.name)
    parts = result.parts if result else {}
    detections = _decode_detections(parts.get("found", b"[]"))
    instances = decode_regions(parts["instances"]) if detections else np.zeros_like(truth)

    matches = []
    for label in labels:
        name = plain_name(legend.classes[label])
        annotated = [box[1:5] for box in annotated_boxes if plain_name(box[0]) == name]
        objects, true_boxes = true_instances(truth == label, annotated)
        true_masks = [objects == number for number in range(1, len(true_boxes) + 1)]
        own = [detection for detection in detections if detection.name == name]
        scores = [detection.score for detection in own]
        masks = [instances == detection.number for detection in own]
        boxes = [detection.box for detection in own]
        by_mask = match(scores, mask_fits(masks, true_masks))
        by_box = match(scores, box_fits(boxes, true_boxes))
        matches.append(_ClassMatches(by_mask, by_box))
    return matches


def _decode_detections(data: bytes) -> list[_Detection]:
    """Each row holds a label, x0, y0, x1, y1 and a score."""
    rows = enumerate(json.loads(data), 1)
    return [_Detection(number, plain_name(row[0]), row[1:5], row[5]) for number, row in rows]
