"""The dataflow at size. All of these together take about half an hour."""

import functools
import json
import math
import os
import shutil
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
from PIL import Image, ImageOps

import segdask
from segdask.dataflow.job import Job
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.recognition.windows import Span, label_tile
from tests.benchmarks.bench_main import (
    MSRC,
    N_TRAINING_IMAGES,
    TRAINING_SPLITS,
    all_msrc_images,
    msrc_files,
    trained,
)
from tests.benchmarks.harness import (
    ALL_CORES,
    PROGRAMS,
    SEGDASK,
    empty_work_store,
    gather,
    ours,
    row,
    row_of_seconds,
    run,
    watched,
)
from tests.shared import DATA, ROOT
from tests.tools import answers, encode, free_port, running, wait_until

N_WORKERS = len(ALL_CORES)
FILES_PER_FOLDER = 10_000  # chosen by hand


@functools.cache
def thumbnails(scratch, count, side):
    """Return a folder of JPEG crops of real photographs. No two files have the same bytes."""
    crops = []
    for path in sorted((DATA / "corel5k/images").iterdir())[:1000]:
        crop = Image.open(path).convert("RGB").crop((0, 0, 128, 128))
        crops.append(encode(crop.resize((side, side)), "JPEG", quality=85))
    root = scratch / f"thumbnails-{count}-{side}"
    for number in range(count):
        folder = root / f"{number // FILES_PER_FOLDER:03}"
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"{number:07}.jpg").write_bytes(crops[number % len(crops)] + b"%d" % number)
    return root


def on_all_cores(scratch, *arguments):
    """Return the usage of a segdask command that has a worker for each core."""
    return watched(scratch, *SEGDASK, *arguments, "--workers", N_WORKERS, cores=ALL_CORES)


def compare_sizes(what, usages):
    """Print how time an image and memory grow. `usages` has two numbers of images as its keys."""
    (n_small, small), (n_large, large) = usages.items()
    small_milliseconds = 1000 * small.seconds / n_small
    large_milliseconds = 1000 * large.seconds / n_large
    time_growth = large_milliseconds / small_milliseconds
    client_growth = large.client_megabytes / small.client_megabytes
    worker_growth = large.worker_megabytes / small.worker_megabytes
    row(
        what,
        f"{n_small:,}: {small_milliseconds:.2f} ms an image, {small.memory}",
        f"{n_large:,}: {large_milliseconds:.2f} ms an image, {large.memory}",
        f"time {time_growth:.2f}, memory {client_growth:.2f} and {worker_growth:.2f}",
    )


def bench_million(scratch, counts=(100_000, 1_000_000)):
    ingested = {}
    mapped = {}
    for count in counts:
        images = thumbnails(scratch, count, 32)
        store = scratch / f"{count}.zarr"
        os.sync()  # or the store's writes would queue behind those of the files just made
        ingested[count] = on_all_cores(scratch, "ingest", images, "-o", store)
        mapped[count] = watched(scratch, *PROGRAMS, "mapped", store, N_WORKERS, cores=ALL_CORES)
    compare_sizes("`ingest`", ingested)
    compare_sizes("`map`", mapped)
    n_files = sum(len(names) for _, _, names in os.walk(store))
    row("Files in the million-image store", "", f"{n_files:,}")


def bench_predict(scratch, counts=(10_000, 100_000)):
    trained(scratch)
    usages = {}
    for count in counts:
        images = thumbnails(scratch, count, 32)
        out = f"masks-{count}.zarr"
        usages[count] = on_all_cores(scratch, "predict", "classic.model", images, "-o", out)
    compare_sizes("`predict`", usages)


def bench_train(scratch):
    trained(scratch)
    usages = {}
    for copies in (1, 10):
        data = scratch / f"train{copies}"
        for kind in ("images", "masks"):
            gather(data / kind, msrc_files(TRAINING_SPLITS, kind), copies)
        shutil.copyfile(MSRC / "train/classes.txt", data / "classes.txt")
        usage = watched(scratch, *SEGDASK, "train", data, "-o", "copies.model")
        usages[N_TRAINING_IMAGES * copies] = usage
    compare_sizes("`train`, one core", usages)


