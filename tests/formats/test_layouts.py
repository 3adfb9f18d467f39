"""Each row of "Other tools' datasets" in ../shared/inputs/README.md."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import supervision
import yaml
from pycocotools.coco import COCO

import segdask
from tests.shared import SHARED, needs_shared
from tests.tools import listed, read

pytestmark = needs_shared

SIZES = {"train": 6, "val": 3, "test": 2}
READABLE = ["folder", "coco", "voc", "cvat", "labelme", "yolo", "webdataset", "parquet"]
# In these, the test split has no labels.
WITHHELD = ["yolo_splits", "coco_splits", "voc_splits", "voc_devkit", "voc_devkit/VOCdevkit"]


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    subprocess.run([sys.executable, SHARED / "inputs/make_layouts.py", folder], check=True)
    return folder


def images_of(source, split=None):
    _, images = listed(source, split)
    return images


def classes_in_masks(images):
    names = set()
    for image in images.values():
        if image.mask is not None:
            names.update(np.unique(image.mask).tolist())
    return names


def split_sizes(images):
    return Counter(image.split for image in images.values())


def labels_of(boxes):
    return [label for label, *_ in boxes]


@pytest.mark.parametrize("name", [*WITHHELD, "roboflow_coco", "roboflow_yolo", "roboflow_masks"])
def test_train_takes_the_train_split_and_evaluate_a_held_out_one(cli, layouts, name):
    data = layouts / name
    trained = cli("train", data, "-o", "m.model", "--config", "classic")
    assert "6 images done" in trained.out
    assert "the 6 images of the split train" in trained.err
    names_of_splits = {"train", "val", "valid", "test"}
    if name.startswith("voc"):
        names_of_splits.remove("train")  # VOC has a class of trains
    assert names_of_splits.isdisjoint(segdask.load("m.model").classes)

    assert "11 images done" in cli("predict", "m.model", data, "-o", "out").out
    scores = json.loads(cli("evaluate", "out", data, "--json").out)
    assert scores["split"] == "val"
    assert scores["images"] == 3
    assert scores["mean_iou"] > 90

    assert "3 images done" in cli("predict", "m.model", data, "-o", "val", "--split", "val").out
    assert segdask.evaluate("out", data, split="train").summary.n_done == 6


@pytest.mark.parametrize("name", WITHHELD)
def test_a_split_without_labels_is_never_learned_as_background(cli, layouts, name):
    images = images_of(layouts / name, "test")
    assert len(images) == SIZES["test"]
    for image in images.values():
        assert image.mask is None
        assert "tags" not in image.labels
    error = cli("train", layouts / name, "-o", "m.model", "--split", "test", status=1).err
    assert "of the split test has" in error


@pytest.mark.parametrize("name", READABLE)
@pytest.mark.parametrize("source", ["coco_splits", "voc_splits"])
def test_an_export_keeps_the_splits(layouts, source, name):
    segdask.export(layouts / source, "copy", name)
    images = images_of("copy")
    assert split_sizes(images) == SIZES
    splits_without_masks = [image.split for image in images.values() if image.mask is None]
    assert splits_without_masks == ["test", "test"]


def test_other_tools_find_the_splits_of_an_export_where_they_look(layouts):
    segdask.export(layouts / "voc_splits", "yolo", "yolo")
    segdask.export(layouts / "yolo_splits", "coco", "coco")
    yolo_folders = yaml.safe_load(Path("yolo/data.yaml").read_text())
    for split, size in SIZES.items():
        assert len(list(Path("yolo", yolo_folders[split]).iterdir())) == size
        assert len(COCO(f"coco/annotations/instances_{split}.json").imgs) == size


def test_a_store_keeps_the_splits(cli, layouts):
    cli("ingest", layouts / "voc_splits", "-o", "all.zarr")
    assert split_sizes(images_of("all.zarr")) == SIZES
    assert "6 images done" in cli("train", "all.zarr", "-o", "m.model", "--config", "classic").out
    error = cli("info", "all.zarr", "--split", "x", status=2).err
    assert "Its splits are train (6), val (3), test (2)" in error


def test_results_of_a_splits_own_folder_are_scored_against_the_whole_dataset_and_back(cli, layouts):
    data = layouts / "roboflow_coco"
    model = segdask.train(data / "train", config="classic")
    segdask.predict(model, data / "test").write("part")
    segdask.predict(model, data).write("whole")
    part_against_whole = segdask.evaluate("part", data)
    whole_against_part = segdask.evaluate("whole", data / "test")
    assert part_against_whole.split == "test"
    assert part_against_whole.mean_iou == whole_against_part.mean_iou

    segdask.predict(model, data, split="train").write("seen")
    assert "held-out" in cli("evaluate", "seen", data, status=1).err


def test_roboflows_boxes_give_a_model_of_their_classes(layouts):
    model = segdask.train(layouts / "roboflow_voc", config="classic")
    assert model.classes == ("background", "brick", "leaf")
    assert model.summary.n_done == 6


@pytest.mark.parametrize(
    ("name", "classes", "n_images"),
    [
        ("coco_panoptic", {"wall", "brick", "leaf"}, 9),
        ("cvat_xml", {"background", "brick", "leaf"}, 6),
        ("labelme2voc", {"_background_", "brick", "leaf"}, 6),
        ("webdataset_keys", {"0", "1", "2"}, 6),
        ("labelme_lines", {"void", "brick", "leaf", "wall"}, 6),
    ],
)
def test_masks_hold_the_classes_that_their_files_give(layouts, name, classes, n_images):
    images = images_of(layouts / name)
    assert len(images) == n_images
    assert classes_in_masks(images) == classes


def test_a_line_has_its_class_and_a_strip_is_not_filled(layouts):
    mask = images_of(layouts / "labelme_lines")["p0"].mask
    file = json.loads((layouts / "labelme_lines/p0.json").read_text())
    # The strip runs to the right, and then down.
    (x0, y0), (x1, _), (_, y1) = file["shapes"][0]["points"]
    assert set(mask[y0, x0:x1]) == {"brick"}
    assert set(mask[y0:y1, x1]) == {"brick"}
    assert mask[y0 + 5, x1 - 4] == "void"


@pytest.mark.parametrize("name", ["yolo_pose", "coco_empty_outlines"])
def test_keypoints_and_empty_outlines_leave_boxes(layouts, name):
    for image in images_of(layouts / name).values():
        assert image.mask is None
        assert labels_of(image.labels["boxes"]) == ["brick", "leaf"]


def test_a_crawl_has_no_tags_and_its_export_has_each_url_and_caption(cli, layouts):
    crawl = layouts / "img2dataset_files"
    assert "no image has" in cli("train", crawl, "-o", "m.model", status=1).err
    segdask.export(crawl, "copy", "coco")
    images = json.loads(Path("copy/instances.json").read_text())["images"]
    assert len(images) == 8
    for number, image in enumerate(images):
        assert image["coco_url"] == f"https://example.com/{number}.jpg"
        assert image["caption"].endswith(str(number))


def test_the_hubs_class_labels_are_tags(layouts):
    images = images_of(layouts / "hub_parquet")
    assert split_sizes(images) == {"train": 6, "test": 2}
    for name, image in images.items():
        is_even = int(name.removeprefix("p")) % 2 == 0
        assert image.labels["tags"] == ["brick" if is_even else "leaf"]


def test_a_difficult_object_is_neither_an_ordinary_one_nor_background(cli, layouts):
    data = layouts / "voc_difficult"
    labels = images_of(data)["p0"].labels
    assert labels_of(labels["boxes"]) == ["bus"]
    assert labels_of(labels["ignored"]) == ["pottedplant"]

    cli("train", data, "-o", "m.model", "--config", "classic", "--labels", "inferred")
    x0, y0, x1, y1 = map(int, labels["ignored"][0][1:])
    background = 0
    assert background not in read("inferred/masks/p0.png")[y0:y1, x0:x1]

    segdask.export(data, "copy", "coco")
    assert [row["iscrowd"] for row in COCO("copy/instances.json").imgToAnns[1]] == [0, 1]
    segdask.export(data, "own")
    assert images_of("own")["p0"].labels == labels


def test_other_tools_see_exactly_the_true_objects(layouts):
    segdask.export(layouts / "voc_objects", "copy", "coco")
    true_counts = {"bus": 12, "pottedplant": 6}

    coco = COCO("copy/instances.json")
    names = [coco.cats[row["category_id"]]["name"] for row in coco.anns.values()]
    assert Counter(names) == true_counts

    dataset = supervision.DetectionDataset.from_coco(
        "copy/images", "copy/instances.json", force_masks=True
    )
    labels = [label for _, _, detections in dataset for label in detections.class_id]
    assert Counter(dataset.classes[label] for label in labels) == true_counts


@pytest.mark.parametrize(
    ("options", "classes"),
    [([], ["background", "brick", "leaf"]), (["--classes=brick"], ["background", "brick"])],
)
def test_a_long_list_of_classes_is_learned_predicted_and_scored(cli, layouts, options, classes):
    data = layouts / "many_classes"
    cli("train", data, "-o", "m.model", "--config", "classic", *options)
    cli("predict", "m.model", data, "-o", "out")
    assert Path("out/classes.txt").read_text().split() == classes
    scores = json.loads(cli("evaluate", "out", data, "--json", *options).out)
    assert scores["mean_iou"] > 90
