"""Other tools' formats: what we write comes back, and those tools read it as we do."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
import supervision
import webdataset
from hypothesis import assume, given
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pyarrow import parquet
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segdask
from segdask.evaluation.instances import box_fits, join, match
from segdask.formats.labels.masks import decode_mask
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import AnnotatedObject, rasterise
from tests.shared import DATA, needs_shared
from tests.strategies import generators, shapes
from tests.tools import listed, read, write_swatches

SAMPLES = DATA / "formats"
READABLE = ["folder", "coco", "voc", "cvat", "labelme", "yolo", "webdataset", "parquet"]
SKY = 0  # its value in the scenes' masks


def masks_of(source):
    """Return each image's mask, as class names."""
    _, images = listed(source)
    return {name: image.mask for name, image in images.items()}


def boxes_of(source):
    """Return each image's boxes, those of difficult objects too."""
    _, images = listed(source)
    return {
        name: sorted(image.labels.get("boxes", []) + image.labels.get("ignored", []))
        for name, image in images.items()
    }


@pytest.fixture
def data(scenes):
    """Six scenes, of which the first has a patch of void."""
    data = Path(shutil.copytree(scenes / "test", "data"))
    mask = read(data / "masks/100.png").copy()
    mask[5:20, 5:40] = 255
    Image.fromarray(mask).save(data / "masks/100.png")
    return data


@pytest.fixture
def predicted(data, model_path):
    """The first scene's mask in the folder run/, which holds a model's results."""
    segdask.predict(model_path, data).write("run")
    return read("run/masks/100.png")


@pytest.mark.parametrize("name", READABLE)
def test_masks_come_back_from_each_format_as_they_went(cli, data, name):
    cli("export", data, "-o", "out", "--format", name)
    before = masks_of(data)
    after = masks_of("out")
    assert after.keys() == before.keys()
    has_only_polygons = name in ("yolo", "labelme")
    least_agreement = 0.999 if has_only_polygons else 1
    for image, mask in before.items():
        agrees = after[image] == mask
        if name == "yolo":  # it has no place for void
            agrees = agrees[mask != "void"]
        assert agrees.mean() >= least_agreement
    again = cli("export", data, "-o", "out", "--format", name, status=1)
    assert "is not empty" in again.err


@given(generators, shapes)
def test_one_ring_draws_the_mask_with_its_holes_and_islands(rng, shape):
    blocks = rng.random(shape) < 0.6
    assume(blocks.any())
    mask = blocks.repeat(6, axis=0).repeat(6, axis=1)
    polygon = one_ring(mask).ravel().tolist()
    drawn = rasterise(AnnotatedObject("", polygons=[polygon]), mask.shape, "")
    assert (drawn == mask).mean() > 0.98


def test_an_empty_mask_has_a_ring_of_no_points():
    assert one_ring(np.zeros((4, 4), bool)).shape == (0, 2)


def load_with_supervision(name):
    """Load the export in the folder that has the name of its format."""
    load = supervision.DetectionDataset
    if name == "coco":
        return load.from_coco("coco/images", "coco/instances.json", force_masks=True)
    if name == "voc":
        return load.from_pascal_voc("voc/JPEGImages", "voc/Annotations")
    return load.from_yolo(f"{name}/images", f"{name}/labels", f"{name}/data.yaml")


@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "yolo-boxes"])
def test_supervision_finds_the_sky_where_the_mask_has_it(predicted, name):
    segdask.export("run", name, name)
    dataset = load_with_supervision(name)
    detections = next(found for path, _, found in dataset if path.endswith("100.png"))
    boxes = detections[detections.class_id == dataset.classes.index("sky")].xyxy
    ys, xs = np.nonzero(predicted == SKY)
    assert_allclose(boxes[:, :2].min(axis=0), [xs.min(), ys.min()], atol=1.01)
    assert_allclose(boxes[:, 2:].max(axis=0), [xs.max() + 1, ys.max() + 1], atol=1.01)


