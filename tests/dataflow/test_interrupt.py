"""Ctrl-C, sent to the whole process group as a terminal sends it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.tools import COMMAND, contents, holding, markers, running, wait_until

STOPPED = "Stopped. Run the command again, and it will resume."

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="workers are shielded where they are forked"
)


def members(group):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def interrupt(command, ready, env=None):
    """Press Ctrl-C twice when `ready(pid)`. Return the status, and all lines but progress."""
    # A shell's background job passes on that it ignores SIGINT.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with running(*command, stderr=subprocess.PIPE, text=True, env=env, **heed) as process:
        wait_until(lambda: ready(process.pid))
        for _ in range(2):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.05)
        # None of the commands would end by itself, so the limit can be long.
        lines = process.communicate(timeout=50)[1].splitlines()
        wait_until(lambda: not members(process.pid))
    progress = ("Dashboard:", "Method:", "Compiling", "predict:", "survey:")
    return process.returncode, [line for line in lines if not line.startswith(progress)]


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_in_mid_run_says_one_line_and_the_rerun_finishes(
    cli, model_path, many, undisturbed, workers
):
    arguments = ["predict", model_path, many, "-o", "out"]
    command = [*COMMAND, *arguments, "--workers", workers]
    assert interrupt(command, lambda pid: markers(), holding("predict", 2)) == (130, [STOPPED])
    assert "from earlier runs" in cli(*arguments).out
    assert contents("out") == undisturbed


@pytest.mark.parametrize("n_processes", [2, 4], ids=["scheduler", "workers"])
def test_ctrl_c_at_start_up_says_one_line(scenes, n_processes):
    command = [*COMMAND, "train", scenes / "train", "-o", "m.model", "--workers", 2]
    ended = interrupt(command, lambda pid: len(members(pid)) >= n_processes, holding("sample", 0))
    assert ended == (130, [STOPPED])


def test_ctrl_c_stops_code_that_swallows_every_exception(tmp_path):
    script = """if True:
        import time
        from segdask.core.process.startup import stopping_at_ctrl_c
        with stopping_at_ctrl_c():
            while True:
                try:
                    open("ready", "w").close()
                    time.sleep(60)
                except BaseException:
                    pass"""
    assert interrupt([sys.executable, "-c", script], lambda pid: (tmp_path / "ready").exists()) == (
        130,
        [STOPPED],
    )
