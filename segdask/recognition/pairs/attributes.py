"""The attributes of the regions in a tree (the paper's section 3).

None changes when the image is rotated or scaled.
"""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Doubles, Floats, Intersections, Labels

_N_SECTORS = 8  # around a region's centre; `_count_sectors` finds octants
# The powers of x and y in the moments up to the third order.
_POWERS = np.array([(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3)])
_N_MOMENTS = len(_POWERS)
_GREY_FALLOFF = 4  # of a sibling's pull, with the difference in grey level; chosen by hand


class Moments:
    """Each region's moments, of its shape and of its grey levels, which run from 0 to 1."""

    def __init__(self, tree: Intersections, grey: Floats) -> None:
        superpixels, regions, n_regions = tree
        # A region that lasts through several levels is counted at the lowest.
        _, first_places = np.unique(regions, return_index=True)
        self.lowest_levels = first_places // superpixels.n_regions
        is_lowest = self.lowest_levels[regions] == np.arange(len(regions))[:, None]
        levels, members = np.nonzero(is_lowest)
        owners = regions[levels, members]

        of_superpixels = _sum_moments(superpixels.labels, superpixels.n_regions, grey)
        columns = [np.bincount(owners, column[members], n_regions) for column in of_superpixels.T]
        sums = np.array(columns, np.float64)
        self.of_shape = sums[:_N_MOMENTS]
        self.of_grey = sums[_N_MOMENTS:-1]
        self.areas = self.of_shape[0]
        self.mean_grey = self.of_grey[0] / self.areas
        self.grey_variance = np.maximum(sums[-1] / self.areas - self.mean_grey * self.mean_grey, 0)

    def frames(self) -> Doubles:
        """Return each region's x, y, log size, and the angle of its long axis."""
        x, y = self.of_shape[1:3] / self.areas
        xx, xy, yy = _central(self.of_shape)[:3]
        angles = np.arctan2(2 * xy, xx - yy) / 2
        return np.column_stack([x + 0.5, y + 0.5, np.log(self.areas) / 2, angles])


def describe_tree(
    tree: Intersections, moments: Moments, frames: Doubles, parents: Counts, siblings: Counts
) -> Floats:
    """Return (regions, attributes). A root is its own parent."""
    areas = moments.areas
    grey = moments.mean_grey
    sectors = _sector_shares(tree, moments.lowest_levels, frames)
    sector_entropy = -(sectors * np.log(sectors)).sum(1)
    columns = [
        np.log(areas / areas[parents]),
        *sectors.T,
        sector_entropy,
        grey,
        grey - grey[parents],
        np.sqrt(np.sqrt(moments.grey_variance)),
        *_hu_moments(moments.of_grey),
        *_context_vector(siblings, frames, grey),
        _dispersion_of_children(areas, parents),
        # The offset keeps black from dividing by zero.
        _dispersion_of_children(grey + 0.05, parents),
    ]
    return np.array(columns, np.float32).T


