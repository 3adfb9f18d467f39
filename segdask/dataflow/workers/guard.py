"""One image's fault costs no other image, be it an exception, a crash or a hang.

Dask can only run a whole task again, so finding the image at fault is ours to do. A watchdog turns
a hang into a crash. After a crash, the shard runs again with its steps in a child process, where
the next crash points at its image.
"""

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

import psutil

from segdask.core import plugins
from segdask.core.errors import ImageError, SegdaskError
from segdask.core.process.runtime import computing
from segdask.dataflow.workers import forking
from segdask.formats.dataset import Record

Value = TypeVar("Value")

# Setting the timer costs a tenth of a thumbnail's time, so it is set this late and then left alone.
_SLACK_SECONDS = 1


class Attempt(NamedTuple):
    """How a task is to guard its images."""

    timeout: float | None = None  # seconds for one image; only a worker process can be given one
    isolated: bool = False  # a worker has died under this task before


class _Watchdog:
    """Ends this process at the earliest deadline of any thread. A process has one such timer."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.deadlines: dict[int, float] = {}

    def set(self, owner: int, deadline: float | None) -> None:
        with self.lock:
            if deadline is None:
                del self.deadlines[owner]
            else:
                self.deadlines[owner] = deadline
            seconds = 0.0  # which stops the timer
            if self.deadlines:
                seconds = max(0.01, min(self.deadlines.values()) - time.monotonic())
            # SIGALRM ends the process without the GIL, which a stuck library may be holding.
            signal.setitimer(signal.ITIMER_REAL, seconds)


_WATCHDOG = _Watchdog()


class Guard:
    """Calls steps in this process. An image that is past the time limit ends the process."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout if hasattr(signal, "setitimer") else None  # Windows has none
        self.deadline = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.deadline:
            _WATCHDOG.set(id(self), None)

    def call(self, step: Callable[[Record], Value], record: Record) -> Value:
        """Return the step's value. Whatever is wrong with only this image is an `ImageError`."""
        if self.timeout and self.deadline < time.monotonic() + self.timeout:
            self.deadline = time.monotonic() + self.timeout + _SLACK_SECONDS
            _WATCHDOG.set(id(self), self.deadline)
        try:
            return step(record)
        except SegdaskError:
            raise
        except Exception as error:
            raise ImageError(f"{type(error).__name__}: {error}") from None


class _Child:
    """A process that calls steps. It has the user's modules just as this worker has them."""

    def __init__(self) -> None:
        child = forking.start_child(_serve, ["-m", __name__], may_fork=forking.is_fork())
        self.process = child.process
        self.requests = os.fdopen(child.requests, "wb")
        self.answers = os.fdopen(child.answers, "rb")

    def stop(self) -> None:
        with suppress(psutil.Error):
            self.process.kill()
            self.process.wait()
        self.answers.close()
        with suppress(OSError):  # part of a request may be unsent
            self.requests.close()


class IsolatedGuard(Guard):
    """Calls steps in a child process, and starts another when an image has ended it."""

    child: _Child | None = None

    def __exit__(self, *error: object) -> None:
        self._stop_child()

    def call(self, step: Callable[[Record], Value], record: Record) -> Value:
        import cloudpickle

        request = cloudpickle.dumps((plugins.carried(step), record, self.timeout))
        while True:
            is_fresh = self.child is None
            self.child = self.child or _Child()
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                self.child.requests.write(request)
                self.child.requests.flush()
                value, error = pickle.load(self.child.answers)
                if error:
                    raise error
                return value
            status = self.child.process.wait()
            self._stop_child()
            if self.timeout and status == -signal.SIGALRM:
                raise ImageError(f"it hung its worker: no result in {self.timeout:g} s")
            if is_fresh:  # else an earlier image, or a kill from outside, may be to blame
                raise ImageError(f"it crashed its worker (exit status {status})")

    def _stop_child(self) -> None:
        if self.child:
            self.child.stop()
        self.child = None


def guard_for(attempt: Attempt) -> Guard:
    kind = IsolatedGuard if attempt.isolated else Guard
    return kind(attempt.timeout)


def _serve(requests_in: int, answers_out: int) -> None:
    """Be the child process: answer each request with a value and an error, one of them None."""
    requests = os.fdopen(requests_in, "rb")
    answers = os.fdopen(answers_out, "wb")
    with suppress(EOFError, BrokenPipeError), computing():
        while True:
            step, record, timeout = pickle.load(requests)
            try:
                with Guard(timeout) as guard:
                    pickle.dump((guard.call(step, record), None), answers)
            except SegdaskError as error:
                pickle.dump((None, error), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(*forking.standard_pipes())
