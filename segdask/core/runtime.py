"""How the process is set up while our algorithms run."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_holders: list[Any] = []  # the limit is the process's, so only the last thread to leave lifts it


@cache
def _keep_freed_memory() -> None:
    """Each image frees and wants the same few megabytes; handing them back to the system costs a fifth of the time.

    These are the thresholds that glibc would reach by itself after one large array.
    """
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        mallopt(-1, 2**26)  # M_TRIM_THRESHOLD


@contextmanager
def computing() -> Iterator[None]:
    """Give BLAS one thread: Dask owns the parallelism, and a product's last bits depend on the thread count."""
    _keep_freed_memory()
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
