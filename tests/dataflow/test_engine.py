"""Where a job runs, how its work is fed to the workers, and what it leaves behind."""

import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import threadpoolctl
from distributed import get_worker

import segdask
from segdask.dataflow import session as sessions
from segdask.dataflow.job import Job
from segdask.dataflow.workers import forking, window
from tests.tools import have_ended, wait_until, write_swatches


def swatches(n_images):
    return segdask.open(write_swatches(f"{n_images} images", range(n_images)))


def where(image):
    try:
        return get_worker().address
    except ValueError:
        return "here"


def places(n_images):
    return set(swatches(n_images).map(where, version=time.time()).compute().values())


@pytest.fixture
def users_module(monkeypatch, tmp_path):
    """Give a function that writes a module and imports it, for the length of the test."""
    names = []

    def make(name, source):
        Path(f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)
        return importlib.import_module(name)

    yield make
    for name in names:
        del sys.modules[name]


def test_a_handful_of_images_runs_here_and_more_on_dask_workers():
    assert places(sessions.HANDFUL) == {"here"}
    assert all(place.startswith("tcp://127.0.0.1:") for place in places(sessions.HANDFUL + 1))


def test_a_small_first_job_does_not_limit_a_large_second_one(monkeypatch):
    monkeypatch.setattr(sessions, "count_cores", lambda: 5)
    with segdask.Session(workers="all") as session:
        assert [session.workers_for(n).slots() for n in (3, 20, 10**6, 20)] == [1, 3, 5, 5]


def test_no_process_outlives_a_job():
    before = psutil.Process().children(recursive=True)
    with segdask.Session(workers=2):
        places(20)
        started = set(psutil.Process().children(recursive=True)) - set(before)
    assert len(started) == 3
    wait_until(lambda: have_ended(started))


def test_one_slow_image_idles_no_other_worker():
    """The first image waits until nearly all the others are done, which is far past the window."""
    Path("seen").mkdir()

    def wait_for_the_others(image):
        number = int(image[0, 0, 0]) + 256 * int(image[0, 0, 1])
        Path(f"seen/{number}").touch()
        if number == 0:
            wait_until(lambda: len(os.listdir("seen")) > 550)
        return number

    with segdask.Session(workers=2):
        values = [value for _, value in swatches(690).map(wait_for_the_others)]
    assert values == list(range(690))


def settled_count():
    """Return the number of calls, once it has stopped growing."""
    counts = [-1, 0]
    while counts[-1] != counts[-2]:
        time.sleep(0.7)
        counts.append(Path("calls").stat().st_size)
    return counts[-1]


def test_only_a_window_of_shards_is_submitted():
    def count(record):
        with open("calls", "a") as calls:
            calls.write("x")

    job = Job("count", swatches(690).listing(), (), count, shard_size=4)
    with segdask.Session(workers=1) as session:
        values = session.map(job)
        next(values)
        most_per_shard = 8
        assert settled_count() <= 2 * window.TASKS_PER_SLOT * most_per_shard
        assert len(list(values)) == 689


def test_results_that_wait_behind_a_slow_image_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(window, "MAX_WAITING_BYTES", 100_000)

    def large(record):
        with open("calls", "a") as calls:
            calls.write("x")
        return settled_count() if record.name == "0000" else bytes(10_000)

    job = Job("large", swatches(690).listing(), (), large, shard_size=4)
    with segdask.Session(workers=2) as session:
        first, *others = session.map(job)
    assert first.value < 120
    assert len(others) == 689


def test_a_reduction_is_a_tree_on_the_workers_whose_sum_has_one_order():
    def leaf(record):
        return [record.name], 1 / (1 + int(record.name)), set()

    def combine(values):
        names, numbers, processes = zip(*values, strict=True)
        joined = [name for some in names for name in some]
        return joined, sum(numbers), {os.getpid()}.union(*processes)

    job = Job("sum", swatches(300).listing(), (), leaf, shard_size=2)
    totals = []
    for n_workers in (1, 3):
        with segdask.Session(workers=n_workers) as session:
            names, total, processes = session.reduce(job, combine=combine)
        assert names == [f"{number:04}" for number in range(300)]
        assert processes - {os.getpid()}
        totals.append(total)
    assert totals[0] == totals[1] == pytest.approx(sum(1 / n for n in range(1, 301)))


