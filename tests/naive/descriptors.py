"""Local descriptors, visual words and their pooling, point by point."""

import numpy as np


def nearest(points, centres):
    return np.array([np.linalg.norm(centres - point, axis=1).argmin() for point in points])


def orient(dx, dy):
    """Share each gradient's length among eight directions."""
    length = np.hypot(dx, dy)
    angle = np.arctan2(dy, dx)
    spacing = np.pi / 4
    cosines = np.stack([np.cos(angle - k * spacing) for k in range(8)])
    return length * np.maximum(cosines - np.cos(spacing), 0)


def patch(planes, y, x, side, spacing, step):
    """Return the samples around the grid's point (y, x)."""
    _, height, width = planes.shape
    offsets = (step - 1) / 2 + spacing * (np.arange(side) - (side - 1) / 2)
    ys = np.floor(step * y + offsets).astype(int).clip(0, height - 1)
    xs = np.floor(step * x + offsets).astype(int).clip(0, width - 1)
    return np.concatenate([planes[:, v, u] for v in ys for u in xs])


def fisher_sums(points, centres, spreads):
    words = nearest(points, centres)
    moments = []
    for word, (centre, spread) in enumerate(zip(centres, spreads, strict=True)):
        deviations = (points[words == word] - centre) / spread
        moments += [deviations.sum(0), 0.7 * (deviations**2 - 1).sum(0)]
    return np.concatenate([2 * np.bincount(words, minlength=len(centres)), *moments])


def unit_roots(sums):
    roots = np.sign(sums) * np.sqrt(abs(sums))
    return roots / max(np.linalg.norm(roots), 1e-3)


def position_sums(inside, zones):
    """Integrate over the pixels of one region, each a small rectangle of the unit square."""
    height, width = inside.shape
    ys, xs = np.nonzero(inside)
    v = (ys + 0.5) / height
    u = (xs + 0.5) / width
    squares_of_v = v**2 + 1 / (12 * height**2)
    squares_of_u = u**2 + 1 / (12 * width**2)
    moments = [len(v), v.sum(), u.sum(), squares_of_v.sum(), squares_of_u.sum()]
    zone_rows = ys * zones // height
    zone_columns = xs * zones // width
    in_zones = np.bincount(zone_rows * zones + zone_columns, minlength=zones**2)
    return np.r_[moments, in_zones] / inside.size
