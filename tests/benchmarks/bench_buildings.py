"""Orientograms on MSRC-21's buildings, and classing points beside Open3D."""

import numpy as np

import segdask
from segdask.core.imaging.resampling import stretch
from segdask.features.scans.points import class_points
from tests.benchmarks.bench_main import MSRC, msrc_files
from tests.benchmarks.harness import interleaved, ours, row
from tests.shared import DATA
from tests.tools import read


def bench_pooling(scratch):
    ours(scratch, "train", MSRC / "train", MSRC / "val", "-o", "b.model", "--method", "orientogram")
    model, columns = segdask.load(scratch / "b.model"), []
    for image, path in zip(
        msrc_files(["test"], "images"), msrc_files(["test"], "masks"), strict=True
    ):
        found, truth = model.predict(image), read(path)
        columns.append(
            [
                plane[truth != 255]
                for plane in (
                    stretch(found.workings.blocks, truth.shape),
                    found.scores[1],
                    truth == 0,
                )
            ]
        )
    *scores, truth = map(np.concatenate, zip(*columns, strict=True))
    row(
        "Buildings, pixel average precision: blocks, then regions",
        *(f"{segdask.evaluation.average_precision(s, truth):.3f}" for s in scores),
    )


def bench_points(scratch):
    """KITTI's three frames, each twice, are turned to fill a circle."""
    import open3d

    frames = [
        np.fromfile(path, "<f4").reshape(-1, 4) for path in sorted(DATA.glob("kitti/velodyne/*"))
    ] * 2
    turned = [
        (frame[:, :2] @ [1, 1j] * np.exp(1j * np.pi * i / 3), frame[:, 2])
        for i, frame in enumerate(frames)
    ]
    points = np.vstack([np.column_stack([flat.real, flat.imag, up]) for flat, up in turned])

    def peer(points):
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        cloud.estimate_covariances(open3d.geometry.KDTreeSearchParamRadius(0.6))

    seconds, _ = interleaved([peer, lambda points: class_points(points, 0.6)], [points] * 3)
    row(
        f"Classing {len(points):,} points, beside Open3D's covariances",
        *(f"{s:.2f} s" for s in seconds),
        seconds[0] / seconds[1],
    )
