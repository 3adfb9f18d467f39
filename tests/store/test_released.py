"""Files in each released format, which must always open. They hold drawn scenes, and are never written again."""

from pathlib import Path

import numpy as np
import pytest

import segdask
from segdask.dataflow.sources import list_source
from segdask.evaluation import average_precision
from segdask.formats.images import decode
from segdask.formats.labels.legend import read_mask
from segdask.pipelines.scenes import draw_scene
from segdask.store.models import unpack_model
from tests.patchwork import write_patchwork
from tests.tools import read

RELEASED = Path(__file__).parent / "released"


def test_a_model_of_format_1_still_labels_its_scenes():
    image, truth = draw_scene(3)
    assert (segdask.load(RELEASED / "format1.model").predict(image).labels == truth).mean() > 0.97


@pytest.mark.parametrize("name", ["weak", "ratios", "svm", "orientogram", "pairs"])
def test_a_model_of_each_other_method_opens_whole_and_still_finds_its_class(name):
    model = segdask.load(path := RELEASED / f"format1-{name}.model")
    assert model.recogniser.arrays().keys() == unpack_model(path.read_bytes(), str(path))[1].keys()
    if name in ("weak", "ratios"):
        folder = write_patchwork("cloths", range(8))
        images = [
            (read(folder / "images" / mask.name), read(mask)) for mask in folder.glob("masks/*")
        ]
    else:
        images = list(map(draw_scene, range(8)))
    label, value = (model.classes.index("house"), 4) if "house" in model.classes else (0, 0)
    scores, truth = zip(
        *((model.predict(image).scores[label], mask == value) for image, mask in images),
        strict=True,
    )
    assert average_precision(np.array(scores), np.array(truth)) > 4 * np.mean(truth)


def test_a_store_of_format_1_opens_whole():
    dataset = list_source(str(RELEASED / "format1.zarr"))
    (record,) = dataset.select(["a"]).read("image", "mask", "labels")
    assert (dataset.classes[0], record.parts["labels"]) == ("sky", b'{"tags": ["sky"]}')
    assert decode(record.parts["image"])[1] == read_mask(record).shape == (48, 72)
