"""How our own processes, the command's and the workers', start and stop. A user's is left alone."""

import atexit
import ctypes
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NoReturn

_INTERRUPTED = 128 + signal.SIGINT  # the exit status, as shells have it
_STOPPED = b"Stopped. Run the command again, and it will resume.\n"
_CLEAR_BAR = b"\r\x1b[2K\x1b[?25h"  # and show the cursor, which a progress bar hides
_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_THRESHOLD = -3

_seconds_to_stop = 1.0


def start_quickly() -> None:
    # A pool of threads takes time to start, and no task would use it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting while modules load finds nothing, and takes a sixth of the time.
    gc.set_threshold(50_000)
    # Nor need the last collection look at everything, which takes a fifth of a second.
    atexit.register(gc.freeze)
    # Pillow warns of images that are within our own limit on pixels.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit")


@cache
def keep_freed_memory() -> None:
    """Make a worker keep the few megabytes that each image frees, and that the next one wants.

    Dask's nanny tells glibc to hand everything back at once, which costs a fifth of the time.
    These are the thresholds that glibc would otherwise reach by itself, as mallopt(3) gives them.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)


def allow_time_to_stop(seconds: float) -> None:
    """Set how long the command may clean up after Ctrl-C."""
    global _seconds_to_stop
    _seconds_to_stop = seconds


@contextmanager
def stopping_at_ctrl_c() -> Iterator[None]:
    """On Ctrl-C, say one line, unwind the block, and end this process and all that it started.

    A timer ends them anyway, since libraries swallow exceptions and Dask waits for running tasks.
    Every file is written whole or not at all, so nothing is damaged.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _stop)
        yield
    finally:
        try:
            # When Python exits, there is nothing left to stop.
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
        finally:
            if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
                _end()
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _stop(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):  # the reader of a pipe got the same Ctrl-C
        stderr = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # whatever is cut short would complain
        os.write(stderr, _CLEAR_BAR + _STOPPED if os.isatty(stderr) else _STOPPED)
    threading.Timer(_seconds_to_stop, _end).start()
    sys.exit(_INTERRUPTED)


def _end() -> NoReturn:
    try:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(_INTERRUPTED)
