"""The cores that there are, and the one thread that BLAS gets while our algorithms run."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

# Just under the largest block that glibc will serve from its heap (mallopt(3), M_MMAP_THRESHOLD).
_LARGE_BLOCK_BYTES = 2**25 - 2**16


class _BlasLimit:
    """The limit is the whole process's, so the first thread in sets it and the last lifts it.

    SciPy brings a BLAS of its own, which is limited at the first entry after its import.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.n_holders = 0
        self.usual: dict[str, tuple[LibController, int]] = {}  # by the library's file

    def __enter__(self) -> None:
        with self.lock:
            for library in _blas_libraries(with_scipy="scipy.linalg" in sys.modules):
                if library.filepath not in self.usual:
                    self.usual[library.filepath] = (library, library.num_threads)
                    _set_threads(library, 1)
            self.n_holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_holders -= 1
            if not self.n_holders:
                for library, n_threads in self.usual.values():
                    _set_threads(library, n_threads)
                self.usual = {}


_BLAS_LIMIT = _BlasLimit()


@contextmanager
def computing() -> Iterator[None]:
    """Give BLAS one thread. Dask owns the parallelism, and last bits depend on the thread count."""
    _use_a_large_block()
    with _BLAS_LIMIT:
        yield


def count_cores() -> int:
    from dask.system import CPU_COUNT  # heeds affinity and container limits

    return CPU_COUNT


@cache
def _blas_libraries(with_scipy: bool) -> list[LibController]:
    """Finding them is slow, so it is done once, and once more when SciPy has brought its own."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: LibController, n_threads: int) -> None:
    # Newer versions of threadpoolctl heed only the first thread that calls, until it is cleared.
    clear = getattr(library, "clear_controlling_thread", lambda: None)
    clear()
    library.set_num_threads(n_threads)
    clear()


@cache
def _use_a_large_block() -> None:
    """Allocate and free one large array, whose memory is never touched.

    glibc hands freed memory back to the system until it has seen a block this large. Each image
    frees and wants the same few megabytes, and fetching them anew costs a fifth of the time.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
