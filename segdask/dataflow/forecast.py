"""How long a job will take and how much it will store, told once, as soon as its first shards are back."""

import logging
import time

from rich.filesize import decimal

from segdask.dataflow.task import Outcome

_LONG = 60  # seconds; a shorter job is not worth a word
_LEAST_SECONDS = 3  # to judge by, after the first shard, which also pays for the start


class Forecast:
    def __init__(self, name: str, total: int | None, n_workers: int) -> None:
        self.name, self.left, self.to_skip, self.start = (
            name,
            total or 0,
            n_workers,
            time.monotonic(),
        )
        self.n_images = self.n_bytes = 0

    def add(self, outcome: Outcome) -> None:
        count = outcome.n_done + len(outcome.failures)
        self.left, self.to_skip = self.left - count, self.to_skip - 1
        if self.to_skip >= 0 or outcome.n_reused == count:
            self.start, self.n_images, self.n_bytes = time.monotonic(), 0, 0
            return
        self.n_images, self.n_bytes = self.n_images + count, self.n_bytes + outcome.n_bytes
        if self.left > 0 and (spent := time.monotonic() - self.start) >= _LEAST_SECONDS:
            seconds, size = (self.left * so_far / self.n_images for so_far in (spent, self.n_bytes))
            if seconds >= _LONG:
                duration = (
                    f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} min"
                )
                room = decimal(round(size))
                logging.getLogger("segdask").info(
                    f"{self.name}: this will probably take {duration}, and store {room}."
                )
            self.left = 0
