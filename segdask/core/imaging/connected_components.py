"""From a mask of one class to its separate objects, by connected components."""

import numpy as np

from segdask.core.types import Labels

# Chosen by hand: a component below this share of the largest one's area is no object of its own.
_MIN_AREA_SHARE = 0.1
# Chosen by hand: a component still fits a box if it reaches this far out, where the edge is at 1.
_BOX_SLACK = 1.05


def split_instances(
    mask: np.ndarray, min_area_share: float = _MIN_AREA_SHARE
) -> tuple[Labels, int]:
    """Number a mask's connected components from 1; also return their count.

    A component with less than `min_area_share` times the largest one's area joins the nearest
    larger one.
    """
    from scipy import ndimage

    components, count = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(components.ravel())[1:]
    is_large = np.r_[False, areas >= min_area_share * areas.max(initial=0)]
    n_large = int(is_large.sum())
    if n_large < count:
        ys, xs = ndimage.distance_transform_edt(
            ~is_large[components], return_distances=False, return_indices=True
        )
        numbers = np.cumsum(is_large)
        components = numbers[components[ys, xs]] * mask
    return components.astype(np.int32), n_large


def box_of(mask: np.ndarray) -> list[int]:
    """Return x0, y0, x1, y1; the last two are exclusive."""
    xs = np.flatnonzero(mask.any(0))
    ys = np.flatnonzero(mask.any(1))
    return [int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1]


def true_instances(
    mask: np.ndarray, boxes: list[list[float]], min_area_share: float = _MIN_AREA_SHARE
) -> tuple[Labels, list[list[float]]]:
    """Number a class's objects from 1; also return their boxes.

    The given boxes divide the mask. Without any, the objects are those of `split_instances`.
    """
    from scipy.ndimage import find_objects

    if boxes:
        return _divide_among_boxes(mask, boxes), boxes
    instances, _ = split_instances(mask, min_area_share)
    return instances, [[xs.start, ys.start, xs.stop, ys.stop] for ys, xs in find_objects(instances)]


def _divide_among_boxes(mask: np.ndarray, boxes: list[list[float]]) -> Labels:
    ys, xs = np.nonzero(mask)
    x0, y0, x1, y1 = np.array(boxes).T[..., None]
    box_areas = ((x1 - x0) * (y1 - y0))[:, 0]
    # Each pixel's distance from each box's middle, (boxes, pixels), is 1 at the box's edge.
    across = abs(2 * xs + 1 - x0 - x1) / (x1 - x0)
    down = abs(2 * ys + 1 - y0 - y1) / (y1 - y0)
    distances = np.maximum(across, down)
    owners = distances.argmin(0)

    # A component that fits in some boxes goes whole to the smallest of them.
    instances, count = split_instances(mask, min_area_share=0)
    components = instances[ys, xs]
    for component in range(1, count + 1):
        in_component = components == component
        fits = distances[:, in_component].max(1) <= _BOX_SLACK
        if fits.any():
            owners[in_component] = np.where(fits, box_areas, np.inf).argmin()
    instances[ys, xs] = owners + 1
    return instances
