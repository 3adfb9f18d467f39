"""Each recipe of deploy/ gives the masks of a run on one core."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.shared import ROOT
from tests.tools import COMMAND, contents, markers, wait_until

BIN = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def predict(network, model_path, many, recipe, *settings, meanwhile=lambda: None, **options):
    """Predict under a recipe, and return what `meanwhile` saw once the first shard was done."""
    job = "predict", model_path, many, "-o", "out", "--config", ROOT / f"deploy/{recipe}.toml"
    changes = [f"--set=cluster.{setting}" for setting in settings]
    with open("log", "w") as log:
        run = network.serve("head", *COMMAND, *job, *changes, stderr=log, **options)
        wait_until(lambda: markers() or run.poll() is not None, 200)
        seen = meanwhile()
        assert run.wait(300) == 0, Path("log").read_text()
    assert "Traceback" not in Path("log").read_text()
    return seen


def test_ssh(network, model_path, many, undisturbed, tmp_path):
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("known").write_text(f"node1,node2 {Path('host.pub').read_text()}")
    Path("ssh").write_text(f"IdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known\n")
    Path("sshd").write_text(
        f"HostKey {tmp_path}/host\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\n"
        "StrictModes no\n"
        "PidFile none\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    for host in ("node1", "node2"):
        network.serve(host, shutil.which("sshd"), "-D", "-f", tmp_path / "sshd")
        wait_until(lambda host=host: 22 in network.open_ports(host))

    def open_ports():
        ports = network.open_ports("node1") - {22}
        return ports, [port for port in ports if network.speaks_http("node1", port)]

    settings = "workers_per_host=1", f"ssh_config={tmp_path}/ssh"
    ports, pages = predict(network, model_path, many, "ssh", *settings, meanwhile=open_ports)
    assert contents("out") == undisturbed
    assert 8786 in ports
    assert 8787 not in ports
    assert pages == []
    wait_until(lambda: network.open_ports("node1") == network.open_ports("node2") == {22}, 30)


def test_slurm(network, model_path, many, undisturbed, tmp_path, monkeypatch):
    Path("munge.key").write_bytes(os.urandom(64))
    Path("munge.key").chmod(0o600)
    Path("slurm.conf").write_text(f"""ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={tmp_path}/munge
StateSaveLocation={tmp_path}/state
SlurmdSpoolDir={tmp_path}/spool
SlurmctldPidFile={tmp_path}/slurmctld.pid
SlurmdPidFile={tmp_path}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={tmp_path}/jobs
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=node1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node1 Default=YES State=UP
""")
    Path("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # so that it does not look for one
    Path("spool").mkdir()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    places = {
        "socket": "munge",
        "key-file": "munge.key",
        "pid-file": "munge.pid",
        "seed-file": "munge.seed",
    }
    munge_options = [f"--{option}={tmp_path}/{name}" for option, name in places.items()]
    network.serve("head", "munged", "--foreground", "--force", *munge_options)
    wait_until(Path("munge").exists)
    network.serve("head", "slurmctld", "-D", stderr=None)
    network.serve("node1", "slurmd", "-D", stderr=None)
    wait_until(lambda: "idle" in network.run("head", "sinfo").stdout, 15)

    def pages():
        found = []
        for host in ("head", "node1"):
            ports = network.open_ports(host) - {6817, 6818}  # less SLURM's own
            found += [(host, port) for port in ports if network.speaks_http(host, port)]
        return found

    settings = "max_jobs=2", "cores=1", "memory=2GB", "interface=eth0"
    assert predict(network, model_path, many, "slurm", *settings, meanwhile=pages) == []
    assert contents("out") == undisturbed
    wait_until(lambda: not network.run("head", "squeue", "--noheader").stdout, 60)
    # It began with one job, and grew with the work.
    assert len(Path("jobs").read_text().splitlines()) >= 2


def test_kubernetes_pods_as_plain_processes(network, model_path, many, undisturbed, tmp_path):
    stand_in = Path(__file__).with_name("kubectl.py")
    Path("kubectl").write_text(f'#!/bin/sh\nexec {sys.executable} {stand_in} "$@"\n')
    Path("kubectl").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{BIN}"}
    predict(network, model_path, many, "kubernetes", "image=segdask", "workers=2", env=environment)
    assert contents("out") == undisturbed
    assert Path("kubectl.log").read_text().split() == ["create", "get", "port-forward", "delete"]


def test_compose_services_as_plain_processes(network, model_path, many, undisturbed, tmp_path):
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert all(port.startswith("127.0.0.1:") for port in published)

    def launch(name, *arguments):
        """Return a service's command and environment, with its volumes and variables filled in."""
        service = services[name]
        environment = {"PATH": BIN}
        for key, value in service["environment"].items():
            filled = "segdask-test" if value.startswith("${") else value
            environment[key] = filled.replace("/certificates", f"{tmp_path}/certificates")
        environment["HOME"] = str(tmp_path)
        words = [*service.get("entrypoint", ()), *service.get("command", ()), *arguments]
        command = [str(word).replace("/storage", f"{tmp_path}/storage") for word in words]
        return command, environment

    placements = [("node2", "s3"), ("node1", "scheduler"), ("node1", "worker"), ("node2", "worker")]
    for host, name in placements:
        command, environment = launch(name)
        network.serve(host, *command, env=environment)
    wait_until(lambda: 9000 in network.open_ports("node2") and 8786 in network.open_ports("node1"))
    on_cluster = "--scheduler", "tls://scheduler:8786", "--work", "s3://segdask/work"
    for job in (
        ("ingest", many, "-o", "s3://segdask/images.zarr"),
        ("predict", model_path, "s3://segdask/images.zarr", "-o", "out"),
    ):
        command, environment = launch("client", *job, *on_cluster)
        done = network.run("head", *command, env=environment)
        assert done.returncode == 0, done.stderr
    assert contents("out") == undisturbed
    assert 8787 not in network.open_ports("node1")
    assert network.run("node1", "sh", "-c", "ss -ltnH | grep -q 127.0.0.1:8787").returncode == 0
