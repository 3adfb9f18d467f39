"""Find objects in images, pixel by pixel, from a laptop to a cluster.

Names are imported when they are first used, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from segdask import evaluation, vocabulary
    from segdask.core.errors import SegdaskError
    from segdask.dataflow.session import Session
    from segdask.pipelines.collection import Collection, open
    from segdask.pipelines.datasets.export import export
    from segdask.pipelines.datasets.ingest import ingest
    from segdask.pipelines.estimator import Estimator
    from segdask.pipelines.evaluation.evaluate import evaluate
    from segdask.pipelines.mining.collect import collect
    from segdask.pipelines.mining.mine import mine
    from segdask.pipelines.mining.search import search
    from segdask.pipelines.model import Model, load
    from segdask.pipelines.predict import predict
    from segdask.pipelines.segment import segment
    from segdask.pipelines.training.train import train
    from segdask.pipelines.training.validate import validate
    from segdask.report import write_report

_HOMES = {
    "Collection": "pipelines.collection",
    "Model": "pipelines.model",
    "SegdaskError": "core.errors",
    "Session": "dataflow.session",
    "evaluate": "pipelines.evaluation.evaluate",
    "ingest": "pipelines.datasets.ingest",
    "load": "pipelines.model",
    "mine": "pipelines.mining.mine",
    "collect": "pipelines.mining.collect",
    "search": "pipelines.mining.search",
    "export": "pipelines.datasets.export",
    "Estimator": "pipelines.estimator",
    "validate": "pipelines.training.validate",
    "open": "pipelines.collection",
    "predict": "pipelines.predict",
    "segment": "pipelines.segment",
    "train": "pipelines.training.train",
    "write_report": "report",
}

__all__ = [
    "Collection",
    "Estimator",
    "Model",
    "SegdaskError",
    "Session",
    "collect",
    "evaluate",
    "evaluation",
    "export",
    "ingest",
    "load",
    "mine",
    "open",
    "predict",
    "search",
    "segment",
    "train",
    "validate",
    "vocabulary",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'segdask' has no attribute {name!r}")
    return (
        getattr(import_module(f"segdask.{_HOMES[name]}"), name)
        if name in _HOMES
        else import_module(f"segdask.{name}")
    )


def __dir__() -> list[str]:
    return __all__
