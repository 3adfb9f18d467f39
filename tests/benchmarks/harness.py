"""Timing whole commands and functions beside their peers, and printing the table."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

SEGDASK = [str(Path(sys.executable).with_name("segdask"))]
ALL_CORES = os.sched_getaffinity(0)
ONE_CORE = {min(ALL_CORES)}


def run(*command, cores=ONE_CORE, cwd=None):
    """Run a command on some cores; return its seconds and what it printed."""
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
    return time.perf_counter() - start, done.stdout


def ours(scratch, *arguments, cores=ONE_CORE, fresh=True):
    """Time a segdask command, with an empty work store and a new output if `fresh`."""
    if fresh:
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        if arguments[0] in ("predict", "segment", "mine"):
            shutil.rmtree(scratch / arguments[arguments.index("-o") + 1], ignore_errors=True)
    return run(*SEGDASK, *arguments, cores=cores, cwd=scratch)[0]


def score(scratch, out, truth):
    return json.loads(run(*SEGDASK, "evaluate", out, truth, "--json", cwd=scratch)[1])


def accuracy(scores):
    return "{global_accuracy:.1f} / {class_accuracy:.1f} / {mean_iou:.1f}".format(**scores)


def interleaved(functions, inputs, warm_up=None):
    """Return each function's mean seconds and its results, taking turns on every input after a warm-up."""
    for function in functions:
        function(inputs[0] if warm_up is None else warm_up)
    seconds, results = np.zeros(len(functions)), [[] for _ in functions]
    for value in inputs:
        for i, function in enumerate(functions):
            start = time.perf_counter()
            results[i].append(function(value))
            seconds[i] += time.perf_counter() - start
    return seconds / len(inputs), results


def gather(folder, sources, copies=1):
    """Fill a folder with copies of files. Each copy ends in its number, so that no two are the same bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    for copy in range(copies):
        for path in sources:
            (folder / f"{copy or ''}{'-' * bool(copy)}{path.name}").write_bytes(
                path.read_bytes() + b"%d" % copy
            )
    return folder


def row(what, peer, segdask, ratio=None):
    print(
        f"| {what} | {peer} | {segdask} | {'' if ratio is None else f'{ratio:.2f}'} |", flush=True
    )


def watched(scratch, *command, cores=ONE_CORE):
    """Run a command; return its seconds, and the peak megabytes of its own process and of its largest child."""
    start, peaks = time.perf_counter(), {}
    with subprocess.Popen(
        list(map(str, command)),
        cwd=scratch,
        stdout=subprocess.DEVNULL,
        stderr=(log := tempfile.TemporaryFile("w+")),
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, TypeError):
                for pid in (
                    process.pid,
                    *(child.pid for child in psutil.Process(process.pid).children(recursive=True)),
                ):
                    peaks[pid] = (
                        int(
                            re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                        )
                        / 1024
                    )
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.3)
    if process.returncode:
        log.seek(0)
        sys.exit(f"{command} failed:\n{log.read()}")
    return time.perf_counter() - start, peaks.pop(process.pid), max(peaks.values(), default=0)
