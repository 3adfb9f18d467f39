"""Progress and messages, on standard error: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 10


class _CurrentStderr(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: set[str] = (
            set()
        )  # a dataset may be listed twice, and its faults are told once

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            if record.getMessage() in self.warnings:
                return
            self.warnings.add(record.getMessage())
        print(
            record.getMessage(), file=sys.stderr, flush=True
        )  # looked up now: a live bar redirects it


def show_messages() -> None:
    logger = logging.getLogger("segdask")
    logger.handlers, logger.propagate = [_CurrentStderr()], False
    logger.setLevel(logging.INFO)


@contextmanager
def progress(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    start, done = time.monotonic(), 0

    def status() -> str:
        rate = done / max(time.monotonic() - start, 1e-9)
        left = (
            f", {timedelta(seconds=round((total - done) / rate))} left"
            if total and 0 < done < total
            else ""
        )
        return (
            f"{done:,}{f'/{total:,}' if total else ''} images, {rate:,.1f} a second{left}"
            if done
            else ""
        )

    with (_bar if sys.stderr.isatty() else _lines)(name, total) as show:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            show(done, status())

        yield advance
    print(
        f"{name}: {status() or 'done'}, in {time.monotonic() - start:.1f} s",
        file=sys.stderr,
        flush=True,
    )


@contextmanager
def _bar(name: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
    )
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bars:
        task = bars.add_task(name, total=total, status="")
        yield lambda done, status: bars.update(task, completed=done, status=status)


@contextmanager
def _lines(name: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    last = time.monotonic()

    def show(done: int, status: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            print(f"{name}: {status}", file=sys.stderr, flush=True)
            last = time.monotonic()

    yield show
