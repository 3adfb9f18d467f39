"""The stage that labels each image with a model, and the one that adds its map of confidence."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numcodecs import Zstd

from segdask.core.digests import digest
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.imaging.resampling import paint, stretch
from segdask.core.names import plain_name
from segdask.core.process.stopwatch import timed
from segdask.core.settings import as_table
from segdask.core.types import Mask, void_of
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.features.scans.planes import View, view_of
from segdask.features.scans.points import KINDS
from segdask.formats import scans
from segdask.formats.dataset import Parts, Record
from segdask.formats.labels.masks import encode_levels, encode_mask
from segdask.pipelines.model import Model, load_once, publish
from segdask.pipelines.outputs.result_parts import CLASS_CONFIDENCES, RAW_CONFIDENCE
from segdask.pipelines.plugin_settings import versions
from segdask.pipelines.stages.describe_stage import LabelReader
from segdask.pipelines.stages.pictures import network_on_gpu, read_picture_to_label
from segdask.recognition.detection_priors import Detections
from segdask.recognition.methods import AnyRecogniser
from segdask.recognition.prediction import Prediction
from segdask.recognition.recogniser import Evidence
from segdask.recognition.weak_labels.own_labels import OwnLabels
from segdask.recognition.weak_labels.weak_recogniser import WeakRecogniser
from segdask.store.values import pack, unpack_as
from segdask.store.work import WorkStore

_WHITE = 255  # a probability of 1, in a map of bytes
_ZSTD = Zstd(level=1)


class Labelled(NamedTuple):
    """One image after `predict`."""

    prediction: Prediction
    mask: Mask  # its labels, less what the image's own boxes say to ignore
    picture: Picture
    has_instances: bool


class _RawConfidence(NamedTuple):
    """It is always stored, so that asking for the map later does not label the image again."""

    levels: bytes  # compressed, a byte for each pixel
    working_shape: Shape
    shape: Shape
    mean: float


def predict_stage(model: Model, work: WorkStore, has_gpu: Callable[[], bool]) -> Stage[Labelled]:
    key = make_key("predict", __name__, digest(model.packed), versions(as_table(model.settings)))
    batched = network_on_gpu(has_gpu, model.settings.extractor)
    return Stage(key, partial(_label, publish(model, work)), _encode, batched=batched)


def confidence_stage() -> Stage[Parts]:
    return Stage(make_key("confidence", __name__), _with_confidence, dict, is_minor=True)


def encode_labels(prediction: Prediction, mask: Mask) -> Parts:
    """Return the parts that every mask has."""
    confidences = json.dumps(prediction.class_confidences()).encode()
    return {"mask": encode_mask(mask), CLASS_CONFIDENCES: confidences}


def _label(model_url: str, record: Record) -> Labelled:
    recogniser = load_once(model_url).recogniser
    picture, shape = read_picture_to_label(record, recogniser.settings.extractor)
    evidence = _evidence(recogniser, record)
    prediction = recogniser.predict(picture, shape, evidence)
    mask = prediction.labels
    if isinstance(evidence, OwnLabels) and evidence.marks.ignored:
        mask = evidence.without_ignored(mask)
    return Labelled(prediction, mask, picture, "detections" in recogniser.tables)


def _evidence(recogniser: AnyRecogniser, record: Record) -> Evidence | None:
    if "detections" in record.parts:
        classes, boxes = json.loads(record.parts["detections"])
        return Detections(classes, boxes, recogniser.settings.detection_strength)
    if "labels" not in record.parts or not isinstance(recogniser, WeakRecogniser):
        return None
    if not recogniser.conventions:
        return None
    # Tags that always went together were learned as one class, whose name joins theirs.
    numbers = {
        plain_name(tag): label
        for label, name in enumerate(recogniser.classes)
        for tag in name.split(" + ")
    }
    reader = LabelReader(numbers, recogniser.settings.weak.labels)
    return OwnLabels(recogniser.conventions.unmarked, reader.tags_and_boxes(record))


def _encode(labelled: Labelled) -> Parts:
    prediction = labelled.prediction
    with timed("encode"):
        parts = encode_labels(prediction, labelled.mask)
        parts[RAW_CONFIDENCE] = pack(_raw_confidence(prediction))
        if prediction.workings:
            blocks, regions, kinds = prediction.workings
            planes = np.dstack([np.rint(_WHITE * blocks), np.rint(_WHITE * regions), kinds])
            parts["workings"] = encode_levels(planes[::2, ::2].astype(np.uint8))
        if labelled.has_instances:
            parts["instances"] = encode_levels(prediction.instances)
            parts["found"] = json.dumps(prediction.detections).encode()
            if prediction.found:
                parts["voters"] = encode_levels(prediction.voters)
        view = view_of(labelled.picture)
        if view:
            parts |= _encode_cloud(view, labelled.picture, prediction)
        return parts


def _raw_confidence(prediction: Prediction) -> _RawConfidence:
    confidence = prediction.superpixel_confidence
    levels = paint(np.rint(_WHITE * confidence).astype(np.uint8), prediction.superpixels.labels)
    mean = float(np.average(confidence, weights=prediction.superpixel_areas))
    return _RawConfidence(bytes(_ZSTD.encode(levels)), levels.shape, prediction.shape, mean)


def _with_confidence(record: Record) -> Parts:
    raw = unpack_as(_RawConfidence, record.parts[RAW_CONFIDENCE])
    with timed("encode"):
        levels = np.empty(raw.working_shape, np.uint8)
        _ZSTD.decode(raw.levels, out=levels)
        parts = {part: data for part, data in record.parts.items() if part != RAW_CONFIDENCE}
        parts["confidence"] = encode_levels(stretch(levels, raw.shape))
        parts["mean_confidence"] = b"%.4f" % raw.mean
        return parts


def _encode_cloud(view: View, picture: Picture, prediction: Prediction) -> Parts:
    """Points that the camera does not see are black, and their label is void."""
    points = view.scan.points
    n_dropped = view.scan.n_dropped
    colours = np.zeros((len(points), 3), np.uint8)
    colours[view.seen] = picture.rgb()[view.on(picture.shape)]
    labels = np.full(len(points), void_of(prediction.labels), prediction.labels.dtype)
    labels[view.seen] = prediction.labels[view.on(prediction.shape)]
    columns = dict(zip("xyz", points.T, strict=True))
    columns |= dict(zip(("red", "green", "blue"), colours.T, strict=True))
    columns |= {"kind": view.classed.kinds, "label": labels}
    comments = [
        f"kind: {', '.join(KINDS)}",
        f"label: {', '.join(prediction.classes)}",
        f"not finite: {n_dropped}",
    ]
    parts = {"cloud": scans.encode_cloud(columns, comments)}
    if n_dropped:
        parts["notice"] = b"%d points of its scan are not finite, and are dropped" % n_dropped
    return parts
