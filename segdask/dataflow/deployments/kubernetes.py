"""Pods under the dask-kubernetes operator.

The operator's own client speaks plain TCP and needs the scheduler's HTTP port open. So we hand the
operator a `DaskCluster` through kubectl, and reach the scheduler at a forwarded port, over TLS.
"""

import json
import re
import subprocess
import time
import uuid
from contextlib import ExitStack

from segdask.core.errors import SegdaskError, UsageError
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import Deployment, Started
from segdask.dataflow.security import CERTIFICATE, KEY, certificate_folder

_PORT = 8786  # the one that the operator expects of a scheduler
_DASHBOARD_PORT = 8787  # Dask's default
_MOUNT = "/etc/segdask"  # where a pod finds the certificate

_Spec = dict[str, object]


class Kubernetes(Deployment, tag="kubernetes", frozen=True):
    image: str = ""
    """The pods run this container image, which is built from deploy/Dockerfile."""
    namespace: str = "default"
    """The pods are made in this namespace."""
    workers: Count = 8
    """This many worker pods run, with one core each."""
    memory: str = "2Gi"
    """Each pod gets this much memory."""
    secrets: tuple[str, ...] = ()
    """The keys of these Secrets, such as storage credentials, become the workers' environment."""

    def start(self, owned: ExitStack) -> Started:
        if not self.image:
            raise UsageError("cluster.image must name an image built from deploy/Dockerfile.")
        name = f"segdask-{uuid.uuid4().hex[:8]}"
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects(name)})
        # The deletion is arranged first, since `create` may fail halfway.
        deletion = ("delete", "--ignore-not-found", "--wait=false", "-f", "-")
        owned.callback(self._kubectl, *deletion, stdin=manifest)
        self._kubectl("create", "-f", "-", stdin=manifest)
        scheduler = f"{name}-scheduler"  # the operator's name for its deployment and its service
        self._wait_until_ready(scheduler)
        port = self._forward_port(scheduler, owned)
        tunnel = self._command("port-forward", f"deployment/{scheduler}", str(_DASHBOARD_PORT))
        return Started(f"tls://127.0.0.1:{port}", self.workers, 1, " ".join(tunnel))

    def objects(self, name: str) -> list[_Spec]:
        """Return the Secret with the certificate, and the DaskCluster."""
        folder = certificate_folder(self.certificates)
        metadata = {"name": name, "namespace": self.namespace}
        secret: _Spec = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "stringData": {file: (folder / file).read_text() for file in (CERTIFICATE, KEY)},
        }
        cluster: _Spec = {
            "apiVersion": "kubernetes.dask.org/v1",
            "kind": "DaskCluster",
            "metadata": metadata,
            "spec": {"scheduler": self._scheduler(name), "worker": self._workers(name)},
        }
        return [secret, cluster]

    def _scheduler(self, name: str) -> _Spec:
        pod = self._pod(
            name,
            ["scheduler", "--host", "0.0.0.0"],
            ports=[{"name": "tcp-comm", "containerPort": _PORT}],
            readinessProbe={"tcpSocket": {"port": _PORT}},
        )
        # The dashboard has no login, so the service has no port for it.
        service = {
            "type": "ClusterIP",
            "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
            "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": _PORT, "targetPort": _PORT}],
        }
        return {"spec": pod, "service": service}

    def _workers(self, name: str) -> _Spec:
        address = f"tls://{name}-scheduler.{self.namespace}.svc.cluster.local:{_PORT}"
        environment = [{"secretRef": {"name": secret}} for secret in self.secrets]
        pod = self._pod(name, ["worker", address, "--workers", "1"], envFrom=environment)
        return {"replicas": self.workers, "spec": pod}

    def _pod(self, name: str, arguments: list[str], **container_fields: object) -> _Spec:
        """Return a pod with one container, which runs `segdask` with these arguments."""
        container = {
            "name": arguments[0],
            "image": self.image,
            "command": ["segdask", *arguments, "--certificates", _MOUNT],
            "resources": {
                "requests": {"cpu": "1", "memory": self.memory},
                "limits": {"memory": self.memory},
            },
            "volumeMounts": [{"name": "certificates", "mountPath": _MOUNT, "readOnly": True}],
            **container_fields,
        }
        return {
            "containers": [container],
            "volumes": [{"name": "certificates", "secret": {"secretName": name}}],
            "automountServiceAccountToken": False,
        }

    def _wait_until_ready(self, deployment: str) -> None:
        deadline = time.monotonic() + self.wait
        count_ready = ("--ignore-not-found", "-o", "jsonpath={.status.readyReplicas}")
        while not self._kubectl("get", f"deployment/{deployment}", *count_ready):
            if time.monotonic() > deadline:
                raise SegdaskError(
                    f"{deployment} is not ready after {self.wait:g} s. "
                    "Is the Dask operator installed?"
                )
            time.sleep(1)

    def _forward_port(self, service: str, owned: ExitStack) -> str:
        """Forward a free port of this machine to a service, and return that port."""
        target = (f"service/{service}", f":{_PORT}")
        command = self._command("port-forward", "--address=127.0.0.1", *target)
        process = owned.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        owned.callback(process.terminate)
        first_line = process.stdout.readline() if process.stdout else ""
        address = re.search(r"127\.0\.0\.1:(\d+)", first_line)
        if not address:
            raise SegdaskError(f"kubectl could not forward a port to {service}.")
        return address[1]

    def _command(self, *arguments: str) -> list[str]:
        return ["kubectl", f"--namespace={self.namespace}", *arguments]

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        command = self._command(*arguments)
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise SegdaskError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()
