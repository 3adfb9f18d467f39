"""What became of a job's images: each task sends a report, and the summary adds them up."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from segdask.core.errors import SegdaskError
from segdask.dataflow.reuse import IndexEntry

_N_LOGGED = 5  # failures; chosen by hand
_BYTES_IN_MEMORY = 2**20  # of failures, after which they go to a file, as millions may fail

log = logging.getLogger("segdask")


class Failure(NamedTuple):
    image: str  # its name
    file: str
    cause: str

    def __str__(self) -> str:
        return f"{self.file or self.image}: {self.cause}."


class Report(NamedTuple):
    """What became of one shard's images."""

    n_done: int
    n_reused: int
    failures: list[Failure]
    seconds: dict[str, float]  # in each step
    n_bytes_written: int
    stored: list[IndexEntry]  # the shards in the work store that hold its results

    @property
    def n_images(self) -> int:
        return self.n_done + len(self.failures)


class Summary:
    """How many images were done, reused from earlier runs, and failed."""

    def __init__(self) -> None:
        self.n_done = 0
        self.n_reused = 0
        self.n_failed = 0
        self.n_kept = 0  # results that someone has corrected, and that stay as they are
        self.seconds: Counter[str] = Counter()  # in each step, summed over the workers
        self._failures = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def add(self, report: Report) -> None:
        self.n_done += report.n_done
        self.n_reused += report.n_reused
        self.seconds.update(report.seconds)
        self.add_failures(report.failures)

    def add_failures(self, failures: Iterable[Failure]) -> None:
        self._failures.seek(0, 2)
        for failure in failures:
            self.n_failed += 1
            self._failures.write(json.dumps(failure).encode() + b"\n")

    def failures(self) -> Iterator[Failure]:
        self._failures.seek(0)
        return (Failure(*json.loads(line)) for line in self._failures)

    def conclude(self) -> None:
        """Raise an error if every image failed, and otherwise log the first few that did."""
        first = list(islice(self.failures(), _N_LOGGED))
        if first and not self.n_done:
            message = str(first[0])
            if self.n_failed > 1:
                message += f" None of the {self.n_failed:,} images could be done."
            raise SegdaskError(message)
        for failure in first:
            log.warning(f"Failed: {failure}")
        if self.n_failed > len(first):
            log.warning(f"Failed: {self.n_failed - len(first):,} more.")

    def __del__(self) -> None:
        self._failures.close()

    def __repr__(self) -> str:
        text = f"{_counted(self.n_done, 'image')} done"
        if self.n_reused:
            text += f" ({self.n_reused:,} from earlier runs)"
        text += f", {self.n_failed:,} failed"
        if self.n_kept:
            text += f", {_counted(self.n_kept, 'corrected mask')} kept"
        return text


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