def bench_ingest(scratch):
    """img2dataset needs older libraries, so $IMG2DATASET names it in an environment of its own."""
    folder = gather(scratch / "photos", sorted(DATA.glob("bsds/*/images/*.jpg")), 70)
    urls = [f"file://{path}\n" for path in sorted(folder.iterdir())]
    (scratch / "urls.txt").write_text("".join(urls))
    img2dataset = [
        "env",
        "NO_ALBUMENTATIONS_UPDATE=1",
        "WANDB_MODE=disabled",
        os.environ.get("IMG2DATASET", "img2dataset"),
        "--url_list=urls.txt",
        "--output_folder=tars",
        f"--processes_count={N_WORKERS}",
        "--thread_count=4",
        "--resize_mode=no",
        "--skip_reencode=True",
        "--output_format=webdataset",
        "--number_sample_per_shard=2625",
    ]
    peer = run(*img2dataset, cores=ALL_CORES, cwd=scratch).seconds
    own = ours(scratch, "ingest", folder, "-o", "photos.zarr", cores=ALL_CORES)
    assert len(segdask.open(scratch / "tars")) == len(urls)
    assert len(segdask.open(scratch / "photos.zarr")) == len(urls)
    row_of_seconds(f"`ingest`, {len(urls):,} JPEG files, beside img2dataset", peer, own)


def compare_maps(scratch, count, side):
    folder = thumbnails(scratch, count, side)
    # The files are read once now, so that the first to run does not read the disk for the others.
    for path in folder.glob("*/*"):
        path.read_bytes()
    empty_work_store(scratch)
    own = run(*PROGRAMS, "mapped", folder, cores=ALL_CORES, cwd=scratch)
    for program, name in (("bag", "a Dask bag"), ("pool", "`multiprocessing.Pool`")):
        peer = run(*PROGRAMS, program, folder, cores=ALL_CORES, cwd=scratch)
        assert np.isclose(float(own.printed), float(peer.printed))
        what = f"`map`, {count:,} JPEG files of {side}×{side}, beside {name}"
        row_of_seconds(what, peer.seconds, own.seconds)


def bench_map(scratch):
    for side in (32, 128):
        compare_maps(scratch, 100_000, side)


def bench_overhead(scratch):
    trained(scratch)
    images = gather(scratch / "twice", all_msrc_images(), 2)
    bare = run(*PROGRAMS, "bare_predict", "classic.model", images, "bare", cwd=scratch).seconds
    own = ours(scratch, "predict", "classic.model", images, "-o", "flow")
    what = "`predict`, 1,182 images, beside a bare loop"
    row(what, f"{bare:.1f} s", f"{own:.1f} s, {own / bare - 1:+.1%}")


def bench_growth(scratch):
    trained(scratch)
    images = gather(scratch / "growing", all_msrc_images(), 21)
    held_back = {path: path.read_bytes() for path in sorted(images.iterdir())[50::100]}
    for path in held_back:
        path.unlink()
    first = ours(scratch, "predict", "classic.model", images, "-o", "grown")
    for path, data in held_back.items():
        path.write_bytes(data)
    again = ours(scratch, "predict", "classic.model", images, "-o", "grown", fresh=False)
    what = "`predict`, 12,287 images, then with 1% more among them"
    row(what, f"{first:.0f} s", f"{again:.1f} s, {again / first:.1%}")


def write_huge_tiff(path, side):
    """Write a square TIFF whose tiles are MSRC-21's test images."""
    import tifffile

    tile = (256, 256)
    # With a prime number of photographs, the rows of tiles differ from each other.
    paths = msrc_files(["test"], "images")[:251]
    photos = [np.asarray(Image.open(path).convert("RGB").resize(tile)) for path in paths]
    n_tiles = math.ceil(side / tile[0]) ** 2
    tiles = (photos[i % len(photos)] for i in range(n_tiles))
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype="u1", tile=tile, compression="jpeg")


