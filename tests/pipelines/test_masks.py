"""What the values in masks mean, and what classes are called."""

import json
import shutil
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import segdask
from tests.tools import listed, read


@pytest.fixture
def binary(scenes):
    """Six scenes whose masks are white where there is sky."""
    data = Path(shutil.copytree(scenes / "test", "data"))
    (data / "classes.txt").write_text("ground\nsky\n")
    for path in (data / "masks").iterdir():
        Image.fromarray(np.where(read(path) == 0, 255, 0).astype(np.uint8)).save(path)
    return data


def save_with_ones(*paths):
    """Save white masks again, with 1 in the place of 255."""
    for path in paths:
        Image.fromarray(read(path) // 255).save(path)


@pytest.mark.parametrize("has_classes", [True, False])
def test_a_mask_of_ones_among_white_ones_gives_the_clean_model(binary, has_classes):
    if not has_classes:
        (binary / "classes.txt").unlink()
    clean = segdask.train(binary, config="classic").packed
    save_with_ones(binary / "masks/102.png")
    assert segdask.train(binary, config="classic").packed == clean


def test_a_white_mask_among_masks_of_ones_is_named_and_a_table_settles_it(cli, binary):
    clean = segdask.train(binary, config="classic").packed
    save_with_ones(*sorted((binary / "masks").iterdir())[1:])
    error = cli("train", binary, "-o", "m.model", status=1).err
    assert all(word in error for word in ("masks/100.png", "masks/101.png", "classes.csv"))
    (binary / "classes.csv").write_text("Value;Class\n0;ground\n1;sky\n255;sky\n")
    assert segdask.train(binary, config="classic").packed == clean


@pytest.mark.parametrize("has_classes", [True, False])
def test_soft_edges_are_named(cli, binary, has_classes):
    if not has_classes:
        (binary / "classes.txt").unlink()
    path = binary / "masks/103.png"
    Image.open(path).filter(ImageFilter.GaussianBlur(1)).save(path)
    refused = cli("train", binary, "-o", "m.model", status=1)
    assert "masks/103.png: the edges are soft" in refused.err


def test_white_masks_beside_a_longer_list_of_classes_are_named(cli, binary):
    (binary / "classes.txt").write_text("ground\nsky\ncow\n")
    save_with_ones(binary / "masks/102.png")
    assert "masks/100.png" in cli("train", binary, "-o", "m.model", status=1).err


def test_a_white_correction_among_predictions_is_the_object(binary):
    segdask.predict(segdask.train(binary, config="classic"), binary).write("out")
    shutil.copy(binary / "masks/100.png", "out/masks")
    segdask.export("out", "copy")
    assert (read("copy/masks/100.png") == read(binary / "masks/100.png") // 255).all()


def test_white_masks_and_masks_of_ones_can_share_a_store(binary):
    segdask.ingest(binary, "all.zarr")
    save_with_ones(*(binary / "masks").iterdir())
    for path in list(binary.glob("*/*.png")):
        path.rename(path.with_stem(f"more{path.stem}"))
    segdask.ingest(binary, "all.zarr")
    found = listed("all.zarr")[1]
    assert (found["100"].mask == found["more100"].mask).all()


def test_white_beside_shades_of_grey_is_not_taken_for_void(cli, binary):
    (binary / "classes.txt").unlink()
    for path in (binary / "masks").iterdir():
        mask = read(path).copy()
        mask[-20:] = 128
        Image.fromarray(mask).save(path)
    assert "White may be a class or void" in cli("train", binary, "-o", "m.model", status=1).err


def test_void_stays_void_in_an_export_of_two_classes(binary):
    (binary / "classes.csv").write_text("value,class\n0,ground\n1,sky\n255,void\n")
    segdask.export(binary, "copy")
    assert segdask.evaluate("copy", "copy").as_dict()["classes"]["sky"]["pixels"] == 0


def write(folder, classes, masks):
    """Write a dataset whose images are the same as its masks."""
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True)
        for name, values in masks.items():
            Image.fromarray(values).save(f"{folder}/{kind}/{name}.png")
    Path(folder, "classes.txt").write_text("\n".join(classes))


def test_names_are_matched_by_one_rule():
    write("truth", ["traffic light", "café", "sky"], {"a": np.uint8([[0, 1, 2]])})
    decomposed = unicodedata.normalize("NFD", "Café")
    write("out", [decomposed, "Traffic_Light", "sky"], {"a": np.uint8([[1, 0, 2]])})
    assert segdask.evaluate("out", "truth").mean_iou == 100


@pytest.mark.parametrize(
    "name", ["folder", "coco", "voc", "cvat", "yolo", "labelme", "webdataset", "parquet"]
)
def test_model_labelled_truth_is_named(cli, model_path, scenes, name):
    segdask.predict(model_path, scenes / "test").write("out")
    segdask.export("out", "truth", name)
    assert "6 of 6 true masks are model-labelled" in cli("evaluate", "out", "truth").err
    assert segdask.evaluate("out", scenes / "test").as_dict()["model_labelled"] == 0


@pytest.mark.parametrize("name", ["other", "clutter", "negatives"])
def test_a_class_is_what_its_file_says_whatever_its_name(name):
    mask = np.uint8([[0, 0, 1, 2]]).repeat(8, 0).repeat(8, 1)
    write("data", ["background", "cow", name], {"a": mask})
    segdask.export("data", "coco", "coco")
    categories = json.loads(Path("coco/instances.json").read_text())["categories"]
    assert [category["name"] for category in categories] == ["cow", name]
    assert (listed("coco")[1]["a"].mask == np.array(["background", "cow", name])[mask]).all()


def test_a_folder_named_other_is_a_class_unless_it_is_made_the_background(patchwork):
    for i, image in enumerate(sorted((patchwork / "train/images").iterdir())[:8]):
        folder = Path("data", "other" if i % 2 else "cloth")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder)
    assert segdask.train("data", config="classic").classes == ("background", "cloth", "other")
    model = segdask.train("data", config="classic", weak={"background": "other"})
    assert model.classes == ("cloth", "other")


