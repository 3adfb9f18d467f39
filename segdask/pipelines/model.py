"""A trained model: a recogniser, with the means to save it and to send it to workers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import DamageError, UsageError
from segdask.core.picture import Picture
from segdask.core.runtime import computing
from segdask.core.settings import as_table, from_table
from segdask.dataflow.summary import Summary
from segdask.features.scans.planes import attach_scan
from segdask.formats import files, scans
from segdask.formats.images import read_image
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.plugin_settings import register_for, with_versions_of
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.methods import AnyRecogniser
from segdask.recognition.prediction import Prediction
from segdask.store.models import pack_model, read_model, require_replaceable, unpack_model
from segdask.store.work import WorkStore


class Model:
    def __init__(self, recogniser: AnyRecogniser, summary: Summary | None = None) -> None:
        self.recogniser = recogniser
        self.summary = summary  # of the training run, until the model is saved and loaded

    @property
    def classes(self) -> tuple[str, ...]:
        return self.recogniser.classes

    @property
    def settings(self) -> MethodSettings:
        return self.recogniser.settings

    def predict(
        self, image: Any, scan: files.Where | None = None, calibration: files.Where | None = None
    ) -> Prediction:
        """Label one image: an array, a Pillow image, or a file's path or URL. Some models can use its laser scan."""
        pixels, shape = read_image(image, self.settings.extractor.max_pixels)
        picture = Picture(pixels)
        with computing():
            if scan or calibration:
                if not (scan and calibration and self.settings.uses_scans):
                    raise UsageError(
                        "A scan needs its calibration, and a model of `orientogram` or with `planes`."
                    )
                origins = dict(
                    zip(scans.PARTS, map(files.absolute, (scan, calibration)), strict=True)
                )
                attach_scan(
                    picture,
                    scans.decode_scan({p: files.read(u) for p, u in origins.items()}, origins),
                    shape,
                )
            return replace(self.recogniser.predict(picture, shape), pixels=pixels)

    def regions(self, image: Any) -> dict[str, np.ndarray]:
        """Return a table of an image's labelled regions, by column: `pandas.DataFrame` takes it as it is."""
        return self.predict(image).regions()

    def save(self, path: files.Where) -> None:
        require_replaceable(url := files.absolute(path))
        files.write(url, self.packed, durable=True)

    def config(self, *changes: Mapping[str, Any]) -> Config:
        """Return the model's own settings, overridden by each set of changes."""
        table = as_table(self.settings) | {"method": self.settings.method}
        return make_config(from_table(table, Config), *changes)

    def adjusted(self, config: Config) -> "Model":
        """Return the model under other settings. Those that shaped what it learned cannot change."""
        settings = config.method_settings(type(self.settings))
        recogniser = self.recogniser.adjusted(with_versions_of(self.settings, settings))
        return self if recogniser is self.recogniser else Model(recogniser)

    @cached_property
    def packed(self) -> bytes:
        attributes = {
            "method": self.settings.method,
            "classes": self.classes,
            "settings": as_table(self.settings),
        }
        return pack_model(attributes, self.recogniser.arrays())

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (
            self.recogniser,
        )  # what a user's function takes to the workers, and is fingerprinted by

    def __repr__(self) -> str:
        return f"<Model of {len(self.classes)} classes: {', '.join(self.classes)}>"


def load(path: files.Where, plugins: Iterable[Any] = ()) -> Model:
    """Read a model file. Nothing in it is unpickled or run: give `plugins` the functions that it was trained with."""
    url = files.absolute(path)
    attributes, arrays = unpack_model(data := read_model(url), url)
    try:
        config = from_table(attributes["settings"] | {"method": attributes["method"]}, Config)
        settings = config.method_settings()
        register_for(settings, plugins)
        model = Model(
            config.recogniser_type().from_arrays(settings, tuple(attributes["classes"]), arrays)
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamageError(f"{url} is damaged, or from a newer segdask: {error}") from None
    model.packed = data
    return model


def publish(model: Model, work: WorkStore) -> str:
    """Put a model in the work store, and return its address: that is what travels in tasks."""
    url = f"{work.root}/models/{digest(model.packed)}.model"
    if files.read_if_present(url) != model.packed:
        files.write(url, model.packed)
    return url


load_once = lru_cache(4)(load)
