"""Every feature through each interface, beside its peer or the bare cost of reading its input; and the extremes."""

import functools
import io
import os
import shutil
import sys
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image

from tests.benchmarks.bench_main import BASELINE, MSRC, msrc_files
from tests.benchmarks.harness import SEGDASK, gather, ours, row, run, watched
from tests.shared import DATA, ROOT
from tests.tools import answers, free_port, running, wait_until

PHOTOGRAPHS = sorted(DATA.glob("bsds/train/**/*.jpg"))[:100]
PROGRAMS = sys.executable, "-m", "tests.benchmarks.programs"
PEERS = {
    "decoding": (*PROGRAMS, "decode", "{}"),
    "scikit-image": (*PROGRAMS, "felzenszwalb", "{}", "peer-out"),
    "assembled": (*BASELINE, "predict", "peer.joblib", "{}", "peer-out"),
}
FEATURES = {  # the command, the same in Python, and the peer
    "ingest": ("ingest {} -o out.zarr", "ingest({!r}, 'out.zarr')", "decoding"),
    "export": ("export {} -o out -f webdataset", "export({!r}, 'out', 'webdataset')", "decoding"),
    "segment": ("segment {} -o out", "open({!r}).segment().write('out')", "scikit-image"),
    **{
        f"predict, {name}": (
            f"predict {name}.model {{}} -o out",
            f"predict('{name}.model', {{!r}}).write('out')",
            peer,
        )
        for name, peer in (
            ("default", "assembled"),
            ("pairs", "decoding"),
            ("orientogram", "decoding"),
        )
    },
}


def reading(paths):
    start = time.perf_counter()
    for path in paths:
        Image.open(path).convert("RGB")
    return time.perf_counter() - start


@functools.cache
def small_models(scratch):
    """Train each method on a few images: the time that it takes to predict does not depend on how many."""
    run(*BASELINE, "train", MSRC / "val", scratch / "peer.joblib")
    for name, method in (("default", "multiseg"), ("orientogram", "orientogram")):
        ours(scratch, "train", MSRC / "val", "-o", f"{name}.model", "--method", method)
    ours(scratch, "train", DATA / "caltech/cars/train", "-o", "pairs.model", "--method", "pairs")


@contextmanager
def cluster():
    """A scheduler and one worker, on the client's one core."""
    port, pinned = free_port(), ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
    with running(*pinned, *SEGDASK, "scheduler", "--port", port, "--dashboard-port", free_port()):
        wait_until(lambda: answers(port))
        with running(
            *pinned, *SEGDASK, "worker", address := f"tcp://127.0.0.1:{port}", "--workers", 1
        ):
            yield address


def each_way(scratch, address, command, call, source):
    """Return the seconds through the command, Python and the cluster."""
    own, seconds = [part.format(source) for part in command.split()], []
    python = sys.executable, "-c", f"import segdask; segdask.{call.format(str(source))}"
    for job in ([*SEGDASK, *own], python, [*SEGDASK, *own, "--scheduler", address]):
        for name in ("out", "out.zarr", "segdask-work"):
            shutil.rmtree(scratch / name, ignore_errors=True)
        seconds.append(run(*job, cwd=scratch)[0])
    return seconds


def compare(what, peer, seconds, own):
    row(
        what,
        f"{peer} {seconds:.1f} s",
        " / ".join(f"{one:.1f}" for one in own) + " s",
        seconds / own[0],
    )


def bench_interfaces(scratch):
    small_models(scratch)
    os.environ["PYTHONPATH"] = str(ROOT)
    sizes = gather(scratch / "1", PHOTOGRAPHS[:1]), gather(scratch / "100", PHOTOGRAPHS)
    with cluster() as address:
        for feature, (command, call, peer) in FEATURES.items():
            each_way(scratch, address, command, call, sizes[0])  # compiles, and warms the worker
            for images in sizes:
                seconds = run(*(str(part).format(images) for part in PEERS[peer]), cwd=scratch)[0]
                compare(
                    f"`{feature}`, {images.name}",
                    peer,
                    seconds,
                    each_way(scratch, address, command, call, images),
                )
        seconds = run(*BASELINE, "train", MSRC / "val", scratch / "peer.joblib")[0]
        own = each_way(
            scratch, address, "train {} -o t.model", "train({!r}).save('t.model')", MSRC / "val"
        )
        compare("`train`, 59", "assembled", seconds, own)
        ours(scratch, "predict", "default.model", MSRC / "test", "-o", "scored")
        own = each_way(
            scratch, address, "evaluate scored {}", "evaluate('scored', {!r})", MSRC / "test"
        )
        compare(
            "`evaluate`, 256", "decoding", run(*PROGRAMS, "decode", MSRC / "test/masks")[0], own
        )


def bench_sizes(scratch):
    small_models(scratch)
    for name, size, count in (("large", (4000, 3000), 40), ("small", (64, 48), 10_000)):
        (scratch / name).mkdir()
        for i in range(count):
            Image.open(PHOTOGRAPHS[i % 100]).resize(
                size, Image.Resampling.BICUBIC, (i // 100, 0, 321, 321)
            ).save(scratch / name / f"{i}.jpg", quality=90)
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        seconds, _, worker = watched(
            scratch, *SEGDASK, "predict", "default.model", name, "-o", f"{name}-out"
        )
        masks, start = sorted((scratch / f"{name}-out/masks").iterdir()), 0.0
        for mask in (Image.open(path).copy() for path in masks):
            start -= time.perf_counter()
            mask.save(io.BytesIO(), "PNG", compress_level=2)
            start += time.perf_counter()
        floor = reading(sorted((scratch / name).iterdir())) + start
        cells = (
            f"{1000 * floor / count:.2f} ms",
            f"{1000 * seconds / count:.2f} ms; {worker:.0f} MB",
        )
        row(
            f"`predict`, {count:,} JPEG files of {size[0]}×{size[1]}, beside decoding and writing masks",
            *cells,
            seconds / floor,
        )

    few = gather(scratch / "few", sorted((scratch / "small").iterdir())[:2000])
    peer = run(*BASELINE, "predict", scratch / "peer.joblib", few, scratch / "peer-few")[0]
    own = ours(scratch, "predict", "default.model", few, "-o", "few-out")
    row(
        "`predict`, 2,000 of those, beside the assembled job",
        f"{peer / 2:.1f} ms",
        f"{own / 2:.1f} ms",
        peer / own,
    )


def banded(mask):
    return np.uint8(mask + 21 * (np.arange(mask.shape[1]) * 7 // mask.shape[1]))


def bench_classes(scratch):
    """The classes of MSRC-21's val are merged into two, or each is split into seven bands, for 147 at most."""
    for count, relabel in ((2, lambda mask: mask % 2), (147, banded)):
        folder = gather(scratch / f"{count}/images", msrc_files(["val"], "images")).parent
        (folder / "masks").mkdir()
        for path in msrc_files(["val"], "masks"):
            mask = np.asarray(Image.open(path))
            Image.fromarray(np.where(mask == 255, mask, relabel(mask))).save(
                folder / "masks" / path.name
            )
        model, images = scratch / "c.joblib", folder / "images"
        for job, peer, own in (
            ("train", ("train", folder, model), ("train", folder, "-o", "c.model")),
            (
                "predict",
                ("predict", model, images, scratch / "c-peer"),
                ("predict", "c.model", images, "-o", "c-out"),
            ),
        ):
            compare(
                f"{count} classes: `{job}`, 59",
                "assembled",
                run(*BASELINE, *peer)[0],
                [ours(scratch, *own)],
            )
