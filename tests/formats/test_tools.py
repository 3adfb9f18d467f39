import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import supervision
import webdataset
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pyarrow import parquet
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segdask
from segdask.dataflow.sources import list_source
from segdask.evaluation.instances import box_fits, join, match
from segdask.formats.labels.masks import decode_mask
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import Shaped, rasterise
from tests.shared import DATA, needs_shared
from tests.strategies import generators, shapes
from tests.tools import read

SAMPLES = DATA / "formats"


def labels_of(folder, kinds=("boxes",)):
    """Return each image's mask, as class names, and its boxes."""
    dataset = list_source(str(Path(folder).absolute()), annotated=True)
    names, found = np.array([*dataset.classes, *["void"] * (256 - len(dataset.classes))]), {}
    for record in (
        record for shard in dataset.shards(99) for record in shard.read("mask", "labels")
    ):
        mask = names[decode_mask(record.parts["mask"], "")] if "mask" in record.parts else None
        labels = json.loads(record.parts.get("labels", "{}"))
        found[record.name] = mask, sorted(box for kind in kinds for box in labels.get(kind, []))
    return found


@pytest.fixture
def data(scenes):
    data = Path(shutil.copytree(scenes / "test", "data"))
    mask = read(data / "masks/100.png").copy()
    mask[5:20, 5:40] = 255
    Image.fromarray(mask).save(data / "masks/100.png")
    return data


@pytest.mark.parametrize(
    "name", ["folder", "coco", "voc", "cvat", "labelme", "yolo", "webdataset", "parquet"]
)
def test_masks_come_back_from_each_format_as_they_went(cli, data, name):
    cli("export", data, "-o", "out", "--format", name)
    before, after = labels_of(data), labels_of("out")
    assert after.keys() == before.keys()
    for image, (mask, _) in before.items():
        kept = mask != "void" if name == "yolo" else np.ones(mask.shape, bool)
        assert (after[image][0] == mask)[kept].mean() >= (
            0.999 if name in ("yolo", "labelme") else 1
        )
    assert "is not empty" in cli("export", data, "-o", "out", "--format", name, status=1).err


@given(generators, shapes)
def test_one_ring_draws_the_mask_with_its_holes_and_islands(rng, shape):
    mask = (rng.random(shape) < 0.6).repeat(6, 0).repeat(6, 1)
    ring = one_ring(mask).ravel().tolist()
    assert not ring or (rasterise(Shaped("", None, [ring]), mask.shape, "") == mask).mean() > 0.98


def test_other_tools_load_the_exports_of_a_run(data, model_path):
    segdask.predict(model_path, data).write("run")
    for name in ("coco", "voc", "yolo", "yolo-boxes", "webdataset", "parquet", "geojson"):
        segdask.export("run", name, name)
    mask, load = read("run/masks/100.png"), supervision.DetectionDataset
    loaded = [
        load.from_coco("coco/images", "coco/instances.json", force_masks=True),
        load.from_pascal_voc("voc/JPEGImages", "voc/Annotations"),
        *(
            load.from_yolo(f"{n}/images", f"{n}/labels", f"{n}/data.yaml")
            for n in ("yolo", "yolo-boxes")
        ),
    ]
    for dataset in loaded:
        found = next(found for path, _, found in dataset if path.endswith("100.png"))
        sky = found[found.class_id == dataset.classes.index("sky")]
        ys, xs = np.nonzero(mask == 0)
        assert_allclose(
            [*sky.xyxy[:, :2].min(0), *sky.xyxy[:, 2:].max(0)],
            [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1],
            atol=1.01,
        )
    coco = COCO("coco/instances.json")
    assert_array_equal(
        sum(coco.annToMask(one) * one["category_id"] for one in coco.imgToAnns[1]), mask + 1
    )
    sample = next(iter(webdataset.WebDataset("webdataset/00000.tar", shardshuffle=False)))
    assert_array_equal(decode_mask(sample["mask.png"], ""), mask)
    assert (
        parquet.read_table("parquet/00000.parquet")["image"][0]["bytes"].as_py()
        == (data / "images/100.png").read_bytes()
    )
    features = json.loads(Path("geojson/100.geojson").read_text())["features"]
    outlines = [
        shapely.geometry.shape(one["geometry"])
        for one in features
        if one["properties"]["label"] == "sky"
    ]
    assert all(outline.is_valid for outline in outlines)
    assert sum(outline.area for outline in outlines) == pytest.approx((mask == 0).sum(), rel=0.005)


