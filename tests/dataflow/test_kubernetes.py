import kubernetes_validate
import pytest

from segdask.dataflow.security import make_certificates
from segdask.pipelines.config import make_config
from tests.shared import ROOT

VERSION = "1.33"  # of Kubernetes


def validate(kind, spec):
    whole = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "job"}, "spec": spec}
    kubernetes_validate.validate(whole, VERSION, strict=True)


def test_the_objects_for_the_operator_fit_kubernetes_schemas_and_expose_no_dashboard():
    changes = {"cluster.image": "segdask", "cluster.certificates": str(make_certificates("tls"))}
    secret, cluster = make_config(ROOT / "deploy/kubernetes.toml", changes).cluster.objects("job")
    scheduler = cluster["spec"]["scheduler"]
    worker = cluster["spec"]["worker"]

    kubernetes_validate.validate(secret, VERSION, strict=True)
    validate("Pod", scheduler["spec"])
    validate("Pod", worker["spec"])
    validate("Service", scheduler["service"])
    # The validator does notice a misspelt field.
    with pytest.raises(kubernetes_validate.ValidationError):
        validate("Pod", worker["spec"] | {"volume": []})
    assert [port["port"] for port in scheduler["service"]["ports"]] == [8786]
