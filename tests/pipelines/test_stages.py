"""A collection's stages run wherever it is taken. What cannot be taken is refused in one line."""

from pathlib import Path

import numpy as np
import pytest

import segdask
from tests.tools import contents, listed, read, write_swatches


def negative(image):
    return 255 - image


def test_lazy_masks_are_exported_scored_and_ingested_as_written_ones_are(model_path, scenes):
    masks = segdask.predict(model_path, scenes / "test")
    segdask.export(masks, "lazy", "coco")
    masks.write("out")
    segdask.export("out", "written", "coco")
    assert contents("lazy") == contents("written")
    of_lazy = segdask.evaluate(masks, scenes / "test")
    of_written = segdask.evaluate("out", scenes / "test")
    assert of_lazy.mean_iou == of_written.mean_iou
    segdask.ingest(masks, "all.zarr")
    assert (listed("all.zarr")[1]["100"].mask == listed("out")[1]["100"].mask).all()


def test_a_map_of_masks_gives_masks(model_path, scenes):
    masks = segdask.predict(model_path, scenes / "test")
    segdask.export(masks.map(lambda mask: np.minimum(mask, 1)), "copy")
    assert np.unique(read("copy/masks/100.png")).tolist() == [0, 1]


def test_mapped_images_are_learned_from_ingested_and_labelled(scenes):
    mapped = segdask.open(scenes / "test").map(negative)
    segdask.ingest(mapped, "negatives.zarr")
    expected = negative(read(scenes / "test/images/100.png"))
    assert (segdask.open("negatives.zarr").compute()["100"] == expected).all()
    model = segdask.train(mapped, config="classic")
    assert model.packed == segdask.train("negatives.zarr", config="classic").packed
    masks = segdask.predict(model, mapped).compute()
    assert (masks["100"] == model.predict(expected).labels).all()
    assert segdask.search(mapped, mapped.compute()["103"], 1)[0].name == "103"


def test_an_image_whose_map_fails_is_listed_and_the_rest_go_on():
    images = segdask.open(write_swatches("images", range(3)))
    mapped = images.map(lambda image: image if image[0, 0, 0] else "text")
    summary = segdask.ingest(mapped, "all.zarr")
    assert summary.n_done == 2
    assert [failure.image for failure in summary.failures()] == ["0000"]


def test_boxes_do_not_go_with_an_image_that_a_map_has_resized():
    write_swatches("data/images", [1])
    Path("data/boxes.csv").write_text("image,label,x0,y0,x1,y1\n0001.png,cow,1,1,7,7\n")
    with pytest.raises(segdask.SegdaskError, match="boxes no longer fit"):
        segdask.export(segdask.open("data").map(lambda image: image[::2]), "copy")


@pytest.mark.parametrize(
    "call",
    [
        lambda: segdask.open(np.zeros((4, 4))),
        lambda: segdask.open([]),
        lambda: segdask.open(["nowhere.png"]).compute(),
        lambda: segdask.open(".").map(3),
        lambda: segdask.open(".").segment().write(None),
        lambda: segdask.train(None),
        lambda: segdask.train([np.zeros((4, 4))]),
        lambda: segdask.train(".", config={"seed": 1}),
        lambda: segdask.train(".", method=3),
        lambda: segdask.predict(3, "."),
        lambda: segdask.evaluate({}, "."),
        lambda: segdask.export(".", "out", None),
        lambda: segdask.ingest(7, "all.zarr"),
        lambda: segdask.load(b"model"),
        lambda: segdask.segment([[1, 2], [3]]),
        lambda: segdask.search(".", np.zeros((4, 4)), "ten"),
        lambda: segdask.segment("nowhere.png"),
        lambda: segdask.vocabulary.kmeans(np.eye(3), None),
        lambda: segdask.evaluation.probabilistic_rand(np.eye(3), None),
        lambda: segdask.Estimator().fit(None, None),
    ],
)
def test_an_unsupported_input_gets_one_line(call):
    with pytest.raises(segdask.SegdaskError) as refusal:
        call()
    assert "\n" not in str(refusal.value)
