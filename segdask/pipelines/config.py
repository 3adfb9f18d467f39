"""The table of all settings, and the TOML files that override their defaults."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

from msgspec import field

from segdask.core.errors import UsageError
from segdask.core.settings import Positive, Seed, Settings, as_table, override, suggest
from segdask.dataflow.deployments import AnyDeployment, Local
from segdask.formats import files
from segdask.formats.download import Download
from segdask.formats.text import read_text
from segdask.inference.smoothing import Smoothing
from segdask.mining.mining_settings import Mining
from segdask.pipelines.plugin_settings import plug_in
from segdask.recognition.buildings import Orientogram
from segdask.recognition.classifiers.perceptron import Perceptron
from segdask.recognition.feature_extraction import DEFAULT_EXTRACTOR, FeatureExtractor
from segdask.recognition.method_settings import DetectionStrength, MethodSettings
from segdask.recognition.methods import METHODS, AnyRecogniser, Method, choose_recogniser
from segdask.recognition.multiseg.auto_context import AutoContext
from segdask.recognition.multiseg.multiseg_settings import AnyClassifier, AnySmoothing, Combination
from segdask.recognition.pairs.finder import Pairs
from segdask.recognition.training_set import Sampling
from segdask.recognition.weak_labels.weak_settings import Weak
from segdask.recognition.windows import Tiles
from segdask.segmentation import AnySegmenter, Contours

_NAMED_CONFIGS = Path(__file__).parents[1] / "configs"


class Plan(Settings, frozen=True):
    """What `segdask run` does: each step whose paths are given, relative to the config file."""

    train: tuple[str, ...] | str = ()
    """The dataset or datasets to learn from."""
    model: str = ""
    """The model file. It is written if there is `train`, and otherwise read."""
    images: str = ""
    """The images to label; by default, those of `truth`."""
    truth: str = ""
    """A dataset to score the masks against."""
    output: str = ""
    """The folder or store that the masks go to."""
    report: bool = True
    """Also write a report on the output."""

    def resolved(self, config: str) -> "Plan":
        """Return the plan with absolute paths, after checking that it has all it needs."""
        has_a_step = bool(self.train or self.output)
        has_images = bool(self.images or self.truth)
        if not self.model or not has_a_step or bool(self.output) != has_images:
            raise UsageError(
                f"{config}: [run] needs `model`, with `train`, "
                "or with `output` and `images` or `truth`."
            )
        folder = os.path.dirname(files.absolute(config))
        datasets = (self.train,) if isinstance(self.train, str) else self.train
        return Plan(
            train=tuple(_resolve(dataset, folder) for dataset in datasets),
            model=_resolve(self.model, folder),
            images=_resolve(self.images, folder),
            truth=_resolve(self.truth, folder),
            output=_resolve(self.output, folder),
            report=self.report,
        )


def _resolve(path: str, folder: str) -> str:
    """Return the absolute form of a path that is relative to `folder`. An empty one stays so."""
    if not path:
        return path
    if files.is_remote(path):
        return files.absolute(path)
    return files.absolute(os.path.join(folder, os.path.expanduser(path)))


class Config(Settings, frozen=True):
    """Every key that a user can set, with its default. Each method takes only some of them."""

    extractor: FeatureExtractor = field(default=DEFAULT_EXTRACTOR, name="description")
    """The feature extractor: how an image is segmented, and how its regions are described."""
    sampling: Sampling = Sampling()
    """How many images and descriptors are learned from."""
    classifier: AnyClassifier = Perceptron()
    """What gives each region its probability of each class."""
    combination: Combination = "mean"
    """How the votes of a superpixel's regions are combined: the thesis's equation 7.1, or 7.2."""
    auto_context: AutoContext = field(
        default=AutoContext(balance=0, aim_at_iou=True), name="refinement"
    )
    """Auto-context: a second pass, which reads the first pass's scores as context."""
    detection_strength: DetectionStrength = 2.0
    """A detector's sure box adds this to its class's log odds, and they fall as much outside."""
    smoothing: AnySmoothing = Smoothing(strength=2)
    """Which random field turns the probabilities into labels."""
    seed: Seed = 0
    """It seeds every random choice in training."""
    method: Method = "auto"
    """The method to train; "auto" goes by the labels that there are."""
    teacher: str = "deep"
    """The config, by its name or its file, of the model that labels unlabelled training images."""
    weak: Weak = Weak()
    """How the method `weak` learns from tags and boxes."""
    pairs: Pairs = Pairs()
    """How the method `pairs` finds objects."""
    orientogram: Orientogram = Orientogram()
    """How the method `orientogram` finds buildings."""
    segmenter: AnySegmenter = Contours()
    """The segmenter that `segdask segment` uses."""
    mining: Mining = Mining()
    """How `segdask mine`, `search` and `collect` use a tagged collection."""
    timeout: Positive = 600.0
    """How many seconds one image may take."""
    cluster: AnyDeployment = Local()
    """Where the workers run."""
    download: Download = Download()
    """How images are fetched from URLs."""
    tiles: Tiles = Tiles()
    """How a huge image is labelled in tiles."""
    run: Plan = Plan()
    """What `segdask run` does."""

    def recogniser_type(self) -> type[AnyRecogniser]:
        """Return the class that carries out the method, which must not be "auto"."""
        return choose_recogniser(self.method, self.weak)

    def method_settings(self, kind: type[MethodSettings] | None = None) -> MethodSettings:
        """Return just the settings that one method uses: by default, the config's own method."""
        kind = kind or self.recogniser_type().settings_type
        return kind(**{name: getattr(self, name) for name in kind.__struct_fields__})

    def methods_table(self) -> dict[str, object]:
        """Return the settings that any of the methods uses, as plain values."""
        keys = {"method"}
        for recogniser in METHODS.values():
            keys.update(recogniser.settings_type.__struct_encode_fields__)
        return {key: value for key, value in as_table(self).items() if key in keys}


def read_changes(config: files.Where | None) -> dict[str, object]:
    """Return the settings in a named config or a TOML file, after checking them."""
    if config is None:
        return {}
    url = _locate(config)
    try:
        changes = tomllib.loads(read_text(url))
        override(Config(), changes)
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{url}: {error}") from None
    return changes


def _locate(config: files.Where) -> str:
    if not isinstance(config, str | os.PathLike):
        raise UsageError(
            f"A config is a name or a file, not {type(config).__name__}. Give settings as keywords."
        )
    name = os.fspath(config)
    named = {path.stem: str(path) for path in sorted(_NAMED_CONFIGS.glob("*.toml"))}
    url = named.get(name.lower()) or files.absolute(config)
    if not files.exists(url) or files.is_folder(url):
        raise UsageError(f"{config} is neither a file nor a named config. {suggest(name, named)}")
    return url


def make_config(
    config: Config | files.Where | None = None, *changes: Mapping[str, object]
) -> Config:
    """Return the defaults, overridden by a config and then by each set of changes."""
    if not isinstance(config, Config):
        config = override(Config(), plug_in(read_changes(config)))
    for change in changes:
        config = override(config, plug_in(change))
    return config
