"""Every feature through each interface, beside the bare cost of reading its input; and the extremes of size."""

import io
import os
import shutil
import sys
import time

import numpy as np
from PIL import Image

from tests.benchmarks.bench_main import MSRC, msrc_files, trained
from tests.benchmarks.harness import SEGDASK, gather, ours, row, run, watched
from tests.shared import DATA
from tests.tools import answers, free_port, running, wait_until

PHOTOGRAPHS = sorted(DATA.glob("bsds/train/**/*.jpg"))[:100]
FEATURES = {
    "ingest": (("ingest", "{}", "-o", "out.zarr"), "segdask.ingest({!r}, 'out.zarr')"),
    "export": (("export", "{}", "-o", "out", "-f", "webdataset"), "segdask.export({!r}, 'out', 'webdataset')"),
    "segment": (("segment", "{}", "-o", "out"), "segdask.open({!r}).segment().write('out')"),
    **{
        f"predict, {name}": (
            ("predict", f"{name}.model", "{}", "-o", "out"),
            f"segdask.predict('{name}.model', {{!r}}).write('out')",
        )
        for name in ("default", "fast", "pairs", "orientogram")
    },
}


def reading(paths):
    start = time.perf_counter()
    for path in paths:
        Image.open(path).convert("RGB")
    return time.perf_counter() - start


def bench_interfaces(scratch):
    """The cluster is a scheduler and one worker, already running, on the client's one core."""
    for config in ("default", "fast"):
        trained(scratch, config)
    ours(scratch, "train", DATA / "caltech/cars/train", "-o", "pairs.model", "--method", "pairs")
    ours(scratch, "train", MSRC / "val", "-o", "orientogram.model", "--method", "orientogram")
    sizes = {"one": gather(scratch / "one", PHOTOGRAPHS[:1]), "100": gather(scratch / "hundred", PHOTOGRAPHS)}
    port, pinned = free_port(), ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
    address = f"tcp://127.0.0.1:{port}"
    with running(*pinned, *SEGDASK, "scheduler", "--port", port, "--dashboard-port", free_port()):
        wait_until(lambda: answers(port))
        with running(*pinned, *SEGDASK, "worker", address, "--workers", 1):
            for feature, (command, call) in FEATURES.items():
                cells = []
                for images in sizes.values():
                    own, code = [part.format(images) for part in command], f"import segdask; {call.format(str(images))}"
                    for job in (
                        [*SEGDASK, *own],
                        [sys.executable, "-c", code],
                        [*SEGDASK, *own, "--scheduler", address],
                    ):
                        for name in ("out", "out.zarr", "segdask-work"):
                            shutil.rmtree(scratch / name, ignore_errors=True)
                        cells.append(f"{run(*job, cwd=scratch)[0]:.1f}")
                row(
                    f"`{feature}`: seconds for one image, then 100",
                    f"{reading(PHOTOGRAPHS):.2f}",
                    f"{' / '.join(cells[:3])}; {' / '.join(cells[3:])}",
                )


def bench_sizes(scratch):
    trained(scratch)
    for name, size, count in (("large", (4000, 3000), 40), ("small", (64, 48), 10_000)):
        (scratch / name).mkdir()
        for i in range(count):
            Image.open(PHOTOGRAPHS[i % 100]).resize(size, Image.Resampling.BICUBIC, (i // 100, 0, 321, 321)).save(
                scratch / name / f"{i}.jpg", quality=90
            )
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        seconds, _, worker = watched(scratch, *SEGDASK, "predict", "default.model", name, "-o", f"{name}-out")
        masks, start = sorted((scratch / f"{name}-out/masks").iterdir()), 0.0
        for mask in (Image.open(path).copy() for path in masks):
            start -= time.perf_counter()
            mask.save(io.BytesIO(), "PNG", compress_level=2)
            start += time.perf_counter()
        floor = reading(sorted((scratch / name).iterdir())) + start
        cells = (f"{1000 * floor / count:.2f} ms", f"{1000 * seconds / count:.2f} ms; {worker:.0f} MB")
        row(
            f"`predict`, {count:,} JPEG files of {size[0]}×{size[1]}, beside decoding and writing masks",
            *cells,
            seconds / floor,
        )


def bench_classes(scratch):
    """MSRC-21's classes are merged into two, or each is split by image into seven, for 147."""
    for count, relabel in ((2, lambda mask, i: mask % 2), (147, lambda mask, i: mask + 21 * (i % 7))):
        folder = gather(scratch / f"{count}/images", msrc_files(["train"], "images")).parent
        (folder / "masks").mkdir()
        for i, path in enumerate(msrc_files(["train"], "masks")):
            mask = np.asarray(Image.open(path))
            Image.fromarray(np.where(mask == 255, mask, relabel(mask, i))).save(folder / "masks" / path.name)
        train = ours(scratch, "train", folder, "-o", "c.model")
        predict = ours(scratch, "predict", "c.model", MSRC / "test/images", "-o", "classes") / 256
        row(f"{count} classes: `train`, then `predict`", "", f"{train:.1f} s; {1000 * predict:.1f} ms")
