"""Every feature through each interface, beside its peer or the cost of decoding; and extremes."""

import functools
import io
import shutil
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.benchmarks.bench_main import BASELINE, MSRC, msrc_files
from tests.benchmarks.harness import (
    ONE_CORE,
    PROGRAMS,
    SEGDASK,
    VOID,
    gather,
    ours,
    row,
    run,
    watched,
)
from tests.shared import DATA
from tests.tools import answers, free_port, read, running, wait_until

PHOTOGRAPHS = sorted(DATA.glob("bsds/train/**/*.jpg"))[:100]

# In all of these, the braces stand for the source.
PEERS = {
    "decoding": (*PROGRAMS, "decode", "{}"),
    "scikit-image": (*PROGRAMS, "felzenszwalb", "{}", "peer-out"),
    "assembled": (*BASELINE, "predict", "peer.joblib", "{}", "peer-out"),
}


class Feature(NamedTuple):
    command: str
    call: str  # the same in Python
    peer: str


def predicting(model, peer):
    command = f"predict {model} {{}} -o out"
    return Feature(command, f"predict('{model}', {{!r}}).write('out')", peer)


FEATURES = {
    "ingest": Feature("ingest {} -o out.zarr", "ingest({!r}, 'out.zarr')", "decoding"),
    "export": Feature(
        "export {} -o out -f webdataset", "export({!r}, 'out', 'webdataset')", "decoding"
    ),
    "segment": Feature("segment {} -o out", "open({!r}).segment().write('out')", "scikit-image"),
    "predict, default": predicting("small-multiseg.model", "assembled"),
    "predict, pairs": predicting("small-pairs.model", "decoding"),
    "predict, orientogram": predicting("small-orientogram.model", "decoding"),
}
TRAIN = Feature("train {} -o t.model", "train({!r}).save('t.model')", "assembled")
EVALUATE = Feature("evaluate scored {}", "evaluate('scored', {!r})", "decoding")
PREDICT = ("predict", "small-multiseg.model")


@functools.cache
def small_models(scratch):
    """Train each method on a few images. Its time to predict does not depend on how many."""
    run(*BASELINE, "train", MSRC / "val", scratch / "peer.joblib")
    datasets = {
        "multiseg": MSRC / "val",
        "orientogram": MSRC / "val",
        "pairs": DATA / "caltech/cars/train",
    }
    for method, data in datasets.items():
        ours(scratch, "train", data, "-o", f"small-{method}.model", "--method", method)


@contextmanager
def cluster():
    """Give the address of a scheduler with one worker, both on the client's one core."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    pinned = ("taskset", "--cpu-list", *ONE_CORE, *SEGDASK)
    with running(*pinned, "scheduler", "--port", port, "--dashboard-port", free_port()):
        wait_until(lambda: answers(port))
        with running(*pinned, "worker", address, "--workers", 1):
            yield address


def each_way(scratch, address, feature, source):
    """Return the seconds through the command, through Python, and on the cluster."""
    command = [*SEGDASK, *(word.format(source) for word in feature.command.split())]
    python = [sys.executable, "-c", f"import segdask; segdask.{feature.call.format(str(source))}"]
    on_cluster = [*command, "--scheduler", address]
    seconds = []
    for job in (command, python, on_cluster):
        for name in ("out", "out.zarr", "segdask-work"):
            shutil.rmtree(scratch / name, ignore_errors=True)
        seconds.append(run(*job, cwd=scratch).seconds)
    return seconds


def compare(what, peer, peer_seconds, own_seconds):
    """Print a peer's time beside ours in each way. The ratio is for the first way."""
    own = " / ".join(f"{seconds:.1f}" for seconds in own_seconds)
    row(what, f"{peer} {peer_seconds:.1f} s", f"{own} s", peer_seconds / own_seconds[0])


