"""The one JIT decorator: serial kernels that release the GIL and are cached on disk."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache misses a change to a helper in another file. So a kernel calls only kernels of its
# own file or of these, and the cache's folder is named after them.
_SHARED_KERNELS = ("process/jit.py", "numerics/disjoint_sets.py")

_POLL_SECONDS = 0.002  # about as long as a worker holds the lock to load one kernel


@cache
def _cache_folder() -> Path:
    core = Path(__file__).parents[1]
    sources = b"".join((core / name).read_bytes() for name in _SHARED_KERNELS)
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("segdask")
    folder = Path(root, f"kernels-{hashlib.sha256(sources).hexdigest()[:12]}")
    with suppress(OSError):  # Numba then falls back on __pycache__
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _cache_lock() -> Iterator[None]:
    """Numba's cache takes no lock, and workers on one machine share it."""
    folder = _cache_folder()
    is_nested = global_compiler_lock.is_locked()  # a kernel that calls another holds both already
    needs_lock = not is_nested and os.access(folder, os.W_OK)
    with global_compiler_lock, ExitStack() as locks:
        if needs_lock:
            locks.enter_context(FileLock(folder / "lock").acquire(poll_interval=_POLL_SECONDS))
        yield


class _SayWhyWeWait(event.Listener):
    said = False

    def on_start(self, happening: event.Event) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("segdask").info(
                "Compiling kernels for this processor; later runs skip this."
            )

    def on_end(self, happening: event.Event) -> None:
        """The next progress line shows that the wait is over."""


_NOTICE = _SayWhyWeWait()


def kernel(function: Function) -> Function:
    """Compile `function` on first use. There is no fastmath: its results vary by processor."""
    config: Any = numba.config
    if config.DISABLE_JIT:
        return function
    # Numba reads this as it wraps a function, and has no other way to be told.
    usual_folder = config.CACHE_DIR
    config.CACHE_DIR = str(_cache_folder())
    try:
        dispatcher: Any = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    finally:
        config.CACHE_DIR = usual_folder
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: object) -> object:
        # Numba's first use imports for a third of a second. Within the lock, workers would queue.
        with global_compiler_lock:
            dispatcher.targetctx.refresh()
        with _cache_lock(), event.install_listener("numba:compile", _NOTICE):
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked
    return cast(Function, dispatcher)
