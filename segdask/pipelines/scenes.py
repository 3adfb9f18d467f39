"""Landscapes drawn from a seed, with exact masks: data for the demo that needs no download.

Every number here is chosen by hand. Tests depend on the exact pixels, and so on the order in which
the random numbers are drawn.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from segdask.core.types import Bytes
from segdask.formats import files

CLASSES = ("sky", "grass", "water", "tree", "house", "sheep")
_SKY, _GRASS, _WATER, _TREE, _HOUSE, _SHEEP = range(len(CLASSES))


class _Appearance(NamedTuple):
    colour: tuple[int, int, int]
    contrast: int  # the deviation of its texture, in 8-bit levels
    grain: tuple[int, int]  # the height and the width of its texture's blotches, in pixels


# Colour alone does not tell the classes apart.
_APPEARANCES = {
    _SKY: _Appearance((150, 190, 230), 9, (30, 70)),
    _GRASS: _Appearance((95, 145, 65), 14, (3, 1)),
    _WATER: _Appearance((105, 150, 190), 16, (2, 16)),
    _TREE: _Appearance((70, 120, 55), 30, (4, 4)),
    _HOUSE: _Appearance((185, 150, 130), 5, (3, 3)),
    _SHEEP: _Appearance((215, 210, 200), 15, (2, 2)),
}


def draw_scene(seed: int, height: int = 160, width: int = 240) -> tuple[Bytes, Bytes]:
    """Return an image and its mask."""
    rng = np.random.default_rng(seed)
    mask = _lay_out(rng, height, width)
    image = np.zeros((height, width, 3))
    for label, appearance in _APPEARANCES.items():
        texture = _texture(rng, appearance, height, width)
        if label == _HOUSE:
            texture = texture - 45 * _mortar(height, width)
        colour = rng.normal(appearance.colour, 13)
        image[mask == label] = (texture[..., None] + colour)[mask == label]
    # The light varies between scenes, and from left to right.
    exposure = rng.uniform(0.75, 1.1)
    slope = rng.uniform(-0.2, 0.2)
    image *= exposure * (1 + slope * np.linspace(-0.5, 0.5, width)[:, None])
    sharp = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    return np.asarray(sharp.filter(ImageFilter.GaussianBlur(0.5))), mask


def write_scenes(url: str, seeds: range) -> None:
    """Write a dataset folder. A file that is there already is left alone."""
    contents = {"classes.txt": "".join(f"{name}\n" for name in CLASSES).encode()}
    for seed in seeds:
        image, mask = draw_scene(seed)
        contents[f"images/{seed:03}.png"] = _as_png(image)
        contents[f"masks/{seed:03}.png"] = _as_png(mask)
    for name, data in contents.items():
        if not files.exists(f"{url}/{name}"):
            files.write(f"{url}/{name}", data)


def _as_png(pixels: Bytes) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def _texture(
    rng: np.random.Generator, appearance: _Appearance, height: int, width: int
) -> np.ndarray:
    """Return coarse noise, enlarged to the size of the image."""
    grain_height, grain_width = appearance.grain
    shape = (height // grain_height + 2, width // grain_width + 2)
    noise = rng.normal(0, appearance.contrast, shape).astype(np.float32)
    return np.asarray(Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC))


def _mortar(height: int, width: int) -> np.ndarray:
    """Return the joints between bricks of 12 × 6 pixels, each course shifted by half a brick."""
    ys, xs = np.indices((height, width))
    shifts = ys // 6 * 6
    return (ys % 6 == 0) | ((xs + shifts) % 12 == 0)


def _lay_out(rng: np.random.Generator, height: int, width: int) -> Bytes:
    """Return a mask: sky over grass, perhaps a pond, and some objects."""
    ys, xs = np.indices((height, width))
    level = rng.uniform(0.3, 0.5)
    frequency = rng.uniform(3, 8)
    phase = rng.uniform(0, 6)
    horizon = height * (level + 0.05 * np.sin(xs / width * frequency + phase))
    canvas = Image.fromarray(np.where(ys < horizon, _SKY, _GRASS).astype(np.uint8))
    pen = ImageDraw.Draw(canvas)

    if rng.random() < 0.6:
        x = rng.uniform(0, width)
        x_radius = width * rng.uniform(0.2, 0.4)
        y_radius = height * rng.uniform(0.12, 0.2)
        _draw_ellipse(pen, x, height * 0.9, x_radius, y_radius, _WATER)

    labels = [_TREE] * rng.integers(1, 4)
    labels += [_HOUSE] * rng.integers(0, 2)
    labels += [_SHEEP] * rng.integers(0, 4)
    objects = []
    for label in labels:
        lowest = 0.85 if label == _SHEEP else 0.66
        objects.append((height * rng.uniform(0.55, lowest), label))
    # Lower objects are nearer, so they are drawn over the others.
    for y, label in sorted(objects):
        x = rng.uniform(0, width)
        size = height * rng.uniform(0.11, 0.17)
        _draw_object(pen, rng, label, x, y, size)
    return np.asarray(canvas)


def _draw_object(
    pen: ImageDraw.ImageDraw, rng: np.random.Generator, label: int, x: float, y: float, size: float
) -> None:
    if label == _TREE:
        pen.rectangle((x - size / 6, y - size, x + size / 6, y), label)
        for dx, dy in rng.normal(0, size / 3, (6, 2)):
            _draw_ellipse(pen, x + dx, y - 1.5 * size + dy, size * 0.6, size * 0.6, label)
    elif label == _HOUSE:
        corners = ((-1.3, 0), (-1.3, -1.4), (0, -2.3), (1.3, -1.4), (1.3, 0))
        pen.polygon([(x + dx * size, y + dy * size) for dx, dy in corners], label)
    else:
        _draw_ellipse(pen, x, y, size * 0.7, size * 0.45, label)
        _draw_ellipse(pen, x + size * 0.7, y - size * 0.35, size * 0.28, size * 0.22, label)


def _draw_ellipse(
    pen: ImageDraw.ImageDraw, x: float, y: float, x_radius: float, y_radius: float, label: int
) -> None:
    pen.ellipse((x - x_radius, y - y_radius, x + x_radius, y + y_radius), label)
