"""Pods under the dask-kubernetes operator.

The operator's own client speaks plain TCP and needs the scheduler's HTTP port open. So we hand the operator a
`DaskCluster` through kubectl, and reach the scheduler through a forwarded port, over TLS.
"""

import json
import re
import subprocess
import time
import uuid
from contextlib import ExitStack
from typing import Any

from segdask.core.errors import SegdaskError, UsageError
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import Deployment, Started
from segdask.dataflow.security import CERTIFICATE, KEY, certificate_folder

_PORT = 8786  # the operator's
_MOUNT = "/etc/segdask"


class Kubernetes(Deployment, tag="kubernetes", frozen=True):
    image: str = ""
    """Built from deploy/Dockerfile."""
    namespace: str = "default"
    workers: Count = 8
    """Pods of one core each."""
    memory: str = "2Gi"
    """Of each pod."""
    secrets: tuple[str, ...] = ()
    """Whose keys become the workers' environment, such as the storage's credentials."""

    def start(self, owned: ExitStack) -> Started:
        if not self.image:
            raise UsageError("cluster.image must name an image built from deploy/Dockerfile.")
        name = f"segdask-{uuid.uuid4().hex[:8]}"
        service, manifest = (
            f"{name}-scheduler",
            json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects(name)}),
        )
        owned.callback(
            self._kubectl, "delete", "--ignore-not-found", "--wait=false", "-f", "-", text=manifest
        )
        self._kubectl("create", "-f", "-", text=manifest)
        deadline = time.monotonic() + self.wait
        while not self._kubectl(
            "get",
            f"deployment/{service}",
            "--ignore-not-found",
            "-o",
            "jsonpath={.status.readyReplicas}",
        ):
            if time.monotonic() > deadline:
                raise SegdaskError(
                    f"{service} is not ready after {self.wait:g} s. Is the Dask operator installed?"
                )
            time.sleep(1)
        command = self._command(
            "port-forward", "--address=127.0.0.1", f"service/{service}", f":{_PORT}"
        )
        forward = owned.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        owned.callback(forward.terminate)
        if not (
            port := re.search(
                r"127\.0\.0\.1:(\d+)", forward.stdout.readline() if forward.stdout else ""
            )
        ):
            raise SegdaskError(f"kubectl could not forward a port to {service}.")
        tunnel = " ".join(self._command("port-forward", f"deployment/{service}", "8787"))
        return Started(f"tls://127.0.0.1:{port[1]}", self.workers, 1, tunnel)

    def objects(self, name: str) -> list[dict[str, Any]]:
        """Return the Secret with the certificate, and the DaskCluster. The service has no dashboard port."""
        folder = certificate_folder(self.certificates)
        secret = {"stringData": {file: (folder / file).read_text() for file in (CERTIFICATE, KEY)}}
        address = f"tls://{name}-scheduler.{self.namespace}.svc.cluster.local:{_PORT}"
        listens = {
            "ports": [{"name": "tcp-comm", "containerPort": _PORT}],
            "readinessProbe": {"tcpSocket": {"port": _PORT}},
        }
        service = {
            "type": "ClusterIP",
            "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
            "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": _PORT, "targetPort": _PORT}],
        }
        environment = {
            "envFrom": [{"secretRef": {"name": secret_name}} for secret_name in self.secrets]
        }
        spec = {
            "scheduler": {
                "spec": self._pod(name, ["scheduler", "--host", "0.0.0.0"], listens),
                "service": service,
            },
            "worker": {
                "replicas": self.workers,
                "spec": self._pod(name, ["worker", address, "--workers", "1"], environment),
            },
        }
        metadata = {"name": name, "namespace": self.namespace}
        return [
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **secret},
            {
                "apiVersion": "kubernetes.dask.org/v1",
                "kind": "DaskCluster",
                "metadata": metadata,
                "spec": spec,
            },
        ]

    def _pod(self, name: str, arguments: list[str], more: dict[str, Any]) -> dict[str, Any]:
        container = {
            "name": arguments[0],
            "image": self.image,
            "command": ["segdask", *arguments, "--certificates", _MOUNT],
            "resources": {
                "requests": {"cpu": "1", "memory": self.memory},
                "limits": {"memory": self.memory},
            },
            "volumeMounts": [{"name": "certificates", "mountPath": _MOUNT, "readOnly": True}],
        }
        volumes = [{"name": "certificates", "secret": {"secretName": name}}]
        return {
            "containers": [container | more],
            "volumes": volumes,
            "automountServiceAccountToken": False,
        }

    def _command(self, *arguments: str) -> list[str]:
        return ["kubectl", f"--namespace={self.namespace}", *arguments]

    def _kubectl(self, *arguments: str, text: str = "") -> str:
        done = subprocess.run(self._command(*arguments), input=text, capture_output=True, text=True)
        if done.returncode:
            raise SegdaskError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()