def test_box_average_precision_agrees_with_pycocotools(rng):
    corners = rng.uniform(0, 80, (60, 2))
    true, found, scores = (
        np.c_[corners, corners + 20],
        np.tile(corners + rng.normal(0, 3, (60, 2)), 2) + np.array([0, 0, 20, 20]),
        rng.random(60),
    )
    truth, rows = (
        COCO(),
        [
            {"image_id": i // 2, "category_id": 1, "id": i + 1, "area": 400, "iscrowd": 0}
            for i in range(60)
        ],
    )
    truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(30)],
        "categories": [{"id": 1}],
    }
    truth.dataset["annotations"] = [
        row | {"bbox": [*box[:2], 20, 20]} for row, box in zip(rows, true, strict=True)
    ]
    truth.createIndex()
    results = [
        row | {"bbox": [*box[:2], 20, 20], "score": s}
        for row, box, s in zip(rows, found, scores, strict=True)
    ]
    judge = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (judge.evaluate, judge.accumulate, judge.summarize):
        step()
    ours = join(
        [
            match(scores[i : i + 2].tolist(), box_fits(found[i : i + 2], true[i : i + 2]))
            for i in range(0, 60, 2)
        ]
    )
    assert ours.average_precision() == pytest.approx(
        judge.stats[1], abs=0.01
    )  # it samples the curve at 101 recalls


def test_a_short_polygon_is_counted_a_box_is_clipped_and_a_crowd_is_void(data, caplog):
    shutil.rmtree(data / "masks")
    objects = [
        {"segmentation": [[1, 1, 9, 9]], "bbox": [1, 1, 8, 8]},
        {"segmentation": [[200, 100, 300, 100, 300, 150, 200, 150]], "bbox": [200, 100, 100, 50]},
        {
            "segmentation": {"size": [160, 240], "counts": [0, 160, 239 * 160]},
            "bbox": [0, 0, 1, 160],
            "iscrowd": 1,
        },
    ]
    images = [{"id": 7, "file_name": "100.png", "height": 160, "width": 240}]
    annotations = [one | {"image_id": 7, "category_id": 90} for one in objects]
    file = {
        "images": images,
        "categories": [{"id": 90, "name": "barn"}],
        "annotations": annotations,
    }
    (data / "labels.json").write_text(json.dumps(file, indent=1).replace("\n", "\r\n"), "utf-8-sig")
    mask, boxes = labels_of(data)["100"]
    assert (boxes, (mask == "barn").sum(), (mask == "void").sum()) == (
        [["barn", 200, 100, 240, 150]],
        2000,
        160,
    )
    assert "1 labels are polygons of fewer than three points" in caplog.text


def test_colour_masks_are_read_by_their_table_and_a_strange_colour_is_named(cli, data):
    segdask.export(data, "cvat", "cvat")
    before = labels_of(data)
    shutil.copytree("cvat/SegmentationClass", data / "masks", dirs_exist_ok=True)
    (data / "labelmap.txt").write_text(
        Path("cvat/labelmap.txt").read_text().replace(",", ", ").replace("\n", "\r\n\r\n")
    )
    assert_array_equal(labels_of(data)["100"][0], before["100"][0])
    Image.new("RGB", (240, 160), (1, 2, 3)).save(data / "masks/101.png")
    assert (
        "101.png: the colour 1,2,3 is not in" in cli("train", data, "-o", "m.model", status=1).err
    )


@pytest.mark.parametrize(
    ("name", "path", "text", "cause"),
    [
        (
            "yolo",
            "labels/100.txt",
            "0 10 20 30 40",
            "line 1 needs a class, then four or more coordinates from 0 to 1",
        ),
        ("yolo", "labels/100.txt", "\n9 0.5 0.5 0.1 0.1", "line 2: the class 9 is not in the list"),
        ("voc", "Annotations/100.xml", "<annotation><object>", "not sound XML"),
        ("labelme", "100.json", '{"shapes": [{"label": 3}]}', "not sound LabelMe"),
        (
            "coco",
            "instances.json",
            '{"categories": [], "images": [{"file_name": 1',
            "not sound COCO",
        ),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(cli, data, model_path, name, path, text, cause):
    segdask.export(data, "out", name)
    Path("out", path).write_text(text)
    error = cli("train", "out", "-o", "m.model", status=1).err
    assert path in error
    assert cause in error
    assert "6 images done" in cli("predict", model_path, "out", "-o", "masks").out


@needs_shared
def test_coco_masks_equal_those_of_pycocotools():
    coco, found = COCO(SAMPLES / "coco/instances.json"), labels_of(SAMPLES / "coco")
    for number, image in coco.imgs.items():
        expected = np.full((image["height"], image["width"]), "background", object)
        for one in sorted(coco.imgToAnns[number], key=lambda one: one["iscrowd"]):
            expected[coco.annToMask(one) > 0] = (
                "void" if one["iscrowd"] else coco.cats[one["category_id"]]["name"]
            )
        assert (found[image["file_name"][:-4]][0] == expected).all()


@needs_shared
def test_the_voc_and_yolo_copies_give_the_same_boxes_and_can_be_learned_from():
    voc, yolo = labels_of(SAMPLES / "voc", ("boxes", "ignored")), labels_of(SAMPLES / "yolo")
    assert len(voc) == 10
    assert {name: boxes for name, (_, boxes) in voc.items()} == {
        name: boxes for name, (_, boxes) in yolo.items()
    }
    model = segdask.train(SAMPLES / "yolo", config="fast")
    assert (
        model.classes[model.predict(SAMPLES / "voc/JPEGImages/2007_000243.jpg").labels[160, 228]]
        == "aeroplane"
    )