def test_some_classes_can_be_kept(cli, scenes):
    cli("train", scenes / "train", "-o", "m.model", "--classes", "Sky,tree", "--config", "classic")
    cli("predict", "m.model", scenes / "test", "-o", "out")
    evaluated = cli("evaluate", "out", scenes / "test", "--classes", "sky,tree", "--json")
    scores = json.loads(evaluated.out)
    assert list(scores["classes"]) == ["background", "sky", "tree"]
    assert Path("out/classes.txt").read_text().split() == ["background", "sky", "tree"]
    assert scores["global_accuracy"] > 90
    cli("export", scenes / "test", "-o", "copy", "--classes", "tree")
    assert (read("copy/masks/100.png") == (read(scenes / "test/masks/100.png") == 3)).all()
    refused = cli("train", scenes / "train", "-o", "x.model", "--classes", "tre", status=2)
    assert "Did you mean tree?" in refused.err


def test_three_hundred_classes_are_learned_predicted_scored_and_exported(cli, rng):
    levels = np.linspace(10, 245, 7).astype(np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(-1, 3)[:300]
    masks = {}
    for i in range(8):
        squares = rng.permutation(300).reshape(15, 20).astype(np.uint16)
        masks[i] = squares.repeat(10, 0).repeat(10, 1)
    write("data", [f"c{i}" for i in range(300)], masks)
    for name, mask in masks.items():
        Image.fromarray(colours[mask]).save(f"data/images/{name}.png")
    model = segdask.train("data", config="classic", smoothing={"strength": 0})
    segdask.predict(model, "data").write("out")
    scores = segdask.evaluate("out", "data")
    assert read("out/masks/0.png").dtype == np.uint16
    assert scores.accuracies[255:].mean() > 10  # chance gives 0.3
    cli("report", "out")
    for name in ("coco", "cvat", "voc"):
        segdask.export("data", name, name)
        assert (listed(name)[1]["0"].mask == listed("data")[1]["0"].mask).all()


def test_scoring_takes_memory_by_the_classes_that_are_present():
    classes = [f"c{i}" for i in range(65_535)]
    for folder in ("truth", "out"):
        write(folder, classes, {i: np.uint16([[i, 255, 65_534, 65_535]]) for i in range(100)})
    tracemalloc.start()
    scores = segdask.evaluate("out", "truth")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.mean_iou == 100
    assert len(scores.classes) == 102
    assert scores.true_pixels.sum() == 300
    assert peak < 10**8  # a table of all pairs would take 34 GB
