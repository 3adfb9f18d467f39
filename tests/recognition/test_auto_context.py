"""The second pass, on images in which only context can tell two classes apart."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.recognition.multiseg.auto_context import AutoContext, _favour_rare_classes
from segdask.recognition.multiseg.multiseg_training import hold_out

CLASSES = ("water", "sand", "shadow", "boat", "car")
WATER, SAND, SHADOW, BOAT, CAR = range(len(CLASSES))
# Boats and cars look exactly alike. A boat is always on water, and a car on sand.
COLOURS = np.array([(50, 90, 200), (215, 190, 120), (30, 30, 30), (200, 40, 40), (200, 40, 40)])
# The first pass sees only a region's own colours: nothing around it, and not the whole image.
OWN_COLOURS_ONLY = {
    "segmenters": [{"name": "hierarchy", "levels": [8]}],
    "words": [{"name": "colour", "size": 8, "surround": 0, "context": 0}],
    "geometry": "centroid",
}


def draw_vehicle(seed):
    rng = np.random.default_rng(seed)
    ground, vehicle = (WATER, BOAT) if seed % 2 else (SAND, CAR)
    top, left = rng.integers(12, 32, 2)
    mask = np.full((64, 80), ground, np.uint8)
    # The shadow keeps the ground's colour out of the vehicle's border.
    mask[top - 8 : top + 28, left - 8 : left + 36] = SHADOW
    mask[top : top + 20, left : left + 28] = vehicle
    return rng.normal(COLOURS[mask], 6).clip(0, 255).astype(np.uint8), mask


@pytest.fixture(scope="module")
def vehicles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vehicles")
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir()
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for seed in range(40):
        image, mask = draw_vehicle(seed)
        Image.fromarray(image).save(folder / f"images/{seed}.png")
        Image.fromarray(mask).save(folder / f"masks/{seed}.png")
    return folder


def accuracy_on_vehicles(model):
    right = []
    for image, mask in map(draw_vehicle, range(100, 130)):
        is_vehicle = mask >= BOAT
        right.append(model.predict(image).labels[is_vehicle] == mask[is_vehicle])
    return np.mean(right)


def test_context_tells_apart_two_classes_that_look_alike(vehicles):
    one_pass = segdask.train(vehicles, description=OWN_COLOURS_ONLY, refinement={"folds": 0})
    two_passes = segdask.train(vehicles, description=OWN_COLOURS_ONLY)
    assert accuracy_on_vehicles(one_pass) < 0.75  # chance is a half
    assert accuracy_on_vehicles(two_passes) > 0.95


@pytest.mark.parametrize(
    ("n_images", "n_classes", "n_folds", "n_held_out"),
    [
        (3, 6, 0, 0),  # too few to hold any out
        (40, 6, 4, 40),  # each in its turn
        (160, 6, 2, 80),
        (40, 100, 1, 10),  # more folds of so many classes would be slow
        (4000, 6, 1, 400),  # `max_images`
    ],
)
def test_more_folds_are_held_out_of_fewer_images(n_images, n_classes, n_folds, n_held_out):
    held_out = hold_out(AutoContext(), np.arange(n_images), n_classes)
    assert held_out.shape == (n_images, n_folds)
    assert held_out.any(1).sum() == held_out.sum() == n_held_out


def test_a_mirrored_copy_is_held_out_with_its_image():
    held_out = hold_out(AutoContext(), np.arange(20).repeat(2), n_classes=6)
    assert held_out.any()
    assert np.array_equal(held_out[0::2], held_out[1::2])


def test_aiming_at_iou_finds_a_thin_class_that_is_nowhere_the_likeliest():
    # Ten superpixels of a hundred hold all of the rare class, and it covers 45% of each.
    shares = np.repeat([[0.55, 0.45], [0.999, 0.001]], [10, 90], axis=0)
    frequencies = np.broadcast_to(shares.mean(0), shares.shape)
    cues = np.log([shares, frequencies])
    calibrated = np.array([1.0, 0.0])
    weights = _favour_rare_classes(calibrated, cues, shares)
    assert np.tensordot(weights, cues, 1).argmax(1).tolist() == [1] * 10 + [0] * 90

    # Where that gains nothing, the probabilities stay calibrated.
    assert _favour_rare_classes(calibrated, cues[:, 10:], shares[10:]).tolist() == [1, 0]
