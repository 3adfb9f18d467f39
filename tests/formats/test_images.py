import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from segdask.core.errors import ImageError, LabelError
from segdask.formats.images import decode, verify
from segdask.formats.labels.masks import decode_mask, encode_mask, is_ours
from tests.shared import DATA, needs_shared
from tests.tools import encode


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_a_viewer_turns_it(rng, kind, orientation):
    image = Image.fromarray(rng.integers(256, size=(4, 6, 3), dtype=np.uint8)).resize((120, 80))
    image.getexif()[0x0112] = orientation
    data, upright = (
        encode(image, kind, exif=image.getexif()),
        np.asarray(ImageOps.exif_transpose(image)),
    )
    pixels, shape = decode(data)
    assert shape == upright.shape[:2]
    assert np.abs(pixels - upright.astype(int)).mean() < 4
    small, shape = decode(data, 600)
    assert (small.shape[:2], shape) == ((shape[0] // 4, shape[1] // 4), upright.shape[:2])


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_has_the_pixels_that_pillow_gives(rng, mode, options):
    data = encode(
        Image.fromarray(rng.integers(256, size=(37, 53, 3), dtype=np.uint8)).convert(mode),
        "JPEG",
        **options,
    )
    assert_array_equal(decode(data)[0], Image.open(io.BytesIO(data)).convert("RGB"))
    for check in (decode, verify):
        with pytest.raises(ImageError, match="cut short"):
            check(data[:-200])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 100_000])
def test_an_image_past_the_limit_is_refused_by_its_header(side):
    data = encode(np.zeros((1, 1), np.uint8))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ImageError, match="limit of 175 megapixels"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@needs_shared
def test_the_public_samples_decode():
    paths = [
        p
        for name in ("pngsuite", "modes")
        for p in (DATA / "formats" / name).iterdir()
        if p.suffix != ".txt"
    ]
    images = {path.stem: decode(path.read_bytes())[0] for path in paths}
    assert len(images) == 164
    assert 50 < images["basn0g16"].mean() < 200  # scaled, not clipped
    for name in (name for name in images if name.startswith("basi")):
        assert_array_equal(images[name], images[name.replace("basi", "basn")])


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16"])
def test_a_mask_has_the_same_values_in_any_grey_mode(rng, mode):
    mask = rng.choice(np.uint8([0, 1, 7, 255]), (5, 6))
    assert_array_equal(decode_mask(encode(Image.fromarray(mask).convert(mode)), "m"), mask)


def test_masks_that_would_be_misread_are_refused():
    with pytest.raises(LabelError, match=r"m\.jpg.*JPEG"):
        decode_mask(encode(np.eye(8, dtype=np.uint8), "JPEG"), "m.jpg")
    with pytest.raises(LabelError, match=r"value 0\.5"):
        decode_mask(encode(np.full((2, 2), 0.5, np.float32), "TIFF"), "m.tif")


def test_only_an_unedited_mask_bears_our_stamp():
    data = encode_mask(np.eye(4, dtype=np.uint8))
    assert is_ours(data)
    assert not is_ours(encode_mask(np.ones((4, 4), np.uint8))[:-60] + data[-60:])
    assert not is_ours(encode(np.eye(4, dtype=np.uint8)))
