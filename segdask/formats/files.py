"""Files by path or fsspec URL. Writes are atomic, and a server that goes away is waited for."""

import logging
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from segdask.core.digests import digest_of_pieces
from segdask.core.errors import SegdaskError, UsageError
from segdask.core.extras import require

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

Where = str | os.PathLike[str]
Answer = TypeVar("Answer")

PATIENCE_SECONDS = 180  # for a server that has gone away; chosen by hand
PARTIAL = ".segdask-part"  # the ending of a file that is still being written
_LONGEST_PAUSE_SECONDS = 15  # between two attempts; chosen by hand
_HASHED_BYTES = 2**22  # at a time; chosen by hand
# Without blocking, a named pipe among the images reads as empty and does not hang the job.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
# The package that fsspec needs for a protocol. These come with the extra `remote`.
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}

log = logging.getLogger("segdask")
_this_thread = threading.local()
_protocols_that_answered: set[str] = set()


class Listed(NamedTuple):
    name: str
    is_folder: bool
    size: int


def is_remote(url: str) -> bool:
    return "://" in url


def absolute(where: Where) -> str:
    """Return a URL or path that means the same to a worker in another directory."""
    if not isinstance(where, str | os.PathLike):
        raise UsageError(f"A path or a URL is needed here, not {type(where).__name__}.")
    url = os.fsdecode(where).removeprefix("file://")
    if not url:
        raise UsageError("A path is empty. For the current folder, give a dot.")
    return url.rstrip("/") if is_remote(url) else os.path.abspath(os.path.expanduser(url))


def lies_within(url: str, folder: str) -> bool:
    """Tell whether a place is a folder itself or lies under it, once links are followed."""
    prefix = _resolved(folder).rstrip("/") + "/"
    return f"{_resolved(url)}/".startswith(prefix)


def _resolved(url: str) -> str:
    return url if is_remote(url) else os.path.realpath(url).replace(os.sep, "/")


def after_move(url: str, old_place: str, new_place: str) -> str:
    """Return where a file is, now that a folder near it has moved from one place to another.

    If there is a file in the same relation to the new place, it has moved along.
    """
    if old_place in ("", new_place) or any(map(is_remote, (url, old_place, new_place))):
        return url
    moved = os.path.normpath(os.path.join(new_place, os.path.relpath(url, old_place)))
    return moved if os.path.exists(moved) else url


def patiently(url: str, request: Callable[[], Answer]) -> Answer:
    """Repeat a request while its server is away. One that has never answered is an error."""
    if not is_remote(url):
        return request()
    protocol = _protocol(url)
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause = 1
    while True:
        try:
            answer = request()
        except (FileNotFoundError, PermissionError) as error:
            _protocols_that_answered.add(protocol)
            cause = "not found" if isinstance(error, FileNotFoundError) else str(error)
            raise type(error)(error.errno, cause, url) from None
        except SegdaskError:
            raise
        except Exception as error:  # each fsspec backend raises its own client's errors
            if protocol not in _protocols_that_answered or time.monotonic() > deadline:
                raise SegdaskError(f"{url}: cannot be reached: {error}") from error
            log.warning(f"Waiting for {url}: {error}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            _protocols_that_answered.add(protocol)
            return answer


def _protocol(url: str) -> str:
    """Return `s3` for `s3://bucket`, and for a chain such as `simplecache::s3://bucket`."""
    return url.partition("://")[0].rpartition("::")[2]


def filesystem(url: str) -> tuple["AbstractFileSystem", str]:
    """Return a URL's file system, and its path there."""
    from fsspec.core import url_to_fs

    protocol = _protocol(url)
    if protocol in _PACKAGES:
        require(_PACKAGES[protocol], "remote", load=False)
    return url_to_fs(url, use_listings_cache=False)


def zarr_store(url: str) -> "Store":
    """Return a read-only Zarr store."""
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore, LocalStore

    if not is_remote(url):
        return LocalStore(url, read_only=True)
    # The store shares our connections, since its own would not be closed cleanly.
    system, path = filesystem(url)
    return FsspecStore(AsyncFileSystemWrapper(system, asynchronous=True), read_only=True, path=path)


def _remote(url: str, method: str, *arguments: object, **options: object) -> Any:
    """Call a method of a URL's file system, patiently."""

    def request() -> object:
        system, path = filesystem(url)
        return getattr(system, method)(path, *arguments, **options)

    return patiently(url, request)


def exists(url: str) -> bool:
    return _remote(url, "exists") if is_remote(url) else os.path.lexists(url)


def is_folder(url: str) -> bool:
    return _remote(url, "isdir") if is_remote(url) else os.path.isdir(url)


def size(url: str) -> int:
    return _remote(url, "size") if is_remote(url) else os.path.getsize(url)


def listing(url: str, sizes: bool = True) -> Iterator[Listed]:
    """Yield what a folder holds, in no order; nothing if there is no such folder."""
    with suppress(FileNotFoundError, NotADirectoryError):
        yield from _remote_listing(url) if is_remote(url) else _local_listing(url, sizes)


def _remote_listing(url: str) -> Iterator[Listed]:
    _, own_path = filesystem(url)
    for info in _remote(url, "ls", detail=True):
        path = info["name"].strip("/")
        if path != own_path.strip("/"):
            name = path.rpartition("/")[2]
            yield Listed(name, info["type"] == "directory", info["size"] or 0)


def _local_listing(folder: str, sizes: bool) -> Iterator[Listed]:
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                yield Listed(entry.name, entry.is_dir(), entry.stat().st_size if sizes else 0)
            except OSError:  # a broken link: reading it will tell the user
                yield Listed(entry.name, False, 0)


def read(url: str) -> bytes:
    if is_remote(url):
        return _remote(url, "cat_file")
    descriptor = os.open(url, _READ_FLAGS)
    try:
        return os.read(descriptor, os.fstat(descriptor).st_size)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, url) from None
    finally:
        os.close(descriptor)


