"""What became of a job's images."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from segdask.core.errors import SegdaskError
from segdask.dataflow.task import Failure, Outcome


class Summary:
    def __init__(self) -> None:
        self.n_done = self.n_reused = self.n_failed = 0
        self.n_kept = (
            0  # of those done, results that someone has corrected, and that stay as they are
        )
        self.seconds: Counter[str] = Counter()  # in each step, summed over the workers
        self._failures = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115  (millions may fail)

    def add(self, outcome: Outcome) -> None:
        self.n_done += outcome.n_done
        self.n_reused += outcome.n_reused
        self.n_failed += len(outcome.failures)
        self.seconds.update(outcome.seconds)
        self._failures.seek(0, 2)
        self._failures.writelines(
            json.dumps(failure).encode() + b"\n" for failure in outcome.failures
        )

    def failures(self) -> Iterator[Failure]:
        self._failures.seek(0)
        return (Failure(*json.loads(line)) for line in self._failures)

    def conclude(self) -> None:
        """Raise an error if every image failed, and otherwise log the first few that did."""
        lines = [
            f"{failure.file or failure.image}: {failure.cause}."
            for failure in islice(self.failures(), 5)
        ]
        if lines and not self.n_done:
            raise SegdaskError(
                lines[0]
                + f" None of the {self.n_failed:,} images could be done." * (self.n_failed > 1)
            )
        for line in lines:
            logging.getLogger("segdask").warning(f"Failed: {line}")
        if self.n_failed > len(lines):
            logging.getLogger("segdask").warning(f"Failed: {self.n_failed - len(lines):,} more.")

    def __del__(self) -> None:
        self._failures.close()

    def __repr__(self) -> str:
        reused = f" ({self.n_reused:,} from earlier runs)" if self.n_reused else ""
        kept = (
            f", {self.n_kept:,} corrected mask{'s' * (self.n_kept != 1)} kept"
            if self.n_kept
            else ""
        )
        return f"{self.n_done:,} image{'s' * (self.n_done != 1)} done{reused}, {self.n_failed:,} failed{kept}"
