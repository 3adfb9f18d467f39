"""The main job beside the same job assembled from OpenCV and scikit-learn."""

import functools
import sys
from typing import NamedTuple

import numpy as np
from PIL import Image

import segdask
from tests.benchmarks.harness import (
    ALL_CORES,
    SEGDASK,
    accuracy,
    empty_work_store,
    gather,
    interleaved,
    ours,
    row,
    row_of_seconds,
    run,
)
from tests.shared import DATA, SHARED
from tests.tools import calibration_error

MSRC = DATA / "msrc21"
HORSES = DATA / "horses"
BASELINE = (sys.executable, SHARED / "peers/assembled_pipeline.py")
CONFIGS = ("classic",)
TRAINING_SPLITS = ("train", "val")
N_TRAINING_IMAGES = 335  # in those splits of MSRC-21


def msrc_files(splits, kind):
    """Return the paths of the "images" or the "masks" of some of MSRC-21's splits."""
    return [path for split in splits for path in sorted((MSRC / split / kind).iterdir())]


def all_msrc_images():
    return msrc_files([*TRAINING_SPLITS, "test"], "images")


@functools.cache
def trained(scratch, config="classic"):
    """Train CONFIG.model on MSRC-21, after a demo has compiled the kernels. Return the seconds."""
    ours(scratch, "demo", "--config", config, "-o", f"demo-{config}")
    data = (MSRC / "train", MSRC / "val")
    return ours(scratch, "train", *data, "-o", f"{config}.model", "--config", config)


class PeerResults(NamedTuple):
    train_seconds: float
    predict_seconds: float  # for all of MSRC-21
    accuracy: str


def peer_on_msrc(scratch, peer, model, out):
    """Let a peer's program learn from MSRC-21's train and val, and label all its images."""
    for kind in ("images", "masks"):
        gather(scratch / "trainval" / kind, msrc_files(TRAINING_SPLITS, kind))
    images = gather(scratch / "all", all_msrc_images())
    train = run(*peer, "train", scratch / "trainval", scratch / model)
    predict = run(*peer, "predict", scratch / model, images, scratch / out)
    return PeerResults(train.seconds, predict.seconds, accuracy(scratch, out, MSRC / "test"))


def compare_on_msrc(scratch, config, peer):
    """Print a config's accuracy and times beside the results of `peer_on_msrc`."""
    train = trained(scratch, config)
    predict = ours(scratch, "predict", f"{config}.model", scratch / "all", "-o", config)
    n_images = len(all_msrc_images())
    row(f"`{config}`: MSRC-21 test", peer.accuracy, accuracy(scratch, config, MSRC / "test"))
    row_of_seconds(f"`{config}`: `train`, {N_TRAINING_IMAGES} images", peer.train_seconds, train)
    row(
        f"`{config}`: `predict`, {n_images} images",
        f"{1000 * peer.predict_seconds / n_images:.1f} ms an image",
        f"{1000 * predict / n_images:.1f} ms an image",
        peer.predict_seconds / predict,
    )


def train_again(scratch, config):
    """Print the time of a second training, which finds the first one's features in the store."""
    job = ("train", MSRC / "train", MSRC / "val", "-o", "again.model", "--config", config)
    first = ours(scratch, *job)
    again = ours(scratch, *job, "--set", "classifier.rate=1.5", fresh=False)
    what = f"`{config}`: `train` again, with another classifier setting"
    row(what, "", f"{again:.1f} s, {again / first:.0%}")


def bench_msrc(scratch, configs=CONFIGS):
    peer = peer_on_msrc(scratch, BASELINE, "peer.joblib", "peer")
    for config in configs:
        compare_on_msrc(scratch, config, peer)
        train_again(scratch, config)
        ours(scratch, "predict", f"{config}.model", MSRC / "test", "-o", config, "--confidence")
        error = calibration_error(scratch / config, MSRC / "test")
        row(f"`{config}`: expected calibration error", "", f"{error:.3f}")


def bench_horses(scratch, configs=CONFIGS):
    peer_model = scratch / "horses.joblib"
    run(*BASELINE, "train", HORSES / "train", peer_model)
    run(*BASELINE, "predict", peer_model, HORSES / "test/images", scratch / "peer-horses")
    peer = accuracy(scratch, "peer-horses", HORSES / "test")
    for config in configs:
        ours(scratch, "train", HORSES / "train", "-o", "horses.model", "--config", config)
        ours(scratch, "predict", "horses.model", HORSES / "test/images", "-o", "horses")
        row(f"`{config}`: horses test", peer, accuracy(scratch, "horses", HORSES / "test"))


def bench_workers(scratch):
    trained(scratch)
    images = gather(scratch / "many", all_msrc_images(), 4)
    job = ("predict", "classic.model", images, "-o", "many-out")
    one = ours(scratch, *job, "--workers", 1, cores=ALL_CORES)
    two = ours(scratch, *job, "--workers", 2, cores=ALL_CORES)
    row_of_seconds("`predict`, 2,364 images: one worker, then two", one, two)


def root_sift(paths):
    """Return 500 RootSIFT descriptors of each image, on a grid."""
    import cv2

    grid = [cv2.KeyPoint(x, y, 3, 0) for y in range(8, 208, 10) for x in range(8, 208, 8)]
    tables = []
    for path in paths:
        grey = np.asarray(Image.open(path).convert("L"))
        _, descriptors = cv2.SIFT_create().compute(grey, grid)
        tables.append(descriptors)
    points = np.vstack(tables)
    return np.sqrt(points / (points.sum(1, keepdims=True) + 1e-6))


def bench_kmeans(scratch, n_images=200, k=300):
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    points = root_sift(msrc_files(["train"], "images")[:n_images])

    def peer_kmeans(points):
        return KMeans(k, random_state=0).fit(points).cluster_centers_

    def own_kmeans(points):
        return segdask.vocabulary.kmeans(points, k, seed=0)

    def inertia(centres):
        _, distances = pairwise_distances_argmin_min(points, centres)
        return np.square(distances).sum()

    seconds, results = interleaved([peer_kmeans, own_kmeans], [points], warm_up=points[:999])
    peer, own = seconds
    [peer_centres], [own_centres] = results
    excess = inertia(own_centres) / inertia(peer_centres) - 1
    what = f"K-means, {len(points):,} SIFT rows, k = {k}"
    row(what, f"{peer:.1f} s", f"{own:.2f} s, inertia {excess:+.2%}", peer / own)


def bench_start(scratch):
    trained(scratch)
    help_seconds = min(run(*SEGDASK, "--help").seconds for _ in range(3))
    row("`segdask --help`", "", f"{help_seconds:.2f} s")
    image = msrc_files(["test"], "images")[0]
    one_image = ours(scratch, "predict", "classic.model", image, "-o", "one")
    row("`predict`, one image", "", f"{one_image:.2f} s")
    empty_work_store(scratch)
    first = run("env", f"NUMBA_CACHE_DIR={scratch}/kernels", *SEGDASK, "demo", cwd=scratch)
    row("The first `demo`, compilation included", "", f"{first.seconds:.0f} s")
