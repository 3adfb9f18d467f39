"""One BLAS thread: Dask owns the parallelism, and a product's last bits depend on its thread count."""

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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
