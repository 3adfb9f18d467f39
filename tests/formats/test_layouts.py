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
WITHHELD = ["yolo_splits", "coco_splits", "voc_splits", "voc_devkit", "voc_devkit/VOCdevkit"]


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    subprocess.run([sys.executable, SHARED / "inputs/make_layouts.py", folder], check=True)
    return folder


def present(found):
    return {
        str(name) for one in found.values() if one.mask is not None for name in np.unique(one.mask)
    }


def sizes(found):
    return Counter(one.split for one in found.values())


@pytest.mark.parametrize("name", [*WITHHELD, "roboflow_coco", "roboflow_yolo", "roboflow_masks"])
def test_train_takes_the_train_split_and_evaluate_a_held_out_one(cli, layouts, name):
    data = layouts / name
    trained = cli("train", data, "-o", "m.model", "--config", "fast")
    assert ("6 images done" in trained.out, "the 6 images of the split train" in trained.err) == (
        True,
        True,
    )
    assert not {"train", "valid", "test"} & set(segdask.load("m.model").classes) or "voc" in name
    assert "11 images done" in cli("predict", "m.model", data, "-o", "out").out
    scores = json.loads(cli("evaluate", "out", data, "--json").out)
    assert (scores["images"], scores["split"], scores["mean_iou"] > 90) == (3, "val", True)
    assert "3 images done" in cli("predict", "m.model", data, "-o", "val", "--split", "val").out
    assert segdask.evaluate("out", data, split="train").summary.n_done == 6


@pytest.mark.parametrize("name", WITHHELD)
def test_a_split_without_labels_is_never_learned_as_background(cli, layouts, name):
    assert all(
        one.mask is None and "tags" not in one.labels
        for one in listed(layouts / name, "test")[1].values()
    )
    assert (
        "of the split test has"
        in cli("train", layouts / name, "-o", "m.model", "--split", "test", status=1).err
    )


@pytest.mark.parametrize(
    "name", ["folder", "coco", "voc", "cvat", "labelme", "yolo", "webdataset", "parquet"]
)
@pytest.mark.parametrize("source", ["coco_splits", "voc_splits"])
def test_an_export_keeps_the_splits(layouts, source, name):
    segdask.export(layouts / source, "copy", name)
    found = listed("copy")[1]
    assert sizes(found) == SIZES
    assert all((one.mask is None) == (one.split == "test") for one in found.values())


def test_other_tools_find_the_splits_of_an_export_where_they_look(layouts):
    segdask.export(layouts / "voc_splits", "yolo", "yolo")
    places = yaml.safe_load(Path("yolo/data.yaml").read_text())
    assert {split: len(list(Path("yolo", places[split]).iterdir())) for split in SIZES} == SIZES
    segdask.export(layouts / "yolo_splits", "coco", "coco")
    assert {
        split: len(COCO(f"coco/annotations/instances_{split}.json").imgs) for split in SIZES
    } == SIZES


def test_a_store_keeps_the_splits(cli, layouts):
    cli("ingest", layouts / "voc_splits", "-o", "all.zarr")
    assert sizes(listed("all.zarr")[1]) == SIZES
    assert "6 images done" in cli("train", "all.zarr", "-o", "m.model", "--config", "fast").out
    assert (
        "Its splits are train (6), val (3), test (2)"
        in cli("info", "all.zarr", "--split", "x", status=2).err
    )


def test_results_of_a_splits_own_folder_are_scored_against_the_whole_dataset_and_back(cli, layouts):
    data = layouts / "roboflow_coco"
    model = segdask.train(data / "train", config="fast")
    segdask.predict(model, data / "test").write("part")
    segdask.predict(model, data).write("whole")
    assert segdask.evaluate("part", data).split == "test"
    assert (
        segdask.evaluate("whole", data / "test").mean_iou == segdask.evaluate("part", data).mean_iou
    )
    segdask.predict(model, data, split="train").write("seen")
    assert "held-out" in cli("evaluate", "seen", data, status=1).err


def test_roboflows_boxes_give_a_model_of_their_classes(layouts):
    model = segdask.train(layouts / "roboflow_voc", config="fast")
    assert (model.classes, model.summary.n_done) == (("background", "brick", "leaf"), 6)


