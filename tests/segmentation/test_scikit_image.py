"""The segmenters that share their settings with scikit-image, beside scikit-image itself."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import measure, segmentation
from sklearn.metrics import adjusted_rand_score

import segdask
from segdask.core.settings import as_table
from segdask.pipelines.scenes import draw_scene
from segdask.segmentation import choose
from tests.tools import same_partition

SCENE, _ = draw_scene(5, 60, 80)


def connected(labels):
    return measure.label(labels, background=-1, connectivity=2)


@pytest.mark.parametrize("name", ["slic", "quickshift"])
def test_settings_have_the_names_and_defaults_of_scikit_image(name):
    parameters = inspect.signature(getattr(segmentation, name)).parameters
    defaults = {key: parameter.default for key, parameter in parameters.items()}
    defaults["convert2lab"] = True  # which is what SLIC's None means for an RGB image
    settings = as_table(choose(name))
    for key in settings.keys() - {"name", "image_scale", "seed"}:
        assert settings[key] == defaults[key], key


def test_slic_gives_the_superpixels_of_scikit_image():
    assert same_partition(segdask.segment(SCENE, "slic"), segmentation.slic(SCENE))


def test_quickshift_gives_the_connected_pieces_of_the_clusters_of_scikit_image():
    expected = connected(segmentation.quickshift(SCENE))
    assert same_partition(segdask.segment(SCENE, "quickshift"), expected)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("slic", {"n_segments": 30}),
        ("slic", {"compactness": 1}),
        ("slic", {"max_num_iter": 1}),
        ("slic", {"sigma": 2}),
        ("slic", {"convert2lab": False}),
        ("slic", {"enforce_connectivity": False}),
        ("slic", {"min_size_factor": 0.1}),
        ("slic", {"max_size_factor": 1}),
        ("slic", {"slic_zero": True}),
        ("quickshift", {"ratio": 0.3}),
        ("quickshift", {"kernel_size": 2}),
        ("quickshift", {"max_dist": 5}),
        ("quickshift", {"sigma": 2}),
        ("quickshift", {"convert2lab": False}),
    ],
    ids=str,
)
def test_each_setting_has_the_effect_that_it_has_in_scikit_image(name, settings):
    ours = segdask.segment(SCENE, name, **settings)
    assert same_partition(ours, connected(getattr(segmentation, name)(SCENE, **settings)))
    assert not same_partition(ours, segdask.segment(SCENE, name))


def test_the_ties_of_quickshift_are_broken_by_rng_plus_seed():
    flat = np.full((40, 50, 3), 200, np.uint8)
    ours = segdask.segment(flat, "quickshift", kernel_size=1, rng=5, seed=2)
    assert same_partition(ours, connected(segmentation.quickshift(flat, kernel_size=1, rng=7)))
    assert not same_partition(ours, segdask.segment(flat, "quickshift", kernel_size=1))


@pytest.mark.parametrize("name", ["slic", "quickshift"])
def test_a_grey_image_is_taken_as_rgb(name):
    grey = SCENE[..., 1]
    rgb = np.dstack([grey, grey, grey])
    assert_array_equal(segdask.segment(grey, name), segdask.segment(rgb, name))


def test_felzenszwalb_agrees_with_scikit_image_in_colour_and_grey(rng):
    scene, _ = draw_scene(3)
    colour = (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
    settings = {"scale": 200, "sigma": 0.8, "min_size": 50}
    for image in (colour, colour[..., 1]):
        ours = segdask.segment(image, "felzenszwalb", **settings)
        theirs = segmentation.felzenszwalb(image, **settings)
        assert adjusted_rand_score(ours.ravel(), theirs.ravel()) > 0.98
