"""Landscapes drawn from a seed, with exact masks: data for the demo that needs no download."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from segdask.core.types import Bytes
from segdask.formats import files

CLASSES = ("sky", "grass", "water", "tree", "house", "sheep")
_SKY, _GRASS, _WATER, _TREE, _HOUSE, _SHEEP = range(len(CLASSES))
# Each class's colour, and its texture's strength and grain (down, along). Colour alone does not tell them apart.
_LOOKS = (
    ((150, 190, 230), 9, (30, 70)),
    ((95, 145, 65), 14, (3, 1)),
    ((105, 150, 190), 16, (2, 16)),
    ((70, 120, 55), 30, (4, 4)),
    ((185, 150, 130), 5, (3, 3)),
    ((215, 210, 200), 15, (2, 2)),
)


def draw_scene(seed: int, height: int = 160, width: int = 240) -> tuple[Bytes, Bytes]:
    """Return an image and its mask."""
    rng = np.random.default_rng(seed)
    mask = _lay_out(rng, height, width)
    ys, xs = np.indices(mask.shape)
    image = np.zeros((height, width, 3))
    for label, (colour, strength, (down, along)) in enumerate(_LOOKS):
        noise = rng.normal(0, strength, (height // down + 2, width // along + 2)).astype(np.float32)
        texture = np.asarray(
            Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)
        )
        if label == _HOUSE:
            texture = texture - 45 * ((ys % 6 == 0) | ((xs + ys // 6 * 6) % 12 == 0))
        image[mask == label] = (texture[..., None] + rng.normal(colour, 13))[mask == label]
    image *= rng.uniform(0.75, 1.1) * (
        1 + rng.uniform(-0.2, 0.2) * np.linspace(-0.5, 0.5, width)[:, None]
    )
    soft = Image.fromarray(image.clip(0, 255).astype(np.uint8)).filter(
        ImageFilter.GaussianBlur(0.5)
    )
    return np.asarray(soft), mask


def write_scenes(url: str, seeds: range) -> None:
    """Write a dataset folder. A file that is there already is left alone."""
    contents = {"classes.txt": "".join(f"{name}\n" for name in CLASSES).encode()}
    for seed in seeds:
        for name, pixels in zip(
            (f"images/{seed:03}.png", f"masks/{seed:03}.png"), draw_scene(seed), strict=True
        ):
            Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
            contents[name] = file.getvalue()
    for name, data in contents.items():
        if not files.exists(f"{url}/{name}"):
            files.write(f"{url}/{name}", data)


def _lay_out(rng: np.random.Generator, height: int, width: int) -> Bytes:
    ys, xs = np.indices((height, width))
    horizon = height * (
        rng.uniform(0.3, 0.5) + 0.05 * np.sin(xs / width * rng.uniform(3, 8) + rng.uniform(0, 6))
    )
    canvas = Image.fromarray(np.where(ys < horizon, _SKY, _GRASS).astype(np.uint8))
    pen = ImageDraw.Draw(canvas)

    def oval(x: float, y: float, wide: float, tall: float, label: int) -> None:
        pen.ellipse((x - wide, y - tall, x + wide, y + tall), label)

    if rng.random() < 0.6:
        oval(
            rng.uniform(0, width),
            height * 0.9,
            width * rng.uniform(0.2, 0.4),
            height * rng.uniform(0.12, 0.2),
            _WATER,
        )
    things = (
        [_TREE] * rng.integers(1, 4) + [_HOUSE] * rng.integers(0, 2) + [_SHEEP] * rng.integers(0, 4)
    )
    for y, label in sorted(
        (height * rng.uniform(0.55, 0.85 if t == _SHEEP else 0.66), t) for t in things
    ):
        x, size = rng.uniform(0, width), height * rng.uniform(0.11, 0.17)
        if label == _TREE:
            pen.rectangle((x - size / 6, y - size, x + size / 6, y), label)
            for dx, dy in rng.normal(0, size / 3, (6, 2)):
                oval(x + dx, y - 1.5 * size + dy, size * 0.6, size * 0.6, label)
        elif label == _HOUSE:
            corners = ((-1.3, 0), (-1.3, -1.4), (0, -2.3), (1.3, -1.4), (1.3, 0))
            pen.polygon([(x + dx * size, y + dy * size) for dx, dy in corners], label)
        else:
            oval(x, y, size * 0.7, size * 0.45, label)
            oval(x + size * 0.7, y - size * 0.35, size * 0.28, size * 0.22, label)
    return np.asarray(canvas)
