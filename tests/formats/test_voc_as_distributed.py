"""PASCAL VOC's photographs, laid out as VOC, COCO and Ultralytics distribute them, without any of our writers."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import supervision
from pycocotools import mask as runs
from skimage.measure import find_contours

import segdask
from tests.shared import DATA, needs_shared
from tests.tools import read

pytestmark = needs_shared

VOC = DATA / "voc"
SIZES = {"train": 24, "val": 12, "test": 6}


def photographs(sizes):
    """Yield each one's split and path. The test split has no labels."""
    for split, folder in (("train", "train"), ("val", "test"), ("test", "pool")):
        yield from (
            (split, path) for path in sorted((VOC / folder / "images").iterdir())[: sizes[split]]
        )


def objects(path):
    """Yield each object's class and pixels."""
    mask, instances = (
        read(path.parents[1] / kind / f"{path.stem}.png") for kind in ("masks", "instances")
    )
    for number in np.unique(instances)[1:]:
        yield int(np.bincount(mask[instances == number]).argmax()), instances == number


def class_names():
    return (VOC / "train/classes.txt").read_text().split()


def copy(path, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, Path(folder, path.name))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def as_voc(root, sizes):
    year = root / "VOCdevkit/VOC2007"
    for split, path in photographs(sizes):
        copy(path, year / "JPEGImages")
        for name in (split, "trainval") if split != "test" else (split,):
            write(year / f"ImageSets/Segmentation/{name}.txt", f"{path.stem}\n")
        for kind, folder in (("masks", "SegmentationClass"), ("instances", "SegmentationObject")):
            if split != "test":
                copy(path.parents[1] / kind / f"{path.stem}.png", year / folder)


def as_coco(root, sizes):
    categories = [
        {"id": 3 * value, "name": name} for value, name in enumerate(class_names()) if value
    ]
    files = {split: {"images": [], "categories": categories, "annotations": []} for split in sizes}
    for split, path in photographs(sizes):
        copy(path, root / f"{split}2017")
        height, width = read(path).shape[:2]
        files[split]["images"].append(
            {"id": int(path.stem), "file_name": path.name, "height": height, "width": width}
        )
        for value, pixels in objects(path) if split != "test" else ():
            encoded = runs.encode(np.asfortranarray(pixels))
            own = {
                "id": len(files[split]["annotations"]) + 1,
                "image_id": int(path.stem),
                "category_id": 3 * value,
            }
            own |= {"bbox": runs.toBbox(encoded).tolist(), "area": int(pixels.sum()), "iscrowd": 0}
            own["segmentation"] = encoded | {"counts": encoded["counts"].decode()}
            files[split]["annotations"].append(own)
    for split, file in files.items():
        write(
            root
            / f"annotations/{'image_info' if split == 'test' else 'instances'}_{split}2017.json",
            json.dumps(file),
        )


def as_yolo(root, sizes):
    for split, path in photographs(sizes):
        copy(path, root / "images" / split)
        for value, pixels in objects(path) if split != "test" else ():
            outline = max(find_contours(np.pad(pixels, 1)), key=len)[::2, ::-1] - 0.5
            shares = (outline / pixels.shape[::-1]).clip(0, 1).round(5).ravel()
            write(
                root / f"labels/{split}/{path.stem}.txt",
                f"{value - 1} {' '.join(map(str, shares))}\n",
            )
    places = "".join(f"{split}: images/{split}\n" for split in sizes)
    write(root / "data.yaml", f"path: ../datasets/voc\n{places}names: {class_names()[1:]}\n")


@pytest.mark.parametrize("lay_out", [as_voc, as_coco, as_yolo])
def test_each_command_takes_the_right_split(cli, lay_out):
    lay_out(Path("data"), SIZES)
    assert "24 images done" in cli("train", "data", "-o", "m.model", "--config", "fast").out
    assert list(segdask.load("m.model").classes) == class_names()
    assert "42 images done" in cli("predict", "m.model", "data", "-o", "out").out
    scores = json.loads(cli("evaluate", "out", "data", "--json").out)
    assert (scores["split"], scores["images"]) == ("val", 12)
    assert scores["mean_iou"] < segdask.evaluate("out", "data", split="train").mean_iou / 2


def test_supervision_sees_exactly_the_true_objects_of_an_export():
    sizes = {"train": 0, "val": 100, "test": 0}
    as_voc(Path("data"), sizes)
    segdask.export("data", "copy", "coco")
    dataset = supervision.DetectionDataset.from_coco("copy/images", "copy/instances.json")
    seen = Counter(
        dataset.classes[label] for own in dataset.annotations.values() for label in own.class_id
    )
    assert seen == Counter(
        class_names()[value] for _, path in photographs(sizes) for value, _ in objects(path)
    )
    assert seen.total() > 200
