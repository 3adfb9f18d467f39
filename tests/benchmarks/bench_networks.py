"""The configs that have a network, beside a linear probe on DINOv2."""

import shutil
import sys

import numpy as np
from scipy import ndimage

from tests.benchmarks.bench_main import HORSES, MSRC, msrc_files
from tests.benchmarks.harness import VOID, accuracy, gather, ours, row, row_of_seconds, run, score
from tests.shared import DATA, SHARED
from tests.tools import read

PROBE = (sys.executable, SHARED / "peers/linear_probe.py")
CONFIGS = ("fast", "default", "accurate", "deep", "deep-accurate")
VOC = DATA / "voc"


def beside_the_probe(scratch, data, splits, configs):
    """Train on some splits, time the labelling of those and of test, and score test."""
    name = data.name
    training = scratch / f"{name}-training"
    for kind in ("images", "masks"):
        gather(training / kind, [path for one in splits for path in (data / one / kind).iterdir()])
    shutil.copy(data / "train/classes.txt", training)
    n_training = len(list((training / "images").iterdir()))
    paths = [*(training / "images").iterdir(), *(data / "test/images").iterdir()]
    images = gather(scratch / f"{name}-images", paths)

    peer_train = run(*PROBE, "train", training, scratch / "probe.npz").seconds
    out = f"{name}-probe"
    peer_predict = run(*PROBE, "predict", scratch / "probe.npz", images, scratch / out).seconds
    peer_accuracy = accuracy(scratch, out, data / "test")
    for config in configs:
        what = f"`{config}`: {name}"
        ours(scratch, "demo", "--config", config, "-o", f"demo-{config}")  # compiles the kernels
        train = ours(scratch, "train", training, "-o", "m.model", "--config", config)
        stored = sum(path.stat().st_size for path in (scratch / "segdask-work").rglob("*"))
        predict = ours(scratch, "predict", "m.model", images, "-o", "out")
        row(f"{what}, test", peer_accuracy, accuracy(scratch, "out", data / "test"))
        row_of_seconds(f"{what}, `train`, {n_training} images", peer_train, train)
        row(f"{what}, work store", "", f"{stored / n_training / 1e6:.2f} MB an image")
        row_of_seconds(f"{what}, `predict`, {len(paths)} images", peer_predict, predict)


def bench_msrc(scratch, configs=CONFIGS):
    beside_the_probe(scratch, MSRC, ("train", "val"), configs)


def bench_voc(scratch, configs=CONFIGS):
    beside_the_probe(scratch, VOC, ("train",), configs)


def mean_iou(scratch, data, *options):
    ours(scratch, "train", data / "train", "-o", "m.model", *options)
    ours(scratch, "predict", "m.model", data / "test", "-o", "out")
    return f"{score(scratch, 'out', data / 'test')['mean_iou']:.1f}"


def bench_unlabelled(scratch):
    taught = mean_iou(scratch, VOC, "--unlabelled", VOC / "pool/images")
    row("`default`: voc, with its pool as unlabelled images", "", taught)


def bench_other_sets(scratch):
    for name in ("horses", "cracks", "nuclei", "weeds"):
        for config in ("classic", *CONFIGS):
            row(f"`{config}`: {name}", "", mean_iou(scratch, DATA / name, "--config", config))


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
