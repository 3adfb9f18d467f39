"""A trained model: a recogniser, with the means to save it and to send it to workers."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache, partial

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import DamageError, UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.process.runtime import computing
from segdask.core.settings import as_table, from_table
from segdask.dataflow.summary import Summary
from segdask.features import Backbone
from segdask.features.network import carried
from segdask.features.scans.planes import attach_scan
from segdask.formats import files, scans
from segdask.formats.images import read_image
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.plugin_settings import register_for, with_versions_of
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.methods import AnyRecogniser
from segdask.recognition.parts import Arrays
from segdask.recognition.prediction import Prediction
from segdask.store.models import pack_model, read_model, require_replaceable, unpack_model
from segdask.store.work import WorkStore


class Model:
    """A trained model, as `segdask.train` and `segdask.load` return it.

    Attributes
    ----------
    summary : Summary or None
        Which images training used and which failed. A model that was loaded has none.

    Examples
    --------
    >>> segdask.load("scenes.model")
    <Model of 6 classes: sky, grass, water, tree, house, sheep>
    """

    def __init__(self, recogniser: AnyRecogniser, summary: Summary | None = None) -> None:
        self.recogniser = recogniser
        self.summary = summary

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes. A label is an index into them.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> segdask.load("scenes.model").classes[:2]
        ('sky', 'grass')
        """
        return self.recogniser.classes

    @property
    def settings(self) -> MethodSettings:
        """The settings that the model's method uses.

        Returns
        -------
        MethodSettings
            A frozen record, whose `method` is the name of the method.

        Examples
        --------
        >>> settings = segdask.load("scenes.model").settings
        >>> settings.method, settings.smoothing.strength
        ('multiseg', 4.0)
        """
        return self.recogniser.settings

    def predict(
        self, image: object, scan: files.Where | None = None, calibration: files.Where | None = None
    ) -> Prediction:
        """Label one image, in this process. For many, use `segdask.predict`.

        Parameters
        ----------
        image : array, Pillow image, path or URL
            An array is (H, W) or (H, W, channels).
        scan : path or URL, optional
            The image's laser scan, for a model of the method `orientogram` or with the descriptor
            `planes`.
        calibration : path or URL, optional
            The file that maps the scan's points to the image. A scan needs it.

        Returns
        -------
        Prediction
            Its `labels` hold each pixel's class, and its `scores` each class's probability.

        Examples
        --------
        >>> model = segdask.load("scenes.model")
        >>> model.predict("photos/100.png").labels.shape
        (160, 240)
        >>> model.predict(np.zeros((30, 40, 3), np.uint8)).scores.shape
        (6, 30, 40)
        """
        picture, shape = self.settings.extractor.picture(partial(read_image, image))
        with computing():
            if scan or calibration:
                if not (scan and calibration and self.settings.uses_scans):
                    raise UsageError(
                        "A scan needs its calibration, "
                        "and a model of `orientogram` or with `planes`."
                    )
                _attach_scan_files(picture, shape, scan, calibration)
            return self.recogniser.predict(picture, shape).of(picture)

    def regions(self, image: object) -> dict[str, np.ndarray]:
        """Label one image, and return a table with a row for each superpixel.

        Give this method to `Collection.map` for a table of the regions of many images.

        Parameters
        ----------
        image : array, Pillow image, path or URL

        Returns
        -------
        dict of str to array
            The columns of `Prediction.regions`. `pandas.DataFrame` takes them as they are.

        Examples
        --------
        >>> list(segdask.load("scenes.model").regions("photos/100.png"))
        ['region', 'label', 'confidence', 'area', 'x', 'y']
        """
        return self.predict(image).regions()

    def save(self, path: files.Where) -> None:
        """Write the model to one file. It replaces an earlier model, but no other file.

        Parameters
        ----------
        path : path or URL

        Examples
        --------
        >>> model = segdask.load("scenes.model")
        >>> model.save("copy.model")
        >>> segdask.load("copy.model").classes == model.classes
        True
        """
        url = files.absolute(path)
        require_replaceable(url)
        files.write(url, self.packed, durable=True)

    def config(self, *changes: Mapping[str, object]) -> Config:
        """Return a config of the model's own settings, with the defaults for all the others.

        Parameters
        ----------
        *changes : mapping
            Settings to override, in order. A key may be a dotted path.

        Returns
        -------
        Config

        Examples
        --------
        >>> segdask.load("scenes.model").config({"smoothing.strength": 1}).smoothing.strength
        1.0
        """
        table = as_table(self.settings) | {"method": self.settings.method}
        return make_config(from_table(table, Config), *changes)

    def adjusted(self, config: Config) -> "Model":
        """Return the model under other settings.

        Parameters
        ----------
        config : Config
            Usually from `Model.config`. Settings that the model's method does not use are ignored.

        Returns
        -------
        Model

        Raises
        ------
        UsageError
            If a setting differs that shaped what the model learned.

        Examples
        --------
        >>> model = segdask.load("scenes.model")
        >>> unsmoothed = model.adjusted(model.config({"smoothing.strength": 0}))
        >>> prediction = unsmoothed.predict("photos/100.png")
        >>> np.array_equal(prediction.labels, prediction.scores.argmax(axis=0))
        True
        """
        settings = config.method_settings(type(self.settings))
        recogniser = self.recogniser.adjusted(with_versions_of(self.settings, settings))
        return self if recogniser is self.recogniser else Model(recogniser)

    @cached_property
    def packed(self) -> bytes:
        """The contents of the model's file. The same model always gives the same bytes.

        Returns
        -------
        bytes

        Examples
        --------
        >>> from pathlib import Path
        >>> segdask.load("scenes.model").packed == Path("scenes.model").read_bytes()
        True
        """
        attributes = {
            "method": self.settings.method,
            "classes": self.classes,
            "settings": as_table(self.settings),
        }
        return pack_model(attributes, self.recogniser.arrays() | _network_arrays(self.settings))

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[AnyRecogniser, Arrays]]:
        # Only these go to the workers in a user's function, and into its fingerprint.
        return _assemble, (self.recogniser, _network_arrays(self.settings))

    def __repr__(self) -> str:
        return f"<Model of {len(self.classes)} classes: {', '.join(self.classes)}>"


