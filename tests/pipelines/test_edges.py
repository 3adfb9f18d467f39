"""The mask of an image that was shrunk follows the image's own edges."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import segdask
from segdask.core.imaging.guided_enlarging import enlarge_along_edges
from segdask.core.imaging.resampling import enlarge
from tests.tools import read

COLOURS = np.array([(200, 60, 50), (60, 80, 200), (210, 190, 130)])
SHAPE = (403, 610)
SMALL_SHAPE = (50, 76)


def draw(seed):
    """Return an image of a disc over a slanted edge, and its mask."""
    rng = np.random.default_rng(seed)
    ys, xs = np.indices(SHAPE) - rng.uniform(0.4, 0.6, (2, 1, 1)) * np.reshape(SHAPE, (2, 1, 1))
    angle = rng.uniform(0, 2 * np.pi)
    mask = np.uint8(xs * np.cos(angle) + ys * np.sin(angle) > 0)
    mask[np.hypot(ys, xs) < 110] = 2
    return rng.normal(COLOURS[mask], 6).clip(0, 255).astype(np.uint8), mask


def shrunk(array, resampling):
    return np.asarray(Image.fromarray(array).resize(SMALL_SHAPE[::-1], resampling))


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_true_labels_that_were_shrunk_regain_their_edges(kind):
    image, mask = draw(0)
    labels = shrunk(mask, Image.Resampling.NEAREST).astype(kind)
    guided = enlarge_along_edges(labels, shrunk(image, Image.Resampling.BOX), image)
    assert guided.dtype == kind
    assert (guided != mask).sum() < (enlarge(labels, SHAPE) != mask).sum() / 5


def test_where_the_image_has_no_edge_the_outline_stays_in_its_place():
    _, mask = draw(0)
    flat = np.full((*SHAPE, 3), 128, np.uint8)
    labels = shrunk(mask, Image.Resampling.NEAREST)
    guided = enlarge_along_edges(labels, shrunk(flat, Image.Resampling.BOX), flat)
    assert (guided != mask).sum() < 1.2 * (enlarge(labels, SHAPE) != mask).sum()


def test_a_models_masks_follow_the_edges_through_the_command_and_python(cli):
    images, masks = zip(*map(draw, range(6)), strict=True)
    data = segdask.open(images, masks=masks, classes=["red", "blue", "sand"])
    image, truth = draw(100)
    Image.fromarray(image).save("photo.png")

    def count_errors(**changes):
        description = {"max_pixels": int(np.prod(SMALL_SHAPE)), **changes}
        model = segdask.train(data, description=description)
        model.save("m.model")
        cli("predict", "m.model", "photo.png", "-o", "out", "--overwrite")
        written = read("out/masks/photo.png")
        assert_array_equal(model.predict(image).labels, written)
        assert_array_equal(model.predict(Path("photo.png")).labels, written)
        return (written != truth).sum()

    assert count_errors() < count_errors(follow_edges=False) / 2
