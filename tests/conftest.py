"""The fixtures that all tests share. Those that last for the session must only be read."""

import logging
import os
import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings

import segdask
from segdask.cli import main
from segdask.features.network.checkpoint import find_checkpoint
from segdask.pipelines.scenes import write_scenes
from tests.patchwork import write_patchwork
from tests.tools import contents, without_masks, write_tags

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """The default work store is relative, so each test gets an empty one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    """This process and its forks cannot reach the Hugging Face hub, and its cache is empty."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no-hub"))
    find_checkpoint.cache_clear()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder with the datasets train/ and test/, which tests only read."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(f"{folder}/train", range(20))
    write_scenes(f"{folder}/test", range(100, 106))
    return folder


@pytest.fixture(scope="session")
def model_path(scenes):
    """A model of the scenes with the config `classic`, which has no network to load."""
    with segdask.Session(work=scenes / "work"):
        segdask.train(scenes / "train", config="classic").save(scenes / "scenes.model")
    return scenes / "scenes.model"


@pytest.fixture(scope="session")
def default_model_path(scenes):
    """A model of the scenes with the default config, which carries a small network."""
    with segdask.Session(work=scenes / "work"):
        segdask.train(scenes / "train").save(scenes / "default.model")
    return scenes / "default.model"


@pytest.fixture(scope="session")
def other_model_path(patchwork):
    """A model of other classes than `model_path`'s."""
    with segdask.Session(work=patchwork / "work"):
        segdask.train(patchwork / "train", config="fast").save(patchwork / "cloths.model")
    return patchwork / "cloths.model"


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """A folder of 160 scenes, which are enough for several shards."""
    folder = tmp_path_factory.mktemp("many")
    write_scenes(str(folder), range(200, 360))
    return folder / "images"


@pytest.fixture(scope="session")
def undisturbed(many, model_path, tmp_path_factory):
    """The files that `predict` writes for `many`, on one worker and with no fault."""
    folder = tmp_path_factory.mktemp("undisturbed")
    with segdask.Session(workers=1, work=folder / "work"):
        segdask.predict(model_path, many).write(folder / "out")
    return contents(folder / "out")


class Ran(NamedTuple):
    """A command's exit status, and what it printed."""

    status: int | str | None
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the command line in this process, and check its exit status.

    An exception that would show as a traceback fails the test.
    """

    def run(*arguments, status=0):
        capfd.readouterr()
        # The command changes these, and `monkeypatch` puts them back after the test.
        logger = logging.getLogger("segdask")
        monkeypatch.setattr(logger, "handlers", logger.handlers)
        monkeypatch.setattr(logger, "propagate", logger.propagate)
        monkeypatch.setattr(sys, "argv", ["segdask", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        ran = Ran(stop.value.code, *capfd.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture(scope="session")
def patchwork(tmp_path_factory):
    """A folder with train/ and test/, which have masks, and tagged/: train's images, with tags."""
    folder = tmp_path_factory.mktemp("patchwork")
    write_patchwork(folder / "test", range(100, 108))
    write_patchwork(folder / "train", range(48))
    without_masks(folder / "train", folder / "tagged")
    write_tags(folder / "tagged", folder / "train/masks")
    return folder
