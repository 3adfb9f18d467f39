"""Images of a few stripes of cloth. Any cloth can occur with any other, so tags tell them apart."""

from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT = 64
WIDTH = 96
CLOTHS = {
    "red": (200, 60, 50),
    "green": (60, 170, 70),
    "blue": (60, 80, 200),
    "sand": (210, 190, 130),
    "ink": (30, 30, 45),
    "pink": (230, 150, 200),
}


def draw_patchwork(seed):
    """Return an image of two or three slanted stripes, and its mask."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(CLOTHS)).astype(np.uint8)
    n_stripes = rng.integers(2, 4)
    slant = rng.uniform(-0.4, 0.4)
    ys, xs = np.indices((HEIGHT, WIDTH))
    stripes = (xs + slant * (ys - HEIGHT // 2)) * n_stripes // WIDTH
    mask = order[stripes.clip(0, n_stripes - 1).astype(int)]
    colours = rng.normal(list(CLOTHS.values()), 8)
    image = rng.normal(colours[mask], 10).clip(0, 255).astype(np.uint8)
    return image, mask


def write_patchwork(folder, seeds):
    """Write a dataset folder, and return its path."""
    folder = Path(folder)
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(CLOTHS))
    for seed in seeds:
        image, mask = draw_patchwork(seed)
        Image.fromarray(image).save(folder / f"images/{seed:03}.png")
        Image.fromarray(mask).save(folder / f"masks/{seed:03}.png")
    return folder
