"""Scenes composed of cut-out objects, scaled and turned."""

import numpy as np
from PIL import Image


def compose(rng, objects, backdrops, shape=(600, 800)):
    """Return an image with two to four of the objects, (pixels, mask), and a mask for each."""
    canvas = Image.fromarray(backdrops[rng.integers(len(backdrops))]).resize(
        shape[::-1], Image.Resampling.BICUBIC
    )
    masks, wanted = [], rng.integers(2, 5)
    for _ in range(100):
        pixels, mask = objects[rng.integers(len(objects))]
        piece = Image.fromarray(np.dstack([pixels, 255 * mask.astype(np.uint8)]))
        piece, scale = piece.crop(piece.getchannel("A").getbbox()), 2 ** rng.uniform(-1, 1)
        piece = piece.resize([round(scale * side) for side in piece.size], Image.Resampling.BICUBIC)
        piece = piece.rotate(rng.uniform(-45, 45), Image.Resampling.BICUBIC, expand=True)
        if piece.width >= shape[1] or piece.height >= shape[0]:
            continue
        layer = Image.new("RGBA", canvas.size)
        layer.paste(
            piece,
            (int(rng.integers(shape[1] - piece.width)), int(rng.integers(shape[0] - piece.height))),
        )
        own = np.asarray(layer)[..., 3] > 127
        if len(masks) < wanted and not any((own & other).any() for other in masks):
            canvas.paste(layer, mask=layer)
            masks.append(own)
    return np.asarray(canvas), masks
