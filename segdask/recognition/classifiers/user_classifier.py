"""A user's own classifier: any scikit-learn estimator with `predict_proba`.

The fitted estimator is kept by skops, not as a pickle.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple, Protocol, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core import plugins
from segdask.core.errors import DamageError, SegdaskError, UsageError
from segdask.core.extras import require
from segdask.core.types import Bytes, Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import (
    Classifier,
    Scorer,
    draw_regions,
    with_context,
)
from segdask.recognition.examples import Example

# Types that skops does not trust by itself, and that hold only data.
_HARMLESS = ("numpy.dtype", "collections.OrderedDict")
# Added to every probability, so that its log is finite. Chosen by hand.
_MIN_PROBABILITY = 1e-4


class _Estimator(Protocol):
    """What is used of a scikit-learn classifier."""

    classes_: Counts

    def get_params(self) -> dict[str, object]: ...

    def set_params(self, **parameters: object) -> Self: ...

    def fit(self, rows: Floats, labels: Counts) -> Self: ...

    def predict_proba(self, rows: Floats) -> Doubles: ...


class FittedEstimator(NamedTuple):
    estimator: Bytes  # a skops file
    n_classes: Counts  # (1,)
    name: Bytes  # of the plug-in, in UTF-8

    def __call__(self, table: Table) -> Floats:
        estimator = _load(self.estimator.tobytes(), self.name.tobytes().decode())
        scores = np.full((len(table.rows), self.n_classes[0]), _MIN_PROBABILITY, np.float32)
        scores[:, estimator.classes_] += estimator.predict_proba(with_context(table))
        return scores / scores.sum(1, keepdims=True)


class PluggedClassifier(Classifier, tag="plugin", frozen=True):
    """The plug-in is an estimator, or a class or function that makes one."""

    scorer_type = FittedEstimator

    use: str = ""
    """The name of the plug-in."""
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it for each instance)
    """The parameters to set on the estimator."""
    version: str = ""
    """This is filled in, so that results are not reused after the plug-in has changed."""
    max_regions: Annotated[int, Meta(ge=10, le=10**6)] = 10_000
    """How many regions are sampled for the estimator to learn from."""

    def require_extras(self) -> None:
        require("skops", "plugins", load=False)

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        skops = require("skops.io", "plugins")
        rng = np.random.default_rng(seed)
        sample = draw_regions(examples, self.class_weights(class_areas), self.max_regions, rng)
        name = np.frombuffer(self.use.encode(), np.uint8)
        n_classes = np.array([len(class_areas)])
        scorers: list[Scorer] = []
        for is_seen in seen[sample.owners].T:
            estimator = _make(self.use).set_params(**self.options)
            _seed(estimator, seed)
            estimator.fit(sample.rows[is_seen], sample.labels[is_seen])
            file = np.frombuffer(skops.dumps(estimator), np.uint8)
            scorers.append(FittedEstimator(file, n_classes, name))
        return scorers


def _make(name: str) -> _Estimator:
    """Return a new, unfitted estimator from a plug-in."""
    from sklearn.base import clone

    plugin = plugins.find(name)
    is_instance = hasattr(plugin, "fit") and not isinstance(plugin, type)
    estimator = clone(plugin) if is_instance else plugin()
    if not hasattr(estimator, "predict_proba"):
        raise UsageError(
            f"The classifier {name} has no predict_proba. Wrap it in CalibratedClassifierCV."
        )
    return estimator


def _seed(estimator: _Estimator, seed: int) -> None:
    """Set each `random_state` that the user left unset, in nested estimators too."""
    for key, value in estimator.get_params().items():
        if key.endswith("random_state") and value is None:
            estimator.set_params(**{key: seed})


@lru_cache(8)
def _load(data: bytes, name: str) -> _Estimator:
    """Return the estimator in a skops file."""
    skops = require("skops.io", "plugins")
    try:
        types = skops.get_untrusted_types(data=data)
        _require_trusted(types, name)
        return skops.loads(data, trusted=types)
    except SegdaskError:
        raise
    except Exception as error:  # skops and the estimators raise many types
        raise DamageError(f"The model's classifier {name} cannot be read: {error}") from None


def _require_trusted(types: Sequence[str], name: str) -> None:
    """Allow only scikit-learn's classes, and those of the package of a plug-in that is here."""
    for kind in types:
        if kind in _HARMLESS or _is_class_of(kind, "sklearn"):
            continue
        package = _package_of(type(_make(name)).__module__)
        if not _is_class_of(kind, package):
            raise DamageError(
                f"The model's classifier holds {kind}, which is no class of scikit-learn or {name}."
            )


def _is_class_of(kind: str, package: str) -> bool:
    """Return whether a dotted name is that of a class that the package itself defines.

    Its modules also hold what they import, such as functions that start programs.
    """
    module, _, name = kind.rpartition(".")
    if _package_of(module) != package or re.search(r"test|__main__|externals|_build", module):
        return False
    found = getattr(import_module(module), name, None)
    return isinstance(found, type) and _package_of(found.__module__) == package


def _package_of(module: str) -> str:
    return module.partition(".")[0]
