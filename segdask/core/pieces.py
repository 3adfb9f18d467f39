"""From a mask of one class to its separate objects."""

import numpy as np

from segdask.core.types import Labels

_CRUMB = 0.1  # of the largest piece's area, below which a piece is no instance of its own


def split_instances(mask: np.ndarray, crumb: float = _CRUMB) -> tuple[Labels, int]:
    """Number a mask's connected pieces from 1. Small ones join the nearest large one."""
    from scipy import ndimage

    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(pieces.ravel())[1:]
    if (large := np.r_[False, areas >= crumb * areas.max(initial=0)]).sum() < count:
        nearest = ndimage.distance_transform_edt(
            ~large[pieces], return_distances=False, return_indices=True
        )
        pieces = np.cumsum(large)[pieces[*nearest]] * mask
    return pieces.astype(np.int32), int(large.sum())


def box_of(mask: np.ndarray) -> list[int]:
    """Return x0, y0, x1, y1; the last two are exclusive."""
    (x0, x1), (y0, y1) = (np.flatnonzero(mask.any(axis))[[0, -1]].tolist() for axis in (0, 1))
    return [x0, y0, x1 + 1, y1 + 1]


def true_instances(
    mask: np.ndarray, boxes: list[list[float]], crumb: float = _CRUMB
) -> tuple[Labels, list[list[float]]]:
    """Number a class's objects, as its boxes divide them or else as they hang together; also return their boxes."""
    from scipy.ndimage import find_objects

    pieces, count = split_instances(mask, 0 if boxes else crumb)
    if not boxes:
        return pieces, [[xs.start, ys.start, xs.stop, ys.stop] for ys, xs in find_objects(pieces)]
    (ys, xs), (x0, y0, x1, y1) = np.nonzero(mask), np.array(boxes).T[..., None]
    gaps = np.maximum(
        abs(2 * xs + 1 - x0 - x1) / (x1 - x0), abs(2 * ys + 1 - y0 - y1) / (y1 - y0)
    )  # 1 at a box's edge
    owners, numbers = gaps.argmin(0), pieces[ys, xs]
    for own in (numbers == number + 1 for number in range(count)):
        if (
            holds := gaps[:, own].max(1) <= 1.05
        ).any():  # a piece that fits in some boxes goes whole to the smallest
            owners[own] = np.where(holds, ((x1 - x0) * (y1 - y0))[:, 0], np.inf).argmin()
    pieces[ys, xs] = owners + 1
    return pieces, boxes
