import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from segdask.core.errors import ImageError
from segdask.core.imaging.pixels import as_rgb


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(np.uint16) * 257,
        lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
        Image.fromarray,
    ],
)
def test_every_form_of_an_image_gives_its_bytes(rng, convert):
    image = rng.integers(256, size=(9, 7, 3), dtype=np.uint8)
    assert_array_equal(as_rgb(convert(image)), image)


@pytest.mark.parametrize(
    "array", [np.zeros(4), np.zeros((0, 4)), np.zeros((3, 9, 9)), np.full((2, 2), np.nan)]
)
def test_what_is_no_image_is_refused(array):
    with pytest.raises(ImageError):
        as_rgb(array)
