"""Orientograms on MSRC-21's buildings, and classing points beside Open3D."""

import numpy as np

import segdask
from segdask.core.imaging.resampling import stretch
from segdask.evaluation import average_precision
from segdask.features.scans.points import class_points
from tests.benchmarks.bench_main import MSRC, msrc_files
from tests.benchmarks.harness import VOID, interleaved, ours, row
from tests.shared import DATA
from tests.tools import read

BUILDING = 0  # in MSRC-21's masks
RADIUS = 0.6  # of a point's neighbourhood, in metres; chosen by hand


def bench_pooling(scratch):
    ours(scratch, "train", MSRC / "train", MSRC / "val", "-o", "b.model", "--method", "orientogram")
    model = segdask.load(scratch / "b.model")
    block_scores = []
    region_scores = []
    truths = []
    images = msrc_files(["test"], "images")
    masks = msrc_files(["test"], "masks")
    for image, mask in zip(images, map(read, masks), strict=True):
        prediction = model.predict(image)
        assert prediction.workings is not None
        is_labelled = mask != VOID
        block_scores.append(stretch(prediction.workings.blocks, mask.shape)[is_labelled])
        region_scores.append(prediction.scores[1][is_labelled])
        truths.append(mask[is_labelled] == BUILDING)
    truth = np.concatenate(truths)
    blocks = average_precision(np.concatenate(block_scores), truth)
    regions = average_precision(np.concatenate(region_scores), truth)
    what = "Buildings, pixel average precision: blocks, then regions"
    row(what, f"{blocks:.3f}", f"{regions:.3f}")


def full_circle():
    """Return the points of KITTI's three frames, each twice, turned to fill a circle."""
    paths = sorted(DATA.glob("kitti/velodyne/*"))
    sectors = []
    for number, path in enumerate([*paths, *paths]):
        x, y, z, _ = np.fromfile(path, "<f4").reshape(-1, 4).T.astype(float)
        turned = (x + 1j * y) * np.exp(1j * np.pi * number / 3)
        sectors.append(np.column_stack([turned.real, turned.imag, z]))
    return np.vstack(sectors)


def bench_points(scratch):
    import open3d

    def covariances(points):
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        cloud.estimate_covariances(open3d.geometry.KDTreeSearchParamRadius(RADIUS))

    def classes(points):
        class_points(points, RADIUS)

    points = full_circle()
    (peer, own), _ = interleaved([covariances, classes], [points, points, points])
    what = f"Classing {len(points):,} points, beside Open3D's covariances"
    row(what, f"{peer:.2f} s", f"{own:.2f} s", peer / own)
