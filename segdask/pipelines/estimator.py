"""The recogniser as a scikit-learn estimator: a sample is an image, and its target a mask."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence, Sized
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from segdask.core.digests import digest
from segdask.core.errors import ImageError, UsageError
from segdask.core.limits import MAX_PIXELS
from segdask.core.types import VOID, Floats, Mask, void_of
from segdask.dataflow.session import current_session
from segdask.dataflow.sources import list_source
from segdask.evaluation.confusion import Confusion, Scores, confusion
from segdask.formats import files
from segdask.formats.images import read_image
from segdask.formats.labels.masks import as_values, decode_mask
from segdask.formats.text import format_lines
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.training.train import train


class Estimator(BaseEstimator):
    """Further keywords are settings, with `__` for a dot: `Estimator(classifier__rate=1)`.

    Images and masks are arrays, Pillow images or paths. After `fit`, `model_` is the model.
    """

    def __init__(
        self, config: Any = None, classes: Sequence[str] | None = None, **settings: Any
    ) -> None:
        self.config, self.classes, self._settings = config, classes, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"config": self.config, "classes": self.classes} | self._settings

    def set_params(self, **params: Any) -> Self:
        self.config, self.classes = (
            params.pop("config", self.config),
            params.pop("classes", self.classes),
        )
        self._settings = self._settings | params
        return self

    def fit(self, X: Sequence[Any], y: Sequence[Any]) -> Self:
        if not (isinstance(X, Sized) and isinstance(y, Sized)):
            raise UsageError("The images and the masks are each given as a list.")
        if len(X) != len(y):
            raise UsageError(f"There are {len(X)} images and {len(y)} masks.")
        with tempfile.TemporaryDirectory() as folder:
            for kind in ("images", "masks"):
                os.mkdir(f"{folder}/{kind}")
            for i, (image, mask) in enumerate(zip(X, y, strict=True)):
                pixels = read_image(image, MAX_PIXELS)[0]
                name = f"{digest(np.ascontiguousarray(pixels).data)[:8]}-{i}.png"
                Image.fromarray(pixels).save(f"{folder}/images/{name}", compress_level=1)
                Image.fromarray(_values(mask, i)).save(f"{folder}/masks/{name}", compress_level=1)
            if self.classes is not None:
                files.write(f"{folder}/classes.txt", format_lines(self.classes))
            settings = {key.replace("__", "."): value for key, value in self._settings.items()}
            model = train(folder, settings.pop("method", None), self.config, **settings)
            with current_session() as session:
                session.prepare(0)
                legend = read_legend(list_source(folder), session)
        assert model.summary is not None
        for failure in model.summary.failures():
            raise ImageError(f"Image {failure.image.rpartition('-')[2]}: {failure.cause}.")
        self.model_, self.classes_ = model, np.array(model.classes)
        self._is_white_on_black = legend.white is not None
        return self

    def predict(self, X: Sequence[Any]) -> list[Mask]:
        check_is_fitted(self)
        return [self.model_.predict(image).labels for image in X]

    def predict_proba(self, X: Sequence[Any]) -> list[Floats]:
        """Return each image's probabilities, (H, W, classes)."""
        check_is_fitted(self)
        return [self.model_.predict(image).scores.transpose(1, 2, 0) for image in X]

    def score(self, X: Sequence[Any], y: Sequence[Any]) -> float:
        """Return the mean intersection over union, from 0 to 1."""
        counts: Confusion = Counter()
        for i, (mask, labels) in enumerate(zip(y, self.predict(X), strict=True)):
            truth = _values(mask, i)
            if self._is_white_on_black:
                truth = (truth > 0).astype(np.uint8)
            elif len(self.classes_) <= VOID:
                truth = np.where(truth == VOID, void_of(truth), truth).astype(truth.dtype)
            counts.update(confusion(truth, labels))
        n_classes = 1 + max(map(max, counts), default=0)
        return Scores(tuple(map(str, range(n_classes))), counts).mean_iou / 100


def _values(mask: Any, number: int) -> Mask:
    if isinstance(mask, str | os.PathLike):
        return decode_mask(files.read(files.absolute(mask)), os.fspath(mask))
    if (values := np.asarray(mask)).ndim != 2:
        raise UsageError(f"Mask {number} has the shape {values.shape}, and a mask is (H, W).")
    return as_values(values, f"Mask {number}")
