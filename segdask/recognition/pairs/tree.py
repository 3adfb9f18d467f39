"""An image as a tree of regions, their attributes, and their pairs (section 3 of the paper)."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.filters import blur, gradient_magnitude
from segdask.core.graphs import region_graph
from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.types import Counts, Doubles, Floats, Labels, Partition, RegionGraph
from segdask.features import Backbone
from segdask.features.colours import count_colours
from segdask.features.descriptor import pool_map
from segdask.features.pooling import Membership
from segdask.segmentation import Hierarchy
from segdask.segmentation.intersections import intersect

PARENT, SIBLING = range(2)  # the relations
_SLICES = 8
_POWERS = np.array(
    [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3)]
)  # of x and y


class Parts(NamedTuple):
    cells: Partition  # the leaves
    graph: RegionGraph  # of the cells
    regions: Labels  # (levels, cells), from the leaves up
    frames: Doubles  # (regions, 4) x, y, the log of the root of the area, and the angle of the long axis
    attributes: Floats  # (regions, A); none changes when the image is turned or scaled
    pairs: Counts  # (pairs, 3) the two regions, and their relation
    colours: np.ndarray  # (cells, bins)
    learned: Floats  # (cells, d) a backbone's features; d is 0 without one

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Parts":
        return cls(Partition(*fields[0]), RegionGraph(*fields[1]), *fields[2:])

    @property
    def areas(self) -> Doubles:
        return np.exp(2 * self.frames[:, 2])

    def mean(self, values: np.ndarray) -> Doubles:
        """Return each region's mean of a value of its cells."""
        areas, regions = (
            np.tile(self.areas[self.regions[0]], len(self.regions)),
            self.regions.ravel(),
        )
        return np.bincount(regions, areas * np.tile(values, len(self.regions))) / np.bincount(
            regions, areas
        )


