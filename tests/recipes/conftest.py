"""Hosts for the recipes: network namespaces on a bridge with no route out. They need root."""

import os
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from segdask.dataflow.security import make_certificates
from tests.tools import running

ADDRESSES = {
    "head": "10.77.0.1",
    "node1": "10.77.0.2",
    "node2": "10.77.0.3",
    "scheduler": "10.77.0.2",
    "s3": "10.77.0.3",
}


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.prefix = f"segdask{uuid.uuid4().hex[:6]}"
        self.hosts_file = Path("hosts").resolve()
        lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def build(self):
        for host in ("head", "node1", "node2"):
            subprocess.run(["ip", "netns", "add", self.prefix + host], check=True)
            self.callback(self._remove, host)
            self._ip(host, "link set lo up")
            if host == "head":
                self._ip(host, "link add eth0 type bridge")
            else:
                peer = f"peer name eth0 netns {self.prefix}{host}"
                self._ip("head", f"link add {host} type veth {peer}")
                self._ip("head", f"link set {host} master eth0 up")
            self._ip(host, f"address add {ADDRESSES[host]}/24 dev eth0")
            self._ip(host, "link set eth0 up")

    def on(self, host, *command):
        """Return a command that runs on a host, under that host's name."""
        enter = f'hostname {host} && mount --bind {self.hosts_file} /etc/hosts && exec "$@"'
        in_namespace = ["ip", "netns", "exec", self.prefix + host, "unshare", "--uts"]
        return [*in_namespace, "sh", "-c", enter, "sh", *map(str, command)]

    def serve(self, host, *command, **options):
        return self.enter_context(running(*self.on(host, *command), **options))

    def run(self, host, *command, **options):
        on_host = self.on(host, *command)
        return subprocess.run(on_host, capture_output=True, text=True, timeout=400, **options)

    def open_ports(self, host):
        """Return the TCP ports that listen beyond loopback."""
        ports = set()
        for line in self.run(host, "ss", "-ltnH").stdout.splitlines():
            address, _, port = line.split()[3].rpartition(":")
            if not address.startswith("127."):
                ports.add(int(port))
        return ports

    def speaks_http(self, host, port):
        opener = "import urllib.request as u; u.build_opener(u.ProxyHandler({}))"
        script = f"{opener}.open('http://{host}:{port}/health', timeout=5)"
        return self.run("head", "python3", "-c", script).returncode == 0

    def _ip(self, host, arguments):
        subprocess.run(["ip", "-n", self.prefix + host, *arguments.split()], check=True)

    def _remove(self, host):
        list_pids = ["ip", "netns", "pids", self.prefix + host]
        pids = subprocess.run(list_pids, capture_output=True, text=True).stdout
        subprocess.run(["kill", "-9", *pids.split()], capture_output=True)
        subprocess.run(["ip", "netns", "delete", self.prefix + host], check=True)


@pytest.fixture
def network(monkeypatch):
    assert os.geteuid() == 0, "run scripts/test-recipes as root"
    monkeypatch.setenv("SEGDASK_CERTIFICATES", str(make_certificates("certificates")))
    with Network() as network:
        network.build()
        yield network
