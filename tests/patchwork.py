"""Images of a few stripes of six cloths. Any cloth can occur with any other, so tags can tell them apart."""

from pathlib import Path

import numpy as np
from PIL import Image

CLOTHS = {
    "red": (200, 60, 50),
    "green": (60, 170, 70),
    "blue": (60, 80, 200),
    "sand": (210, 190, 130),
    "ink": (30, 30, 45),
    "pink": (230, 150, 200),
}


def write_patchwork(folder, seeds):
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True, exist_ok=True)
    Path(folder, "classes.txt").write_text("\n".join(CLOTHS))
    for seed in seeds:
        rng = np.random.default_rng(seed)
        cloths = rng.permutation(len(CLOTHS))[: rng.integers(2, 4)].astype(np.uint8)
        ys, xs = np.indices((64, 96))
        mask = cloths[
            ((xs + rng.uniform(-0.4, 0.4) * (ys - 32)) * len(cloths) // 96)
            .clip(0, len(cloths) - 1)
            .astype(int)
        ]
        colours = rng.normal(list(CLOTHS.values()), 8)
        Image.fromarray(rng.normal(colours[mask], 10).clip(0, 255).astype(np.uint8)).save(
            f"{folder}/images/{seed:03}.png"
        )
        Image.fromarray(mask).save(f"{folder}/masks/{seed:03}.png")
    return Path(folder)