def test_pycocotools_draws_the_mask_from_an_export(predicted):
    segdask.export("run", "coco", "coco")
    coco = COCO("coco/instances.json")
    drawn = sum(coco.annToMask(row) * row["category_id"] for row in coco.imgToAnns[1])
    assert_array_equal(drawn, predicted + 1)  # categories are numbered from 1


def test_webdataset_reads_the_mask_from_an_export(predicted):
    segdask.export("run", "shards", "webdataset")
    sample = next(iter(webdataset.WebDataset("shards/00000.tar", shardshuffle=False)))
    assert_array_equal(decode_mask(sample["mask.png"], ""), predicted)


@pytest.mark.usefixtures("predicted")
def test_pyarrow_reads_the_image_from_an_export(data):
    segdask.export("run", "tables", "parquet")
    image = parquet.read_table("tables/00000.parquet")["image"][0]
    assert image["bytes"].as_py() == (data / "images/100.png").read_bytes()


def test_shapely_finds_the_outlines_of_an_export_valid_and_of_the_masks_area(predicted):
    segdask.export("run", "geojson", "geojson")
    features = json.loads(Path("geojson/100.geojson").read_text())["features"]
    of_sky = [feature for feature in features if feature["properties"]["label"] == "sky"]
    outlines = [shapely.geometry.shape(feature["geometry"]) for feature in of_sky]
    assert all(outline.is_valid for outline in outlines)
    area = sum(outline.area for outline in outlines)
    assert area == pytest.approx((predicted == SKY).sum(), rel=0.005)


def test_parquet_rows_are_read_across_row_groups_in_any_order():
    write_swatches("swatches", range(150))
    segdask.export("swatches", "tables", "parquet")
    assert parquet.read_metadata("tables/00000.parquet").num_row_groups > 1
    dataset = segdask.open("tables").listing(annotated=True)
    names = [entry.name for entry in dataset]
    back_and_forth = names[::-1] + names
    images = {path.stem: path.read_bytes() for path in Path("swatches").iterdir()}
    records = dataset.select(back_and_forth).read("image")
    for name, record in zip(back_and_forth, records, strict=True):
        assert record.parts["image"] == images[name]


@pytest.mark.parametrize("source", ["hub", "hub/data", "hub/data/00000.parquet"])
def test_a_parquet_source_without_pyarrow_names_the_extra(cli, data, monkeypatch, source):
    segdask.export(data, "hub/data", "parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    error = cli("info", source, status=1).err
    assert "00000.parquet is a Parquet file" in error
    assert "segdask[tables]" in error


def test_an_export_to_parquet_without_pyarrow_names_the_extra(cli, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "segdask[tables]" in cli("export", data, "-o", "out", "-f", "parquet", status=1).err


def test_the_formats_import_without_pyarrow():
    program = "import sys; sys.modules['pyarrow'] = None; import segdask.formats.tools"
    subprocess.run([sys.executable, "-c", program], check=True)


def pycocotools_ap50(true_boxes, found_boxes, scores):
    """Each argument has a row for each image, and in that an element for each object."""

    def coco_rows(boxes):
        rows = []
        for image_id, of_image in enumerate(boxes):
            for x0, y0, x1, y1 in of_image:
                row = {"id": len(rows) + 1, "image_id": image_id, "category_id": 1, "iscrowd": 0}
                row["bbox"] = [x0, y0, x1 - x0, y1 - y0]
                row["area"] = (x1 - x0) * (y1 - y0)
                rows.append(row)
        return rows

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(true_boxes))],
        "categories": [{"id": 1}],
        "annotations": coco_rows(true_boxes),
    }
    truth.createIndex()
    results = coco_rows(found_boxes)
    for row, score in zip(results, scores.flat, strict=True):
        row["score"] = score
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[1]


