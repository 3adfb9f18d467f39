"""An export is whole and right, or plainly unfinished."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segdask
from segdask.formats.tools.native import Folder
from tests.tools import contents, encode, listed, read, table, write_swatches

READABLE = ["folder", "coco", "voc", "cvat", "labelme", "yolo", "webdataset", "parquet"]


@pytest.fixture
def data(scenes):
    return Path(shutil.copytree(scenes / "test", "data"))


def test_a_photograph_that_has_changed_is_not_paired_with_its_old_mask(cli, model_path, data):
    cli("predict", model_path, data, "-o", "out")
    shutil.copy(data / "images/101.png", data / "images/100.png")
    (data / "images/102.png").unlink()
    cli("export", "out", "-o", "copy", status=3)
    causes = {row["image"]: row["cause"] for row in table("copy/failed.csv")}
    assert causes.keys() == {"100", "102"}
    assert "has changed" in causes["100"]
    assert "has gone" in causes["102"]
    assert sorted(listed("copy")[1]) == ["101", "103", "104", "105"]


def test_a_stopped_export_is_refused_and_resumes_without_what_has_left_its_source(
    cli, data, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            segdask.export(data, "copy")
    for source in ("copy", "copy/images"):
        assert "is unfinished" in cli("info", source, status=1).err
    assert "is not empty" in cli("export", data, "-o", "copy", "-f", "coco", status=1).err
    for kind in ("images", "masks"):
        (data / kind / "100.png").unlink()
    cli("export", data, "-o", "copy")
    cli("export", data, "-o", "undisturbed")
    assert contents("copy") == contents("undisturbed")


@pytest.mark.parametrize("name", ["folder", "coco", "labelme"])
def test_an_export_inside_its_source_is_not_read_back(data, name):
    segdask.export(data / "images", data / "images/copy", name)
    assert len(segdask.open(data / "images")) == len(segdask.open(data / "images/copy")) == 6


@pytest.mark.parametrize("name", ["folder", "coco"])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_list_with_masks_and_classes_is_exported_as_its_dataset_is(data, as_arrays, name):
    images = sorted((data / "images").iterdir())
    masks = sorted((data / "masks").iterdir())
    if as_arrays:
        images = {path.stem: read(path) for path in images}
        masks = [read(path) for path in masks]
    given = segdask.open(images, masks=masks, classes=segdask.open(data).classes)
    segdask.export(given, "of-list", name)
    segdask.export(data, "of-dataset", name)
    classes, found = listed("of-list")
    expected_classes, expected = listed("of-dataset")
    assert classes == expected_classes
    assert found.keys() == expected.keys()
    for image in expected:
        assert (found[image].mask == expected[image].mask).all()
        assert (read(f"of-list/images/{image}.png") == read(data / f"images/{image}.png")).all()


@pytest.mark.parametrize("source", [["photos/0001.png", "photos/0002.png"], "photos/000[12].png"])
def test_some_files_are_exported_into_a_new_folder_beside_them(source):
    before = contents(write_swatches("photos", [1, 2, 3]))
    segdask.export(source, "photos/copy")
    assert contents("photos/copy/images") == contents("photos", "000[12].png")
    assert before.items() <= contents("photos").items()
    assert len(segdask.open("photos")) == 3


def test_a_stopped_export_of_arrays_resumes_from_another_working_directory(tmp_path, monkeypatch):
    images = [np.zeros((4, 4), np.uint8)]
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            segdask.export(images, tmp_path / "copy")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    segdask.export(images, tmp_path / "copy")
    assert len(segdask.open(tmp_path / "copy")) == 1


@pytest.mark.parametrize("name", READABLE)
def test_awkward_names_each_keep_their_own_mask(data, name):
    latin = os.fsdecode(b"caf\xe9")
    files = {
        "100": "photo.png",
        "101": "photo.png.png",
        "102": f"{latin}.png",
        "103": "a b.png",
        "104": "=x.png",
    }
    for old, new in files.items():
        for kind in ("images", "masks"):
            (data / kind / f"{old}.png").rename(data / kind / new)
    segdask.export(data, "copy", name)
    before = listed(data)[1]
    after = listed("copy")[1]
    assert after.keys() == before.keys() - {latin} | {"caf%E9"}
    for image, one in before.items():
        assert (after[image.replace(latin, "caf%E9")].mask == one.mask).mean() > 0.99


@pytest.mark.parametrize("name", READABLE)
def test_an_image_without_labels_does_not_become_an_empty_scene(data, name):
    (data / "masks/100.png").unlink()
    segdask.export(data, "copy", name)
    found = listed("copy")[1]
    assert len(found) == 6
    assert found["100"].mask is None
    assert found["100"].labels.get("tags") is None
    assert found["101"].mask is not None


def test_other_tools_get_a_turned_photograph_upright(data):
    upright = Image.open(data / "images/100.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned a quarter clockwise
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    (data / "images/100.png").write_bytes(encode(turned, exif=exif))
    expected = np.asarray(upright)
    segdask.export(data, "copy", "coco")
    assert (read("copy/images/100.png") == expected).all()


def test_predictions_have_scores_and_the_ids_of_their_source_and_cocoeval_runs(model_path, data):
    segdask.export(data, "truth", "coco")
    file = json.loads(Path("truth/instances.json").read_text())
    for one in file["images"] + file["categories"]:
        one["id"] = 100 - one["id"]
    for one in file["annotations"]:
        one |= {"image_id": 100 - one["image_id"], "category_id": 100 - one["category_id"]}
    Path("truth/instances.json").write_text(json.dumps(file))
    segdask.predict(model_path, "truth").write("out")
    segdask.export("out", "found", "coco")
    found = COCO("found/instances.json")
    assert "model-labelled" in found.dataset["info"]["description"]
    assert len({one["score"] for one in found.anns.values()}) > 6
    judge = COCOeval(COCO("truth/instances.json"), found, "segm")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert judge.stats[1] > 0.6  # the average precision at an IoU of 0.5


def test_a_format_with_no_place_for_scores_gets_a_table_of_them(model_path, data):
    segdask.export(segdask.predict(model_path, data), "copy", "yolo")
    rows = [row for row in table("copy/scores.csv") if row["image"] == "100.png"]
    assert len(rows) == len(Path("copy/labels/100.txt").read_text().splitlines())
    assert all(0 < float(row["score"]) <= 1 for row in rows)


@pytest.mark.parametrize("name", READABLE)
def test_captions_and_urls_are_carried_with_predictions_too(model_path, data, name):
    (data / "captions.csv").write_text(
        "image,caption,url\n100.png,=A lawn,https://example.com/a\n100.png,Sky,\n"
    )
    segdask.predict(model_path, data).write("out")
    segdask.export("out", "copy", name)
    labels = listed("copy")[1]["100"].labels
    assert labels["caption"] == "=A lawn"
    assert labels["more_captions"] == ["Sky"]
    assert labels["url"] == "https://example.com/a"


@pytest.mark.parametrize(
    "name", ["folder", "coco", "voc", "labelme", "yolo", "webdataset", "parquet", "store"]
)
def test_touching_objects_stay_apart_through_each_format_and_void_is_none_of_them(name):
    instances = np.uint16([[0, 1, 2, 0, 3, 0]]).repeat(12, 0).repeat(12, 1)
    mask = np.uint8([[0, 1, 1, 0, 2, 255]]).repeat(12, 0).repeat(12, 1)
    for kind, values in (("images", mask), ("masks", mask), ("instances", instances)):
        Path("data", kind).mkdir(parents=True)
        Image.fromarray(values).save(f"data/{kind}/a.png")
    Path("data/classes.txt").write_text("background\ncow\ndog")
    if name == "store":
        segdask.ingest("data", "between")
    else:
        segdask.export("data", "between", name)
    segdask.export("between", "copy", "coco")
    coco = COCO("copy/instances.json")
    objects = [
        (coco.cats[one["category_id"]]["name"], one["iscrowd"], one["bbox"])
        for one in coco.anns.values()
    ]
    assert objects == [
        ("cow", 0, [12, 0, 12, 12]),
        ("cow", 0, [24, 0, 12, 12]),
        ("dog", 0, [48, 0, 12, 12]),
    ]


def test_a_broken_image_is_listed_and_not_copied(cli, data):
    whole = encode(read(data / "images/100.png"), "JPEG")
    (data / "images/100.png").write_bytes(whole[: len(whole) // 2])
    cli("export", data, "-o", "copy", status=3)
    assert [row["image"] for row in table("copy/failed.csv")] == ["100"]
