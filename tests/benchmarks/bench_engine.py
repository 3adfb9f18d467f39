"""The engine: a whole job's time, a second worker's gain, and what a slow image holds up."""

import json
import sys
from typing import NamedTuple

from PIL import Image

from tests.benchmarks.bench_main import all_msrc_images, trained
from tests.benchmarks.harness import (
    ALL_CORES,
    ONE_CORE,
    PROGRAMS,
    empty_work_store,
    gather,
    ours,
    row,
    row_of_seconds,
    run,
)


def two_cores():
    if len(ALL_CORES) < 2:
        sys.exit("This benchmark needs two cores.")
    return set(sorted(ALL_CORES)[:2])


def best_predicts(scratch, images, ways, repeats):
    """Return the least seconds of `predict` in each way, which is its cores and its options.

    The ways take turns, and each run has an empty work store and a new output.
    """
    trained(scratch)
    job = ("predict", "classic.model", images, "-o", "engine")
    seconds: list[list[float]] = [[] for _ in ways]
    for _ in range(repeats):
        for own, (cores, options) in zip(seconds, ways, strict=True):
            own.append(ours(scratch, *job, *options, cores=cores))
    return [min(own) for own in seconds]


def bench_predict(scratch, repeats=3):
    """The whole command, from Python's start to its exit, with its default number of workers."""
    paths = all_msrc_images()
    images = gather(scratch / "all", paths)
    ways = [(ONE_CORE, ()), (two_cores(), ())]
    one, two = best_predicts(scratch, images, ways, repeats)
    row(f"`predict`, {len(paths)} images, on one core", "", f"{one:.2f} s")
    row(f"`predict`, {len(paths)} images, on two cores", "", f"{two:.2f} s")


def bench_workers(scratch, copies=3, repeats=3):
    """One worker takes about half a minute on the copies. Both jobs may use both cores."""
    paths = all_msrc_images()
    images = gather(scratch / f"copies-{copies}", paths, copies)
    ways = [(two_cores(), ("--workers", 1)), (two_cores(), ("--workers", 2))]
    one, two = best_predicts(scratch, images, ways, repeats)
    row_of_seconds(f"`predict`, {copies * len(paths):,} images: one worker, then two", one, two)


class Nap(NamedTuple):
    """The time that a worker spent on one image."""

    pid: int
    start: float
    stop: float

    @property
    def seconds(self):
        return self.stop - self.start

    def overlap(self, other):
        return max(0, min(self.stop, other.stop) - max(self.start, other.start))


def bench_slow_image(scratch, slow_tenths=250, n_images=600):
    """One early image takes 25 seconds, and each of the rest a tenth of a second.

    The rest are a minute's work, so the other worker does not run out while the slow one lasts.
    """
    folder = scratch / "sleepers"
    folder.mkdir()
    for number in range(n_images):
        tenths = slow_tenths if number == n_images // 20 else 1
        # Red says how long to sleep. Green and blue hold the number, so that no result is reused.
        colour = (tenths, number // 256, number % 256)
        Image.new("RGB", (8, 8), colour).save(folder / f"{number:05}.png")
    empty_work_store(scratch)
    printed = run(*PROGRAMS, "sleepers", folder, cores=two_cores(), cwd=scratch).printed
    naps = [Nap(*fields) for fields in json.loads(printed)]
    slow = max(naps, key=lambda nap: nap.seconds)
    busy = sum(nap.overlap(slow) for nap in naps if nap.pid != slow.pid)
    what = f"The other worker's idle time, while one image takes {slow.seconds:.0f} s"
    row(what, "", f"{slow.seconds - busy:.1f} s")
