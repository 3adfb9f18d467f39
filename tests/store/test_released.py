"""Files in each released format, which must always open. They are never written again.

`format1-masks.npz` has an array for each model: the labels that the release gave to `images()`,
flattened and joined.
"""

from pathlib import Path

import numpy as np
import pytest

import segdask
from segdask.formats.images import decode
from segdask.formats.labels.legend import read_mask
from segdask.pipelines.scenes import draw_scene
from segdask.pipelines.sources.locations import list_source
from segdask.store.models import unpack_model
from tests.patchwork import draw_patchwork

RELEASED = Path(__file__).parent / "released"
MODELS = [
    "format1",
    "format1-weak",
    "format1-ratios",
    "format1-svm",
    "format1-orientogram",
    "format1-pairs",
]
# A few pixels may differ, as BLAS rounds differently on each kind of processor.
MIN_AGREEMENT = 0.995


def images():
    """Each model learned one of these two kinds. On the other it is unsure, so any drift shows."""
    drawn = [*map(draw_scene, range(6)), *map(draw_patchwork, range(6))]
    return [image for image, _ in drawn]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_format_1_gives_its_recorded_masks(name):
    model = segdask.load(RELEASED / f"{name}.model")
    labels = np.concatenate([model.predict(image).labels.ravel() for image in images()])
    with np.load(RELEASED / "format1-masks.npz") as recorded:
        assert (labels == recorded[name]).mean() >= MIN_AGREEMENT


@pytest.mark.parametrize("name", MODELS)
def test_no_array_of_a_model_of_format_1_is_ignored(name):
    path = RELEASED / f"{name}.model"
    _, stored = unpack_model(path.read_bytes(), str(path))
    assert segdask.load(path).recogniser.arrays().keys() == stored.keys()


def test_a_store_of_format_1_opens_whole():
    dataset = list_source(str(RELEASED / "format1.zarr"))
    (record,) = dataset.select(["a"]).read("image", "mask", "labels")
    _, image_shape = decode(record.parts["image"])
    assert dataset.classes[0] == "sky"
    assert record.parts["labels"] == b'{"tags": ["sky"]}'
    assert image_shape == read_mask(record).shape == (48, 72)
