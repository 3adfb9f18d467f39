"""Prediction: one stage, from each image to its mask."""

from functools import partial
from typing import Any

from segdask.core.digests import digest
from segdask.core.errors import UsageError
from segdask.core.picture import Picture
from segdask.core.stopwatch import timed
from segdask.dataflow.stage import Stage, make_key
from segdask.formats import files
from segdask.formats.dataset import Record
from segdask.formats.images import decode
from segdask.formats.masks import encode_mask
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config, read_changes
from segdask.pipelines.huge import HugeMask, is_huge
from segdask.pipelines.model import Model, load, load_once, publish


def predict(
    model: Model | files.Where, images: collection.Data, config: Config | files.Where | None = None, **changes: Any
) -> collection.Collection | HugeMask:
    """Return the lazy masks of the images. Keywords override settings: `smoothing={"strength": 0}`."""
    known = model if isinstance(model, Model) else load(model)
    settings = make_config(config if isinstance(config, Config) else known.config(read_changes(config)), changes)
    known, source, tiles = known.adjusted(settings), collection.open(images), settings.tiles
    if source.kind != "images":
        raise UsageError(f"A model labels images, and this is a collection of {source.kind}.")
    if is_huge(source.url, tiles):
        return HugeMask(known, source.url, tiles)
    key = make_key("predict", digest(known.packed))
    masks = source.then("masks", "predict", lambda work: Stage(key, partial(_label, publish(known, work))))
    masks.classes_out = known.classes
    return masks


def _label(model_url: str, record: Record) -> dict[str, bytes]:
    recogniser = load_once(model_url).recogniser
    pixels, shape = decode(record.parts["image"], recogniser.settings.description.max_pixels)
    prediction = recogniser.predict(Picture(pixels), shape)
    with timed("encode"):
        return {"mask": encode_mask(prediction.labels)}
