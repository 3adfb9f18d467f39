import os
import re
import shutil
import socket
import ssl
from contextlib import contextmanager
from pathlib import Path

import pytest

import segdask
from tests.tools import COMMAND, answers, contents, free_port, running, wait_until


@contextmanager
def scheduler(*options):
    """Run a scheduler on loopback, and yield its port."""
    port = free_port()
    with running(*COMMAND, "scheduler", "--port", port, "--dashboard-port", 0, *options):
        wait_until(lambda: answers(port))
        yield port


def worker(address, *options, cwd=None):
    return running(*COMMAND, "worker", address, "--workers", 1, *options, cwd=cwd)


def test_a_scheduler_beyond_loopback_without_tls_is_neither_joined_nor_started(
    cli, scenes, monkeypatch
):
    monkeypatch.setattr(
        "segdask.dataflow.session.Session._start", lambda *_: pytest.fail("it was about to connect")
    )
    monkeypatch.setattr(os, "execv", lambda *_: pytest.fail("it was about to listen"))
    job = ("segment", scenes / "test", "-o", "out")
    assert "no TLS" in cli(*job, "--scheduler", "head.invalid:8786", status=1).err
    assert "no TLS" in cli("worker", "tcp://head.invalid:8786", status=1).err
    refused = cli("scheduler", "--host", "0.0.0.0", "--certificates", "none", status=1)
    assert "segdask certificates" in refused.err


def test_only_holders_of_the_certificate_are_served(cli, scenes):
    for folder in ("ours", "theirs"):
        cli("certificates", "-o", folder)
    assert Path("ours/cluster.key").stat().st_mode & 0o077 == 0
    assert "already" in cli("certificates", "-o", "ours", status=1).err
    with scheduler("--certificates", "ours") as port:
        address = f"tls://127.0.0.1:{port}"
        with worker(address, "--certificates", "ours"):
            job = "segment", scenes / "test", "-o", "out"
            cli(*job, "--scheduler", address, "--set", "cluster.certificates=ours")
        assert len(contents("out/regions")) == 6
        assert not served(port, None)
        assert not served(port, "theirs")
        assert served(port, "ours")


def served(port, folder):
    """Tell whether the scheduler greets a trusting client that shows this certificate, or none."""
    context = ssl._create_unverified_context()
    if folder:
        context.load_cert_chain(f"{folder}/cluster.pem", f"{folder}/cluster.key")
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 60)) as connection:
            return bool(connection.recv(1))
    except OSError:
        return False


def test_a_worker_with_other_code_is_named_before_any_work(cli, scenes):
    shutil.copytree(Path(segdask.__file__).parent, "other/segdask")
    with open("other/segdask/core/limits.py", "a") as source:
        source.write("# changed\n")
    job = "segment", scenes / "test", "-o", "out"
    with scheduler() as port:
        address = f"tcp://127.0.0.1:{port}"
        with worker(address, cwd="other"):
            message = cli(*job, "--scheduler", address, status=1).err
    assert re.search(r"The worker tcp://127\.0\.0\.1:\d+ has segdask", message)
    assert not Path("out").exists()


def test_a_worker_that_sees_another_folder_at_the_stores_path_is_named(cli, scenes):
    Path("elsewhere/work/segdask-work.zarr").mkdir(parents=True)
    # Each process finds its own working directory at this path.
    job = "segment", scenes / "test", "-o", "out", "--work", "/proc/self/cwd/work"
    with scheduler() as port:
        address = f"tcp://127.0.0.1:{port}"
        with worker(address, cwd="elsewhere"):
            message = cli(*job, "--scheduler", address, status=1).err
    assert re.search(r"The worker tcp://127\.0\.0\.1:\d+ cannot see /proc/self/cwd/work", message)
