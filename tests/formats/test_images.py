import io
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from segdask.core.errors import ImageError, LabelError
from segdask.formats.images import decode, read_shape, verify
from segdask.formats.labels.masks import decode_mask, encode_mask, is_ours
from tests.shared import DATA, ROOT, needs_shared
from tests.tools import encode

# NumPy adds warning filters of its own, so it is imported before the first look.
READ_IN_A_HOST = """
import os, sys, warnings
import numpy
from PIL import Image, ImageFile, PngImagePlugin

def settings():
    state = {"filters": list(warnings.filters), "environment": dict(os.environ)}
    for module in (Image, ImageFile, PngImagePlugin):
        for name, value in vars(module).items():
            if name.isupper() and isinstance(value, int | None):
                state[module.__name__, name] = value
    return state

before = settings()
assert ("PIL.Image", "MAX_IMAGE_PIXELS") in before

import segdask
from segdask.formats.images import read_image, verify

for path in sys.argv[1:]:
    assert read_image(path, max_pixels=100)[1] == (20, 30)
    with open(path, "rb") as file:
        verify(file.read())

after = settings()
changed = {key: after[key] for key in before if after[key] != before[key]}
assert not changed, changed
"""


def png_claiming(side):
    """Return a PNG file of one pixel, whose header says that it is a large square."""
    data = encode(np.zeros((1, 1), np.uint8))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_a_viewer_turns_it(rng, kind, orientation):
    image = Image.fromarray(rng.integers(256, size=(4, 6, 3), dtype=np.uint8)).resize((120, 80))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    data = encode(image, kind, exif=image.getexif())
    upright = np.asarray(ImageOps.exif_transpose(image))
    pixels, shape = decode(data)
    assert shape == upright.shape[:2]
    assert np.abs(pixels - upright.astype(int)).mean() < 4
    small, shape = decode(data, 600)
    assert shape == upright.shape[:2]
    assert small.shape[:2] == (shape[0] // 4, shape[1] // 4)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_has_the_pixels_that_pillow_gives(rng, mode, options):
    image = Image.fromarray(rng.integers(256, size=(37, 53, 3), dtype=np.uint8))
    data = encode(image.convert(mode), "JPEG", **options)
    assert_array_equal(decode(data)[0], Image.open(io.BytesIO(data)).convert("RGB"))
    for check in (decode, verify):
        with pytest.raises(ImageError, match="cut short"):
            check(data[:-200])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
@pytest.mark.parametrize("side", [13_300, 100_000])
def test_an_image_past_the_limit_is_refused_by_its_header(monkeypatch, side, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    with pytest.raises(ImageError, match="limit of 175 megapixels"):
        decode(png_claiming(side))


def test_an_image_that_pillow_only_warns_of_is_taken():
    with pytest.warns(Image.DecompressionBombWarning):
        assert read_shape(png_claiming(10_000)) == (10_000, 10_000)


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("side", "limit"), [(40, "1,000"), (50, "2,000")])
def test_a_stricter_limit_of_the_host_is_named_as_the_cause(monkeypatch, side, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ImageError, match=f"{limit} pixels .*MAX_IMAGE_PIXELS"):
        decode(png_claiming(side))


def test_importing_segdask_and_reading_images_change_nothing_in_the_host():
    kinds = ["PNG", "JPEG", "TIFF", "WEBP", "GIF"]
    for kind in kinds:
        Path(kind).write_bytes(encode(np.zeros((20, 30, 3), np.uint8), kind))
    # A variable that this process has set already would not show as a change.
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    environment["PYTHONPATH"] = str(ROOT)
    command = [sys.executable, "-c", READ_IN_A_HOST, *kinds]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_shared
def test_the_public_samples_decode():
    samples = [*DATA.glob("formats/pngsuite/*"), *DATA.glob("formats/modes/*")]
    paths = [path for path in samples if path.suffix != ".txt"]
    images = {path.stem: decode(path.read_bytes())[0] for path in paths}
    assert len(images) == 164
    assert 50 < images["basn0g16"].mean() < 200  # scaled, not clipped
    interlaced = [name for name in images if name.startswith("basi")]
    assert interlaced
    for name in interlaced:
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
