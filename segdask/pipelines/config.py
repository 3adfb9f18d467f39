"""All settings in one record, and the TOML files that override them."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segdask.core.errors import UsageError
from segdask.core.settings import Positive, Settings, override, suggest
from segdask.dataflow.deployments import AnyDeployment, Local
from segdask.formats import files
from segdask.formats.download import Download
from segdask.formats.text import read_text
from segdask.mining.mining_settings import Mining
from segdask.pipelines.plugin_settings import plug_in
from segdask.recognition.methods import Learning
from segdask.recognition.windows import Tiles
from segdask.segmentation import AnySegmenter, Contours

_NAMED = Path(__file__).parents[1] / "configs"


class Plan(Settings, frozen=True):
    """What `segdask run` does: each step whose paths are given. Paths are relative to the config file."""

    train: tuple[str, ...] | str = ()
    """Datasets to learn from."""
    model: str = ""
    """Written if there is `train`, else read."""
    images: str = ""
    """To label; by default, those of `truth`."""
    truth: str = ""
    """A dataset to score against."""
    output: str = ""
    report: bool = True

    def resolved(self, config: str) -> "Plan":
        """Return the plan with absolute paths, after checking that it has all it needs."""
        if (
            not self.model
            or not (self.train or self.output)
            or bool(self.output) != bool(self.images or self.truth)
        ):
            raise UsageError(
                f"{config}: [run] needs `model`, with `train`, or with `output` and `images` or `truth`."
            )
        folder = os.path.dirname(files.absolute(config))

        def resolve(path: str) -> str:
            return path and files.absolute(
                path if files.is_remote(path) else os.path.join(folder, os.path.expanduser(path))
            )

        train = tuple(map(resolve, [self.train] if isinstance(self.train, str) else self.train))
        paths = {
            name: resolve(getattr(self, name)) for name in ("model", "images", "truth", "output")
        }
        return Plan(train=train, report=self.report, **paths)


class Config(Learning, frozen=True):
    segmenter: AnySegmenter = Contours()
    """Of `segdask segment`."""
    mining: Mining = Mining()
    timeout: Positive = 600.0
    """Seconds that one image may take."""
    cluster: AnyDeployment = Local()
    download: Download = Download()
    tiles: Tiles = Tiles()
    run: Plan = Plan()

    def learning(self) -> Learning:
        """Return the settings that a model can keep."""
        return Learning(**{name: getattr(self, name) for name in Learning.__struct_fields__})


def read_changes(config: files.Where | None) -> dict[str, Any]:
    """Return the settings in a named config or a TOML file."""
    if config is None:
        return {}
    if not isinstance(config, str | os.PathLike):
        raise UsageError(
            f"A config is a name or a file, not {type(config).__name__}. Give settings as keywords."
        )
    named = {path.stem: str(path) for path in sorted(_NAMED.glob("*.toml"))}
    url = named.get(os.fspath(config).lower()) or files.absolute(config)
    if not files.exists(url) or files.is_folder(url):
        raise UsageError(
            f"{config} is neither a file nor a named config. {suggest(os.fspath(config), named)}"
        )
    try:
        changes = tomllib.loads(read_text(url))
        override(Config(), changes)
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{url}: {error}") from None
    return changes


def make_config(config: Config | files.Where | None = None, *changes: Mapping[str, Any]) -> Config:
    """Return the defaults, overridden by a config and then by each set of changes."""
    settings = (
        config if isinstance(config, Config) else override(Config(), plug_in(read_changes(config)))
    )
    for some in changes:
        settings = override(settings, plug_in(some))
    return settings
