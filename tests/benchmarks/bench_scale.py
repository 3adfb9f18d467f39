"""The dataflow at size. All of these together take about half an hour."""

import functools
import os
import shutil
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
from PIL import Image, ImageOps
from segdask.dataflow.task import Job

import segdask
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.recognition.windows import Span, label_tile
from tests.benchmarks.bench_main import MSRC, msrc_files, trained
from tests.benchmarks.harness import ALL_CORES, SEGDASK, gather, ours, row, run, watched
from tests.shared import DATA, ROOT
from tests.tools import answers, encode, free_port, running, wait_until

PROGRAM = sys.executable, ROOT / "tests/benchmarks/programs.py"
WORKERS = "--workers", len(ALL_CORES)


@functools.cache
def thumbnails(scratch, count, side):
    """Return a folder of JPEG crops of real photographs, ten thousand to a subfolder, no two the same bytes."""
    photos = [
        Image.open(path).convert("RGB")
        for path in sorted((DATA / "corel5k/images").iterdir())[:1000]
    ]
    crops = [
        encode(photo.crop((0, 0, 128, 128)).resize((side, side)), "JPEG", quality=85)
        for photo in photos
    ]
    for number in range(count):
        folder = scratch / f"thumbnails-{count}-{side}/{number // 10_000:03}"
        if number % 10_000 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number:07}.jpg").write_bytes(crops[number % 1000] + b"%d" % number)
    return folder.parent


def compare_sizes(what, small, large):
    """Each is a number of images, then what `watched` returned for them."""
    cells = (
        f"{n:,}: {1000 * s / n:.2f} ms an image, {own:.0f} and {worker:.0f} MB"
        for n, s, own, worker in (small, large)
    )
    growth = large[1] / large[0] / (small[1] / small[0]), large[2] / small[2], large[3] / small[3]
    print(
        f"| {what} | {' | '.join(cells)} | time {growth[0]:.2f}, memory {growth[1]:.2f} and {growth[2]:.2f} |",
        flush=True,
    )


def bench_million(scratch):
    ingested, mapped = [], []
    for count in (100_000, 1_000_000):
        job = "ingest", thumbnails(scratch, count, 32), "-o", f"{count}.zarr", *WORKERS
        os.sync()  # or the store's writes would queue behind those of the files just made
        ingested.append((count, *watched(scratch, *SEGDASK, *job, cores=ALL_CORES)))
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        mapped.append(
            (
                count,
                *watched(scratch, *PROGRAM, "mapped", f"{count}.zarr", WORKERS[1], cores=ALL_CORES),
            )
        )
    compare_sizes("`ingest`", *ingested)
    compare_sizes("`map`", *mapped)
    row(
        "Files in the million-image store",
        "",
        f"{sum(len(names) for *_, names in os.walk(scratch / '1000000.zarr')):,}",
    )


def bench_predict(scratch):
    trained(scratch)
    predicted = []
    for count in (10_000, 100_000):
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        job = (
            "predict",
            "default.model",
            thumbnails(scratch, count, 32),
            "-o",
            f"masks-{count}.zarr",
            *WORKERS,
        )
        predicted.append((count, *watched(scratch, *SEGDASK, *job, cores=ALL_CORES)))
    compare_sizes("`predict`", *predicted)


def bench_train(scratch):
    trained(scratch)
    results = []
    for copies in (1, 10):
        for kind in ("images", "masks"):
            gather(scratch / f"train{copies}" / kind, msrc_files(("train", "val"), kind), copies)
        shutil.copyfile(MSRC / "train/classes.txt", scratch / f"train{copies}/classes.txt")
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        results.append(
            (
                335 * copies,
                *watched(scratch, *SEGDASK, "train", f"train{copies}", "-o", "copies.model"),
            )
        )
    compare_sizes("`train`, one core", *results)


def bench_ingest(scratch):
    """img2dataset needs older libraries than ours, so $IMG2DATASET names it in an environment of its own."""
    folder = gather(scratch / "photos", sorted(DATA.glob("bsds/*/images/*.jpg")), 70)
    (scratch / "urls.txt").write_text(
        "".join(f"file://{path}\n" for path in sorted(folder.iterdir()))
    )
    options = (
        "--resize_mode=no",
        "--skip_reencode=True",
        "--output_format=webdataset",
        "--number_sample_per_shard=2625",
    )
    peer = run(
        *(
            "env",
            "NO_ALBUMENTATIONS_UPDATE=1",
            "WANDB_MODE=disabled",
            os.environ.get("IMG2DATASET", "img2dataset"),
        ),
        *(
            "--url_list=urls.txt",
            "--output_folder=tars",
            f"--processes_count={len(ALL_CORES)}",
            "--thread_count=4",
            *options,
        ),
        cores=ALL_CORES,
        cwd=scratch,
    )[0]
    own = ours(scratch, "ingest", folder, "-o", "photos.zarr", cores=ALL_CORES)
    assert (
        len(segdask.open(scratch / "tars")) == len(segdask.open(scratch / "photos.zarr")) == 21_000
    )
    row(
        "`ingest`, 21,000 JPEG files, beside img2dataset",
        f"{peer:.1f} s",
        f"{own:.1f} s",
        peer / own,
    )


def bench_map(scratch):
    for side in (32, 128):
        compare_maps(scratch, side)


