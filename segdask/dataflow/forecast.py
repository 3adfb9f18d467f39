"""How long a job will take and how much it will store, told once, from its first shards."""

import logging
import time

from segdask.dataflow.summary import Report

_LONG = 60  # seconds; a shorter job is not worth a word
_LEAST_SECONDS = 3  # to judge by; chosen by hand


class Forecast:
    def __init__(self, name: str, n_images: int, n_workers: int) -> None:
        self.name = name
        self.n_left = n_images
        # Each worker's first shard also pays for its start, so it says little about the rest.
        self.n_shards_to_skip = n_workers
        self.is_settled = False
        self._start_again()

    def add(self, report: Report) -> None:
        self.n_left -= report.n_images
        self.n_shards_to_skip -= 1
        if self.n_shards_to_skip >= 0 or report.n_reused == report.n_images:
            self._start_again()
            return
        self.n_images += report.n_images
        self.n_bytes += report.n_bytes_written
        seconds = time.monotonic() - self.start
        if seconds >= _LEAST_SECONDS and self.n_left > 0 and not self.is_settled:
            self.is_settled = True
            factor = self.n_left / self.n_images
            self._tell(factor * seconds, round(factor * self.n_bytes))

    def _start_again(self) -> None:
        self.start = time.monotonic()
        self.n_images = 0
        self.n_bytes = 0

    def _tell(self, seconds: float, n_bytes: int) -> None:
        if seconds < _LONG:
            return
        from rich.filesize import decimal

        minutes = seconds / 60
        duration = f"{minutes / 60:,.1f} hours" if minutes > 90 else f"{minutes:.0f} min"
        logging.getLogger("segdask").info(
            f"{self.name}: this will probably take {duration}, and store {decimal(n_bytes)}."
        )
