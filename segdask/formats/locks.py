"""One writer at a time for a folder. A lock does not outlive a run that was killed."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from segdask.core.errors import SegdaskError
from segdask.formats import files

OUR_FOLDER = ".segdask"  # in a folder that we write to, it holds our records
_HEARTBEAT_SECONDS = 1.0  # chosen by hand
_MISSED_HEARTBEATS = 6  # after which the holder of a lease is taken for dead; chosen by hand


@contextmanager
def locked(folder: str, name: str = "lock") -> Iterator[None]:
    """Hold a folder for the length of the block, or refuse if another run holds it."""
    hold = _hold_lease if files.is_remote(folder) else _hold_file_lock
    with hold(folder, f"{folder}/{OUR_FOLDER}/{name}"):
        yield


def _busy(folder: str) -> SegdaskError:
    return SegdaskError(
        f"{folder} is being written by another run. Wait for that to end, or choose another output."
    )


@contextmanager
def _hold_file_lock(folder: str, path: str) -> Iterator[None]:
    is_new = not os.path.exists(folder)
    lock = FileLock(path, timeout=0)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        lock.acquire()
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise SegdaskError(f"{folder}: cannot be written: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # a run that was refused leaves no trace
            os.unlink(path)
            os.rmdir(os.path.dirname(path))
            if is_new:
                os.rmdir(folder)
        lock.release()


def _is_lease_held(url: str) -> bool:
    """Watch a lease until it changes, is given up, or has stood still for too long."""
    first = files.read_if_present(url)
    if first is None:
        return False
    for _ in range(_MISSED_HEARTBEATS):
        time.sleep(_HEARTBEAT_SECONDS)
        now = files.read_if_present(url)
        if now is None:
            return False
        if now != first:
            return True
    return False


@contextmanager
def _hold_lease(folder: str, url: str) -> Iterator[None]:
    """Object storage has no locks, so the holder keeps rewriting a file. No clocks are compared."""
    if _is_lease_held(url):
        raise _busy(folder)
    token = uuid.uuid4().hex.encode()
    done = threading.Event()

    def is_mine() -> bool:
        return (files.read_if_present(url) or b"").startswith(token)

    def keep_alive() -> None:
        with suppress(SegdaskError, OSError):  # the run itself will meet a server that stays away
            while not done.wait(_HEARTBEAT_SECONDS) and is_mine():
                files.write(url, token + uuid.uuid4().hex.encode())

    files.write(url, token)
    time.sleep(_HEARTBEAT_SECONDS / 4)  # of two runs that start together, the later write stands
    if not is_mine():
        raise _busy(folder)
    heartbeat = threading.Thread(target=keep_alive, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        done.set()
        heartbeat.join(_HEARTBEAT_SECONDS)
        lost = not is_mine()
        if not lost:
            files.remove(url)
    if lost:
        raise SegdaskError(
            f"{folder} was taken over by another run while this one stood still. "
            "Run this one again."
        )
