"""Progress and messages, on standard error: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

# How often progress is shown, in a log and on a terminal. Chosen by hand.
_SECONDS_BETWEEN_LINES = 10
_REDRAWS_PER_SECOND = 4

# Shows the number of images that are done, and a line of status.
_Show = Callable[[int, str], None]


def _say(line: str) -> None:
    # `sys.stderr` is looked up each time, because a live bar redirects it.
    print(line, file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """Prints each message, but a warning only once, since a dataset may be listed twice."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message in self.warnings:
                return
            self.warnings.add(message)
        _say(message)


def show_messages() -> None:
    """Send the package's log to standard error, and nowhere else."""
    logger = logging.getLogger("segdask")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


@contextmanager
def progress(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a job's progress. It gives the function to call with each number of finished images."""
    start = time.monotonic()
    n_done = 0
    display = _bar(name, total) if sys.stderr.isatty() else _lines(name)
    with display as show:

        def advance(count: int) -> None:
            nonlocal n_done
            n_done += count
            show(n_done, _status(n_done, total, time.monotonic() - start))

        yield advance
    seconds = time.monotonic() - start
    status = _status(n_done, total, seconds) or "done"
    _say(f"{name}: {status}, in {seconds:.1f} s")


def _status(n_done: int, total: int | None, seconds: float) -> str:
    """Return a line such as "32/591 images, 40.0 a second, 0:00:14 left"."""
    if not n_done:
        return ""
    rate = n_done / max(seconds, 1e-9)
    count = f"{n_done:,}/{total:,}" if total else f"{n_done:,}"
    status = f"{count} images, {rate:,.1f} a second"
    if total and n_done < total:
        time_left = timedelta(seconds=round((total - n_done) / rate))
        status += f", {time_left} left"
    return status


@contextmanager
def _bar(name: str, total: int | None) -> Iterator[_Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=_REDRAWS_PER_SECOND,
    )
    with bars:
        task = bars.add_task(name, total=total, status="")
        yield lambda n_done, status: bars.update(task, completed=n_done, status=status)


@contextmanager
def _lines(name: str) -> Iterator[_Show]:
    last_shown = time.monotonic()

    def show(n_done: int, status: str) -> None:
        nonlocal last_shown
        if time.monotonic() - last_shown >= _SECONDS_BETWEEN_LINES:
            _say(f"{name}: {status}")
            last_shown = time.monotonic()

    yield show
