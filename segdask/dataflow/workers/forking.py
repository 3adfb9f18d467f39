"""Children of a process that may be the user's own, with threads, connections and handlers."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

# In a fork, all the parent's objects. Finalising one might close a connection of the parent's.
_inherited: list[list[object]] = []

_starting = threading.Lock()  # or else two children could each hold the other's pipes open


class Child(NamedTuple):
    """A child process, and the file descriptors of its parent's ends of two pipes."""

    process: psutil.Process
    requests: int  # to write to
    answers: int  # to read from


def can_fork() -> bool:
    """Neither macOS's system libraries nor CUDA, once it is loaded, work in a fork."""
    return sys.platform == "linux" and b"libcuda.so" not in Path("/proc/self/maps").read_bytes()


def is_fork() -> bool:
    """Tell whether this process descends from a call of `_fork`."""
    return bool(_inherited)


def start_child(
    serve: Callable[[int, int], object],
    python_arguments: Sequence[str],
    may_fork: bool = True,
    new_session: bool = False,
) -> Child:
    """Start a child that reads requests from one pipe, and writes answers to another.

    A fork calls `serve` with its ends of the two. Where there can be none, a new Python is run with
    `python_arguments`, and gets its ends from `standard_pipes`. With `new_session`, Ctrl-C does not
    reach that either.
    """

    def serve_in_fork() -> None:
        _starting.release()
        serve(requests_in, answers_out)

    with _starting:
        requests_in, requests_out = os.pipe()
        answers_in, answers_out = os.pipe()
        if may_fork and can_fork():
            process = _fork(serve_in_fork, unused=(requests_out, answers_in))
        else:
            process = psutil.Popen(
                [sys.executable, *python_arguments],
                stdin=requests_in,
                stdout=answers_out,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=new_session,
            )
        os.close(requests_in)
        os.close(answers_out)
    return Child(process, requests_out, answers_in)


def standard_pipes() -> tuple[int, int]:
    """In a new Python from `start_child`, return its ends of the pipes: requests, then answers."""
    answers = os.dup(1)
    os.dup2(2, 1)  # what the child prints must not mix with its answers
    return 0, answers


def _fork(run: Callable[[], object], unused: Sequence[int]) -> psutil.Process:
    """Call `run` in a child process, which first closes the `unused` file descriptors."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()  # or else the child would print the same again
    inherited = gc.get_objects()
    pools = [one for one in inherited if type(one) is ThreadPoolExecutor]
    # The child inherits this, and so leaves Ctrl-C to this process from its first instruction.
    signals = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        # Python warns of forking beside other threads. Zarr and fsspec start theirs anew.
        with _compiler_lock(), warnings.catch_warnings(action="ignore"):
            pid = os.fork()
        if pid == 0:
            try:
                _inherited.append(inherited)
                _settle_in(pools, unused)
                run()
            finally:
                os._exit(1)  # whatever happens, it must not go on with its parent's program
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, signals)
    return psutil.Process(pid)


def _compiler_lock() -> AbstractContextManager[object]:
    """If another thread held Numba's lock during the fork, the child could never load a kernel."""
    module = sys.modules.get("numba.core.compiler_lock")
    return module.global_compiler_lock if module else nullcontext()


def _settle_in(pools: list[ThreadPoolExecutor], unused: Sequence[int]) -> None:
    """Make what a fork has inherited safe to go on with."""
    gc.freeze()  # else collecting would touch, and so copy, all the memory of the parent
    for descriptor in unused:
        os.close(descriptor)
    # A fork has none of its parent's threads, and a pool would wait for them for ever. Dask has
    # such a pool itself, so this is done again in each worker that a nanny forks.
    _empty_pools(pools)
    os.register_at_fork(after_in_child=partial(_empty_pools, pools))
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__
    for number in signal.valid_signals() - {signal.SIGINT}:
        if callable(signal.getsignal(number)):  # a handler of the user's program
            signal.signal(number, signal.SIG_DFL)
    multiprocessing.current_process().daemon = False  # a daemon may have no children


def _empty_pools(pools: list[ThreadPoolExecutor]) -> None:
    for pool in pools:
        ThreadPoolExecutor.__init__(pool, pool._max_workers)
