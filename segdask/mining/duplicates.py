"""Whether two images are one photograph: resized, compressed again, or cropped a little."""

from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from segdask.core.imaging.filters import blur
from segdask.core.types import Bytes, Floats

# These constants are all chosen by hand.
_THUMBNAIL_SIDE = 64
_WINDOW_SIDE = 24  # a window of a thumbnail is resampled to this before it is compared
_CROPS = (0, 0.025, 0.05, 0.075, 0.1, 0.125)  # the shares that may be missing on one side
_LEAST_SIMILARITY = 0.9
_MOST_COLOUR_SHIFT = 20  # of any channel's mean, in 8-bit levels
_NOISE = 2  # in 8-bit levels


def thumbnail(pixels: Bytes) -> Bytes:
    """Return the small RGB square by which an image is compared."""
    image = Image.fromarray(pixels).convert("RGB")
    return np.asarray(image.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX))


def are_duplicates(first: Bytes, second: Bytes) -> bool:
    """Compare the detail of two thumbnails, each with the slightly cropped windows of the other."""
    if abs(first.mean((0, 1)) - second.mean((0, 1))).max() > _MOST_COLOUR_SHIFT:
        return False
    first_grey = first.mean(2, dtype=np.float32)
    second_grey = second.mean(2, dtype=np.float32)
    if max(first_grey.std(), second_grey.std()) < _NOISE:
        # Both are flat, so there is no detail to go by.
        return bool(abs(first.astype(int) - second).mean() < _NOISE)
    best = max(_best_similarity(first_grey, second_grey), _best_similarity(second_grey, first_grey))
    return best >= _LEAST_SIMILARITY


def _best_similarity(whole: Floats, part: Floats) -> float:
    """Return the similarity of `part` to the window of `whole` that is most like it."""
    samplers = _window_samplers()
    uncropped = samplers[0]
    wanted = uncropped @ part @ uncropped.T
    # Coordinate ascent: the rows' crop is chosen with the columns' fixed, and then the reverse.
    column_crop = len(samplers) // 2
    for _ in range(3):
        windows = samplers @ (whole @ samplers[column_crop].T)
        row_crop = int(_similarities(windows, wanted).argmax())
        windows = (samplers[row_crop] @ whole) @ samplers.transpose(0, 2, 1)
        similarities = _similarities(windows, wanted)
        column_crop = int(similarities.argmax())
    return float(similarities[column_crop])


def _similarities(windows: Floats, wanted: Floats) -> Floats:
    """Return each window's cosine with the wanted one, after a high-pass filter."""
    stack = np.concatenate([windows, wanted[None]])
    details = (stack - blur(stack, 2.5)).reshape(len(stack), -1)
    details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-3
    return details[:-1] @ details[-1]


@cache
def _window_samplers() -> Floats:
    """Return, for each way to crop one axis, the matrix that samples what is left of it."""
    crops = np.array(list(product(_CROPS, _CROPS)))
    starts = crops[:, :1]
    lengths = 1 - crops.sum(1, keepdims=True)
    centres = starts + lengths * (np.arange(_WINDOW_SIDE) + 0.5) / _WINDOW_SIDE
    distances = np.arange(_THUMBNAIL_SIDE) + 0.5 - _THUMBNAIL_SIDE * centres[..., None]
    weights = np.exp(-0.5 * np.square(distances / 1.6))
    return (weights / weights.sum(2, keepdims=True)).astype(np.float32)
