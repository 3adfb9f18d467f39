"""The bounded window through which work goes to a cluster.

Work is taken back as it finishes, and new work takes its place, so a slow image idles no other
worker. Results that finish early wait here for their turn, which keeps every output the same.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from segdask.dataflow.summary import Report

# Enough to hide the round trip to the scheduler, and few enough to keep its memory flat.
TASKS_PER_SLOT = 4
# No new work starts while the results that wait for their turn take more than this.
MAX_WAITING_BYTES = 2**28
_BYTES_PER_REPORT = 1000  # roughly, and as much for each failure in it


class Answer(NamedTuple):
    pickled_value: bytes
    reports: list[Report]

    @property
    def n_bytes(self) -> int:
        n_entries = sum(1 + len(report.failures) for report in self.reports)
        return len(self.pickled_value) + _BYTES_PER_REPORT * n_entries


class Work(NamedTuple):
    """One task, or several with the tree that combines them."""

    n_tasks: int
    # Runs them in the client's event loop, and tells its argument of each task that finishes.
    run: Callable[[Callable[[Report], None]], Coroutine[None, None, Answer]]


class Window:
    def __init__(self, loop: asyncio.AbstractEventLoop, slots: Callable[[], int]) -> None:
        self.loop = loop
        self.slots = slots
        # The event loop's thread puts here each task's report, and the number of finished work.
        self.events: SimpleQueue[Report | int] = SimpleQueue()
        self.running: dict[int, Future[Answer]] = {}
        self.waiting: dict[int, Answer] = {}
        self.n_unfinished_tasks = 0
        self.n_waiting_bytes = 0

    def answers(
        self, works: Iterable[Work], on_finish: Callable[[Report], None]
    ) -> Iterator[Answer]:
        """Yield the answers in the order of the work."""
        unstarted = enumerate(works)
        turn = 0
        try:
            while True:
                self._fill(unstarted)
                if turn in self.waiting:
                    answer = self.waiting.pop(turn)
                    self.n_waiting_bytes -= answer.n_bytes
                    turn += 1
                    yield answer
                elif self.running:
                    self._take_event(on_finish)
                else:
                    return
        finally:
            for future in self.running.values():
                future.cancel()

    def _fill(self, unstarted: Iterator[tuple[int, Work]]) -> None:
        most_tasks = TASKS_PER_SLOT * self.slots()
        while self.n_unfinished_tasks < most_tasks and self.n_waiting_bytes < MAX_WAITING_BYTES:
            number, work = next(unstarted, (0, None))
            if work is None:
                return
            future = asyncio.run_coroutine_threadsafe(work.run(self.events.put), self.loop)
            self.running[number] = future
            self.n_unfinished_tasks += work.n_tasks
            future.add_done_callback(partial(self._announce, number))

    def _announce(self, number: int, future: Future[Answer]) -> None:
        self.events.put(number)

    def _take_event(self, on_finish: Callable[[Report], None]) -> None:
        event = self.events.get()
        if isinstance(event, Report):
            self.n_unfinished_tasks -= 1
            on_finish(event)
        else:
            self.waiting[event] = self.running.pop(event).result()
            self.n_waiting_bytes += self.waiting[event].n_bytes
