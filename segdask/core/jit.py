"""The one JIT decorator: serial kernels that release the GIL and are cached on disk."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache misses a change to a helper in another file. So a kernel calls only kernels of its own
# file or of these, and the cache's folder is named after them.
_SHARED_KERNELS = ("jit.py", "disjoint_sets.py")


@cache
def _cache_folder() -> Path:
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED_KERNELS)
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("segdask")
    folder = Path(root, f"kernels-{hashlib.sha256(sources).hexdigest()[:12]}")
    with suppress(OSError):  # Numba then falls back on __pycache__
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _cache_lock() -> Iterator[None]:
    """Numba's cache takes no lock, and workers on one machine share it."""
    folder, outermost = _cache_folder(), not global_compiler_lock.is_locked()
    with (
        global_compiler_lock,
        FileLock(folder / "lock") if outermost and os.access(folder, os.W_OK) else nullcontext(),
    ):
        yield


class _SayWhyWeWait(event.Listener):
    said = False

    def on_start(self, event: Any) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("segdask").info(
                "Compiling kernels for this processor; later runs skip this."
            )

    def on_end(self, event: Any) -> None:
        """The next progress line shows that the wait is over."""


_NOTICE = _SayWhyWeWait()


def _load(load: Callable[[Any, Any], Any], signature: Any, context: Any) -> Any:
    """Load a compiled kernel. Numba would first import all that compiling needs, which takes a third of a second.

    A kernel that calls an array's methods, such as `sum`, still imports most of that, so the common ones use loops.
    """
    from numba.core.runtime import rtsys

    context.refresh = partial(rtsys.initialize, context)  # the part of it that compiled code calls
    try:
        return load(signature, context)
    finally:
        del context.refresh


def kernel(function: Function) -> Function:
    """Compile `function` on first use. There is no fastmath: it changes results between processors."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())  # type: ignore[attr-defined]
    try:
        dispatcher: Any = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    finally:
        numba.config.CACHE_DIR = usual  # type: ignore[attr-defined]
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        with _cache_lock(), event.install_listener("numba:compile", _NOTICE):
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked
    dispatcher._cache.load_overload = partial(_load, dispatcher._cache.load_overload)
    return cast(Function, dispatcher)