def bench_interfaces(scratch):
    small_models(scratch)
    one = gather(scratch / "1", PHOTOGRAPHS[:1])
    hundred = gather(scratch / "100", PHOTOGRAPHS)
    with cluster() as address:
        for name, feature in FEATURES.items():
            each_way(scratch, address, feature, one)  # to compile, and to warm the worker
            for images in (one, hundred):
                peer_command = [str(word).format(images) for word in PEERS[feature.peer]]
                peer = run(*peer_command, cwd=scratch).seconds
                own = each_way(scratch, address, feature, images)
                compare(f"`{name}`, {images.name}", feature.peer, peer, own)

        peer = run(*BASELINE, "train", MSRC / "val", scratch / "peer.joblib").seconds
        compare("`train`, 59", TRAIN.peer, peer, each_way(scratch, address, TRAIN, MSRC / "val"))

        ours(scratch, *PREDICT, MSRC / "test", "-o", "scored")
        own = each_way(scratch, address, EVALUATE, MSRC / "test")
        peer = run(*PROGRAMS, "decode", MSRC / "test/masks").seconds
        compare("`evaluate`, 256", EVALUATE.peer, peer, own)


def write_resized(folder, size, count):
    """Write JPEG files of one size. Each round of the photographs crops one more column away."""
    folder.mkdir()
    for number in range(count):
        left, photograph = divmod(number, len(PHOTOGRAPHS))
        crop = (left, 0, 321, 321)
        image = Image.open(PHOTOGRAPHS[photograph]).resize(size, Image.Resampling.BICUBIC, crop)
        image.save(folder / f"{number}.jpg", quality=90)
    return folder


def seconds_to_decode(folder):
    paths = sorted(folder.iterdir())
    start = time.perf_counter()
    for path in paths:
        Image.open(path).convert("RGB")
    return time.perf_counter() - start


def seconds_to_encode(folder):
    seconds = 0.0
    for path in sorted(folder.iterdir()):
        mask = Image.open(path).copy()
        start = time.perf_counter()
        mask.save(io.BytesIO(), "PNG", compress_level=2)
        seconds += time.perf_counter() - start
    return seconds


def compare_with_floor(scratch, name, size, count):
    """Print the time of `predict` beside that of only decoding the images and encoding masks."""
    images = write_resized(scratch / name, size, count)
    out = scratch / f"{name}-out"
    usage = watched(scratch, *SEGDASK, *PREDICT, images, "-o", out)
    floor = seconds_to_decode(images) + seconds_to_encode(out / "masks")
    width, height = size
    row(
        f"`predict`, {count:,} JPEG files of {width}×{height}, beside decoding and writing masks",
        f"{1000 * floor / count:.2f} ms",
        f"{1000 * usage.seconds / count:.2f} ms; {usage.worker_megabytes:.0f} MB",
        usage.seconds / floor,
    )


def bench_sizes(scratch):
    small_models(scratch)
    compare_with_floor(scratch, "large", (4000, 3000), 40)
    compare_with_floor(scratch, "small", (64, 48), 10_000)

    count = 2000
    few = gather(scratch / "few", sorted((scratch / "small").iterdir())[:count])
    peer = run(*BASELINE, "predict", scratch / "peer.joblib", few, scratch / "peer-few").seconds
    own = ours(scratch, *PREDICT, few, "-o", "few-out")
    what = f"`predict`, {count:,} of those, beside the assembled job"
    row(what, f"{1000 * peer / count:.1f} ms", f"{1000 * own / count:.1f} ms", peer / own)


def merged_into_two(mask):
    return mask % 2


def split_into_bands(mask):
    """Give each of the 21 classes a class of its own in each of seven upright bands."""
    width = mask.shape[1]
    band = np.arange(width) * 7 // width
    return np.uint8(mask + 21 * band)


def write_relabelled(folder, relabel):
    """Write MSRC-21's val with other classes."""
    gather(folder / "images", msrc_files(["val"], "images"))
    (folder / "masks").mkdir()
    for path in msrc_files(["val"], "masks"):
        mask = read(path)
        relabelled = np.where(mask == VOID, mask, relabel(mask))
        Image.fromarray(relabelled).save(folder / "masks" / path.name)
    return folder


def bench_classes(scratch):
    peer_model = scratch / "c.joblib"
    for count, relabel in ((2, merged_into_two), (147, split_into_bands)):
        data = write_relabelled(scratch / f"{count}-classes", relabel)
        peer = run(*BASELINE, "train", data, peer_model).seconds
        own = ours(scratch, "train", data, "-o", "c.model")
        compare(f"{count} classes: `train`, 59", "assembled", peer, [own])
        peer = run(*BASELINE, "predict", peer_model, data / "images", scratch / "c-peer").seconds
        own = ours(scratch, "predict", "c.model", data / "images", "-o", "c-out")
        compare(f"{count} classes: `predict`, 59", "assembled", peer, [own])
