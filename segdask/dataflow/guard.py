"""One image's fault costs no other image, be it an exception, a crash or a hang.

A hang is turned into a crash by a watchdog. After a crash the shard runs again with its functions in a
child process, where the next crash points at its image.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from segdask.core import plugins
from segdask.core.errors import ImageError, SegdaskError
from segdask.core.runtime import computing
from segdask.formats.dataset import Record

Function = Callable[[Record], dict[str, bytes]]


class Guard:
    """Calls functions in this process. With a time limit, an image that takes longer ends the process."""

    _lock = threading.Lock()
    _deadlines: dict[int, float] = {}  # noqa: RUF012  (the timer is the process's, so its threads share this)

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if id(self) in self._deadlines:
            self._set_deadline(None)

    def __call__(self, function: Function, record: Record) -> Record:
        # Setting the timer starts a thread, so it is set a second late and then left alone for that second.
        if self.timeout and self._deadlines.get(id(self), 0) < (
            due := time.monotonic() + self.timeout
        ):
            self._set_deadline(due + 1)
        try:
            return Record(record.name, function(record), record.origins)
        except ImageError as error:
            return record._replace(parts={}, error=str(error))
        except SegdaskError:
            raise
        except Exception as error:
            return record._replace(parts={}, error=f"{type(error).__name__}: {error}")

    def _set_deadline(self, deadline: float | None) -> None:
        with self._lock:
            self._deadlines.pop(id(self), None)
            self._deadlines.update({id(self): deadline} if deadline else {})
            faulthandler.cancel_dump_traceback_later()
            if self._deadlines:  # this timer needs no GIL, which a stuck library may be holding
                wait = max(0.01, min(self._deadlines.values()) - time.monotonic())
                faulthandler.dump_traceback_later(wait, exit=True, file=_nowhere)


_nowhere = os.open(os.devnull, os.O_WRONLY)


class IsolatedGuard(Guard):
    """Calls functions in a child process, and starts another when an image has ended it."""

    child: subprocess.Popen[bytes] | None = None

    def __exit__(self, *error: object) -> None:
        if self.child:
            self.child.kill()
            with suppress(OSError):
                self.child.communicate()
        self.child = None

    def __call__(self, function: Function, record: Record) -> Record:
        import cloudpickle

        request, start = (
            cloudpickle.dumps((plugins.carried(function), record, self.timeout)),
            time.monotonic(),
        )
        while True:
            fresh = self.child is None
            command = [sys.executable, "-m", __name__]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self.child = self.child or subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            assert self.child.stdin and self.child.stdout
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                self.child.stdin.write(request)
                self.child.stdin.flush()
                if isinstance(answer := pickle.load(self.child.stdout), Record):
                    return answer
                raise answer
            status = self.child.wait()
            self.__exit__()
            if self.timeout and time.monotonic() - start > self.timeout:
                return record._replace(
                    parts={}, error=f"it hung its worker: no result in {self.timeout:g} s"
                )
            if fresh:  # else an earlier image, or a kill from outside, may be to blame
                return record._replace(
                    parts={}, error=f"it crashed its worker (exit status {status})"
                )


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a function prints must not mix with the answers
    with suppress(EOFError, BrokenPipeError), computing():
        while True:
            function, record, timeout = pickle.load(sys.stdin.buffer)
            try:
                with Guard(timeout) as call:
                    pickle.dump(call(function, record), answers)
            except SegdaskError as error:
                pickle.dump(error, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
