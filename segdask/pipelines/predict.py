"""Prediction: from each image of a collection to its mask."""

from dataclasses import dataclass
from typing import Any

from segdask.core.digests import digest, digest_of
from segdask.core.errors import UsageError
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage
from segdask.formats import files, scans
from segdask.formats.dataset import Dataset
from segdask.formats.labels.detections import with_detections
from segdask.pipelines.collection import Collection, Data, images_of
from segdask.pipelines.config import Config, make_config, read_changes
from segdask.pipelines.huge import PredictInTiles, is_huge
from segdask.pipelines.model import Model, load
from segdask.pipelines.operations import Lister, Operation, Plan
from segdask.pipelines.sources.locations import require_source
from segdask.pipelines.sources.source import Location
from segdask.pipelines.stages.predict_stage import confidence_stage, predict_stage
from segdask.pipelines.training.selection import list_weakly_labelled
from segdask.recognition.weak_labels.weak_recogniser import WeakRecogniser


def predict(
    model: Model | files.Where,
    images: Data,
    config: Config | files.Where | None = None,
    detections: files.Where | None = None,
    confidence: bool = False,
    own_labels: bool = False,
    split: str | None = None,
    **changes: Any,
) -> Collection:
    """Return the lazy masks of some images.

    Parameters
    ----------
    model : Model, path or URL
    images : collection, or whatever `segdask.open` takes
        One huge TIFF file or Zarr array is labelled in tiles.
    config : name or path, optional
        It may change the settings that act after learning, such as `smoothing`.
    detections : path, optional
        A table of a detector's boxes, which are taken as priors.
    confidence : bool
        Writing the masks also writes how likely each pixel and each image is to be right.
    own_labels : bool
        A weak model labels the images that have tags or boxes and no mask, each under its own.
    split : str, optional
        One of a dataset's splits. By default all are labelled.
    **changes
        Settings, as in `smoothing={"strength": 0}`.

    Returns
    -------
    Collection

    Examples
    --------
    >>> masks = segdask.predict("scenes.model", "photos")
    >>> masks.write("out")
    6 images done, 0 failed
    >>> masks.compute()["100"].ndim
    2
    """
    trained = model if isinstance(model, Model) else load(model)
    if not isinstance(config, Config):
        config = trained.config(read_changes(config))
    settings = make_config(config, changes)
    trained = trained.adjusted(settings)
    collection = images_of(images, split)
    if isinstance(collection.source, Location) and is_huge(collection.url, settings.tiles):
        if detections or confidence or own_labels or collection.split:
            raise UsageError(
                f"{collection.url} is labelled in tiles, which goes with no detections, confidence "
                "or split."
            )
        return collection.then(PredictInTiles(trained, collection.url, settings.tiles))
    table = None if detections is None else files.absolute(detections)
    if table:
        if not trained.recogniser.takes_detections:
            method = trained.settings.method
            raise UsageError(f"A model of the method {method} takes no detections.")
        require_source(table)
    if own_labels and (table or not isinstance(trained.recogniser, WeakRecogniser)):
        raise UsageError(
            "Only the default weak learner can go by an image's tags and boxes, and without "
            "detections."
        )
    own_kinds = settings.weak.labels if own_labels else None
    return collection.then(Predict(trained, confidence, table, own_kinds))


@dataclass(frozen=True)
class Predict(Operation):
    model: Model
    confidence: bool
    detections: str | None  # the address of their table
    own_labels: tuple[str, ...] | None  # the kinds that each image is labelled under, if any
    name = "predict"
    kind = "masks"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @property
    def tables(self) -> tuple[str, ...]:
        tables = self.model.recogniser.tables
        return (*tables, "confidence") if self.confidence else tables

    def list_inputs(self, list_images: Lister) -> Dataset:
        if self.own_labels is not None:
            return list_weakly_labelled(list_images, self.own_labels)
        images = list_images(labelled=False)
        if self.detections:
            return with_detections(images, self.detections, self.classes)
        return images

    def plan(self, session: Session, before: Plan) -> Plan:
        parts = ["image"]
        if self.model.settings.uses_scans:
            parts += scans.PARTS
        if self.detections:
            parts.append("detections")
        uses_own_labels = self.own_labels is not None
        if uses_own_labels:
            parts.append("labels")
        stages: list[Stage[Any]] = [predict_stage(self.model, session.work, session.has_gpu)]
        if self.confidence:
            stages.append(confidence_stage())
        recipe = digest_of(digest(self.model.packed), bool(self.detections), uses_own_labels)
        user_code = (*before.user_code, self.model.settings.extractor)
        return before.after(
            self, recipe, *stages, parts=tuple(parts), classes=self.classes, user_code=user_code
        )
