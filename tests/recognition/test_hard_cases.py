"""Kinds of training set that MSRC-21 does not show."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.core.types import VOID
from segdask.pipelines.scenes import CLASSES, draw_scene

pytestmark = pytest.mark.parametrize("config", ["default", "classic"])

TEST_SEEDS = range(100, 106)
EXTRA_CLASS = len(CLASSES)


def train(config, scenes, classes=CLASSES):
    """Train on pairs of an image and its mask."""
    for kind in ("images", "masks"):
        Path("data", kind).mkdir(parents=True)
    Path("data/classes.txt").write_text("\n".join(classes))
    for i, (image, mask) in enumerate(scenes):
        Image.fromarray(image).save(f"data/images/{i}.png")
        Image.fromarray(mask).save(f"data/masks/{i}.png")
    return segdask.train("data", config=config)


def true_and_predicted(model, scenes):
    """Return the labels of all the pixels."""
    images, masks = zip(*scenes, strict=True)
    true = np.concatenate([mask.ravel() for mask in masks])
    predicted = np.concatenate([model.predict(image).labels.ravel() for image in images])
    return true, predicted


def accuracy(model, scenes):
    true, predicted = true_and_predicted(model, scenes)
    return (true == predicted).mean()


@pytest.mark.parametrize(("count", "floor"), [(1, 0.7), (10, 0.95)])
def test_few_images_suffice_and_a_class_with_no_example_is_never_given(config, count, floor):
    model = train(config, map(draw_scene, range(count)), [*CLASSES, "unicorn"])
    assert accuracy(model, map(draw_scene, TEST_SEEDS)) > floor
    image, _ = draw_scene(100)
    assert model.predict(image).scores[EXTRA_CLASS].max() < 1e-6


def test_two_scribbles_an_image_suffice(config):
    def scribbled(seed):
        image, mask = draw_scene(seed)
        falling = np.eye(*mask.shape, dtype=bool)
        rising = np.eye(*mask.shape, k=80, dtype=bool)[::-1]
        return image, np.where(falling | rising, mask, np.uint8(VOID))

    model = train(config, map(scribbled, range(12)))
    assert accuracy(model, map(draw_scene, TEST_SEEDS)) > 0.92


def test_a_class_with_a_thousandth_of_the_pixels_is_found(config):
    def with_pole(seed):
        image, mask = (array.copy() for array in draw_scene(seed))
        if seed % 3 == 0:
            left = 20 + 37 * seed % 200
            pole = np.s_[50:88, left : left + 3]
            image[pole] = (200, 170, 40)
            mask[pole] = EXTRA_CLASS
        return image, mask

    model = train(config, map(with_pole, range(15)), [*CLASSES, "pole"])
    true, predicted = true_and_predicted(model, map(with_pole, range(99, 111)))
    assert (true == EXTRA_CLASS).mean() < 0.0011
    assert segdask.evaluation.overlap(true == EXTRA_CLASS, predicted == EXTRA_CLASS) > 0.5


def test_one_model_serves_images_of_very_different_sizes(config):
    sizes = [(60, 40), (240, 160), (2400, 1600)]

    def resized(seed):
        image, mask = map(Image.fromarray, draw_scene(seed))
        size = sizes[seed % len(sizes)]
        image = image.resize(size)
        mask = mask.resize(size, Image.Resampling.NEAREST)
        return np.asarray(image), np.asarray(mask)

    model = train(config, map(resized, range(12)))
    for first in range(100, 103):
        of_one_size = range(first, 112, len(sizes))
        assert accuracy(model, map(resized, of_one_size)) > 0.85


def test_a_hundred_and_fifty_classes_are_told_apart(config, rng):
    lattice = np.indices((6, 5, 5)).reshape(3, -1).T
    colours = rng.permutation(lattice * (45, 55, 55) + 15)

    def squares(classes):
        mask = classes.reshape(3, 5).repeat(16, 0).repeat(16, 1).astype(np.uint8)
        image = colours[mask] + rng.normal(0, 3, (*mask.shape, 3))
        return image.clip(0, 255).astype(np.uint8), mask

    # Each round shows every class once, in ten images. The last round is the test.
    scenes = []
    for _ in range(5):
        scenes += map(squares, rng.permutation(150).reshape(10, 15))
    model = train(config, scenes[:40], list(map(str, range(150))))
    assert accuracy(model, scenes[40:]) > 0.6