def test_box_average_precision_agrees_with_pycocotools(rng):
    # There are 30 images, each with 2 squares of 20 pixels, which are found a little off.
    true_corners = rng.uniform(0, 80, (30, 2, 2))
    found_corners = true_corners + rng.normal(0, 3, true_corners.shape)
    true_boxes = np.dstack([true_corners, true_corners + 20])
    found_boxes = np.dstack([found_corners, found_corners + 20])
    scores = rng.random((30, 2))
    matches = [
        match(of_image.tolist(), box_fits(found, true))
        for of_image, found, true in zip(scores, found_boxes, true_boxes, strict=True)
    ]
    expected = pycocotools_ap50(true_boxes, found_boxes, scores)
    # pycocotools samples the curve at 101 recalls, so it differs a little.
    assert join(matches).average_precision() == pytest.approx(expected, abs=0.01)


def test_a_short_polygon_is_counted_a_box_is_clipped_and_a_crowd_is_void(data, caplog):
    shutil.rmtree(data / "masks")
    two_points = {"segmentation": [[1, 1, 9, 9]], "bbox": [1, 1, 8, 8]}
    past_the_edge = {
        "segmentation": [[200, 100, 300, 100, 300, 150, 200, 150]],
        "bbox": [200, 100, 100, 50],
    }
    crowd_in_first_column = {
        "segmentation": {"size": [160, 240], "counts": [0, 160, 239 * 160]},
        "bbox": [0, 0, 1, 160],
        "iscrowd": 1,
    }
    objects = [two_points, past_the_edge, crowd_in_first_column]
    file = {
        "images": [{"id": 7, "file_name": "100.png", "height": 160, "width": 240}],
        "categories": [{"id": 90, "name": "barn"}],
        "annotations": [row | {"image_id": 7, "category_id": 90} for row in objects],
    }
    as_windows_saves_it = json.dumps(file, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    (data / "labels.json").write_bytes(as_windows_saves_it)

    _, images = listed(data)
    image = images["100"]
    assert image.labels["boxes"] == [["barn", 200, 100, 240, 150]]
    assert (image.mask == "barn").sum() == 40 * 50
    assert (image.mask == "void").sum() == 160
    assert "1 labels are polygons of fewer than three points" in caplog.text


def test_colour_masks_are_read_by_their_table_and_a_strange_colour_is_named(cli, data):
    segdask.export(data, "cvat", "cvat")
    before = masks_of(data)
    shutil.copytree("cvat/SegmentationClass", data / "masks", dirs_exist_ok=True)
    table = Path("cvat/labelmap.txt").read_text()
    untidy_table = table.replace(",", ", ").replace("\n", "\r\n\r\n")
    (data / "labelmap.txt").write_text(untidy_table)
    assert_array_equal(masks_of(data)["100"], before["100"])

    Image.new("RGB", (240, 160), (1, 2, 3)).save(data / "masks/101.png")
    error = cli("train", data, "-o", "m.model", status=1).err
    assert "101.png: the colour 1,2,3 is not in" in error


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
        ("yolo", "data.yaml", "a sentence", "it needs `names`"),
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
    # Predicting needs no labels.
    assert "6 images done" in cli("predict", model_path, "out", "-o", "masks").out


@needs_shared
def test_coco_masks_equal_those_of_pycocotools():
    coco = COCO(SAMPLES / "coco/instances.json")
    masks = masks_of(SAMPLES / "coco")
    assert len(masks) == len(coco.imgs)
    for image_id, image in coco.imgs.items():
        expected = np.full((image["height"], image["width"]), "background", object)
        crowds_last = sorted(coco.imgToAnns[image_id], key=lambda row: row["iscrowd"])
        for row in crowds_last:
            name = "void" if row["iscrowd"] else coco.cats[row["category_id"]]["name"]
            expected[coco.annToMask(row) > 0] = name
        assert (masks[Path(image["file_name"]).stem] == expected).all()


@needs_shared
def test_the_voc_and_yolo_copies_give_the_same_boxes_and_can_be_learned_from():
    voc = boxes_of(SAMPLES / "voc")
    assert len(voc) == 10
    assert voc == boxes_of(SAMPLES / "yolo")
    model = segdask.train(SAMPLES / "yolo", config="fast")
    labels = model.predict(SAMPLES / "voc/JPEGImages/2007_000243.jpg").labels
    assert model.classes[labels[160, 228]] == "aeroplane"
