"""The commands for a cluster that something else launches, such as Compose or Kubernetes.

They run Dask's own scheduler and workers, with safe options.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

import click

# The ports are Dask's own defaults.
_SCHEDULER_PORT = 8786
_DASHBOARD_PORT = 8787

certificates_option = click.option(
    "--certificates",
    "folder",
    metavar="DIR",
    default="",
    help="Their folder, if not the default one.",
)


@click.command()
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    default="",
    help="Where to put them, if not the default folder.",
)
def certificates(folder: str) -> None:
    """Make the TLS certificates that a cluster's members share."""
    from segdask.dataflow.security import make_certificates

    written = make_certificates(folder)
    click.echo(f"Wrote {written}. It is valid for a year. Every machine needs it at the same path.")


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Beyond loopback, it requires the certificates.",
)
@click.option("--port", default=_SCHEDULER_PORT, show_default=True)
@click.option(
    "--dashboard-port",
    default=_DASHBOARD_PORT,
    show_default=True,
    help="On loopback only: reach it through a tunnel.",
)
@certificates_option
def scheduler(host: str, port: int, dashboard_port: int, folder: str) -> None:
    """Run a Dask scheduler, for --scheduler to join."""
    from segdask.dataflow.security import is_loopback, tls_config

    needs_tls = bool(folder) or not is_loopback(host)
    config = tls_config(folder) if needs_tls else {}
    protocol = "tls" if needs_tls else "tcp"
    arguments = [
        f"--host={host}",
        f"--port={port}",
        f"--protocol={protocol}",
        f"--dashboard-address=127.0.0.1:{dashboard_port}",
    ]
    _exec_dask("dask_scheduler", config, arguments)


@click.command()
@click.argument("address")
@click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="Processes to start.  [default: one for each core]",
)
@click.option(
    "--gpu", is_flag=True, help="Start one worker, which runs the network on the first visible GPU."
)
@certificates_option
def worker(address: str, workers: int | None, gpu: bool, folder: str) -> None:
    """Run Dask workers for the scheduler at ADDRESS."""
    from segdask.core.process.runtime import count_cores
    from segdask.dataflow.security import config_to_reach

    if workers is None:
        workers = 1 if gpu else count_cores()
    arguments = [address, f"--nworkers={workers}", "--nthreads=1", "--memory-limit=0"]
    if gpu:
        arguments.append("--resources=GPU=1")
    # Even without a dashboard, a worker opens a port for it, by default on every interface.
    arguments += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    _exec_dask("dask_worker", config_to_reach(address, folder), arguments)


def _exec_dask(command: str, config: Mapping[str, object], arguments: Sequence[str]) -> NoReturn:
    """Replace this process by one of Dask's commands, which reads `config` from the environment."""
    from segdask.dataflow.deployments.deployment import DASK_CONFIG

    for key, value in {**DASK_CONFIG, **config}.items():
        variable = key.upper().replace(".", "__").replace("-", "_")
        os.environ[f"DASK_{variable}"] = str(value)
    os.execv(sys.executable, [sys.executable, "-m", f"distributed.cli.{command}", *arguments])
