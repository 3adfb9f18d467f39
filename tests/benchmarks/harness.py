"""Timing whole commands and functions beside their peers, and printing the table.

Each benchmark is given `scratch`, a folder that they all share, and in which commands run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

SEGDASK = [str(Path(sys.executable).with_name("segdask"))]
PROGRAMS = [sys.executable, str(Path(__file__).with_name("programs.py"))]
ALL_CORES = os.sched_getaffinity(0)
ONE_CORE = {min(ALL_CORES)}
VOID = 255  # in masks

_SECONDS_BETWEEN_LOOKS = 0.3  # at a command's memory; chosen by hand


class Ran(NamedTuple):
    seconds: float
    printed: str


class Usage(NamedTuple):
    seconds: float
    client_megabytes: float  # the peak of the command's own process
    worker_megabytes: float  # the peak of its largest child

    @property
    def memory(self):
        return f"{self.client_megabytes:.0f} and {self.worker_megabytes:.0f} MB"


def run(*command, cores=ONE_CORE, cwd=None):
    """Run a command that is pinned to some cores."""
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Ran(time.perf_counter() - start, done.stdout)


def empty_work_store(scratch):
    shutil.rmtree(scratch / "segdask-work", ignore_errors=True)


def ours(scratch, *arguments, cores=ONE_CORE, fresh=True):
    """Time a segdask command, with an empty work store and a new output if `fresh`."""
    if fresh:
        empty_work_store(scratch)
        if arguments[0] in ("predict", "segment", "mine"):
            out = arguments[arguments.index("-o") + 1]
            shutil.rmtree(scratch / out, ignore_errors=True)
    return run(*SEGDASK, *arguments, cores=cores, cwd=scratch).seconds


def watched(scratch, *command, cores=ONE_CORE):
    """Run a command with an empty work store, and return its time and its peak memory."""
    empty_work_store(scratch)
    peaks: dict[int, float] = {}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=scratch,
            stdout=subprocess.DEVNULL,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        while process.poll() is None:
            # A process may end while it is being looked at.
            with suppress(psutil.Error, OSError):
                peaks.update(_peak_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_BETWEEN_LOOKS)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    client = peaks.pop(process.pid)
    return Usage(seconds, client, max(peaks.values(), default=0))


def _peak_megabytes(root):
    """Yield the id and the peak resident memory of a process, and of each of its descendants."""
    children = psutil.Process(root).children(recursive=True)
    for pid in (root, *(child.pid for child in children)):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                kilobytes = int(line.split()[1])
                yield pid, kilobytes / 1024


def interleaved(functions, inputs, warm_up=None):
    """Return each function's mean seconds and its results. They take turns on every input."""
    for function in functions:
        function(inputs[0] if warm_up is None else warm_up)
    seconds = np.zeros(len(functions))
    results: list[list] = [[] for _ in functions]
    for value in inputs:
        for i, function in enumerate(functions):
            start = time.perf_counter()
            results[i].append(function(value))
            seconds[i] += time.perf_counter() - start
    return seconds / len(inputs), results


def score(scratch, out, truth):
    """Return the scores that `segdask evaluate` gives."""
    return json.loads(run(*SEGDASK, "evaluate", out, truth, "--json", cwd=scratch).printed)


def accuracy(scratch, out, truth):
    """Return global accuracy, class accuracy and mean IoU, as a cell of the table."""
    template = "{global_accuracy:.1f} / {class_accuracy:.1f} / {mean_iou:.1f}"
    return template.format(**score(scratch, out, truth))


def read_rgb(path):
    return np.asarray(Image.open(path).convert("RGB"))


def name_of_copy(name, copy):
    return f"{copy}-{name}" if copy else name


def gather(folder, sources, copies=1):
    """Fill a folder with copies of files. Each ends in its number, so that their bytes differ."""
    folder.mkdir(parents=True, exist_ok=True)
    for copy in range(copies):
        for path in sources:
            target = folder / name_of_copy(path.name, copy)
            target.write_bytes(path.read_bytes() + b"%d" % copy)
    return folder


def row(what, peer, segdask, ratio=""):
    """Print a row of the table. The ratio is a number, or else the text of its cell."""
    if not isinstance(ratio, str):
        ratio = f"{ratio:.2f}"
    print(f"| {what} | {peer} | {segdask} | {ratio} |", flush=True)


def row_of_seconds(what, peer, segdask):
    """Print two times, and how many times faster the second is."""
    row(what, f"{peer:.1f} s", f"{segdask:.1f} s", peer / segdask)