def _network_arrays(settings: MethodSettings) -> Arrays:
    """Return the bytes of each ONNX graph that a model carries, by its name in the file."""
    return {
        name: np.frombuffer(backbone.graph_bytes(), np.uint8)
        for name, backbone in _carried(settings)
    }


def _carried(settings: MethodSettings) -> list[tuple[str, Backbone]]:
    numbered = enumerate(settings.extractor.backbones)
    return [(f"network{number}", backbone) for number, backbone in numbered if backbone.is_carried]


def _assemble(recogniser: AnyRecogniser, arrays: Arrays) -> Model:
    for name, _ in _carried(recogniser.settings):
        carried.provide(arrays[name].tobytes())
    return Model(recogniser)


def _attach_scan_files(
    picture: Picture, shape: Shape, scan: files.Where, calibration: files.Where
) -> None:
    urls = [files.absolute(scan), files.absolute(calibration)]
    origins = dict(zip(scans.PARTS, urls, strict=True))
    contents = {part: files.read(url) for part, url in origins.items()}
    attach_scan(picture, scans.decode_scan(contents, origins), shape)


def load(path: files.Where, plugins: Iterable[object] = ()) -> Model:
    """Read a model file. Nothing in it is unpickled or run.

    Parameters
    ----------
    path : path or URL
        A file that `segdask train` or `Model.save` wrote.
    plugins : iterable, optional
        Your own functions that the model was trained with. Its file holds only their names.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = segdask.load("scenes.model")
    >>> labels = model.predict("photos/100.png").labels
    >>> model.classes[labels[0, 0]]
    'sky'
    """
    url = files.absolute(path)
    data = read_model(url)
    attributes, arrays = unpack_model(data, url)
    try:
        config = from_table(attributes["settings"] | {"method": attributes["method"]}, Config)
        settings = config.method_settings()
        register_for(settings, plugins)
        classes = tuple(attributes["classes"])
        recogniser = config.recogniser_type().from_arrays(settings, classes, arrays)
        model = _assemble(recogniser, arrays)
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


# A worker keeps the last few models that it read. The number is chosen by hand.
load_once = lru_cache(4)(load)
