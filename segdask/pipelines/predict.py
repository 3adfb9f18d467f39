"""Prediction: one stage, from each image to its mask."""

import json
from functools import partial
from typing import Any

import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.errors import UsageError
from segdask.core.names import plain_name
from segdask.core.picture import Picture
from segdask.core.resampling import stretch
from segdask.core.settings import as_table
from segdask.core.stopwatch import timed
from segdask.core.types import void_of
from segdask.dataflow.session import Session
from segdask.dataflow.sources import require_source
from segdask.dataflow.stage import Stage, make_key
from segdask.features.scans.planes import View, view_of
from segdask.features.scans.points import KINDS
from segdask.formats import files, scans
from segdask.formats.dataset import Record
from segdask.formats.labels.detections import with_detections
from segdask.formats.labels.masks import encode_levels, encode_mask
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config, read_changes
from segdask.pipelines.huge import HugeMask, is_huge
from segdask.pipelines.model import Model, load, load_once, publish
from segdask.pipelines.outputs.writing import CONFIDENCES
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.plugin_settings import versions
from segdask.pipelines.training.supervision import Reading, list_weakly_labelled
from segdask.recognition.detection_priors import Detections
from segdask.recognition.methods import AnyRecogniser
from segdask.recognition.prediction import Prediction
from segdask.recognition.recogniser import Evidence
from segdask.recognition.weak_labels.own_labels import OwnLabels
from segdask.recognition.weak_labels.weak_recogniser import WeakRecogniser


def predict(
    model: Model | files.Where,
    images: collection.Data,
    config: Config | files.Where | None = None,
    detections: files.Where | None = None,
    confidence: bool = False,
    own_labels: bool = False,
    split: str | None = None,
    **changes: Any,
) -> collection.Collection | HugeMask:
    """Return the lazy masks of the images. Keywords override settings: `smoothing={"strength": 0}`.

    `detections` is a table of a detector's boxes, taken as priors. With `confidence`, writing the masks also writes
    how likely each pixel and each image is to be right. With `own_labels`, a weak model labels the images that have
    tags or boxes and no mask, each under its own. `split` picks one of a dataset's splits; by default all are labelled.
    """
    detections = None if detections is None else files.absolute(detections)
    known = model if isinstance(model, Model) else load(model)
    settings = make_config(
        config if isinstance(config, Config) else known.config(read_changes(config)), changes
    )
    known = known.adjusted(settings)
    source = collection.images_of(images, split)
    recipe = digest_of(digest(known.packed), bool(detections), own_labels)
    if is_huge(source.url, settings.tiles):
        if detections or confidence or own_labels or source.split or source.upstream is not None:
            raise UsageError(
                f"{source.url} is labelled in tiles, which goes with no detections, confidence, split or map."
            )
        window = settings.tiles.window
        return HugeMask(
            known, source.url, settings.tiles, digest_of(recipe, window) if window else recipe
        )
    key = make_key("predict", digest(known.packed), confidence, versions(as_table(known.settings)))

    def stage(session: Session) -> Stage:
        label = partial(_label, publish(known, session.work), confidence)
        return Stage(
            key, label, batched=network_on_gpu(session, known.settings.extractor), recipe=recipe
        )

    masks = source.then("masks", "predict", stage)
    masks.classes_out = known.classes
    masks.tables = (
        (*known.recogniser.tables, "confidence") if confidence else known.recogniser.tables
    )
    if known.settings.uses_scans:
        masks.parts += scans.PARTS
    if detections:
        if not known.recogniser.takes_detections:
            raise UsageError(f"A model of the method {known.settings.method} takes no detections.")
        require_source(url := detections)
        masks.lister = lambda own: with_detections(own.listing(labelled=False), url, known.classes)
        masks.parts += ("detections",)
    if own_labels:
        if detections or not isinstance(known.recogniser, WeakRecogniser):
            raise UsageError(
                "Only the default weak learner can go by an image's tags and boxes, and without detections."
            )
        masks.lister, masks.parts = (
            partial(list_weakly_labelled, settings.weak.labels),
            (*masks.parts, "labels"),
        )
    return masks


def _evidence(recogniser: AnyRecogniser, record: Record) -> Evidence | None:
    if "detections" in record.parts:
        classes, boxes = json.loads(record.parts["detections"])
        return Detections(classes, boxes, recogniser.settings.detection_strength)
    if (
        "labels" in record.parts
        and isinstance(recogniser, WeakRecogniser)
        and recogniser.conventions
    ):
        numbers = {
            plain_name(part): i
            for i, name in enumerate(recogniser.classes)
            for part in name.split(" + ")
        }
        return OwnLabels(
            recogniser.conventions.unmarked,
            Reading(numbers, recogniser.settings.weak.labels).marks(record),
        )
    return None


def _label(model_url: str, confidence: bool, record: Record) -> dict[str, bytes]:
    recogniser = load_once(model_url).recogniser
    picture, shape = read_picture(record, recogniser.settings.extractor)
    evidence = _evidence(recogniser, record)
    prediction = recogniser.predict(picture, shape, evidence)
    parts = encode_prediction(prediction, confidence, "detections" in recogniser.tables)
    if isinstance(evidence, OwnLabels) and evidence.marks.ignored:
        parts["mask"] = encode_mask(evidence.without_ignored(prediction.labels))
    return parts | (_encode_cloud(view, picture, prediction) if (view := view_of(picture)) else {})


def _encode_cloud(view: View, picture: Picture, prediction: Prediction) -> dict[str, bytes]:
    """Points that the camera does not see are black, and their label is void."""
    (points, _, _, n_dropped), seen = view.scan, view.seen
    colours = np.zeros((len(points), 3), np.uint8)
    labels = np.full(len(points), void_of(prediction.labels), prediction.labels.dtype)
    colours[seen], labels[seen] = (
        picture.rgb()[view.on(picture.shape)],
        prediction.labels[view.on(prediction.shape)],
    )
    columns = dict(
        zip(("x", "y", "z", "red", "green", "blue"), (*points.T, *colours.T), strict=True)
    )
    notes = [
        f"kind: {', '.join(KINDS)}",
        f"label: {', '.join(prediction.classes)}",
        f"not finite: {n_dropped}",
    ]
    parts = {
        "cloud": scans.encode_cloud(columns | {"kind": view.classed.kinds, "label": labels}, notes)
    }
    return parts | (
        {"notice": b"%d points of its scan are not finite, and are dropped" % n_dropped}
        if n_dropped
        else {}
    )


def encode_prediction(
    prediction: Prediction, confidence: bool, instances: bool = False
) -> dict[str, bytes]:
    with timed("encode"):
        parts = {
            "mask": encode_mask(prediction.labels),
            CONFIDENCES: json.dumps(prediction.class_confidences()).encode(),
        }
        if confidence:
            sure, superpixels = prediction.superpixel_confidence, prediction.superpixels.labels
            levels = np.rint(255 * sure).astype(np.uint8).take(superpixels)
            parts["confidence"] = encode_levels(stretch(levels, prediction.shape))
            parts["mean_confidence"] = b"%.4f" % sure.take(superpixels).mean()
        if workings := prediction.workings:
            planes = np.dstack(
                [np.rint(255 * workings.blocks), np.rint(255 * workings.regions), workings.kinds]
            )
            parts["workings"] = encode_levels(planes[::2, ::2].astype(np.uint8))
        if instances:
            parts["instances"], parts["found"] = (
                encode_levels(prediction.instances),
                json.dumps(prediction.detections).encode(),
            )
            parts |= {"voters": encode_levels(prediction.voters)} if prediction.found else {}
        return parts