def open_binary(url: str) -> BinaryIO:
    """Open a file that is too long to read at once."""
    return _remote(url, "open", "rb") if is_remote(url) else open(url, "rb")


def read_range(url: str, start: int, stop: int) -> bytes:
    if is_remote(url):
        return _remote(url, "cat_file", start=start, end=stop)
    with open(url, "rb") as file:
        file.seek(start)
        return file.read(stop - start)


def read_if_present(url: str) -> bytes | None:
    try:
        return read(url)
    except (FileNotFoundError, NotADirectoryError):
        return None


def bytes_written() -> int:
    """Return how much this thread has written so far."""
    return getattr(_this_thread, "written", 0)


def write(url: str, data: bytes | memoryview, durable: bool = False) -> None:
    """Replace a file, whole or not at all. A durable one is on the disk before this returns."""
    _this_thread.written = bytes_written() + len(data)
    if is_remote(url):
        _remote(url, "pipe_file", bytes(data))
        return
    folder = os.path.dirname(url)
    temporary = f"{folder}/.{uuid.uuid4().hex}{PARTIAL}"
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        with open(temporary, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, url)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        raise SegdaskError(f"{url}: cannot be written: {error.strerror}.") from error


def remove(url: str) -> None:
    with suppress(FileNotFoundError):
        if is_remote(url):
            _remote(url, "rm_file")
        else:
            os.unlink(url)


def remove_tree(url: str) -> None:
    with suppress(FileNotFoundError):
        if is_remote(url):
            _remote(url, "rm", recursive=True)
        else:
            shutil.rmtree(url)


def every_file(url: str, prefix: str = "") -> Iterator[str]:
    """Yield the path of each file under a folder."""
    for item in listing(f"{url}/{prefix}".removesuffix("/"), sizes=False):
        if item.is_folder:
            yield from every_file(url, f"{prefix}{item.name}/")
        else:
            yield prefix + item.name


def digest_of_contents(url: str) -> str:
    """Return the digest of a file, or of all the files in a folder, however large."""
    urls = [f"{url}/{path}" for path in sorted(every_file(url))] if is_folder(url) else [url]

    def pieces() -> Iterator[bytes]:
        for one in urls:
            with open_binary(one) as file:
                yield from iter(partial(file.read, _HASHED_BYTES), b"")

    return digest_of_pieces(pieces())


def tree_size(url: str) -> int:
    """Return the number of bytes in all the files under a folder."""
    total = 0
    for item in listing(url):
        total += tree_size(f"{url}/{item.name}") if item.is_folder else item.size
    return total
