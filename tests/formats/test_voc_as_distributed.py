"""PASCAL VOC's photographs, laid out as VOC, COCO and Ultralytics distribute them.

None of our writers is used, so a mistake that a reader shares with its writer cannot hide.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import supervision
from pycocotools import mask as coco_masks
from skimage.measure import find_contours

import segdask
from tests.shared import DATA, needs_shared
from tests.tools import read

pytestmark = needs_shared

VOC = DATA / "voc"
SIZES = {"train": 24, "val": 12, "test": 6}
# Each split's photographs come from one of VOC's folders here. The test split gets no labels.
FOLDERS = {"train": "train", "val": "test", "test": "pool"}


def photographs(sizes):
    """Yield each one's split and path."""
    for split, folder in FOLDERS.items():
        paths = sorted((VOC / folder / "images").iterdir())
        for path in paths[: sizes[split]]:
            yield split, path


def label_file(photograph, kind):
    return photograph.parents[1] / kind / f"{photograph.stem}.png"


def objects(photograph):
    """Yield each object's class value and pixels."""
    mask = read(label_file(photograph, "masks"))
    instances = read(label_file(photograph, "instances"))
    for number in np.unique(instances)[1:]:
        pixels = instances == number
        yield int(np.bincount(mask[pixels]).argmax()), pixels


def class_names():
    return (VOC / "train/classes.txt").read_text().split()


def copy_into(folder, path):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / path.name)


def append_line(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(f"{line}\n")


def as_voc(root, sizes):
    year = root / "VOCdevkit/VOC2007"
    lists = year / "ImageSets/Segmentation"
    for split, path in photographs(sizes):
        copy_into(year / "JPEGImages", path)
        append_line(lists / f"{split}.txt", path.stem)
        if split != "test":
            append_line(lists / "trainval.txt", path.stem)
            copy_into(year / "SegmentationClass", label_file(path, "masks"))
            copy_into(year / "SegmentationObject", label_file(path, "instances"))


def category_id(value):
    """COCO's own ids have gaps too."""
    return 3 * value


def coco_object(value, pixels):
    runs = coco_masks.encode(np.asfortranarray(pixels))
    return {
        "category_id": category_id(value),
        "bbox": coco_masks.toBbox(runs).tolist(),
        "area": int(pixels.sum()),
        "iscrowd": 0,
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
    }


def as_coco(root, sizes):
    names = class_names()
    categories = [
        {"id": category_id(value), "name": names[value]} for value in range(1, len(names))
    ]
    files = {split: {"images": [], "categories": categories, "annotations": []} for split in sizes}
    for split, path in photographs(sizes):
        copy_into(root / f"{split}2017", path)
        image_id = int(path.stem)
        height, width = read(path).shape[:2]
        image = {"id": image_id, "file_name": path.name, "height": height, "width": width}
        files[split]["images"].append(image)
        if split == "test":
            continue
        annotations = files[split]["annotations"]
        for value, pixels in objects(path):
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            annotations.append(ids | coco_object(value, pixels))
    for split, file in files.items():
        task = "image_info" if split == "test" else "instances"
        append_line(root / f"annotations/{task}_{split}2017.json", json.dumps(file))


def yolo_line(value, pixels):
    """Return an object's class, without the background, and its longest outline."""
    height, width = pixels.shape
    rows_and_columns = max(find_contours(np.pad(pixels, 1)), key=len)
    # Every other point will do. The padding adds 1, and a pixel's centre lies at 0.5.
    xs_and_ys = rows_and_columns[::2, ::-1] - 0.5
    relative = (xs_and_ys / (width, height)).clip(0, 1).round(5)
    return " ".join(map(str, [value - 1, *relative.flat]))


def as_yolo(root, sizes):
    for split, path in photographs(sizes):
        copy_into(root / "images" / split, path)
        if split != "test":
            for value, pixels in objects(path):
                append_line(root / f"labels/{split}/{path.stem}.txt", yolo_line(value, pixels))
    config = root / "data.yaml"
    append_line(config, "path: ../datasets/voc")
    for split in sizes:
        append_line(config, f"{split}: images/{split}")
    append_line(config, f"names: {class_names()[1:]}")


@pytest.mark.parametrize("lay_out", [as_voc, as_coco, as_yolo])
def test_each_command_takes_the_right_split(cli, lay_out):
    lay_out(Path("data"), SIZES)
    assert "24 images done" in cli("train", "data", "-o", "m.model", "--config", "fast").out
    assert list(segdask.load("m.model").classes) == class_names()
    assert "42 images done" in cli("predict", "m.model", "data", "-o", "out").out
    scores = json.loads(cli("evaluate", "out", "data", "--json").out)
    assert scores["split"] == "val"
    assert scores["images"] == 12
    # A model of so few images does far better on those that it has seen.
    on_train = segdask.evaluate("out", "data", split="train")
    assert scores["mean_iou"] < on_train.mean_iou / 2


def test_supervision_sees_exactly_the_true_objects_of_an_export():
    sizes = {"train": 0, "val": 100, "test": 0}
    as_voc(Path("data"), sizes)
    segdask.export("data", "copy", "coco")

    dataset = supervision.DetectionDataset.from_coco("copy/images", "copy/instances.json")
    seen = Counter()
    for detections in dataset.annotations.values():
        seen.update(dataset.classes[label] for label in detections.class_id)

    names = class_names()
    true = Counter()
    for _, path in photographs(sizes):
        true.update(names[value] for value, _ in objects(path))
    assert seen == true
    assert seen.total() > 200
