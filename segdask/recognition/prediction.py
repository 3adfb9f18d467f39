"""What a recogniser says about one image."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.extras import require
from segdask.core.imaging.connected_components import box_of
from segdask.core.imaging.drawing import THUMBNAIL_PIXELS, chip, data_url, overlay
from segdask.core.imaging.guided_enlarging import enlarge_along_edges
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape, fit_within, shrink
from segdask.core.imaging.resampling import enlarge, paint, stretch
from segdask.core.numerics.graphs import sum_areas
from segdask.core.types import Bytes, Floats, Mask, Partition
from segdask.features.geometry import sum_positions

if TYPE_CHECKING:
    import pandas


class Instance(NamedTuple):
    """One object that was found."""

    label: int
    score: float
    superpixels: NDArray[np.bool_]  # which are its own
    voters: list[NDArray[np.bool_]]  # the superpixels of each region that gave it most votes


class Detection(NamedTuple):
    """An object's class, its box in the image's own pixels, and its score from 0 to 1."""

    label: str
    x0: int
    y0: int
    x1: int  # exclusive, as is y1
    y1: int
    score: float


class Intermediates(NamedTuple):
    """The steps towards a mask of buildings, as maps of the working size."""

    blocks: Floats  # each block's probability
    regions: Floats  # the confidence from the image alone
    kinds: Bytes  # of the points in each block, or void


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """The labels and scores of one image, as `Model.predict` returns them.

    They are kept for each superpixel. The maps, at the image's own size, are made when they are
    first asked for. In a notebook, a prediction shows itself over its image.

    Attributes
    ----------
    classes : tuple of str
        The model's classes. A label is an index into them.
    shape : (int, int)
        The image's height and width.

    Examples
    --------
    >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
    >>> prediction.shape
    (160, 240)
    """

    classes: tuple[str, ...]
    shape: Shape
    superpixels: Partition
    superpixel_labels: Mask
    superpixel_scores: Floats  # (superpixels, classes)
    found: tuple[Instance, ...] = ()  # by a method that tells objects apart, the best first
    workings: Intermediates | None = None
    pixels: Bytes | None = None  # at the working size
    original: Bytes | None = None  # at the image's own size, if the labels are to follow its edges

    @cached_property
    def labels(self) -> Mask:
        """Each pixel's class, as an index into `classes`.

        Returns
        -------
        (H, W) array of uint8, or of uint16 if there are more than 255 classes

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> prediction.classes[prediction.labels[0, 0]]
        'sky'
        """
        labels = paint(self.superpixel_labels, self.superpixels.labels)
        if self.original is None or self.pixels is None:
            return enlarge(labels, self.shape)
        return enlarge_along_edges(labels, self.pixels, self.original)

    @cached_property
    def scores(self) -> Floats:
        """Each class's probability at each pixel, before smoothing.

        Returns
        -------
        (classes, H, W) array of float32

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> prediction.scores.shape
        (6, 160, 240)
        >>> np.allclose(prediction.scores.sum(axis=0), 1)
        True
        """
        by_class = np.ascontiguousarray(self.superpixel_scores.T)
        return by_class.take(stretch(self.superpixels.labels, self.shape), axis=1)

    @cached_property
    def confidence(self) -> Floats:
        """The probability that each pixel's label is right. Its mean is the accuracy to expect.

        Returns
        -------
        (H, W) array of float32

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> bool(prediction.confidence.mean() > 0.9)
        True
        """
        return self.superpixel_confidence.take(stretch(self.superpixels.labels, self.shape))

    @cached_property
    def instances(self) -> NDArray[np.uint16]:
        """Each pixel's object: its place in `detections`, counted from 1, or 0 for none.

        Only the method `pairs` tells objects apart.

        Returns
        -------
        (H, W) array of uint16

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> int(prediction.instances.max()) == len(prediction.detections)
        True
        """
        return self._paint([instance.superpixels for instance in self.found])

    @cached_property
    def detections(self) -> list[Detection]:
        """The objects that a model of the method `pairs` found, the best first.

        Returns
        -------
        list of Detection
            Named tuples of `label`, `x0`, `y0`, `x1`, `y1` and `score`. The box is in the image's
            own pixels, and `x1` and `y1` are exclusive. Other methods give an empty list.

        Examples
        --------
        >>> segdask.load("scenes.model").predict("photos/100.png").detections
        []
        """
        detections = []
        for number, instance in enumerate(self.found, 1):
            x0, y0, x1, y1 = box_of(self.instances == number)
            name = self.classes[instance.label]
            detections.append(Detection(name, x0, y0, x1, y1, instance.score))
        return detections

    @property
    def voters(self) -> NDArray[np.uint16]:
        """The regions that voted for the detections, with the smaller drawn over the larger.

        Returns
        -------
        (H, W) array of uint16
            The regions are numbered from 1, and 0 is none.

        Examples
        --------
        >>> segdask.load("scenes.model").predict("photos/100.png").voters.shape
        (160, 240)
        """
        regions = [region for instance in self.found for region in instance.voters]
        return self._paint(sorted(regions, key=np.count_nonzero, reverse=True))

    def regions(self) -> dict[str, np.ndarray]:
        """Return a table with a row for each superpixel.

        Returns
        -------
        dict of str to array
            The columns `region`, `label`, `confidence`, `area`, `x` and `y`. Areas and centres are
            in the image's own pixels.

        Examples
        --------
        >>> table = segdask.load("scenes.model").predict("photos/100.png").regions()
        >>> round(float(table["area"].sum())) == 160 * 240
        True
        """
        height, width = self.shape
        shares, y_moments, x_moments = sum_positions(*self.superpixels)[:, :3].T
        return {
            "region": np.arange(len(shares)),
            "label": np.array(self.classes)[self.superpixel_labels],
            "confidence": self.superpixel_confidence,
            "area": shares * height * width,
            "x": x_moments / shares * width,
            "y": y_moments / shares * height,
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `regions` as a data frame. It needs the extra `tables`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> frame = segdask.load("scenes.model").predict("photos/100.png").to_pandas()
        >>> list(frame.columns)
        ['region', 'label', 'confidence', 'area', 'x', 'y']
        """
        return require("pandas", "tables").DataFrame(self.regions())

    @cached_property
    def superpixel_areas(self) -> np.ndarray:
        """Each superpixel's number of pixels, at the working size."""
        return sum_areas(*self.superpixels)[:, 0].astype(np.float64)

    def class_confidences(self) -> dict[str, float]:
        """Return the mean confidence of the pixels of each class that was found.

        Returns
        -------
        dict of str to float

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> prediction.class_confidences()["sky"] > 0.9
        True
        """
        areas = self.superpixel_areas
        class_areas = np.bincount(self.superpixel_labels, areas)
        sums = np.bincount(self.superpixel_labels, areas * self.superpixel_confidence)
        return {
            self.classes[label]: round(float(sums[label] / class_areas[label]), 4)
            for label in np.flatnonzero(class_areas)
        }

    @property
    def superpixel_confidence(self) -> Floats:
        """The probability that each superpixel's label is right.

        Returns
        -------
        (superpixels,) array of float32

        Examples
        --------
        >>> prediction = segdask.load("scenes.model").predict("photos/100.png")
        >>> len(prediction.superpixel_confidence) == prediction.superpixels.n_regions
        True
        """
        superpixels = np.arange(len(self.superpixel_labels))
        return self.superpixel_scores[superpixels, self.superpixel_labels]

    def of(self, picture: Picture) -> "Prediction":
        """Return it with the pixels that it was made from."""
        return replace(self, pixels=picture.pixels, original=picture.original)

    def _paint(self, regions: list[NDArray[np.bool_]]) -> np.ndarray:
        """Return a map of sets of superpixels, numbered from 1, the later over the earlier."""
        numbers = np.zeros(self.superpixels.n_regions, np.uint16)
        for number, superpixels in enumerate(regions, 1):
            numbers[superpixels] = number
        return enlarge(numbers.take(self.superpixels.labels), self.shape)

    def _repr_html_(self) -> str:
        thumbnail = None
        if self.pixels is not None:
            thumbnail = shrink(self.pixels, fit_within(self.pixels.shape[:2], THUMBNAIL_PIXELS))
        present = np.unique(self.superpixel_labels)
        legend = "".join(chip(self.classes[label], label) for label in present)
        return f'<img src="{data_url(overlay(thumbnail, self.labels))}"><p>{legend}</p>'

    def __repr__(self) -> str:
        present = ", ".join(self.classes[label] for label in np.unique(self.superpixel_labels))
        return f"<Prediction {self.shape[1]}×{self.shape[0]}: {present}>"
