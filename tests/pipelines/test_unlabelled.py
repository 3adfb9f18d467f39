"""`train --unlabelled`: a teacher labels more images, and the model learns from those too."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.pipelines.scenes import write_scenes
from tests.networks import write_onnx
from tests.patchwork import write_patchwork
from tests.tools import contents, table

QUICK_TEACHER = """
classifier = "logistic"
description.segmenters = [{ name = "hierarchy", levels = [40] }]
description.words = [{ name = "palette" }]
"""


@pytest.fixture(autouse=True)
def users_files():
    """data/ has 6 images with masks, and more/ has 8 others."""
    Path("teacher.toml").write_text(QUICK_TEACHER)
    write_patchwork("data", range(6))
    shutil.move(write_patchwork("pool", range(200, 208)) / "images", "more")


def train(data="data", unlabelled="more", **changes):
    return segdask.train(data, unlabelled=unlabelled, teacher="teacher.toml", **changes)


def command(*options):
    taught = ("--unlabelled", "more", "--set", "teacher=teacher.toml")
    return ("train", "data", "-o", "m.model", *taught, *options)


def accuracy(model, test):
    segdask.predict(model, test).write("out", overwrite=True)
    return segdask.evaluate("out", test).global_accuracy


def test_a_model_that_has_few_true_masks_gains_from_a_better_teacher(scenes):
    # The student sees only colours, which vary between scenes. The teacher sees textures too.
    write_scenes("few", range(2))
    student = {"description.words": [{"name": "backbone", "model": write_onnx("net.onnx")}]}
    alone = segdask.train("few", **student)
    write_scenes("others", range(200, 230))
    taught = segdask.train("few", unlabelled="others/images", teacher="default", **student)
    assert taught.settings.extractor == alone.settings.extractor
    assert accuracy(taught, scenes / "test") > accuracy(alone, scenes / "test") + 3


def test_a_broken_unlabelled_image_is_listed_and_stops_nothing(cli):
    without_it = train().packed
    Path("more/broken.png").write_text("")
    ran = cli(*command(), status=3)
    assert "14 images done" in ran.out
    assert "1 failed" in ran.out
    (row,) = table("m.model.failed.csv")
    assert "broken" in row["image"]
    assert Path("m.model").read_bytes() == without_it


def test_the_labels_of_the_unlabelled_images_are_not_read():
    from_images = train().packed
    assert from_images != segdask.train("data").packed
    shutil.copytree("more", "pool/images")
    first, *others = Path("pool/masks").iterdir()
    first.write_text("not a mask")
    for path in others:
        Image.fromarray(np.zeros((64, 96), np.uint8)).save(path)
    with segdask.Session(work="fresh"):
        model = train(unlabelled="pool")
    assert model.summary.n_failed == 0
    assert model.packed == from_images


def test_an_image_that_has_a_true_mask_is_learned_from_by_that_alone():
    assert train(unlabelled="data/images").packed == segdask.train("data").packed


def test_another_student_reuses_all_of_the_teachers_work():
    def stored():
        paths = Path("segdask-work").glob("**/zarr.json")
        return {path: path.stat().st_mtime_ns for path in paths}

    def fits():
        return set(Path("segdask-work").glob("*/fit-*"))

    first = train()
    shards, earlier_fits = stored(), fits()
    assert any("predict-" in str(path) for path in shards)
    second = train(seed=0, classifier={"min_steps": 77})
    assert second.packed != first.packed
    assert second.summary.n_reused == 6 + 8
    assert stored() == shards
    assert len(fits() - earlier_fits) == 1


def test_workers_give_the_same_model(cli):
    cli(*command("--workers", 2, "--work", "fresh"))
    assert Path("m.model").read_bytes() == train().packed


@pytest.mark.parametrize("method", ["pairs", "orientogram"])
def test_a_method_that_cannot_be_taught_is_refused_before_any_work(cli, method):
    assert "unlabelled images" in cli(*command("--method", method), status=2).err
    assert not contents(".", "segdask-work/**/*")
    assert not Path("m.model").exists()


def test_a_teacher_or_a_folder_that_does_not_exist_is_refused_before_any_work(cli):
    assert "absent.toml" in cli(*command("--set", "teacher=absent.toml"), status=2).err
    shutil.rmtree("more")
    assert "more" in cli(*command(), status=1).err
    assert not contents(".", "segdask-work/**/*")


def test_the_teacher_keeps_the_classes_that_were_chosen(cli, patchwork):
    cli(*command("--classes", "blue,red"))
    model = segdask.load("m.model")
    assert model.classes == segdask.train("data", classes=["blue", "red"]).classes
    segdask.predict(model, patchwork / "test").write("out")
    assert segdask.evaluate("out", patchwork / "test", classes=["blue", "red"]).mean_iou > 85


def test_tags_alone_can_train_the_teacher(patchwork):
    model = train(patchwork / "tagged")
    assert model.settings.method == "weak"
    assert model.summary.n_done == 48 + 8
    assert model.packed != segdask.train(patchwork / "tagged").packed
    assert accuracy(model, patchwork / "test") > 93
