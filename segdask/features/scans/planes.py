"""A laser scan as the camera sees it, and a descriptor of regions by the points within them."""

from typing import NamedTuple, cast

import numpy as np

from segdask.core.errors import ImageError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Weight
from segdask.core.types import Counts, Doubles, Floats, Scan, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Membership, Pooled, count_pairs
from segdask.features.scans.points import KINDS, PointClasses, class_points

# Both are in metres, and chosen by hand.
_RADIUS = 0.6  # of a neighbourhood; at 40 m, it still spans three rings of a 64-beam scanner
_LEAST_DEPTH = 0.5  # in front of the camera


class View(NamedTuple):
    """A scan, its points' classes, and where they fall in a picture."""

    scan: Scan
    classed: PointClasses
    seen: Counts  # the points that fall in the image
    places: Doubles  # (seen, 2) their y and x, in a frame of 1 × 1
    depths: Doubles  # (seen,)

    def on(self, shape: Shape) -> tuple[Counts, Counts]:
        """Return the row and the column of each point that is seen, on a grid over the frame."""
        last = np.subtract(shape, 1)
        rows, columns = np.minimum(self.places * shape, last).astype(np.int64).T
        return rows, columns


def project(scan: Scan) -> tuple[Doubles, Doubles]:
    """Return each point's x and y in pixels, and its depth."""
    x, y, w = scan.projection[:, :3] @ scan.points.T + scan.projection[:, 3:]
    divisors = np.where(w == 0, 1e-9, w)
    pixels = np.column_stack([x, y]) / divisors[:, None]
    return pixels, w / np.linalg.norm(scan.projection[2, :3])


def attach_scan(picture: Picture, scan: Scan, shape: Shape, mirrored: bool = False) -> None:
    """Give a picture, shrunk from an image of `shape`, the scan that was taken with it."""
    pixels, depths = project(scan)
    places = (pixels[:, ::-1] + 0.5) / shape
    in_frame = (places >= 0).all(1) & (places < 1).all(1)
    seen = np.flatnonzero(in_frame & (depths > _LEAST_DEPTH))
    if not len(seen):
        raise ImageError(f"no point of its scan {scan.origin} is in view; check the calibration")
    places = places[seen]
    if mirrored:
        places[:, 1] = 1 - places[:, 1]
    with timed("points"):
        classes = class_points(_with_last_axis_up(scan), _RADIUS)
    view = View(scan, classes, seen, places, depths[seen])
    picture.supply(cast(View | None, view), _no_view)


def _with_last_axis_up(scan: Scan) -> Doubles:
    """Return the points, taking for up the scan's axis that is nearest to the camera's own up."""
    down = np.cross(scan.projection[2, :3], scan.projection[0, :3])
    axis = int(abs(down).argmax())
    return np.roll(scan.points, 2 - axis, 1) * [1, 1, -np.sign(down[axis])]


def view_of(picture: Picture) -> View | None:
    """Return the view that `attach_scan` gave the picture, if any."""
    return picture.derive(_no_view)


def _no_view(picture: Picture) -> View | None:
    """A view cannot be derived from pixels: it can only be supplied in this function's place."""
    return None


class Planes(Descriptor, tag="planes", frozen=True):
    """The shares of ground, plane, scatter and wall among the points in a region, and around it.

    Without any points, they are all 0.
    """

    context: Weight = 0.0
    """It has no effect, as this descriptor has no block for the whole image."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        labels, n_superpixels = members.intersections.superpixels
        counts = np.zeros((n_superpixels, len(KINDS) + 1), np.float32)
        view = view_of(picture)
        if view is not None:
            owners = labels[view.on(picture.shape)]
            kinds = view.classed.kinds[view.seen].astype(np.int32)
            counts[:, :-1] = count_pairs(owners, kinds, n_superpixels, len(KINDS))
            counts[:, -1] = np.bincount(owners, view.classed.walls[view.seen], n_superpixels)
        blocks = [_shares(members.inside(counts)), _shares(members.around(counts))]
        return Pooled(blocks, [], [self.weight, self.weight / 2], counted=False)


def _shares(counts: Floats) -> Floats:
    # The last column counts walls, which are among the planes already.
    n_points = counts[:, :-1].sum(1, keepdims=True)
    return counts / (n_points + 1)
