"""The configs `deep` and `deep-accurate` beside a linear probe on the same network."""

import shutil
import sys

import numpy as np
from scipy import ndimage

from tests.benchmarks.bench_main import HORSES, MSRC, compare_on_msrc, msrc_files, peer_on_msrc
from tests.benchmarks.harness import VOID, accuracy, gather, ours, row, run
from tests.shared import SHARED
from tests.tools import read

PROBE = (sys.executable, SHARED / "peers/linear_probe.py")
CONFIGS = ("deep", "deep-accurate")


def bench_msrc(scratch):
    peer = peer_on_msrc(scratch, PROBE, "probe.npz", "probe")
    for config in CONFIGS:
        compare_on_msrc(scratch, config, peer)


def accuracy_near_boundaries(out):
    """Return the percentage of right pixels, of those within 5 of a horse's true boundary."""
    right = []
    for path in (HORSES / "test/masks").iterdir():
        truth = read(path)
        is_interior = ndimage.maximum_filter(truth, 3) == ndimage.minimum_filter(truth, 3)
        is_near = ndimage.distance_transform_edt(is_interior) < 5
        is_right = read(out / "masks" / path.name) == truth
        right.append(is_right[is_near])
    return 100 * np.concatenate(right).mean()


def bench_horses(scratch):
    def scores(out):
        overall = accuracy(scratch, out, HORSES / "test")
        return f"{overall}; {accuracy_near_boundaries(scratch / out):.1f}"

    run(*PROBE, "train", HORSES / "train", scratch / "horses.npz")
    run(*PROBE, "predict", scratch / "horses.npz", HORSES / "test/images", scratch / "probe-horses")
    peer = scores("probe-horses")
    for config in CONFIGS:
        ours(scratch, "train", HORSES / "train", "-o", "horses.model", "--config", config)
        ours(scratch, "predict", "horses.model", HORSES / "test/images", "-o", "horses")
        row(f"`{config}`: horses test; within 5 pixels of a boundary", peer, scores("horses"))


def write_five_a_class(folder):
    """Take images in a seeded order, each if it holds a class that is in fewer than five so far."""
    masks = msrc_files(["train"], "masks")
    n_images = np.zeros(256, int)  # of each class
    for i in np.random.default_rng(0).permutation(len(masks)):
        present = np.setdiff1d(read(masks[i]), [VOID])
        if (n_images[present] < 5).any():
            n_images[present] += 1
            gather(folder / "masks", [masks[i]])
            gather(folder / "images", [MSRC / "train/images" / masks[i].name])
    shutil.copy(MSRC / "train/classes.txt", folder)
    return folder


def bench_few(scratch):
    few = write_five_a_class(scratch / "five-a-class")
    run(*PROBE, "train", few, scratch / "few.npz")
    run(*PROBE, "predict", scratch / "few.npz", MSRC / "test/images", scratch / "probe-few")
    ours(scratch, "train", few, "-o", "few.model", "--config", "deep")
    ours(scratch, "predict", "few.model", MSRC / "test/images", "-o", "deep-few")
    peer = accuracy(scratch, "probe-few", MSRC / "test")
    row("`deep`: five images a class", peer, accuracy(scratch, "deep-few", MSRC / "test"))
