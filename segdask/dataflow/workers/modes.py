"""What a session asks of the place where tasks run, and the simpler of the two: this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from segdask.dataflow.job import Outcome
from segdask.dataflow.summary import Report
from segdask.dataflow.workers.guard import Attempt

if TYPE_CHECKING:
    from dask.delayed import Delayed

Value = TypeVar("Value")

Call = Callable[[Attempt], Outcome[Value]]
Combine = Callable[[Sequence[Value]], Value]
OnFinish = Callable[[Report], None]


class Workers(Protocol):
    def slots(self) -> int:
        """Return how many tasks can run at once."""

    def stream(
        self, calls: Iterable[Call[Value]], name: str, on_finish: OnFinish
    ) -> Iterator[Outcome[Value]]:
        """Yield the calls' outcomes in order. `on_finish` hears of each as soon as it finishes."""

    def reduce(
        self, calls: Iterable[Call[Value]], combine: Combine[Value], name: str, on_finish: OnFinish
    ) -> Iterator[tuple[Value, list[Report]]]:
        """Combine the values of runs of calls. Yield each run's total and reports, in order."""

    def compute(self, graph: "Delayed", name: str) -> Any:
        """Return the value of a Dask graph."""


class ThisProcess:
    """Runs each task in the caller's own thread."""

    def slots(self) -> int:
        return 1

    def stream(
        self, calls: Iterable[Call[Value]], name: str, on_finish: OnFinish
    ) -> Iterator[Outcome[Value]]:
        for call in calls:
            outcome = call(Attempt())
            on_finish(outcome.report)
            yield outcome

    def reduce(
        self, calls: Iterable[Call[Value]], combine: Combine[Value], name: str, on_finish: OnFinish
    ) -> Iterator[tuple[Value, list[Report]]]:
        # A handful of images makes so few shards that a cluster would combine them in one step too.
        outcomes = list(self.stream(calls, name, on_finish))
        if outcomes:
            yield combine([one.value for one in outcomes]), [one.report for one in outcomes]

    def compute(self, graph: "Delayed", name: str) -> Any:
        return graph.compute(scheduler="sync")
