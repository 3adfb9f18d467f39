"""Whether two images are one photograph: resized, compressed again, or cropped a little."""

from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from segdask.core.filters import blur
from segdask.core.types import Bytes, Floats

_KEPT, _COMPARED = 64, 24  # the sides of a thumbnail, and of the windows of it that are compared
_CUTS = (0, 0.025, 0.05, 0.075, 0.1, 0.125)  # from one side
_ALIKE, _SAME_COLOUR = 0.9, 20


def thumbnail(pixels: Bytes) -> Bytes:
    return np.asarray(
        Image.fromarray(pixels).convert("RGB").resize((_KEPT, _KEPT), Image.Resampling.BOX)
    )


def are_duplicates(first: Bytes, second: Bytes) -> bool:
    """Compare two thumbnails: each with every slightly cropped window of the other, by their finer detail."""
    if abs(first.mean((0, 1)) - second.mean((0, 1))).max() > _SAME_COLOUR:
        return False
    greys = [image.mean(2, dtype=np.float32) for image in (first, second)]
    if max(grey.std() for grey in greys) < 2:  # flat, so there is no detail to go by
        return bool(abs(first.astype(int) - second).mean() < 2)
    return max(_best_likeness(*greys), _best_likeness(*greys[::-1])) >= _ALIKE


def _best_likeness(whole: Floats, part: Floats) -> float:
    windows = _windows()
    wanted = windows[0] @ part @ windows[0].T
    # The best window down the image is sought with the best along it so far, in turns.
    down = along = len(windows) // 2
    for _ in range(3):
        down = int(_likeness(windows @ (whole @ windows[along].T), wanted).argmax())
        along = int(
            (
                scores := _likeness((windows[down] @ whole) @ windows.transpose(0, 2, 1), wanted)
            ).argmax()
        )
    return float(scores[along])


def _likeness(candidates: Floats, wanted: Floats) -> Floats:
    stack = np.concatenate([candidates, wanted[None]])
    details = (stack - blur(stack, 2.5)).reshape(len(stack), -1)
    details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-3
    return details[:-1] @ details[-1]


@cache
def _windows() -> Floats:
    """Return, for each way to crop one axis, the matrix that samples it."""
    spans = np.array(list(product(_CUTS, _CUTS)))
    centres = (
        spans[:, :1] + (1 - spans.sum(1, keepdims=True)) * (np.arange(_COMPARED) + 0.5) / _COMPARED
    ) * _KEPT
    weights = np.exp(-0.5 * np.square((np.arange(_KEPT) + 0.5 - centres[..., None]) / 1.6))
    return (weights / weights.sum(2, keepdims=True)).astype(np.float32)