def _sector_shares(tree: Intersections, lowest_levels: Counts, frames: Doubles) -> Doubles:
    """Return the share of each region in each sector. The prior count keeps all above zero."""
    shares = _count_sectors(tree.superpixels.labels, tree.regions, lowest_levels, frames) + 0.25
    shares /= shares.sum(1, keepdims=True)
    # The long axis has two directions. The one that puts the larger half first is taken.
    is_reversed = shares[:, : _N_SECTORS // 2].sum(1) < 0.5
    shares[is_reversed] = np.roll(shares[is_reversed], _N_SECTORS // 2, axis=1)
    return shares


def _central(sums: Doubles) -> list[Doubles]:
    """Return the central moments xx, xy, yy, xxx, xxy, xyy and yyy, for each unit of mass."""
    x, y, xx, xy, yy, xxx, xxy, xyy, yyy = sums[1:] / (sums[0] + 1e-9)
    # A pixel is a square, whose own variance is 1 / 12.
    return [
        xx - x * x + 1 / 12,
        xy - x * y,
        yy - y * y + 1 / 12,
        xxx - 3 * x * xx + 2 * x**3,
        xxy - 2 * x * xy - y * xx + 2 * x * x * y,
        xyy - 2 * y * xy - x * yy + 2 * y * y * x,
        yyy - 3 * y * yy + 2 * y**3,
    ]


def _hu_moments(sums: Doubles) -> list[Doubles]:
    """Hu's seven invariants, in complex form, each taken to a root that evens out their spread."""
    xx, xy, yy, xxx, xxy, xyy, yyy = _central(sums)
    mass = sums[0] + 1
    spread = np.maximum(xx + yy, 1e-3)
    elongation = (xx - yy + 2j * xy) / spread
    skew = (xxx + xyy + 1j * (xxy + yyy)) / spread**1.5
    trefoil = (xxx - 3 * xyy + 1j * (3 * xxy - yyy)) / spread**1.5
    fifth_and_seventh = trefoil * np.conj(skew) ** 3
    sixth = (elongation * np.conj(skew) ** 2).real
    return [
        np.log(spread / mass),
        abs(elongation),
        abs(trefoil),
        abs(skew),
        *np.cbrt([fifth_and_seventh.real, sixth, abs(fifth_and_seventh.imag)]),
    ]


def _context_vector(siblings: Counts, frames: Doubles, grey: Doubles) -> list[Doubles]:
    """Return the pull of a region's siblings along its long axis, and across it.

    Siblings pull harder if they are near and alike.
    """
    here, there = np.concatenate([siblings, siblings[:, ::-1]]).T
    # Offsets are complex numbers, rotated and scaled into the region's own frame.
    in_pixels = (frames[there, :2] - frames[here, :2]) @ np.array([1, 1j])
    offsets = in_pixels * np.exp(-1j * frames[here, 3] - frames[here, 2])
    similarities = np.exp(-_GREY_FALLOFF * abs(grey[here] - grey[there]))
    pulls = similarities * offsets / (1 + abs(offsets) ** 2)
    along = np.bincount(here, pulls.real, len(grey))
    across = np.bincount(here, pulls.imag, len(grey))
    return [np.abs(along, dtype=np.float64), np.abs(across, dtype=np.float64)]


def _dispersion_of_children(values: Doubles, parents: Counts) -> Doubles:
    """Return the root mean square by which each region's children differ from it, relatively.

    The paper divides by each child's value, but says that it normalises by the node's. We do the
    latter, which is bounded.
    """
    children = np.flatnonzero(parents != np.arange(len(parents)))
    their_parents = parents[children]
    squares = np.square(1 - values[children] / values[their_parents])
    n_children = np.bincount(their_parents, minlength=len(values))
    return np.sqrt(np.bincount(their_parents, squares, len(values)) / np.maximum(n_children, 1))


@kernel
def _sum_moments(labels: Labels, n_superpixels: int, grey: Floats) -> Doubles:
    """Return each superpixel's sums of `_POWERS`, of those times the grey, and of its square."""
    height, width = labels.shape
    sums = np.zeros((n_superpixels, 2 * _N_MOMENTS + 1))
    # Over a run of pixels in one row: x⁰ to x³, the same times the grey, and the grey's square.
    run = np.zeros(9)
    for y in range(height):
        y_powers = (1.0, float(y), float(y * y), float(y**3))
        for x in range(width):
            level = np.float64(grey[y, x])
            x_power = 1.0
            for p in range(4):
                run[p] += x_power
                run[4 + p] += x_power * level
                x_power *= x
            run[8] += level * level
            if x + 1 == width or labels[y, x + 1] != labels[y, x]:
                target = sums[labels[y, x]]
                for i in range(_N_MOMENTS):
                    target[i] += run[_POWERS[i, 0]] * y_powers[_POWERS[i, 1]]
                    target[_N_MOMENTS + i] += run[4 + _POWERS[i, 0]] * y_powers[_POWERS[i, 1]]
                target[2 * _N_MOMENTS] += run[8]
                run[:] = 0
    return sums


@kernel
def _count_sectors(
    labels: Labels, regions: Labels, lowest_levels: Counts, frames: Doubles
) -> Doubles:
    """Count every second pixel of each region into octants around its centre and long axis."""
    counts = np.zeros((len(frames), _N_SECTORS))
    cosines = np.cos(frames[:, 3])
    sines = np.sin(frames[:, 3])
    for level in range(len(regions)):
        for y in range(0, labels.shape[0], 2):
            for x in range(0, labels.shape[1], 2):
                region = regions[level, labels[y, x]]
                dx = x + 0.5 - frames[region, 0]
                dy = y + 0.5 - frames[region, 1]
                along = dx * cosines[region] + dy * sines[region]
                across = dy * cosines[region] - dx * sines[region]
                # Each of these is one bit of the octant's number.
                second_half = across < 0
                second_quarter = (along < 0) != second_half
                second_eighth = (abs(across) > abs(along)) != second_quarter
                sector = 4 * second_half + 2 * second_quarter + second_eighth
                counts[region, sector] += lowest_levels[region] == level
    return counts
