"""The recogniser as a scikit-learn estimator: a sample is an image, and its target a mask."""

from collections import Counter
from collections.abc import Sequence, Sized
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from segdask.core.errors import ImageError, UsageError
from segdask.core.types import VOID, Floats, Mask, void_of
from segdask.dataflow.session import current_session
from segdask.evaluation.confusion import Confusion, Scores, confusion
from segdask.pipelines import collection
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.sources.given_images import mask_values
from segdask.pipelines.training.train import train


class Estimator(BaseEstimator):
    """A scikit-learn estimator. Images and masks are arrays, Pillow images or paths.

    Parameters
    ----------
    config : name or path, optional
    classes : list of str, optional
        The names of the masks' values.
    **settings
        Settings, with `__` for a dot, as in `classifier__rate=1`.

    Attributes
    ----------
    model_ : Model
    classes_ : array of str

    Examples
    --------
    >>> from pathlib import Path
    >>> images = sorted(Path("scenes/test/images").iterdir())
    >>> masks = sorted(Path("scenes/test/masks").iterdir())
    >>> estimator = segdask.Estimator("fast").fit(images, masks)
    >>> estimator.score(images, masks) > 0.5
    True
    """

    def __init__(
        self, config: Any = None, classes: Sequence[str] | None = None, **settings: Any
    ) -> None:
        self.config = config
        self.classes = classes
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"config": self.config, "classes": self.classes} | self._settings

    def set_params(self, **params: Any) -> Self:
        self.config = params.pop("config", self.config)
        self.classes = params.pop("classes", self.classes)
        self._settings = self._settings | params
        return self

    def fit(self, X: Sequence[Any], y: Sequence[Any]) -> Self:
        """Learn from the images `X` and their masks `y`. An image that fails is an error."""
        if not isinstance(X, Sized) or not isinstance(y, Sized):
            raise UsageError("The images and the masks are each given as a list.")
        # Each is named by its position, so that a resampled set can hold one file twice.
        named = {str(position): image for position, image in enumerate(X)}
        data = collection.open(named, masks=list(y), classes=self.classes)
        settings = {key.replace("__", "."): value for key, value in self._settings.items()}
        with current_session() as session:
            listing = data.listing()
            for entry in listing:
                if entry.error:
                    raise ImageError(f"Image {entry.name}: {entry.error}.")
            model = train(data, settings.pop("method", None), self.config, **settings)
            legend = read_legend(listing, session)
        assert model.summary is not None
        for failure in model.summary.failures():
            raise ImageError(f"Image {failure.image}: {failure.cause}.")
        self.model_ = model
        self.classes_ = np.array(model.classes)
        self._is_white_on_black = legend.white is not None
        return self

    def predict(self, X: Sequence[Any]) -> list[Mask]:
        """Return each image's mask."""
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
            truth = mask_values(mask, f"Mask {i}")
            if self._is_white_on_black:
                truth = (truth > 0).astype(np.uint8)
            elif len(self.classes_) <= VOID:
                truth = np.where(truth == VOID, void_of(truth), truth).astype(truth.dtype)
            counts.update(confusion(truth, labels))
        n_classes = 1 + max(map(max, counts), default=0)
        return Scores(tuple(map(str, range(n_classes))), counts).mean_iou / 100
