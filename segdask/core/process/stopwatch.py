"""Seconds spent in each named step of the current task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

_SECONDS: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def recording() -> Iterator[dict[str, float]]:
    """Collect the time of every `timed` step inside the block."""
    seconds: dict[str, float] = {}
    token = _SECONDS.set(seconds)
    try:
        yield seconds
    finally:
        _SECONDS.reset(token)


class timed:
    """Add the block's time to `step`. Steps must not be nested."""

    def __init__(self, step: str) -> None:
        self.step = step

    def __enter__(self) -> None:
        self.start = perf_counter()

    def __exit__(self, *error: object) -> None:
        seconds = _SECONDS.get()
        if seconds is not None:
            seconds[self.step] = seconds.get(self.step, 0.0) + perf_counter() - self.start
