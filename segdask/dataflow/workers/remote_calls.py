"""What a Dask worker runs. Calls and values travel pickled, so the scheduler never looks inside."""

import pickle
from collections.abc import Callable

import cloudpickle
from distributed import get_worker

from segdask.core import plugins
from segdask.core.errors import SegdaskError
from segdask.core.process.runtime import computing
from segdask.core.process.startup import keep_freed_memory
from segdask.dataflow.summary import Report
from segdask.dataflow.workers.guard import Attempt
from segdask.dataflow.workers.worker_check import describe_fault

_passed_probes: set[bytes] = set()


def pickled(function: Callable[..., object]) -> bytes:
    """The user's plug-ins travel with every call."""
    return cloudpickle.dumps(plugins.carried(function))


def run_call(probe: bytes | None, call: bytes, attempt: Attempt) -> tuple[bytes, Report]:
    if probe and probe not in _passed_probes:  # a worker that joined late has not been asked yet
        fault = pickle.loads(probe)()
        if fault:
            raise SegdaskError(describe_fault(get_worker().name, get_worker().address, fault))
        _passed_probes.add(probe)
    if attempt.timeout:  # only a worker in a process of its own is given one
        keep_freed_memory()
    try:
        value, report = pickle.loads(call)(attempt)
    except SegdaskError as error:
        # Dask would send its causes along, and not all of those survive the trip.
        bare = type(error)(str(error))
    else:
        return cloudpickle.dumps(value), report
    raise bare


def report_of(result: tuple[bytes, Report]) -> Report:
    return result[1]


def combine_results(combine: bytes, *results: tuple[bytes, Report | None]) -> tuple[bytes, None]:
    with computing():
        total = pickle.loads(combine)([pickle.loads(value) for value, _ in results])
    return cloudpickle.dumps(total), None
