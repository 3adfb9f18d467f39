"""Learning from tags and boxes."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from PIL import Image

import segdask
from segdask.formats.labels.masks import is_ours
from segdask.inference.cuts import level_sets
from segdask.recognition.weak_labels.constraints import Constraints, constrain
from segdask.recognition.weak_labels.label_noise import learn_label_noise
from segdask.recognition.weak_labels.likelihood_ratios import Tallies, score
from tests.shared import DATA, needs_shared
from tests.strategies import generators
from tests.tools import read, without_masks


@pytest.fixture
def tagged(patchwork):
    """A dataset with tags and no masks, which the test may change."""
    return Path(shutil.copytree(patchwork / "tagged", "data"))


def accuracy(model, test):
    segdask.predict(model, test).write("out", overwrite=True)
    return segdask.evaluate("out", test).global_accuracy


def test_tags_choose_the_weak_method_whose_pseudo_labels_are_a_dataset(cli, tagged, patchwork):
    ran = cli("train", tagged, "-o", "m.model", "--labels", "inferred")
    assert "Method: weak, for 48 images with only tags or boxes" in ran.err
    assert accuracy("m.model", patchwork / "test") > 93
    assert segdask.evaluate("inferred", patchwork / "train").global_accuracy > 95
    assert is_ours(Path("inferred/masks/000.png").read_bytes())
    again = cli("train", "inferred", "-o", "student.model")
    assert "model-labelled" in again.err
    assert "Method: multiseg" in again.err
    assert accuracy("student.model", patchwork / "test") > 93


def test_the_thesis_learner_finds_the_classes(tagged, patchwork):
    changes = {
        "description": {"words": [{"name": "colour"}], "segmenters": [{"name": "hierarchy"}]},
        "weak.learner.clusters": 12,
    }
    segdask.train(tagged, config="thesis-weak", **changes).save("m.model")
    assert accuracy("m.model", patchwork / "test") > 85


def test_tags_as_a_spreadsheet_saves_them_give_the_same_model(tagged, caplog):
    expected = segdask.train(tagged).packed
    text = (tagged / "tags.csv").read_text()
    header, *rows = text.upper().replace(",", ";").replace("|", " | ").splitlines()
    lines = ["My tags;", header, *reversed(rows), ";", "gone.png;red"]
    (tagged / "tags.csv").write_text("\r\n".join(lines), "utf-8-sig")
    assert segdask.train(tagged).packed == expected
    assert "1 rows name a missing image: line 52 (gone.png)" in caplog.text
    segdask.ingest(tagged, "data.zarr")
    assert segdask.train("data.zarr").packed == expected


def test_a_few_masks_and_tags_for_the_rest_are_one_training_set(cli, tagged, patchwork):
    (tagged / "masks").mkdir()
    shutil.copy(patchwork / "train/masks/000.png", tagged / "masks")
    ran = cli("train", tagged, "-o", "m.model")
    assert "for 1 images with a mask and 47 with only tags" in ran.err
    assert accuracy("m.model", patchwork / "test") > 93


def test_class_folders_are_tags_on_a_background(rng):
    for name, colour in (("Cats", (220, 140, 40)), ("dogs", (70, 70, 200))):
        Path("pets", name).mkdir(parents=True)
        for i in range(10):
            image = rng.normal((70, 140, 70), 12, (60, 80, 3))
            top, left = rng.integers(12, 24, 2)
            image[top : top + 26, left : left + 36] = rng.normal(colour, 12, (26, 36, 3))
            Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(f"pets/{name}/{i}.png")
    model = segdask.train("pets")
    labels = model.predict("pets/dogs/0.png").labels
    assert model.classes == ("background", "Cats", "dogs")
    assert model.classes[labels[32, 38]] == "dogs"
    assert model.classes[labels[2, 75]] == "background"


def test_a_folder_of_splits_is_not_taken_for_classes(cli, scenes):
    for split in ("train", "test"):
        shutil.copytree(scenes / split, f"splits/{split}")
    assert "20 images done" in cli("train", "splits", "-o", "m.model", "--config", "fast").out
    assert segdask.load("m.model").classes == segdask.open(scenes / "train").classes


def test_tags_that_cannot_be_learned_are_named(cli, tagged):
    (tagged / "classes.txt").unlink()
    text = (tagged / "tags.csv").read_text()
    (tagged / "tags.csv").write_text(text.replace("red", "red|ruby").replace("png,", "png,cloth|"))
    ran = cli("train", tagged, "-o", "m.model")
    assert "Every image has the tag cloth" in ran.err
    assert "red and ruby always go together" in ran.err
    assert "red + ruby" in segdask.load("m.model").classes
    (tagged / "tags.csv").write_text("image,tags\n000.png,cloth\n001.png,cloth\n")
    assert "Every image has the tag cloth" in cli("train", tagged, "-o", "m.model", status=1).err


def test_beliefs_and_affinities_follow_equations_6_2_and_8_4():
    # With one added to each count, the two clusters have 30 and 10 regions in the tagged images,
    # and 10 and 60 in the others.
    tallies = Tallies(
        tagged=np.array([[29], [9]]), total=np.array([38, 68]), adjacent=np.array([[1, 2], [0, 3]])
    )
    scorer = score(tallies, centres=np.zeros((2, 1), np.float32), background=np.array([False]))
    assert_allclose(scorer.beliefs[:, 0], [0.75 / (0.75 + 1 / 7), 0.25 / (0.25 + 6 / 7)], rtol=1e-5)
    assert_allclose(scorer.affinities[0, 1], np.log(1 + 2 / (4 + 8 - 2)), rtol=1e-5)


@given(generators)
def test_the_binary_field_is_solved_exactly_at_every_level(rng):
    beliefs = rng.random(6)
    pairs = np.array(list(itertools.combinations(range(6), 2)))
    weights = rng.random(len(pairs)) / 20
    levels = np.linspace(0.1, 0.9, 5)
    found = level_sets(beliefs, pairs, weights, levels)
    labellings = np.array(list(itertools.product([False, True], repeat=6)))
    is_cut = labellings[:, pairs[:, 0]] != labellings[:, pairs[:, 1]]
    for level in levels:
        energies = labellings @ (level - beliefs) + is_cut @ weights
        assert (found >= level).tolist() == labellings[energies.argmin()].tolist()


def test_a_class_gets_its_share_where_it_is_likeliest_and_never_where_it_is_barred():
    scores = np.float32([[0.9, 0.1, 0], [0.99, 0.01, 0], [0.1, 0, 0.9]])
    areas = np.float32([0.4, 0.3, 0.3])
    limits = Constraints(
        prior=np.tile(np.float32([1, 1, 0]), (3, 1)), least=np.float32([0, 0.3, 0])
    )
    found = constrain(scores, areas, limits)
    assert found.argmax(1).tolist() == [1, 0, 0]
    assert_allclose(areas @ found, [0.7, 0.3, 0], atol=0.01)


def test_clean_tags_are_believed_and_noisy_ones_corrected(rng):
    classes = rng.integers(6, size=200)
    vectors = np.float32(np.eye(6)[classes] + rng.normal(0, 0.15, (200, 6)))
    tags = np.eye(6, dtype=bool)[classes]
    noise, predictions = learn_label_noise(vectors, tags)
    assert noise.beliefs(predictions, tags)[tags].min() > 0.95
    tags[:40] = np.eye(6)[rng.integers(6, size=40)]
    noise, predictions = learn_label_noise(vectors, tags)
    assert (noise.beliefs(predictions, tags).argmax(1) == classes).mean() > 0.95


@needs_shared
def test_boxes_give_the_outlines_of_horses():
    model = segdask.train(without_masks(DATA / "horses/train", "data", "boxes.csv"))
    segdask.predict(model, DATA / "horses/test").write("out")
    assert segdask.evaluate("out", DATA / "horses/test").mean_iou > 79
    assert read("out/masks/horse201.png").max() == 1