def test_workers_see_the_users_module_as_it_is_at_each_job(users_module):
    gains = users_module("gains", "GAIN = 1\ndef scaled(image): return GAIN * int(image[0, 0, 0])")
    images = swatches(20)
    with segdask.Session(workers=2):
        for gain in (2, 3):
            gains.GAIN = gain
            assert images.map(gains.scaled).compute()["0007"] == 7 * gain


GAINS = (
    "import numpy as np\nGAIN = 1\n"
    "def scaled(image): return GAIN * int(image[0, 0, 0])\n"
    "def strips(image): return np.indices(image.shape[:2])[1] // GAIN"
)


def test_a_bag_that_is_computed_after_its_module_has_changed_spoils_no_result(users_module):
    gains = users_module("gains", GAINS)
    scaled = swatches(3).map(gains.scaled)
    bag = scaled.to_bag()
    gains.GAIN = 5
    assert dict(bag.compute(scheduler="sync"))["0002"] == 10
    gains.GAIN = 1
    assert scaled.compute()["0002"] == 2
    gains.GAIN = 7
    assert dict(bag.compute(scheduler="sync"))["0002"] == 14


def test_a_bag_whose_processes_import_an_edited_file_spoils_no_result(users_module):
    gains = users_module("gains", GAINS)
    bag = swatches(3).map(gains.scaled).to_bag()
    Path("gains.py").write_text(GAINS.replace("GAIN = 1", "GAIN = 50"))
    assert dict(bag.compute(scheduler="processes", num_workers=1))["0002"] == 100
    Path("gains.py").write_text(GAINS)
    assert swatches(3).map(gains.scaled).compute()["0002"] == 2


def test_a_bag_whose_module_is_unchanged_shares_its_results(users_module):
    scaled = swatches(3).map(users_module("gains", GAINS).scaled)
    scaled.to_bag().compute(scheduler="sync")
    scaled.compute()
    assert scaled.summary.n_reused == 3


@pytest.mark.parametrize("as_bag", [False, True])
def test_a_plug_in_that_changes_before_it_is_computed_spoils_no_result(users_module, as_bag):
    gains = users_module("gains", GAINS)
    regions = swatches(1).segment(gains.strips)
    lazy = regions.to_bag() if as_bag else regions
    gains.GAIN = 4
    values = lazy.compute(scheduler="sync") if as_bag else lazy.compute()
    assert dict(values)["0000"].max() == 1
    gains.GAIN = 1
    assert swatches(1).segment(gains.strips).compute()["0000"].max() == 7


def test_shards_that_run_again_after_crashes_see_the_users_module_as_it_is(users_module):
    """Nearly every shard has an image that crashes, and takes the waiting shards down with it."""
    risky = users_module(
        "risky",
        "import os\nGAIN = 1\n"
        "def scaled(image):\n"
        "    level = int(image[0, 0, 0])\n"
        "    return os._exit(9) if level % 10 == 3 else GAIN * level",
    )
    risky.GAIN = 5
    with segdask.Session(workers=2):
        values = swatches(200).map(risky.scaled).compute()
    assert values == {f"{n:04}": 5 * n for n in range(200) if n % 10 != 3}


def test_a_task_that_always_ends_its_worker_ends_the_job():
    with segdask.Session(workers=1) as session:
        session.workers_for(2)
        with pytest.raises(segdask.SegdaskError, match="a worker died 5 times"):
            list(session.call([lambda: os._exit(9)], "fit"))


def test_a_plug_in_that_has_changed_reaches_the_workers(users_module):
    module = users_module(
        "strips",
        "import numpy as np\nWIDTH = 4\n"
        "def strips(image): return np.indices(image.shape[:2])[1] // WIDTH",
    )
    images = swatches(3)
    with segdask.Session(workers=1):
        for width in (4, 2):
            module.WIDTH = width
            assert images.segment(module.strips).compute()["0000"].max() == 8 // width - 1


def test_a_function_that_cannot_be_pickled_reaches_local_workers():
    lock = threading.Lock()

    def height(image):
        with lock:
            return len(image)

    assert list(swatches(20).map(height).compute().values()) == [8] * 20


