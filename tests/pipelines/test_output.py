"""Results never take the place of a dataset's own files, and are the same in any output."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from tests.tools import contents, read


@pytest.fixture
def data(scenes):
    return Path(shutil.copytree(scenes / "test", "data"))


@pytest.mark.parametrize("out", ["data/images", "data/images/out"])
def test_an_output_inside_the_source_is_never_read_back(cli, model_path, data, out):
    before = contents(data)
    for _ in range(2):
        assert "6 images done" in cli("predict", model_path, data / "images", "-o", out).out
        assert "6 images done" in cli("segment", data / "images", "-o", out).out
    assert before.items() <= contents(data).items()


@pytest.mark.parametrize("source", ["data", "data/images", "data/masks"])
def test_true_masks_are_never_overwritten(cli, model_path, data, source):
    before = contents(data)
    assert "data/masks" in cli("predict", model_path, source, "-o", data, status=1).err
    assert contents(data) == before


def test_a_dataset_stays_one_after_regions_and_scores_are_written_into_it(cli, data):
    cli("segment", data, "-o", data, "--segmenter", "felzenszwalb")
    cli("evaluate", data, data)
    assert "with masks: 6" in cli("info", data).out


def test_predictions_that_the_user_adopted_as_truth_are_kept(cli, model_path, data):
    cli("predict", model_path, data, "-o", "out")
    shutil.copytree("out/masks", data / "masks", dirs_exist_ok=True)
    assert "is kept" in cli("predict", model_path, data, "-o", data, status=1).err


def test_stores_give_the_same_scores_as_folders_and_hold_no_png_files(cli, model_path, data):
    cli("ingest", data, "-o", "data.zarr")
    cli("predict", model_path, data, "-o", "out")
    cli("predict", model_path, "data.zarr", "-o", "out.zarr")
    of_stores = cli("evaluate", "out.zarr", "data.zarr", "--json").out
    of_folders = cli("evaluate", "out", data, "--json").out
    assert of_stores == of_folders
    assert not contents("out.zarr", "**/*.png")


def test_a_photograph_of_fifty_megapixels_gets_a_mask_of_its_size(cli, model_path, data):
    small = Image.open(data / "images/100.png")
    small.resize((8700, 5800), Image.Resampling.NEAREST).save("large.jpg")
    cli("predict", model_path, "large.jpg", "-o", "out")
    mask = read("out/masks/large.png")
    assert mask.shape == (5800, 8700)
    shrunk = np.asarray(Image.fromarray(mask).resize(small.size, Image.Resampling.NEAREST))
    assert (shrunk == read(data / "masks/100.png")).mean() > 0.7


def test_one_image_gets_the_same_labels_from_python(cli, model_path, data):
    cli("predict", model_path, data, "-o", "out")
    prediction = segdask.load(model_path).predict(read(data / "images/103.png"))
    assert (prediction.labels == read("out/masks/103.png")).all()
    assert prediction.scores.shape == (6, 160, 240)
    assert np.allclose(prediction.scores.sum(0), 1, atol=1e-4)
