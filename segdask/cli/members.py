"""Commands for a cluster that something else launches, such as Compose or Kubernetes: Dask's, with safe options."""

import os
import sys
from typing import Any, NoReturn

import click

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

    click.echo(
        f"Wrote {make_certificates(folder)}. It is valid for a year. Every machine needs it at the same path."
    )


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Beyond loopback, it requires the certificates.",
)
@click.option("--port", default=8786, show_default=True)
@click.option(
    "--dashboard-port",
    default=8787,
    show_default=True,
    help="On loopback only: reach it through a tunnel.",
)
@certificates_option
def scheduler(host: str, port: int, dashboard_port: int, folder: str) -> None:
    """Run a Dask scheduler, for --scheduler to join."""
    from segdask.dataflow.security import is_loopback, tls_config

    config = tls_config(folder) if folder or not is_loopback(host) else {}
    listen = [f"--host={host}", f"--port={port}", f"--protocol={'tls' if config else 'tcp'}"]
    _become("dask_scheduler", config, *listen, f"--dashboard-address=127.0.0.1:{dashboard_port}")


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

    shape = [
        f"--nworkers={workers or (1 if gpu else count_cores())}",
        "--nthreads=1",
        "--memory-limit=0",
    ]
    shape += ["--resources=GPU=1"] * gpu
    _become(
        "dask_worker",
        config_to_reach(address, folder),
        address,
        *shape,
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    )


def _become(module: str, config: dict[str, Any], *arguments: str) -> NoReturn:
    from segdask.dataflow.deployments.deployment import DASK_CONFIG

    for key, value in (DASK_CONFIG | config).items():
        os.environ[f"DASK_{key.upper().replace('.', '__').replace('-', '_')}"] = str(value)
    os.execv(sys.executable, [sys.executable, "-m", f"distributed.cli.{module}", *arguments])
