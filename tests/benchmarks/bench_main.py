"""The main job beside the same job assembled from OpenCV and scikit-learn."""

import functools
import os
import shutil
import sys

import numpy as np
from PIL import Image

import segdask
from tests.benchmarks.harness import SEGDASK, accuracy, gather, interleaved, ours, row, run, score
from tests.shared import DATA, SHARED
from tests.tools import calibration_error

MSRC, HORSES = DATA / "msrc21", DATA / "horses"
BASELINE = sys.executable, SHARED / "peers/assembled_pipeline.py"


def msrc_files(splits, kind):
    return [path for split in splits for path in sorted((MSRC / split / kind).iterdir())]


@functools.cache
def trained(scratch, config="default"):
    """Return the seconds that training on MSRC-21 takes, after a demo has compiled the kernels."""
    ours(scratch, "demo", "--config", config, "-o", f"demo-{config}")
    return ours(
        scratch, "train", MSRC / "train", MSRC / "val", "-o", f"{config}.model", "--config", config
    )


def peer_on_msrc(scratch, peer, model, out):
    """Return a folder of all MSRC-21's images, their paths, and a peer's seconds to train and for each, and scores."""
    for kind in ("images", "masks"):
        gather(scratch / "trainval" / kind, msrc_files(("train", "val"), kind))
    images = gather(scratch / "all", paths := msrc_files(("train", "val", "test"), "images"))
    train = run(*peer, "train", scratch / "trainval", scratch / model)[0]
    predict = run(*peer, "predict", scratch / model, images, scratch / out)[0] / len(paths)
    return images, paths, train, predict, accuracy(score(scratch, out, MSRC / "test"))


def bench_msrc(scratch, configs=("default", "fast", "accurate")):
    images, paths, peer_train, peer_predict, peer_scores = peer_on_msrc(
        scratch, BASELINE, "peer.joblib", "peer"
    )
    for config in configs:
        train = trained(scratch, config)
        job = (
            "train",
            MSRC / "train",
            MSRC / "val",
            "-o",
            "again.model",
            "--config",
            config,
            "--set",
            "classifier.rate=1.5",
        )
        again = ours(scratch, *job, fresh=False)
        row(
            f"`{config}`: `train` again, with another classifier setting",
            "",
            f"{again:.1f} s, {100 * again / train:.0f}%",
        )
        predict = ours(scratch, "predict", f"{config}.model", images, "-o", config) / len(paths)
        row(
            f"`{config}`: MSRC-21 test",
            peer_scores,
            accuracy(score(scratch, config, MSRC / "test")),
        )
        row(
            f"`{config}`: `train`, 335 images",
            f"{peer_train:.1f} s",
            f"{train:.1f} s",
            peer_train / train,
        )
        times = (f"{1000 * seconds:.1f} ms an image" for seconds in (peer_predict, predict))
        row(f"`{config}`: `predict`, {len(paths)} images", *times, peer_predict / predict)
        ours(scratch, "predict", f"{config}.model", MSRC / "test", "-o", config, "--confidence")
        row(
            f"`{config}`: expected calibration error",
            "",
            f"{calibration_error(scratch / config, MSRC / 'test'):.3f}",
        )


def bench_horses(scratch, configs=("default", "fast", "accurate")):
    run(*BASELINE, "train", HORSES / "train", scratch / "horses.joblib")
    run(
        *BASELINE,
        "predict",
        scratch / "horses.joblib",
        HORSES / "test/images",
        scratch / "peer-horses",
    )
    peer_scores = accuracy(score(scratch, "peer-horses", HORSES / "test"))
    for config in configs:
        ours(scratch, "train", HORSES / "train", "-o", "horses.model", "--config", config)
        ours(scratch, "predict", "horses.model", HORSES / "test/images", "-o", "horses")
        row(
            f"`{config}`: horses test",
            peer_scores,
            accuracy(score(scratch, "horses", HORSES / "test")),
        )


def bench_workers(scratch):
    trained(scratch)
    images, cores = (
        gather(scratch / "many", msrc_files(("train", "val", "test"), "images"), 4),
        os.sched_getaffinity(0),
    )
    one, two = (
        ours(
            scratch, "predict", "default.model", images, "-o", f"w{n}", "--workers", n, cores=cores
        )
        for n in (1, 2)
    )
    row("`predict`, 2,364 images: one worker, then two", f"{one:.1f} s", f"{two:.1f} s", one / two)


def bench_kmeans(scratch):
    import cv2
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    grid = [cv2.KeyPoint(x, y, 3, 0) for y in range(8, 208, 10) for x in range(8, 208, 8)]
    greys = (
        np.asarray(Image.open(path).convert("L")) for path in msrc_files(["train"], "images")[:200]
    )
    points = np.vstack([cv2.SIFT_create().compute(grey, grid)[1] for grey in greys])
    points = np.sqrt(points / (points.sum(1, keepdims=True) + 1e-6))
    functions = (
        lambda x: KMeans(300, random_state=0).fit(x).cluster_centers_ if len(x) > 999 else None,
        lambda x: segdask.vocabulary.kmeans(x, 300, seed=0),
    )
    (peer, own), results = interleaved(functions, [points[:999], points])
    inertias = [
        np.square(pairwise_distances_argmin_min(points, centres[1])[1]).sum() for centres in results
    ]
    excess = f"inertia {100 * (inertias[1] / inertias[0] - 1):+.2f}%"
    row(
        "K-means, 100,000 SIFT rows, k = 300",
        f"{2 * peer:.1f} s",
        f"{2 * own:.2f} s, {excess}",
        peer / own,
    )


def bench_start(scratch):
    trained(scratch)
    row("`segdask --help`", "", f"{min(run(*SEGDASK, '--help')[0] for _ in range(3)):.2f} s")
    one = ours(scratch, "predict", "default.model", msrc_files(["test"], "images")[0], "-o", "one")
    row("`predict`, one image", "", f"{one:.2f} s")
    shutil.rmtree(scratch / "segdask-work")
    first = run("env", f"NUMBA_CACHE_DIR={scratch}/kernels", *SEGDASK, "demo", cwd=scratch)[0]
    row("The first `demo`, compilation included", "", f"{first:.0f} s")
