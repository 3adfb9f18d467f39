"""The outlines of masks, as polygons."""

import numpy as np

from segdask.core.pieces import box_of


def outlines(mask: np.ndarray) -> list[list[np.ndarray]]:
    """Return each piece's closed rings of x and y in pixels: its outside, then its holes."""
    from contourpy import contour_generator

    if not mask.any():
        return []
    x0, y0, x1, y1 = box_of(mask)
    contours = contour_generator(
        z=np.pad(mask[y0:y1, x0:x1], 1).astype(float), fill_type="OuterOffset"
    )
    pieces = []
    for points, offsets in zip(*contours.filled(0.5, 2), strict=True):
        rings = np.split(points + np.array([x0 - 0.5, y0 - 0.5]), offsets[1:-1])
        pieces.append([ring[np.r_[True, np.diff(ring, 2, axis=0).any(1), True]] for ring in rings])
    return pieces


def one_ring(mask: np.ndarray) -> np.ndarray:
    """Return all of a mask's outlines as one polygon, joined by bridges of no width, for formats that allow no more."""
    polygon, *others = [ring[:-1] for piece in outlines(mask) for ring in piece] or [
        np.zeros((0, 2))
    ]
    for ring in others:
        near = int(np.square(polygon - ring[0]).sum(1).argmin())
        polygon = np.vstack([polygon[: near + 1], ring, ring[:1], polygon[near:]])
    return polygon
