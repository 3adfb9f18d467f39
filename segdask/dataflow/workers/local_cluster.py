"""A Dask cluster on this machine: one child process holds its scheduler and its workers' nannies.

Dask sets environment variables and loggers in the process that starts a cluster, which is why that
is not the user's. The child is a fork wherever that is safe. It then starts at once, has the user's
modules as they are now, and needs no `__main__` guard in the user's script.
"""

import asyncio
import logging
import os
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from typing import NoReturn

import dask
import psutil
from distributed import Nanny, Scheduler
from tornado import web

from segdask.dataflow.deployments.deployment import DASK_CONFIG, WORKER_OPTIONS, Started
from segdask.dataflow.workers import forking
from segdask.dataflow.workers.gpus import RESOURCE, local_gpus

_LOOPBACK = "127.0.0.1"


def start_local(n_workers: int, owned: ExitStack) -> Started:
    """Start so many workers, and one more for each GPU, for `owned` to stop."""
    child = forking.start_child(
        partial(_serve, n_workers, "fork"),
        # Without warnings, since stopping these workers leaves semaphores for Python to clear away.
        ["-W", "ignore", "-m", __name__, str(n_workers)],
        new_session=True,
    )
    # The pipe of requests is a lifeline. The child ends when it closes, and so does not outlive
    # this process even if that is killed.
    owned.callback(os.close, child.requests)
    owned.callback(_stop, child.process)
    with open(child.answers) as answer:
        address = answer.readline().strip()
    if not address.startswith("tcp://"):
        raise OSError(address or "their process ended at once")
    n_slots = n_workers + len(local_gpus())
    return Started(address, n_slots, n_slots, is_local=True)


def _stop(child: psutil.Process) -> None:
    """Whatever the workers are doing can be resumed, so they are not waited for."""
    with suppress(psutil.Error):
        _kill([child, *child.children(recursive=True)])
        child.wait()


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _serve(n_workers: int, start_method: str, lifeline: int, answer: int) -> NoReturn:
    """Be the child process, which answers with the scheduler's address."""
    try:
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        dask.config.set(DASK_CONFIG | {"distributed.worker.multiprocessing-method": start_method})
        # In a new thread, as a notebook's own event loop is still marked as running in this one.
        threading.Thread(target=asyncio.run, args=[_run(n_workers, answer)], daemon=True).start()
        os.read(lifeline, 1)
        _kill(psutil.Process().children(recursive=True))
    finally:
        os._exit(0)


async def _run(n_workers: int, answer: int) -> None:
    try:
        scheduler = await Scheduler(
            host=_LOOPBACK, port=0, dashboard=False, dashboard_address=f"{_LOOPBACK}:0"
        )
        _offer_dashboard(scheduler)
        nannies = [_nanny(scheduler) for _ in range(n_workers)]
        for device in local_gpus():
            nannies.append(_nanny(scheduler, RESOURCE, {"CUDA_VISIBLE_DEVICES": device}))
        await asyncio.gather(*nannies)
    except Exception as error:
        os.write(answer, f"{error!r}\n".encode())
    else:
        os.write(answer, f"{scheduler.address}\n".encode())
        await scheduler.finished()
        _kill([*psutil.Process().children(recursive=True), psutil.Process()])


def _nanny(
    scheduler: Scheduler, resources: dict[str, int] | None = None, env: dict[str, str] | None = None
) -> Nanny:
    return Nanny(
        scheduler.address,
        host=_LOOPBACK,
        nthreads=1,
        memory_limit=0,  # an equal share would refuse a large image that the machine has room for
        silence_logs=logging.CRITICAL + 1,
        resources=resources,
        env=env,
        **WORKER_OPTIONS,
    )


def _offer_dashboard(scheduler: Scheduler) -> None:
    """Load the dashboard when someone first opens it: importing Bokeh takes most of a second."""
    routes = scheduler.http_application

    class FirstVisit(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            routes.applications.remove(placeholder)
            connect(routes, scheduler.http_server, scheduler)
            self.redirect("/" + self.request.path.lstrip("/\\"))

    placeholder = web.Application([(r".*", FirstVisit)])
    routes.add_application(placeholder)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), "spawn", *forking.standard_pipes())
