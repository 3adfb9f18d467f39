"""The outlines of masks, as polygons."""

import numpy as np

from segdask.core.imaging.connected_components import box_of


def outlines(mask: np.ndarray) -> list[list[np.ndarray]]:
    """Return each piece's closed rings of x and y in pixels: its outside, then its holes."""
    # Unlike scikit-image's find_contours, ContourPy says which holes belong to which piece.
    from contourpy import contour_generator

    if not mask.any():
        return []
    x0, y0, x1, y1 = box_of(mask)
    padded = np.pad(mask[y0:y1, x0:x1], 1).astype(float)
    contours = contour_generator(z=padded, fill_type="OuterOffset")
    # The padding moves each point by 1, and a pixel's centre lies 0.5 from its corner.
    origin = np.array([x0 - 0.5, y0 - 0.5])
    filled = contours.filled(0.5, 2)  # the ones lie between these levels, and the zeros do not
    pieces = []
    # Each piece has the points of all its rings in one array, and the offset of each ring.
    for points, offsets in zip(*filled, strict=True):
        rings = np.split(points + origin, offsets[1:-1])
        pieces.append([_corners_only(ring) for ring in rings])
    return pieces


def _corners_only(ring: np.ndarray) -> np.ndarray:
    """Drop the points that lie midway between their neighbours. The two ends stay."""
    is_corner = np.diff(ring, 2, axis=0).any(axis=1)
    return ring[np.r_[True, is_corner, True]]


def one_ring(mask: np.ndarray) -> np.ndarray:
    """Return all of a mask's outlines as one polygon, for formats that allow an object no more.

    Holes and further pieces are joined to it by bridges of no width.
    """
    open_rings = [ring[:-1] for piece in outlines(mask) for ring in piece]
    if not open_rings:
        return np.zeros((0, 2))
    polygon, *others = open_rings
    for ring in others:
        # Leave the polygon at its nearest point, go once round the ring, and come back.
        nearest = int(np.square(polygon - ring[0]).sum(axis=1).argmin())
        polygon = np.vstack([polygon[: nearest + 1], ring, ring[:1], polygon[nearest:]])
    return polygon
