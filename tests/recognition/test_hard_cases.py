"""What MSRC-21 hides."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.pipelines.scenes import CLASSES, draw_scene

pytestmark = pytest.mark.parametrize("config", ["default", "accurate"])


def train(config, pairs, classes=CLASSES):
    for kind in ("images", "masks"):
        Path("data", kind).mkdir(parents=True)
    Path("data/classes.txt").write_text("\n".join(classes))
    for i, (image, mask) in enumerate(pairs):
        Image.fromarray(image).save(f"data/images/{i}.png")
        Image.fromarray(mask).save(f"data/masks/{i}.png")
    return segdask.train("data", config=config)


def results(model, pairs):
    """Return all true and all predicted pixels."""
    images, masks = zip(*pairs, strict=True)
    return np.concatenate([m.ravel() for m in masks]), np.concatenate(
        [model.predict(i).labels.ravel() for i in images]
    )


def accuracy(model, pairs):
    return np.equal(*results(model, pairs)).mean()


@pytest.mark.parametrize(("count", "floor"), [(1, 0.7), (10, 0.95)])
def test_few_images_and_a_listed_class_with_no_example(config, count, floor):
    model = train(config, map(draw_scene, range(count)), [*CLASSES, "unicorn"])
    assert accuracy(model, map(draw_scene, range(100, 106))) > floor
    assert model.predict(draw_scene(100)[0]).scores[6].max() < 1e-6


def test_scribbles(config):
    def scribbled(seed):
        image, mask = draw_scene(seed)
        return image, np.where(
            np.eye(160, 240, 0, bool) | np.eye(160, 240, 80, bool)[::-1], mask, np.uint8(255)
        )

    assert (
        accuracy(train(config, map(scribbled, range(12))), map(draw_scene, range(100, 106))) > 0.92
    )


def test_a_class_with_a_thousandth_of_the_pixels(config):
    def with_pole(seed):
        image, mask = (array.copy() for array in draw_scene(seed))
        if seed % 3 == 0:
            pole = np.s_[50:88, (x := 20 + 37 * seed % 200) : x + 3]
            image[pole], mask[pole] = (200, 170, 40), 6
        return image, mask

    true, found = results(
        train(config, map(with_pole, range(15)), [*CLASSES, "pole"]), map(with_pole, range(99, 111))
    )
    assert (true == 6).mean() < 0.0011
    assert segdask.evaluation.overlap(true == 6, found == 6) > 0.5


def test_images_of_very_different_sizes(config):
    def resized(seed):
        image, mask = map(Image.fromarray, draw_scene(seed))
        size = ((60, 40), (240, 160), (2400, 1600))[seed % 3]
        return np.asarray(image.resize(size)), np.asarray(
            mask.resize(size, Image.Resampling.NEAREST)
        )

    model = train(config, map(resized, range(12)))
    by_size = [accuracy(model, map(resized, range(first, 112, 3))) for first in range(100, 103)]
    assert min(by_size) > 0.85


def test_a_hundred_and_fifty_classes(config, rng):
    colours = rng.permutation(np.indices((6, 5, 5)).reshape(3, -1).T * (45, 55, 55) + 15)

    def patchwork(classes):
        mask = classes.reshape(3, 5).repeat(16, 0).repeat(16, 1).astype(np.uint8)
        return (colours[mask] + rng.normal(0, 3, (48, 80, 3))).clip(0, 255).astype(np.uint8), mask

    pairs = [
        patchwork(classes) for _ in range(5) for classes in rng.permutation(150).reshape(10, 15)
    ]
    assert accuracy(train(config, pairs[:40], list(map(str, range(150)))), pairs[40:]) > 0.6
