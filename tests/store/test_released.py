"""Files in each released format, which must always open. They hold drawn scenes, and are never written again."""

from pathlib import Path

import segdask
from segdask.dataflow.sources import list_source
from segdask.formats.images import decode
from segdask.pipelines.legend import read_mask
from segdask.pipelines.scenes import draw_scene

RELEASED = Path(__file__).parent / "released"


def test_a_model_of_format_1_still_labels_its_scenes():
    image, truth = draw_scene(3)
    assert (segdask.load(RELEASED / "format1.model").predict(image).labels == truth).mean() > 0.97


def test_a_store_of_format_1_opens_whole():
    dataset = list_source(str(RELEASED / "format1.zarr"))
    (record,) = dataset.select(["a"]).read("image", "mask", "labels")
    assert (dataset.classes[0], record.parts["labels"]) == ("sky", b'{"tags": ["sky"]}')
    assert decode(record.parts["image"])[1] == read_mask(record).shape == (48, 72)
