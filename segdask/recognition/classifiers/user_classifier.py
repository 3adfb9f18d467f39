"""A user's own classifier: any scikit-learn estimator with `predict_proba`. It is kept by skops, not as a pickle."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core import plugins
from segdask.core.errors import DamageError, SegdaskError, UsageError
from segdask.core.types import Bytes, Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import Classifier, Scorer, draw_regions, joined
from segdask.recognition.examples import Example

_HARMLESS = ("numpy.dtype", "collections.OrderedDict")


class Fitted(NamedTuple):
    estimator: Bytes  # a skops file
    n_classes: Counts  # (1,)
    name: Bytes  # of the plug-in

    def __call__(self, table: Table) -> Floats:
        estimator = _load(self.estimator.tobytes(), self.name.tobytes().decode())
        scores = np.full((len(table.rows), self.n_classes[0]), 1e-4, np.float32)
        scores[:, estimator.classes_] += estimator.predict_proba(joined(table))
        return scores / scores.sum(1, keepdims=True)


class PluggedClassifier(Classifier, tag="plugin", frozen=True):
    """The plug-in is an estimator, or a class or function that makes one."""

    scorer_type = Fitted
    use: str = ""
    """Its name."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """The estimator's parameters."""
    version: str = ""
    """Filled in, so that results are not reused after it has changed."""
    max_regions: Annotated[int, Meta(ge=10, le=10**6)] = 10_000

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        from skops.io import dumps

        rng, name = np.random.default_rng(seed), np.frombuffer(self.use.encode(), np.uint8)
        rows, labels, owners = draw_regions(
            examples, self.class_weights(class_areas), self.max_regions, rng
        )
        scorers: list[Scorer] = []
        for known in seen[owners].T:
            estimator = _make(self.use).set_params(**self.options)
            unseeded = [
                key
                for key, value in estimator.get_params().items()
                if key.endswith("random_state") and value is None
            ]
            estimator.set_params(**dict.fromkeys(unseeded, seed)).fit(rows[known], labels[known])
            scorers.append(
                Fitted(
                    np.frombuffer(dumps(estimator), np.uint8), np.array([len(class_areas)]), name
                )
            )
        return scorers


def _make(name: str) -> Any:
    from sklearn.base import clone

    found = plugins.find(name)
    estimator = clone(found) if hasattr(found, "fit") and not isinstance(found, type) else found()
    if not hasattr(estimator, "predict_proba"):
        raise UsageError(
            f"The classifier {name} has no predict_proba. Wrap it in CalibratedClassifierCV."
        )
    return estimator


@lru_cache(8)
def _load(data: bytes, name: str) -> Any:
    """Only scikit-learn's own classes are made, and those of the package of a plug-in that is here."""
    from skops.io import get_untrusted_types, loads

    try:
        unknown = get_untrusted_types(data=data)
        foreign = [
            kind for kind in unknown if kind not in _HARMLESS and not _is_class_of(kind, "sklearn")
        ]
        package = type(_make(name)).__module__.partition(".")[0] if foreign else ""
        if refused := [kind for kind in foreign if not _is_class_of(kind, package)]:
            raise DamageError(
                f"The model's classifier holds {refused[0]}, which is no class of scikit-learn or {name}."
            )
        return loads(data, trusted=unknown)
    except SegdaskError:
        raise
    except Exception as error:  # skops and the estimators raise many types
        raise DamageError(f"The model's classifier {name} cannot be read: {error}") from None


def _is_class_of(kind: str, package: str) -> bool:
    """A package's modules also hold what they import, such as functions that start programs, and those do not count."""
    module, _, name = kind.rpartition(".")
    if module.partition(".")[0] != package or re.search(r"test|__main__|externals|_build", module):
        return False
    found = getattr(import_module(module), name, None)
    return isinstance(found, type) and found.__module__.partition(".")[0] == package
