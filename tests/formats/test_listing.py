"""No image is passed over in silence, and folders are classes only without other labels."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import segdask
from segdask.formats import files as storage
from segdask.formats.layouts import top
from segdask.formats.layouts.splits import splits_of_files
from tests.tools import encode, listed, write_swatches

IMAGE = encode(np.zeros((20, 30, 3), np.uint8))
PHOTOGRAPH = encode(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8))


def write(files):
    for path, content in files.items():
        file = Path("data", path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)


def images(*paths):
    return dict.fromkeys(paths, IMAGE)


def write_patchworks(patchwork, paths):
    """Write a different image, fit to train on, at each path."""
    sources = sorted(patchwork.glob("test/images/*"))
    write({path: source.read_bytes() for path, source in zip(paths, sources, strict=False)})


def splits():
    _, found = listed("data")
    return [one.split for one in found.values()]


def test_a_folder_of_scanned_photographs_is_not_one_of_laser_scans():
    write(images("images/a.png", "scans/b.png", "family/c.png"))
    assert list(listed("data")[1]) == ["family/c", "images/a", "scans/b"]


def test_images_beside_a_dataset_are_told_of(cli):
    write(images("images/a.png", "family/c.png") | {"tags.csv": "image,tags\na.png,cow\n"})
    said = cli("info", "data").out
    assert "problem: " in said
    assert "1 images lie outside the dataset's own folders" in said
    assert "are left out, such as family/c.png" in said


def test_info_names_photographs_that_cannot_be_read(cli):
    write_swatches("photos", [1])
    Path("photos/empty.jpg").write_text("")
    os.symlink("nowhere", "photos/link.jpg")
    said = cli("info", "photos").out
    assert "none found" not in said
    assert "empty (the file is empty)" in said
    assert "link (" in said


@pytest.mark.parametrize(
    "files",
    [
        images("leftImg8bit/train/a_leftImg8bit.png", "gtFine/train/a_gtFine_labelIds.png"),
        images("images/training/a.png", "annotations/training/a.png"),
        {"photos/a.png": PHOTOGRAPH, "masks/a.png": IMAGE},
        {"input/im1.png": PHOTOGRAPH, "target/out1.png": IMAGE},
        {"2019/7.jpg": PHOTOGRAPH, "2019/7.png": IMAGE, "2020/8.jpg": PHOTOGRAPH},
        images("cars_train/a.png", "cars_test/b.png"),
        images("monday/a.png", "monday/a_mask.png", "tuesday/b.png"),
        images("monday/a.png", "tuesday/b.png") | {"monday/a.json": "{}"},
        images("monday/a.png", "tuesday/b.png") | {"labels.csv": "file,class\n"},
        images("train/a.png", "test/b.png"),
    ],
)
def test_folders_are_no_classes_where_anything_suggests_labels_or_splits(files):
    write(files)
    refusal = r"not taken for classes|no image of the split train has"
    with pytest.raises(segdask.SegdaskError, match=refusal):
        segdask.train("data")


@pytest.mark.parametrize(
    ("paths", "classes"),
    [
        (["train/a.png", "bus/b.png"], ("background", "bus", "train")),
        (["masks/a.png", "faces/b.png"], ("background", "faces", "masks")),
        (["train/cat/a.png", "train/dog/b.png", "val/yak/c.png"], ("background", "cat", "dog")),
    ],
)
def test_class_folders_are_classes_whatever_their_names(patchwork, paths, classes):
    write_patchworks(patchwork, paths)
    assert segdask.train("data", config="classic").classes == classes


def test_a_list_of_classes_vouches_for_folders(patchwork):
    write_patchworks(patchwork, ["labels/a.png", "bottles/b.png"])
    write({"classes.txt": "bottles\nlabels\n"})
    assert segdask.train("data", config="classic").classes == ("background", "bottles", "labels")


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["crash_test_train.json", "crash_test_val.json"], ["train", "val"]),
        (["trainSet.json", "valSet.json", "instances_pool.json"], ["train", "val", "pool"]),
        (["instances_val2017.json", "image_info_test-dev2017.json"], ["val", "test"]),
        (["00000.tar", "00001.tar"], [None, None]),
    ],
)
def test_files_name_their_splits_by_the_word_that_differs(paths, expected):
    assert splits_of_files(paths, "instances_") == expected


def test_an_image_in_two_splits_stays_held_out(caplog):
    lists = {"train.txt": "images/a.png masks/a.png\nimages/b.png masks/b.png\n", "Val.txt": "b\n"}
    write(images("images/a.png", "images/b.png", "masks/a.png", "masks/b.png") | lists)
    assert splits() == ["train", "val"]
    assert "1 images are both in the train split and in a held-out one" in caplog.text


def test_a_held_out_split_is_not_learned_from_unasked(cli):
    write(images("images/val/a.png", "images/test/b.png", "masks/val/a.png"))
    assert "only held-out splits" in cli("train", "data", "-o", "m.model", status=2).err


def test_datasets_side_by_side_keep_the_meanings_of_their_own_masks(scenes):
    for split in ("train", "val"):
        shutil.copytree(scenes / "test", f"data/{split}")
    classes = Path("data/train/classes.txt").read_text().split()
    Path("data/val/classes.txt").write_text("\n".join(reversed(classes)))
    found = listed("data")[1]
    assert (found["val/100"].mask == listed("data/val")[1]["100"].mask).all()
    assert (found["val/100"].mask != found["train/100"].mask).all()


def test_yolos_lists_give_the_splits_though_their_paths_are_another_machines():
    rows = {f"labels/{name}.txt": "0 0.5 0.5 0.2 0.2" for name in "ab"}
    lists = {
        "fit.txt": "/home/x/set/images/a.png\n/home/x/set/images/c.png\n",
        "check.txt": "./images/b.png\r\n",
    }
    description = "path: /home/x/set\ntrain: fit.txt\nval: /home/x/set/check.txt\nnames: [cow]"
    write(images(*(f"images/{name}.png" for name in "abcd")))
    write(rows | lists | {"set.yaml": description})
    _, found = listed("data")
    assert splits() == ["train", "val", "train", "unlisted"]
    assert found["c"].labels == {"tags": []}
    assert found["d"].labels == {}


def test_vocs_lists_for_segmentation_come_before_those_for_detection():
    sets = {
        "Segmentation/train": "a",
        "Segmentation/val": "b",
        "Segmentation/trainval": "a\nb",
        "Main/train": "b\nc",
        "Main/cow_train": "a -1",
    }
    lists = {f"ImageSets/{name}.txt": text for name, text in sets.items()}
    write(images(*(f"JPEGImages/{name}.png" for name in "abc"), "SegmentationClass/a.png") | lists)
    assert splits() == ["train", "val", "unlisted"]


def test_voc_masks_of_unknown_classes_are_refused():
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    xml = f"<annotation><object><name>road</name>{box}</object></annotation>"
    write(images("JPEGImages/a.png", "SegmentationClass/a.png") | {"Annotations/a.xml": xml})
    with pytest.raises(segdask.SegdaskError, match=r"road.*classes\.txt"):
        listed("data")


def test_two_coco_files_that_disagree_about_an_image_are_named():
    def coco(x):
        document = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "cow"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [x, 1, 5, 5]}],
        }
        return json.dumps(document)

    write(images("images/a.png") | {"first.json": coco(1), "second.json": coco(2)})
    with pytest.raises(segdask.SegdaskError, match=r"first\.json and .*second\.json"):
        listed("data")


def test_an_image_with_no_scribble_yet_is_unlabelled():
    line = {"label": "cow", "shape_type": "line", "points": [[1, 1], [9, 9]]}
    write(images("a.png", "b.png"))
    write({"a.json": json.dumps({"shapes": [line]}), "b.json": json.dumps({"shapes": []})})
    classes, found = listed("data")
    assert classes == ("cow",)
    assert found["a"].mask[5, 5] == "cow"
    assert found["b"].mask is None
    assert found["b"].labels == {}


def test_cvats_masks_ellipses_and_layers_are_drawn():
    shapes = [
        '<polygon label="top" points="0,0;4,0;4,4;0,4" z_order="2"/>',
        '<mask label="mask" rle="1, 4, 1" left="3" top="3" width="3" height="2" z_order="1"/>',
        '<ellipse label="oval" cx="20" cy="10" rx="8" ry="2" rotation="90"/>',
        '<tag label="day"/>',
    ]
    attributes = 'name="a.png" subset="Validation" width="30" height="20"'
    xml = f"<annotations><image {attributes}>{''.join(shapes)}</image></annotations>"
    write(images("images/Validation/a.png") | {"annotations.xml": xml})
    (one,) = listed("data")[1].values()
    assert one.mask[3:5, 3:6].tolist() == [["top", "mask", "mask"], ["mask", "mask", "background"]]
    assert one.mask[4, 20] == "oval"
    assert one.mask[10, 14] == "background"
    assert one.split == "val"
    assert one.labels["tags"] == ["day"]


def test_a_plain_folder_is_scanned_once(monkeypatch):
    scanned = []
    listing = storage.listing

    def noting(url, **options):
        scanned.append(url)
        return listing(url, **options)

    monkeypatch.setattr(storage, "listing", noting)
    monkeypatch.setattr(top, "_PAGE_SIZE", 2)
    write(images("a.png", "b.png", "c.png", "d.png", "e.png", ".hidden.png"))
    sizes = {entry.name: entry.size for entry in segdask.open("data").listing()}
    assert sizes == dict.fromkeys("abcde", len(IMAGE))
    assert scanned == [os.path.abspath("data")]
