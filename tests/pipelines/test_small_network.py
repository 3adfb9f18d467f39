"""Only the client of `train` needs the hub or the network's folder. Nothing after it does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client
from platformdirs import user_cache_path

import segdask
from segdask.features.network.checkpoint import find_checkpoint
from segdask.pipelines.scenes import write_scenes
from tests.networks import copy_default_networks
from tests.shared import DATA, needs_shared
from tests.tools import COMMAND, answers, contents, free_port, read, running, wait_until


def cut_off():
    """Return an environment with no hub, no cache of the hub's, and none of our built graphs."""
    kernels = os.environ.get("NUMBA_CACHE_DIR") or str(user_cache_path("segdask"))
    empty = os.path.abspath("empty")
    hub = {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "HF_HUB_CACHE": empty}
    return os.environ | hub | {"XDG_CACHE_HOME": empty, "NUMBA_CACHE_DIR": kernels}


def run_cut_off(*command):
    done = subprocess.run(list(map(str, command)), env=cut_off(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def orphan(scenes, tmp_path_factory):
    """A folder with a model whose network's folder is gone, and its masks from before that."""
    folder = tmp_path_factory.mktemp("orphan")
    from_folder = copy_default_networks(folder / "net")
    with segdask.Session(work=folder / "work"):
        model = segdask.train(scenes / "train", **from_folder)
        segdask.predict(model, scenes / "test").write(folder / "out")
    model.save(folder / "m.model")
    shutil.rmtree(folder / "net")
    shutil.rmtree(folder / "work")
    return folder


def test_a_network_from_a_folder_gives_the_masks_of_the_hubs(orphan, default_model_path, scenes):
    segdask.predict(default_model_path, scenes / "test").write("out")
    assert contents("out/masks") == contents(orphan / "out/masks")
    assert segdask.evaluate("out", scenes / "test").global_accuracy > 90


@pytest.mark.parametrize("options", [(), ("--workers", 2, "--config", "default")], ids=str)
def test_a_model_file_is_all_that_predict_needs(orphan, scenes, options):
    run_cut_off(*COMMAND, "predict", orphan / "m.model", scenes / "test", "-o", "out", *options)
    assert contents("out/masks") == contents(orphan / "out/masks")


def test_a_model_file_is_all_that_python_needs(orphan, scenes):
    script = (
        "import segdask, sys; print(segdask.load(sys.argv[1]).predict(sys.argv[2]).labels.sum())"
    )
    image = scenes / "test/images/100.png"
    printed = run_cut_off(sys.executable, "-c", script, orphan / "m.model", image)
    assert int(printed) == read(orphan / "out/masks/100.png").sum()


@pytest.fixture
def cut_off_cluster():
    """A client of a worker that was started by itself, and so inherits no network from it."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with running(*COMMAND, "scheduler", "--port", port, "--dashboard-port", free_port()):
        wait_until(lambda: answers(port))
        worker = running(*COMMAND, "worker", address, "--workers", 1, env=cut_off())
        with worker, Client(address) as client:
            client.wait_for_workers(1)
            yield client


@pytest.mark.usefixtures("cut_off_cluster")
def test_a_model_in_a_users_function_takes_its_network_to_the_workers(orphan, scenes):
    model = segdask.load(orphan / "m.model")
    labels = segdask.open(scenes / "test").map(lambda image: model.predict(image).labels).compute()
    assert len(labels) == 6
    assert all(
        (mask == read(orphan / f"out/masks/{name}.png")).all() for name, mask in labels.items()
    )


@pytest.mark.usefixtures("cut_off_cluster")
def test_workers_that_have_no_hub_train_the_same_model(scenes, default_model_path):
    assert segdask.train(scenes / "train").packed == default_model_path.read_bytes()


@pytest.mark.usefixtures("cut_off_cluster")
def test_workers_that_have_no_hub_can_mine(patchwork):
    segdask.mine(patchwork / "tagged", patchwork / "test").write("out")
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 85


@pytest.mark.usefixtures("no_hub")
def test_without_the_hub_train_names_both_remedies_and_writes_nothing(cli, scenes):
    error = cli("train", scenes / "train", "-o", "m.model", status=1).err
    assert "cannot be had from the Hugging Face hub" in error
    assert "--config classic" in error
    assert "--set description.words.0.model=FOLDER --set description.words.1.model=FOLDER" in error
    assert not contents(".")


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def test_without_the_hub_folders_serve(cli, scenes, request):
    folders = copy_default_networks("net")
    request.getfixturevalue("no_hub")
    cli("train", scenes / "test", "-o", "m.model", *as_options(folders))
    backbones = segdask.load("m.model").settings.extractor.backbones
    assert [backbone.model for backbone in backbones] == list(folders.values())


@pytest.mark.parametrize("number", [0, 1])
def test_a_folder_of_damaged_weights_is_named(cli, scenes, number):
    folders = copy_default_networks("net")
    Path(f"net/{number}/model.safetensors").write_text("cut short")
    find_checkpoint.cache_clear()
    ran = cli("train", scenes / "test", "-o", "m.model", *as_options(folders), status=1)
    assert f"net/{number} cannot be loaded" in ran.err


@pytest.mark.usefixtures("no_hub")
@pytest.mark.parametrize("config", ["default", "fast", "accurate"])
def test_orientogram_fetches_no_small_network(scenes, config):
    model = segdask.train(scenes / "test", "orientogram", config, classes=["house"])
    assert not model.settings.extractor.backbones
    assert segdask.predict(model, scenes / "test", config).write("out").n_done == 6


@needs_shared
@pytest.mark.usefixtures("no_hub")
def test_pairs_fetches_no_small_network():
    model = segdask.train(DATA / "caltech/cars/train", "pairs", sampling={"training_images": 12})
    assert not model.settings.extractor.backbones


def test_one_more_training_image_is_described_alone_though_the_palette_changes():
    write_scenes("data", range(8))
    before = segdask.train("data")
    write_scenes("data", range(9))
    after = segdask.train("data")
    assert (after.summary.n_done, after.summary.n_reused) == (9, 8)
    old_words, new_words = (model.recogniser.vocabularies[-1].centres for model in (before, after))
    assert (old_words != new_words).any()
    with segdask.Session(work="fresh"):
        assert segdask.train("data").packed == after.packed


def test_any_number_of_workers_gives_the_same_model_and_masks(cli, scenes, default_model_path):
    for workers in (1, 2):
        options = ("--workers", workers, "--work", f"work{workers}")
        cli("train", scenes / "train", "-o", f"{workers}.model", *options)
        cli("predict", f"{workers}.model", scenes / "train", "-o", f"out{workers}", *options)
        assert Path(f"{workers}.model").read_bytes() == default_model_path.read_bytes()
    assert contents("out1") == contents("out2")