def test_pools_of_threads_that_this_process_has_used_work_in_its_forks(users_module):
    """Dask's own pool is one of them, once a scheduler has run here."""
    pooled = users_module(
        "pooled",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "POOL = ThreadPoolExecutor(1)\n"
        "def height(image): return POOL.submit(len, image).result(timeout=60)",
    )
    assert pooled.height([0, 0]) == 2
    assert set(swatches(20).map(pooled.height).compute().values()) == {8}


def test_a_job_can_start_while_another_is_being_iterated():
    with segdask.Session(workers=1):
        outer = iter(swatches(300).map(np.max))
        next(outer)
        assert len(swatches(20).map(np.min).compute()) == 20
        assert len(list(outer)) == 299


def test_an_iteration_has_one_session_which_the_loops_body_does_not_see(monkeypatch):
    """The listing of arrays asks for a session too."""
    asked = set()
    workers_for = segdask.Session.workers_for

    def noting(session, *arguments, **options):
        asked.add(session)
        return workers_for(session, *arguments, **options)

    monkeypatch.setattr(segdask.Session, "workers_for", noting)
    for _ in segdask.open([np.zeros((4, 4), np.uint8)]).map(np.max):
        with sessions.current_session() as in_the_body:
            assert in_the_body not in asked
    assert len(asked) == 1


def test_workers_that_cannot_be_forked_are_started_afresh(monkeypatch):
    monkeypatch.setattr(forking, "can_fork", lambda: False)
    with segdask.Session(workers=1):
        values = swatches(20).map(lambda image: "pytest" in sys.modules).compute()
    assert list(values.values()) == [False] * 20


def test_a_worker_that_cannot_fork_still_finds_the_image_that_crashes_it(monkeypatch):
    def noisy_and_risky(image):
        print("this must not be taken for an answer", flush=True)
        return os._exit(9) if image[0, 0, 0] == 1 else 0

    monkeypatch.setattr(forking, "can_fork", lambda: False)
    with segdask.Session(workers=1):
        assert swatches(3).map(noisy_and_risky).compute() == {"0000": 0, "0002": 0}


def test_a_job_can_run_in_a_process_pool():
    def count():
        Path("count").write_text(str(len(swatches(20).map(np.max).compute())))

    process = multiprocessing.get_context("fork").Process(target=count, daemon=True)
    process.start()
    process.join()
    assert Path("count").read_text() == "20"


# It has no `__main__` guard, and it runs inside an event loop as a notebook's cells do.
SCRIPT = """
import asyncio, gc, json, logging, os, signal, sys, warnings
import dask, distributed, numba, numpy, threadpoolctl, zarr

def state():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()][:1]
    loggers = [logging.getLogger(name) for name in ("", "distributed", "distributed.client")]
    return repr([
        dict(os.environ), warnings.filters, gc.get_threshold(), threads, numba.config.CACHE_DIR,
        [(logger.level, logger.handlers) for logger in loggers], dask.config.config,
        id(signal.getsignal(signal.SIGINT)), signal.pthread_sigmask(signal.SIG_BLOCK, []),
    ])

async def main():
    before = state()
    import segdask
    print("started")
    summary = segdask.predict(sys.argv[1], sys.argv[2]).write("out")
    print(json.dumps([summary.n_done, before, state()]))

asyncio.run(main())
"""


def test_a_plain_script_runs_on_workers_and_its_process_is_left_as_it_was(model_path, scenes):
    Path("script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", model_path, scenes / "train"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    started, result = ran.stdout.splitlines()
    n_done, before, after = json.loads(result)
    assert (started, n_done, ran.stderr) == ("started", 20, "")
    assert after == before


def test_blas_gets_its_threads_back_after_calls_from_many_threads(model_path, many):
    def threads():
        pools = threadpoolctl.threadpool_info()
        blas = [pool for pool in pools if pool["user_api"] == "blas"]
        return {pool["filepath"]: pool["num_threads"] for pool in blas}

    model = segdask.load(model_path)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threads()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(model.predict, sorted(many.iterdir())[:12]))
        assert before.items() <= threads().items()  # SciPy may have brought another
