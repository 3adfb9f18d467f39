"""Scenes composed of cut-out objects, scaled and rotated."""

import numpy as np
from PIL import Image

# These are chosen by hand.
ATTEMPTS = 100  # to place an object, for each scene
MAX_OCTAVES = 1  # by which an object is made larger or smaller
MAX_DEGREES = 45


def compose(rng, objects, backdrops, shape=(600, 800)):
    """Return an image with two to four objects that do not overlap, and a mask for each.

    Each of the `objects` to choose from is a pair of its pixels and its mask.
    """
    height, width = shape
    backdrop = backdrops[rng.integers(len(backdrops))]
    canvas = Image.fromarray(backdrop).resize((width, height), Image.Resampling.BICUBIC)
    n_wanted = rng.integers(2, 5)
    masks = []
    for _ in range(ATTEMPTS):
        pixels, mask = objects[rng.integers(len(objects))]
        cutout = random_pose(rng, cut_out(pixels, mask))
        if cutout.width >= width or cutout.height >= height:
            continue
        left = int(rng.integers(width - cutout.width))
        top = int(rng.integers(height - cutout.height))
        layer = Image.new("RGBA", canvas.size)
        layer.paste(cutout, (left, top))
        covered = np.asarray(layer.getchannel("A")) > 127
        if len(masks) < n_wanted and not any((covered & other).any() for other in masks):
            canvas.paste(layer, mask=layer)
            masks.append(covered)
    return np.asarray(canvas), masks


def cut_out(pixels, mask):
    """Return an object cropped to its box, and transparent outside its mask."""
    alpha = 255 * mask.astype(np.uint8)
    image = Image.fromarray(np.dstack([pixels, alpha]))
    return image.crop(image.getchannel("A").getbbox())


def random_pose(rng, cutout):
    scale = 2 ** rng.uniform(-MAX_OCTAVES, MAX_OCTAVES)
    degrees = rng.uniform(-MAX_DEGREES, MAX_DEGREES)
    scaled = cutout.resize([round(scale * side) for side in cutout.size], Image.Resampling.BICUBIC)
    return scaled.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