def find_parts(picture: Picture, levels: tuple[int, ...], backbone: Backbone | None) -> Parts:
    """The tree is cut at several contrasts; a region that lasts through more than one is one node."""
    intersections = intersect(Hierarchy(sigma=0.9, levels=levels).partitions(picture))
    (cells, regions, n), grey = intersections, picture.lab()[0] / np.float32(100)
    graph = region_graph(cells, gradient_magnitude(blur(picture.lab(), 1.0)))
    firsts = np.unique(regions, return_index=True)[1] // cells.n_regions
    levels_, members = np.nonzero(firsts[regions] == np.arange(len(regions))[:, None])
    owners, sums = regions[levels_, members], _sum_moments(cells.labels, cells.n_regions, grey)
    plain, weighted, squares = np.split(
        np.array([np.bincount(owners, s[members], n) for s in sums.T]), [10, 20]
    )

    area, (x, y), (xx, xy, yy, *_) = plain[0], plain[1:3] / plain[0], _central(plain)
    frames = np.column_stack([x + 0.5, y + 0.5, np.log(area) / 2, np.arctan2(2 * xy, xx - yy) / 2])
    slices = _count_slices(cells.labels, regions, firsts, frames) + 0.25
    slices /= slices.sum(1, keepdims=True)
    turned = slices[:, : _SLICES // 2].sum(1) < 0.5  # the long axis has two directions
    slices[turned] = np.roll(slices[turned], _SLICES // 2, axis=1)

    parents = np.arange(n)
    rising = regions[:-1] != regions[1:]
    parents[regions[:-1][rising]] = regions[1:][rising]
    children = np.flatnonzero(parents != np.arange(n))
    siblings, mean = _siblings(regions, graph.pairs, parents, area), weighted[0] / area
    columns = [
        np.log(area / area[parents]),
        *slices.T,
        -(slices * np.log(slices)).sum(1),
        mean,
        mean - mean[parents],
        np.sqrt(np.sqrt(np.maximum(squares[0] / area - mean * mean, 0))),
        *_invariant_moments(weighted),
        *_context(siblings, frames, mean),
        *(_dispersion(values, children, parents) for values in (area, mean + 0.05)),
    ]
    family = np.column_stack([parents[children], children, np.full(len(children), PARENT)])
    pairs = np.vstack([family, np.column_stack([siblings, np.full(len(siblings), SIBLING)])])
    learned = np.zeros((cells.n_regions, 0), np.float32)
    if backbone:
        leaves = intersections._replace(
            regions=np.arange(cells.n_regions, dtype=np.int32)[None], n_regions=cells.n_regions
        )
        learned = pool_map(backbone.tokens(picture).patches, Membership(leaves, graph.pairs))
    attributes = np.array(columns, np.float32).T
    return Parts(
        cells, graph, regions, frames, attributes, pairs, count_colours(picture, cells), learned
    )


def _central(sums: Doubles) -> list[Doubles]:
    """Return the central moments of the second and third order, for each unit of mass."""
    x, y, xx, xy, yy, xxx, xxy, xyy, yyy = sums[1:] / (sums[0] + 1e-9)
    second = [xx - x * x + 1 / 12, xy - x * y, yy - y * y + 1 / 12]
    third = [xxy - 2 * x * xy - y * xx + 2 * x * x * y, xyy - 2 * y * xy - x * yy + 2 * y * y * x]
    return [*second, xxx - 3 * x * xx + 2 * x**3, *third, yyy - 3 * y * yy + 2 * y**3]


def _invariant_moments(sums: Doubles) -> list[Doubles]:
    """Hu's seven, of the grey levels, each taken to a root that evens out their spread."""
    (xx, xy, yy, xxx, xxy, xyy, yyy), mass = _central(sums), sums[0] + 1
    spread = np.maximum(xx + yy, 1e-3)
    second = (xx - yy + 2j * xy) / spread
    skew, trefoil = (
        (xxx + xyy + 1j * (xxy + yyy)) / spread**1.5,
        (xxx - 3 * xyy + 1j * (3 * xxy - yyy)) / spread**1.5,
    )
    fifth, sixth = trefoil * np.conj(skew) ** 3, (second * np.conj(skew) ** 2).real
    return [
        np.log(spread / mass),
        abs(second),
        abs(trefoil),
        abs(skew),
        *np.cbrt([fifth.real, sixth, abs(fifth.imag)]),
    ]


def _siblings(regions: Labels, borders: Labels, parents: Counts, area: Doubles) -> Counts:
    """Return the pairs of regions that touch and have one parent, the larger first."""
    first, second = regions[:, borders].reshape(-1, 2).astype(np.int64).T
    kept = (first != second) & (parents[first] == parents[second])
    first, second = np.where(area[first] >= area[second], [first, second], [second, first])[:, kept]
    return np.column_stack(np.divmod(np.unique(first * len(area) + second), len(area)))


def _context(siblings: Counts, frames: Doubles, mean: Doubles) -> list[Doubles]:
    """The pull of a region's siblings, stronger if they are near and alike: along its long axis, and across."""
    here, there = np.concatenate([siblings, siblings[:, ::-1]]).T
    gaps: np.ndarray = (
        (frames[there, :2] - frames[here, :2])
        @ [1, 1j]
        * np.exp(-1j * frames[here, 3] - frames[here, 2])
    )
    pulls = np.exp(-4 * abs(mean[here] - mean[there])) * gaps / (1 + abs(gaps) ** 2)
    return list(
        np.abs(
            [np.bincount(here, part, len(mean)) for part in (pulls.real, pulls.imag)],
            dtype=np.float64,
        )
    )


def _dispersion(values: Doubles, children: Counts, parents: Counts) -> Doubles:
    """The paper divides by each child's value, but says that it normalises by the node's; that one is bounded."""
    squares, own = np.square(1 - values[children] / values[parents[children]]), parents[children]
    return np.sqrt(
        np.bincount(own, squares, len(values))
        / np.maximum(np.bincount(own, minlength=len(values)), 1)
    )


@kernel
def _sum_moments(labels: Labels, n_cells: int, grey: Floats) -> Doubles:
    """Return each cell's sums of the ten `_POWERS`, of those times the grey level, and of its square."""
    sums, run = np.zeros((n_cells, 21)), np.zeros(9)
    for y in range(labels.shape[0]):
        rises = (1.0, float(y), float(y * y), float(y**3))
        for x in range(labels.shape[1]):
            level, power = np.float64(grey[y, x]), 1.0
            for p in range(4):
                run[p] += power
                run[4 + p] += power * level
                power *= x
            run[8] += level * level
            if x + 1 == labels.shape[1] or labels[y, x + 1] != labels[y, x]:
                target = sums[labels[y, x]]
                for i in range(10):
                    target[i] += run[_POWERS[i, 0]] * rises[_POWERS[i, 1]]
                    target[10 + i] += run[4 + _POWERS[i, 0]] * rises[_POWERS[i, 1]]
                target[20] += run[8]
                run[:] = 0
    return sums


@kernel
def _count_slices(labels: Labels, regions: Labels, firsts: Counts, frames: Doubles) -> Doubles:
    """Count every second pixel of each region into eight slices around its centre, from its long axis on."""
    counts, cosines, sines = (
        np.zeros((len(frames), _SLICES)),
        np.cos(frames[:, 3]),
        np.sin(frames[:, 3]),
    )
    for level in range(len(regions)):
        for y in range(0, labels.shape[0], 2):
            for x in range(0, labels.shape[1], 2):
                r = regions[level, labels[y, x]]
                dx, dy = x + 0.5 - frames[r, 0], y + 0.5 - frames[r, 1]
                along, across = dx * cosines[r] + dy * sines[r], dy * cosines[r] - dx * sines[r]
                behind = (along < 0) != (across < 0)
                counts[
                    r, 4 * (across < 0) + 2 * behind + ((abs(across) > abs(along)) != behind)
                ] += firsts[r] == level
    return counts
