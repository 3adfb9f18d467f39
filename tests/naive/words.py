import numpy as np


def nearest(points, centres):
    return np.array(
        [np.argmin([np.linalg.norm(point - centre) for centre in centres]) for point in points]
    )


def orient(along, down):
    length, angle = np.hypot(along, down), np.arctan2(down, along)
    return np.stack(
        [
            length * np.maximum(np.cos(angle - k * np.pi / 4) - np.cos(np.pi / 4), 0)
            for k in range(8)
        ]
    )


def patch(planes, y, x, side, spacing, step):
    """Return the samples around the grid's point (y, x)."""
    offsets = (step - 1) / 2 + spacing * (np.arange(side) - (side - 1) / 2)
    ys, xs = (
        np.floor(step * at + offsets).astype(int).clip(0, n - 1)
        for at, n in zip((y, x), planes.shape[1:], strict=True)
    )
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
    v, u = (ys + 0.5) / height, (xs + 0.5) / width
    in_zones = np.bincount(ys * zones // height * zones + xs * zones // width, minlength=zones**2)
    moments = [
        len(v),
        v.sum(),
        u.sum(),
        (v**2 + 1 / (12 * height**2)).sum(),
        (u**2 + 1 / (12 * width**2)).sum(),
    ]
    return np.r_[moments, in_zones] / inside.size