@pytest.mark.parametrize(
    ("name", "expected", "count"),
    [
        ("coco_panoptic", {"wall", "brick", "leaf"}, 9),
        ("cvat_xml", {"background", "brick", "leaf"}, 6),
        ("labelme2voc", {"_background_", "brick", "leaf"}, 6),
        ("webdataset_keys", {"0", "1", "2"}, 6),
        ("labelme_lines", {"void", "brick", "leaf", "wall"}, 6),
    ],
)
def test_masks_hold_the_classes_that_their_files_give(layouts, name, expected, count):
    found = listed(layouts / name)[1]
    assert (present(found), len(found)) == (expected, count)


def test_a_line_has_its_class_and_a_strip_is_not_filled(layouts):
    mask = listed(layouts / "labelme_lines")[1]["p0"].mask
    (x0, y0), (x1, _), (_, y1) = json.loads((layouts / "labelme_lines/p0.json").read_text())[
        "shapes"
    ][0]["points"]
    assert set(mask[y0, x0:x1]) == set(mask[y0:y1, x1]) == {"brick"}
    assert mask[y0 + 5, x1 - 4] == "void"


@pytest.mark.parametrize("name", ["yolo_pose", "coco_empty_outlines"])
def test_keypoints_and_empty_outlines_leave_boxes(layouts, name):
    for one in listed(layouts / name)[1].values():
        assert (one.mask, [box[0] for box in one.labels["boxes"]]) == (None, ["brick", "leaf"])


def test_a_crawl_has_no_tags_and_its_export_has_each_url_and_caption(cli, layouts):
    assert (
        "no image has" in cli("train", layouts / "img2dataset_files", "-o", "m.model", status=1).err
    )
    segdask.export(layouts / "img2dataset_files", "copy", "coco")
    images = json.loads(Path("copy/instances.json").read_text())["images"]
    assert [(one["coco_url"], one["caption"][-1]) for one in images] == [
        (f"https://example.com/{number}.jpg", str(number)) for number in range(8)
    ]


def test_the_hubs_class_labels_are_tags(layouts):
    found = listed(layouts / "hub_parquet")[1]
    assert sizes(found) == {"train": 6, "test": 2}
    assert all(
        one.labels["tags"] == [("brick", "leaf")[int(name[1:]) % 2]] for name, one in found.items()
    )


def test_a_difficult_object_is_neither_an_ordinary_one_nor_background(cli, layouts):
    data = layouts / "voc_difficult"
    labels = listed(data)[1]["p0"].labels
    assert ([box[0] for box in labels["boxes"]], labels["ignored"][0][0]) == (
        ["bus"],
        "pottedplant",
    )
    cli("train", data, "-o", "m.model", "--config", "fast", "--labels", "inferred")
    x0, y0, x1, y1 = map(int, labels["ignored"][0][1:])
    assert 0 not in read("inferred/masks/p0.png")[y0:y1, x0:x1]
    segdask.export(data, "copy", "coco")
    assert [one["iscrowd"] for one in COCO("copy/instances.json").imgToAnns[1]] == [0, 1]
    segdask.export(data, "own")
    assert listed("own")[1]["p0"].labels == labels


def test_other_tools_see_exactly_the_true_objects(layouts):
    segdask.export(layouts / "voc_objects", "copy", "coco")
    coco = COCO("copy/instances.json")
    dataset = supervision.DetectionDataset.from_coco(
        "copy/images", "copy/instances.json", force_masks=True
    )
    assert Counter(coco.cats[one["category_id"]]["name"] for one in coco.anns.values()) == {
        "bus": 12,
        "pottedplant": 6,
    }
    assert Counter(dataset.classes[i] for _, _, own in dataset for i in own.class_id) == {
        "bus": 12,
        "pottedplant": 6,
    }


@pytest.mark.parametrize(
    ("options", "classes"),
    [([], "background brick leaf"), (["--classes=brick"], "background brick")],
)
def test_a_long_list_of_classes_is_learned_predicted_and_scored(cli, layouts, options, classes):
    data = layouts / "many_classes"
    cli("train", data, "-o", "m.model", "--config", "fast", *options)
    cli("predict", "m.model", data, "-o", "out")
    assert Path("out/classes.txt").read_text().split() == classes.split()
    assert json.loads(cli("evaluate", "out", data, "--json", *options).out)["mean_iou"] > 90
