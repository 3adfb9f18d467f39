"""The kinds of cluster that a config can start. A new one is added to `AnyDeployment`."""

from segdask.dataflow.deployments.deployment import Deployment, Local
from segdask.dataflow.deployments.kubernetes import Kubernetes
from segdask.dataflow.deployments.slurm import Slurm
from segdask.dataflow.deployments.ssh import Ssh

AnyDeployment = Local | Ssh | Slurm | Kubernetes

__all__ = ["AnyDeployment", "Deployment", "Kubernetes", "Local", "Slurm", "Ssh"]