def bench_huge(scratch, side=30_000):
    trained(scratch)
    write_huge_tiff(scratch / "huge.tif", side)
    job = ("predict", "classic.model", "huge.tif", "-o", "huge")
    usage = watched(scratch, *SEGDASK, *job, cores=ALL_CORES)
    row(f"`predict`, one TIFF of {side:,}×{side:,}", "", f"{usage.seconds:.0f} s, {usage.memory}")


def bench_windows(scratch):
    """Windows see less of an image than one pass does, so on photographs the two differ."""
    trained(scratch)
    model = segdask.load(scratch / "classic.model")
    window_height, window_width = model.recogniser.frame
    agreement = []
    for path in msrc_files(["val"], "images"):
        image = np.asarray(ImageOps.scale(Image.open(path).convert("RGB"), 1.5))
        height, width, _ = image.shape
        rows = Span.of(0, height, height, window_height)
        columns = Span.of(0, width, width, window_width)
        labels = label_tile(image, rows, columns, lambda window: model.predict(window.pixels))
        agreement.append((labels == model.predict(image).labels).mean())
    what = "Windows against one pass, on photographs enlarged by half"
    row(what, "", f"{np.mean(agreement):.1%} of pixels agree")


def sleepy_reader(entries, parts):
    """Stand for the reader of a shard. It sleeps, and reads nothing."""
    time.sleep(0.2)
    return (Record(entry.name, {}, {}) for entry in entries)


def do_nothing(record):
    return None


def imaginary_entries(count):
    """Yield entries with names and paths of a usual length. There are no such files."""
    for number in range(count):
        name = f"{number // FILES_PER_FOLDER:05}/{number:09}"
        yield Entry(name, 0, f"/imaginary/images/{name}.jpg", None)


@contextmanager
def light_cluster(n_workers):
    """Give the address and the process of a scheduler, whose workers all share another process."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    options = {"nthreads": 1, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}
    spec = {number: {"cls": "distributed.Worker", "opts": options} for number in range(n_workers)}
    dask_spec = (sys.executable, "-m", "distributed.cli.dask_spec")
    with running(*SEGDASK, "scheduler", "--port", port, "--dashboard-port", 0) as scheduler:
        wait_until(lambda: answers(port))
        with running(*dask_spec, address, "--spec", json.dumps(spec), cwd=ROOT):
            yield address, psutil.Process(scheduler.pid)


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def idle_load(process, seconds=5):
    """Return the share of a core that a process uses while we wait."""
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


def bench_scheduler(scratch, n_workers=64, n_tasks=3000, shard_size=512):
    """The cost to the scheduler and the client of our own tasks, which here only sleep."""
    client = psutil.Process()
    with (
        light_cluster(n_workers) as (address, scheduler),
        segdask.Session(scheduler=address, work=scratch / "work") as session,
    ):
        workers = session.workers_for(0)
        wait_until(lambda: workers.slots() >= n_workers)
        start = time.process_time()
        dataset = Dataset("", sleepy_reader).add(imaginary_entries(shard_size * n_tasks))
        listing_microseconds = 1e6 * (time.process_time() - start) / len(dataset)
        idle = idle_load(scheduler)

        job = Job("sleep", dataset, (), do_nothing, shard_size=shard_size)
        scheduler_before = cpu_seconds(scheduler)
        client_before = cpu_seconds(client)
        # Each task answers with only its number of images.
        n_ran = len(list(session.run(job.tasks(lambda shard: len), job)))
        scheduler_milliseconds = 1000 * (cpu_seconds(scheduler) - scheduler_before) / n_ran
        client_milliseconds = 1000 * (cpu_seconds(client) - client_before) / n_ran
    costs = (
        f"scheduler {scheduler_milliseconds:.1f} ms a task, {idle:.0%} of a core idle; "
        f"client {client_milliseconds:.1f} ms a task, "
        f"{listing_microseconds:.0f} µs an image to list"
    )
    row(f"Load of {n_workers} sleeping workers", "", costs)
