"""A laser scan as the camera sees it, and a descriptor of regions by the points that fall in them."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import ImageError
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.settings import Weight
from segdask.core.stopwatch import timed
from segdask.core.types import Counts, Doubles, Floats, Scan, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Membership, Pooled, count_pairs
from segdask.features.scans.points import KINDS, Classed, class_points

_RADIUS = 0.6  # metres; at 40 m, this still spans three rings of a 64-beam scanner
_NEAREST = 0.5  # metres in front of the camera


class View(NamedTuple):
    scan: Scan
    classed: Classed
    seen: Counts  # the points that fall in the image
    places: Doubles  # (seen, 2) their y and x, in a frame of 1 × 1
    depths: Doubles  # (seen,)

    def on(self, shape: Shape) -> tuple[Counts, Counts]:
        """Return the row and the column of each point that is seen, on a grid over the frame."""
        rows, columns = np.minimum(self.places * shape, np.subtract(shape, 1)).astype(np.int64).T
        return rows, columns


def project(scan: Scan) -> tuple[Doubles, Doubles]:
    """Return each point's x and y in pixels, and its depth."""
    x, y, depth = scan.projection[:, :3] @ scan.points.T + scan.projection[:, 3:]
    return np.column_stack([x, y]) / np.where(depth, depth, 1e-9)[:, None], depth / np.linalg.norm(
        scan.projection[2, :3]
    )


def attach_scan(picture: Picture, scan: Scan, shape: Shape, mirrored: bool = False) -> None:
    """Give a picture, shrunk from an image of `shape`, the scan that was taken with it."""
    pixels, depths = project(scan)
    places = (pixels[:, ::-1] + 0.5) / shape
    seen = np.flatnonzero((depths > _NEAREST) & (places >= 0).all(1) & (places < 1).all(1))
    if not len(seen):
        raise ImageError(f"no point of its scan {scan.origin} is in view; check the calibration")
    # Up is the scan's axis that is nearest to the camera's own up.
    down = np.cross(scan.projection[2, :3], scan.projection[0, :3])
    axis = int(abs(down).argmax())
    with timed("points"):
        classed = class_points(
            np.roll(scan.points, 2 - axis, 1) * [1, 1, -np.sign(down[axis])], _RADIUS
        )
    view: Any = View(scan, classed, seen, abs(places[seen] - [0, mirrored]), depths[seen])
    picture.supply(view, _view)


def view_of(picture: Picture) -> View | None:
    return picture.derive(_view)


def _view(picture: Picture) -> View | None:
    """Pixels alone give none."""


class Planes(Descriptor, tag="planes", frozen=True):
    """The shares of ground, plane, scatter and wall among a region's points. Without any, they are all 0."""

    context: Weight = 0.0

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        superpixels = members.intersections.superpixels
        counts: Floats = np.zeros((superpixels.n_regions, len(KINDS) + 1), np.float32)
        if view := view_of(picture):
            owners, (kinds, walls) = superpixels.labels[view.on(picture.shape)], view.classed
            counts[:, :-1] = count_pairs(
                owners, kinds[view.seen].astype(np.int32), superpixels.n_regions, len(KINDS)
            )
            counts[:, -1] = np.bincount(owners, walls[view.seen], superpixels.n_regions)
        blocks = [
            sums / (sums[:, :-1].sum(1, keepdims=True) + 1)
            for sums in (members.inside(counts), members.around(counts))
        ]
        return Pooled(blocks, [], [self.weight, self.weight / 2], None, counted=False)
