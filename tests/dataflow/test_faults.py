"""Each fault ends with the bytes of an undisturbed run."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import segdask
from segdask.dataflow.job import Job
from segdask.dataflow.summary import Summary
from tests.tools import (
    COMMAND,
    answers,
    contents,
    free_port,
    holding,
    markers,
    running,
    running_first,
    wait_until,
    write_swatches,
)

# Run by every worker as it starts: the first to write its third shard dies between the chunk
# and the marker.
SABOTEUR = """
import os, signal
replace, markers = os.replace, []
def replace_or_die(source, target):
    if "/predict-" in str(target) and str(target).endswith("zarr.json"):
        markers.append(target)
        if len(markers) == 3 and not os.path.exists("struck"):
            open("struck", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = replace_or_die
"""


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_worker_killed_in_mid_write(model_path, many, undisturbed, workers):
    command = [*COMMAND, "predict", model_path, many, "-o", "out", "--workers", workers]
    subprocess.run(command, env=running_first(SABOTEUR), check=True)
    assert Path("struck").exists()
    assert contents("out") == undisturbed
    assert not list(Path().rglob("*.segdask-part"))


def test_a_scheduler_killed_and_the_command_run_again(cli, model_path, many, undisturbed):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    arguments = ["predict", model_path, many, "-o", "out"]
    with running(*COMMAND, "scheduler", "--port", port, "--dashboard-port", 0) as scheduler:
        wait_until(lambda: answers(port))
        with (
            running(*COMMAND, "worker", address, "--workers", 1, env=holding("predict", 2)),
            running(
                *COMMAND, *arguments, "--scheduler", address, stderr=subprocess.PIPE, text=True
            ) as client,
        ):
            wait_until(markers)
            scheduler.kill()
            errors = client.communicate(timeout=90)[1]
    assert (client.returncode, "Traceback" in errors) == (1, False)
    assert "The scheduler has gone" in errors
    assert "from earlier runs" in cli(*arguments).out
    assert contents("out") == undisturbed


def test_two_runs_at_once_on_one_work_store(model_path, many, undisturbed):
    runs = [
        subprocess.Popen([*COMMAND, "predict", model_path, many, "-o", out, "--workers", "1"])
        for out in "ab"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert contents("a") == contents("b") == undisturbed


def test_a_full_disk(model_path, many, undisturbed):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs the right to mount a small file system")
    Path("disk").mkdir()
    options = "-o disk/out --work disk/work --workers 1"
    predict = f"{sys.executable} -m segdask predict {model_path} {many} {options}"
    size = model_path.stat().st_size + 400_000
    script = f"""mount -t tmpfs -o size={size} none disk
        {predict} 2>first; echo $? >>first
        mount -o remount,size=50m disk && {predict} >second && cp -r disk/out out"""
    subprocess.run(["unshare", "--mount", "sh", "-c", script], check=True)
    *_, message, status = Path("first").read_text().splitlines()
    assert (status, message.endswith("cannot be written: No space left on device.")) == ("1", True)
    assert "from earlier runs" in Path("second").read_text()
    assert contents("out") == undisturbed


@pytest.mark.parametrize("workers", [1, 2])
def test_an_image_that_crashes_or_hangs_its_worker_costs_no_other(workers):
    def treacherous(image):
        level = int(image[0, 0, 0])
        if level == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        if level == 30:
            ctypes.PyDLL(None).sleep(600)  # holding the GIL, as a stuck library may
        return level

    levels = segdask.open(write_swatches("images", range(40))).map(treacherous)
    with segdask.Session(workers=workers, timeout=4):
        levels.write("levels.zarr")
    assert levels.summary.n_done == 38
    _, crashed, hung = Path("levels.zarr/failed.csv").read_text().splitlines()
    assert crashed.startswith("0005")
    assert "crashed" in crashed
    assert hung.startswith("0030")
    assert "hung" in hung


def test_an_image_that_crashes_its_worker_is_left_out_of_a_reduction():
    def crash_at_five(record):
        if record.name == "0005":
            os.kill(os.getpid(), signal.SIGKILL)
        return int(record.name)

    listing = segdask.open(write_swatches("images", range(60))).listing()
    summary = Summary()
    with segdask.Session(workers=2) as session:
        job = Job("sum", listing, (), crash_at_five)
        total = session.reduce(job, combine=sum, summary=summary)
    assert total == sum(range(60)) - 5
    assert summary.n_done == 59
    assert [failure.image for failure in summary.failures()] == ["0005"]


def test_workers_that_were_asked_for_guard_even_two_images():
    def crash_at_one(image):
        if image[0, 0, 0] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return 0

    with segdask.Session(workers=1):
        values = segdask.open(write_swatches("images", range(2))).map(crash_at_one).compute()
    assert values == {"0000": 0}