def compare_maps(scratch, side):
    folder = thumbnails(scratch, 100_000, side)
    for path in folder.glob(
        "*/*"
    ):  # so that the first to run does not read the disk for the others
        path.read_bytes()
    shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
    (own, total), *peers = (
        run(*PROGRAM, name, folder, cores=ALL_CORES, cwd=scratch)
        for name in ("mapped", "bag", "pool")
    )
    for name, (peer, peer_total) in zip(
        ("a Dask bag", "`multiprocessing.Pool`"), peers, strict=True
    ):
        assert np.isclose(float(total), float(peer_total))
        row(
            f"`map`, 100,000 JPEG files of {side}×{side}, beside {name}",
            f"{peer:.1f} s",
            f"{own:.1f} s",
            peer / own,
        )


def bench_overhead(scratch):
    trained(scratch)
    images = gather(scratch / "twice", msrc_files(("train", "val", "test"), "images"), 2)
    bare = run(*PROGRAM, "bare_predict", "default.model", images, "bare", cwd=scratch)[0]
    own = ours(scratch, "predict", "default.model", images, "-o", "flow")
    row(
        "`predict`, 1,182 images, beside a bare loop",
        f"{bare:.1f} s",
        f"{own:.1f} s, {100 * (own / bare - 1):+.1f}%",
    )


def bench_growth(scratch):
    trained(scratch)
    images = gather(scratch / "growing", msrc_files(("train", "val", "test"), "images"), 21)
    held_back = {path: path.read_bytes() for path in sorted(images.iterdir())[50::100]}
    for path in held_back:
        path.unlink()
    first = ours(scratch, "predict", "default.model", images, "-o", "grown")
    for path, data in held_back.items():
        path.write_bytes(data)
    again = ours(scratch, "predict", "default.model", images, "-o", "grown", fresh=False)
    row(
        "`predict`, 12,287 images, then with 1% more among them",
        f"{first:.0f} s",
        f"{again:.1f} s, {100 * again / first:.1f}%",
    )


def bench_huge(scratch, side=30_000):
    import tifffile

    trained(scratch)
    photos = [
        np.asarray(Image.open(path).convert("RGB").resize((256, 256)))
        for path in msrc_files(["test"], "images")
    ]
    tiles = (photos[i % 251] for i in range((-(-side // 256)) ** 2))
    tifffile.imwrite(
        scratch / "huge.tif",
        tiles,
        shape=(side, side, 3),
        dtype="u1",
        tile=(256, 256),
        compression="jpeg",
    )
    seconds, own, worker = watched(
        scratch, *SEGDASK, "predict", "default.model", "huge.tif", "-o", "huge", cores=ALL_CORES
    )
    row(
        f"`predict`, one TIFF of {side:,}×{side:,}",
        "",
        f"{seconds:.0f} s, {own:.0f} and {worker:.0f} MB",
    )


def bench_windows(scratch):
    """Windows see less of an image than one pass does, so on photographs the two differ."""
    trained(scratch)
    model, agreement = segdask.load(scratch / "default.model"), []
    for path in msrc_files(["val"], "images"):
        image = np.asarray(ImageOps.scale(Image.open(path).convert("RGB"), 1.5))
        spans = (
            Span.of(0, n, n, window)
            for n, window in zip(image.shape, model.recogniser.frame, strict=False)
        )
        labels = label_tile(image, *spans, lambda window: model.predict(window.pixels))
        agreement.append((labels == model.predict(image).labels).mean())
    row(
        "Windows against one pass, on photographs enlarged by half",
        "",
        f"{100 * np.mean(agreement):.1f}% of pixels agree",
    )


def nap(entries, parts):
    time.sleep(0.2)
    return (Record(entry.name, {}, {}) for entry in entries)


def bench_scheduler(scratch, n_workers=64, n_tasks=3000):
    """Our own tasks, of 512 names each, which sleep. The workers share one process, the scheduler has its own."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    options = '{"nthreads": 1, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}'
    spec = ", ".join(
        f'"{i}": {{"cls": "distributed.Worker", "opts": {options}}}' for i in range(n_workers)
    )
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            running(*SEGDASK, "scheduler", "--port", port, "--dashboard-port", 0)
        )
        wait_until(lambda: answers(port))
        stack.enter_context(
            running(
                sys.executable,
                "-m",
                "distributed.cli.dask_spec",
                address,
                "--spec",
                f"{{{spec}}}",
                cwd=ROOT,
            )
        )
        session = stack.enter_context(segdask.Session(scheduler=address))
        session.prepare(1)
        wait_until(lambda: session.executor.slots() >= n_workers)
        start = time.process_time()
        names = (f"{i // 10_000:05}/{i:09}" for i in range(512 * n_tasks))
        dataset = Dataset("", nap).add(
            Entry(name, 0, f"s3://bucket/images/{name}.jpg", None) for name in names
        )
        listing = time.process_time() - start

        processes = psutil.Process(scheduler.pid), psutil.Process()
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(5)
        idle = (sum(processes[0].cpu_times()[:2]) - before[0]) / 5
        before = [sum(process.cpu_times()[:2]) for process in processes]
        done = list(
            session.run(
                Job("nap", ()).over(dataset), "nap", None, segdask.dataflow.summary.Summary()
            )
        )
        busy = [
            1000 * (sum(p.cpu_times()[:2]) - b) / len(done)
            for p, b in zip(processes, before, strict=True)
        ]
    costs = f"scheduler {busy[0]:.1f} ms a task, {100 * idle:.0f}% of a core idle; client {busy[1]:.1f} ms a task"
    row(
        f"Load of {n_workers} sleeping workers",
        "",
        f"{costs}, {1e6 * listing / len(dataset):.0f} µs an image to list",
    )
