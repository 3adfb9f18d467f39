"""The configs `deep` and `deep-accurate` beside a linear probe on the same network."""

import shutil
import sys

import numpy as np
from scipy import ndimage

from tests.benchmarks.bench_main import HORSES, MSRC, msrc_files, peer_on_msrc, trained
from tests.benchmarks.harness import accuracy, gather, ours, row, run, score
from tests.shared import SHARED
from tests.tools import read

PROBE, CONFIGS = (sys.executable, SHARED / "peers/linear_probe.py"), ("deep", "deep-accurate")


def bench_msrc(scratch):
    images, paths, peer_train, peer_predict, peer_scores = peer_on_msrc(
        scratch, PROBE, "probe.npz", "probe"
    )
    for config in CONFIGS:
        train = trained(scratch, config)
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


def bench_horses(scratch):
    def scores(out):
        return f"{accuracy(score(scratch, out, HORSES / 'test'))}; {near_boundaries(scratch / out):.1f}"

    run(*PROBE, "train", HORSES / "train", scratch / "horses.npz")
    run(*PROBE, "predict", scratch / "horses.npz", HORSES / "test/images", scratch / "probe-horses")
    for config in CONFIGS:
        ours(scratch, "train", HORSES / "train", "-o", "horses.model", "--config", config)
        ours(scratch, "predict", "horses.model", HORSES / "test/images", "-o", "horses")
        row(
            f"`{config}`: horses test; within 5 pixels of a boundary",
            scores("probe-horses"),
            scores("horses"),
        )


def bench_few(scratch):
    """Images are taken in a seeded order while they hold a class that is in fewer than five."""
    counts, masks = np.zeros(256, int), msrc_files(["train"], "masks")
    for i in np.random.default_rng(0).permutation(len(masks)):
        if (counts[present := np.setdiff1d(read(masks[i]), [255])] < 5).any():
            counts[present] += 1
            gather(scratch / "few/masks", [masks[i]])
            gather(scratch / "few/images", [MSRC / "train/images" / masks[i].name])
    shutil.copy(MSRC / "train/classes.txt", scratch / "few")
    run(*PROBE, "train", scratch / "few", scratch / "few.npz")
    run(*PROBE, "predict", scratch / "few.npz", MSRC / "test/images", scratch / "probe-few")
    ours(scratch, "train", "few", "-o", "few.model", "--config", "deep")
    ours(scratch, "predict", "few.model", MSRC / "test/images", "-o", "deep-few")
    row(
        "`deep`: five images a class",
        *(accuracy(score(scratch, out, MSRC / "test")) for out in ("probe-few", "deep-few")),
    )


def near_boundaries(out):
    right = []
    for path in (HORSES / "test/masks").iterdir():
        truth = read(path)
        inside = ndimage.maximum_filter(truth, 3) == ndimage.minimum_filter(truth, 3)
        right.append(
            (read(out / "masks" / path.name) == truth)[ndimage.distance_transform_edt(inside) < 5]
        )
    return 100 * np.concatenate(right).mean()
