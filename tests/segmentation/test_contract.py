"""What every segmenter promises."""

from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.measure import label

import segdask
from segdask.core.errors import UsageError
from segdask.core.settings import as_table
from segdask.pipelines.scenes import draw_scene
from segdask.segmentation import AnySegmenter, PluggedSegmenter, choose
from tests.tools import read

BUILT_IN = [kind for kind in get_args(AnySegmenter) if kind is not PluggedSegmenter]
NAMES = [kind.__struct_config__.tag for kind in BUILT_IN]
CHOICES = [*((name, {}) for name in NAMES), ("mean_shift", {"textons": True})]
SCENE, TRUTH = draw_scene(5, 96, 128)
READ_ONLY = SCENE.copy()
READ_ONLY.flags.writeable = False
IMAGES = {
    "grey": SCENE[..., 1],
    "dot": SCENE[:1, :1],
    "row": SCENE[:1],
    "column": SCENE[:, :1],
    "flat": np.full((30, 40, 3), 200, np.uint8),
    "black": np.zeros((9, 9, 3), np.uint8),
    "noise": np.random.default_rng(0).integers(256, size=(33, 31, 3), dtype=np.uint8),
    "read-only": READ_ONLY,
    "strided": SCENE[::-2, ::3],
}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_segmenter = pytest.mark.parametrize(("name", "settings"), CHOICES)


@every_segmenter
@pytest.mark.parametrize("kind", IMAGES)
def test_any_image_gets_connected_regions_numbered_from_zero(name, settings, kind):
    before = IMAGES[kind].copy()
    labels = segdask.segment(IMAGES[kind], name, **settings)
    assert labels.shape == before.shape[:2]
    assert labels.dtype.kind == "i"
    n_components = label(labels, background=-1, connectivity=2).max()
    assert_array_equal(np.unique(labels), np.arange(n_components))
    assert_array_equal(IMAGES[kind], before)


@every_segmenter
def test_regions_follow_the_objects_and_are_the_same_every_time(name, settings):
    labels = segdask.segment(SCENE, name, seed=3, **settings)
    assert_array_equal(labels, segdask.segment(SCENE.copy(), name, seed=3, **settings))
    majorities = [np.bincount(TRUTH[labels == region]).max() for region in np.unique(labels)]
    assert sum(majorities) / TRUTH.size > 0.85
    assert labels.max() < TRUTH.size / 30


@every_segmenter
def test_a_smaller_copy_still_gives_labels_of_the_full_size(name, settings):
    labels = segdask.segment(SCENE, name, image_scale=0.5, **settings)
    assert labels.shape == TRUTH.shape
    assert_array_equal(np.unique(labels), np.arange(labels.max() + 1))


@pytest.mark.parametrize("name", NAMES)
def test_it_is_reached_from_the_command_line_and_from_a_recogniser(cli, scenes, name):
    image = scenes / "test/images/100.png"
    cli("segment", image, "-o", "out", "--segmenter", name)
    assert_array_equal(read("out/regions/100.png"), segdask.segment(image, name))

    description = {
        "max_pixels": 5000,
        "segmenters": [{"name": name}],
        "words": [{"name": "surface"}],
    }
    model = segdask.train(scenes / "test", description=description)
    assert model.settings.extractor.segmenters == (choose(name),)
    assert (model.predict(image).labels == read(scenes / "test/masks/100.png")).mean() > 0.7


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("felzenszwalb", "sigma", -1),
        ("mean_shift", "spatial_bandwidth", 0),
        ("normalized_cuts", "n_regions", 0),
        ("slic", "n_segments", 0),
        ("slic", "max_size_factor", 0),
        ("quickshift", "kernel_size", 0.5),
        (None, "threshold", 2),
    ],
)
def test_a_setting_out_of_range_is_named_with_its_range(name, setting, value):
    message = rf"{setting} must be a .*number from \d+ to \d+.*, not {value}"
    with pytest.raises(UsageError, match=message):
        segdask.segment(SCENE, name, **{setting: value})


@pytest.mark.parametrize("name", ["contours", "hierarchy", "normalized_cuts"])
def test_the_number_of_regions_can_be_asked_for(name):
    assert segdask.segment(SCENE, name, n_regions=13).max() == 12


@pytest.mark.parametrize("name", ["contours", "normalized_cuts"])
def test_max_pixels_shrinks_an_image_as_image_scale_does(name):
    limited = segdask.segment(SCENE, name, max_pixels=TRUTH.size // 4)
    assert_array_equal(limited, segdask.segment(SCENE, name, image_scale=0.5))
    assert not np.array_equal(limited, segdask.segment(SCENE, name))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("contours", ["levels", "threshold", "n_regions", "max_pixels"]),
        ("normalized_cuts", ["n_regions", "radius", "contrast", "max_pixels"]),
        ("hierarchy", ["levels", "n_regions", "sigma"]),
    ],
)
def test_settings_keep_the_order_that_model_files_have(name, keys):
    assert list(as_table(choose(name))) == ["name", "image_scale", "seed", *keys]
