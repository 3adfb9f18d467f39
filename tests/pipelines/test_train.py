import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from tests.shared import DATA, needs_shared
from tests.tools import calibration_error, read


@pytest.fixture
def data(scenes):
    return Path(shutil.copytree(scenes / "train", "data"))


def test_a_changed_mask_or_setting_recomputes_just_what_depends_on_it(data, default_model_path):
    usual = default_model_path.read_bytes()
    assert segdask.train(data).packed == usual

    refitted = segdask.train(data, classifier={"rate": 1})
    assert refitted.summary.n_reused == 20
    assert refitted.packed != usual

    Image.fromarray(read(data / "masks/004.png")[::-1]).save(data / "masks/004.png")
    relabelled = segdask.train(data)
    assert relabelled.summary.n_reused == 19
    assert relabelled.packed != usual


def test_damaged_features_are_computed_again(data, default_model_path):
    segdask.train(data, classifier={"rate": 1})
    chunk = next(Path("segdask-work").glob("*/describe-*/*/*/c/0"))
    damaged = bytearray(chunk.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    chunk.write_bytes(damaged)
    assert segdask.train(data).packed == default_model_path.read_bytes()


def test_a_store_gives_the_same_model_as_its_folder(data, default_model_path):
    segdask.ingest(data, "data.zarr")
    assert segdask.train("data.zarr").packed == default_model_path.read_bytes()


def test_datasets_that_number_their_classes_differently_are_matched_by_name(
    data, default_model_path
):
    other = Path(shutil.copytree(data, "other"))
    names = (data / "classes.txt").read_text().upper().split()
    (other / "classes.txt").write_text("\n".join(reversed(names)))
    for i, mask in enumerate(sorted((other / "masks").iterdir())):
        Image.fromarray(5 - read(mask)).save(mask)
        # Each image stays in just one of the two.
        loser = other if i % 2 else data
        (loser / "images" / mask.name).unlink()
        (loser / "masks" / mask.name).unlink()
    assert segdask.train([data, other]).packed == default_model_path.read_bytes()


def test_a_broken_image_is_listed_and_the_rest_are_learned_from(cli, data):
    (data / "images/002.png").write_text("")
    (data / "masks/003.png").unlink()
    ran = cli("train", data, "-o", "m.model", status=3)
    assert "18 images done, 1 failed" in ran.out
    assert "1 of 20 images have no label" in ran.err
    assert "002" in Path("m.model.failed.csv").read_text()


def test_white_stays_void_where_another_mask_holds_the_object(data):
    (data / "classes.txt").write_text("ground\nsky\n")
    for i, path in enumerate(sorted((data / "masks").iterdir())):
        mask = read(path)
        relabelled = np.full_like(mask, 255)
        relabelled[mask == 1] = 0
        # Only every other mask marks its sky.
        if i % 2 == 0:
            relabelled[mask == 0] = 1
        Image.fromarray(relabelled).save(path)
    shutil.copytree(data / "masks", "out/masks")
    scores = segdask.evaluate("out", data).as_dict()
    n_sky_pixels = sum((read(path) == 1).sum() for path in (data / "masks").iterdir())
    assert scores["classes"]["sky"]["pixels"] == n_sky_pixels


def test_masks_of_one_class_are_refused(cli, data):
    for path in (data / "masks").iterdir():
        Image.fromarray(np.ones((160, 240), np.uint8)).save(path)
    assert "only the class 'grass'" in cli("train", data, "-o", "m.model", status=1).err


@needs_shared
@pytest.mark.parametrize("config", ["default", "classic"])
@pytest.mark.parametrize(
    ("name", "splits", "floors"),
    [
        ("msrc21", ("train", "val"), {"global_accuracy": 84, "class_accuracy": 75}),
        ("horses", ("train",), {"mean_iou": 82}),
    ],
)
def test_a_config_is_accurate_on_real_photographs(config, name, splits, floors):
    model = segdask.train([DATA / name / split for split in splits], config=config)
    segdask.predict(model, DATA / name / "test", confidence=True).write("out")
    assert calibration_error("out", DATA / name / "test") < 0.05
    scores = segdask.evaluate("out", DATA / name / "test").as_dict()
    assert all(scores[measure] >= floor for measure, floor in floors.items()), scores
