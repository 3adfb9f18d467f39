"""Learning from tags and boxes: label each image under its own, refit, and again.

The turns are taken on a bounded sample of cells, in a few dimensions, starting from the likelihood ratios of the
thesis. What they arrive at is a teacher, which then labels every image for the supervised recogniser to learn from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.centres import lloyd
from segdask.core.nearest import nearest
from segdask.core.pixels import Shape
from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.colours import colour_likelihoods
from segdask.recognition.classifier import softmax
from segdask.recognition.description import Described
from segdask.recognition.doubt import learn_doubt
from segdask.recognition.examples import Example, sample_rows
from segdask.recognition.hints import Hints, Limits, constrain, lay_hints
from segdask.recognition.multiseg import Multiseg, MultisegRecogniser
from segdask.recognition.ratios import Ratios, log_ratios
from segdask.recognition.recogniser import Arrays, named

if TYPE_CHECKING:
    from segdask.recognition.methods import Learning

_CELLS_PER_IMAGE = 32, 160  # least and most, in the sample
_AXES_ROWS, _AXES_IMAGES = 4096, 128
_START_AXES, _START_CLUSTERS = 48, 300  # at most
_BALANCE = 0.75  # 0 would weigh classes by their area, 1 all alike
_STEPS, _MOMENTUM = 3, np.float32(0.7)  # of the refit in each turn


class Alternation(Settings, tag_field="name", tag="alternation", frozen=True):
    starts: Count = 8  # clusterings whose likelihood ratios are averaged
    turns: Count = 10
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 96
    cells: Count = 80_000  # in the sample
    decay: Positive = 0.03  # the penalty on the teacher's squared weights
    sharpness: Positive = 2.2  # the power to which the teacher's probabilities are raised
    share: Share = 0.65  # a tag covers at least this much of an equal share of its image
    centring: Weight = 5.0  # how strongly a tagged object is expected in the middle, if there is a background
    doubt: bool = True  # estimate how often tags are wrong, and weigh each by the images like its own


class Weak(Settings, frozen=True):
    learner: Alternation | Ratios = Alternation()
    background: Literal["auto", "yes", "no"] = "auto"  # whether there is a class for all that no tag or box names
    labels: tuple[Literal["masks", "boxes", "tags"], ...] = ("masks", "boxes", "tags")  # the kinds to learn from


class Sample(NamedTuple):
    """Some of one image's cells."""

    points: Floats  # (n, dimensions + 1); the last column is 1
    areas: Floats  # (n,) the share of the frame that each stands for
    limits: Limits


class Axes(NamedTuple):
    """Principal axes of regions' rows, scaled to unit variance."""

    mean: Floats
    projection: Floats

    def points(self, rows: Floats, regions: np.ndarray) -> Floats:
        """Return a point for each cell: the mean of its regions', which are `regions`, (partitions, cells)."""
        needed, places = np.unique(regions, return_inverse=True)
        points = (rows[needed] @ self.projection - self.mean @ self.projection)[places.reshape(regions.shape)].mean(0)
        return np.column_stack([points, np.ones_like(points[:, 0])])


def principal_axes(rows: Floats, dimensions: int, rng: np.random.Generator) -> Axes:
    """By randomised subspace iteration (Halko, 2011): rows are too long for their covariance to be worth forming."""
    rows = rows - (mean := rows.mean(0))
    basis = rng.standard_normal((rows.shape[1], dimensions + 16), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    reduced = rows @ basis
    variances, axes = np.linalg.eigh(reduced.T @ reduced / len(rows))
    variances, axes = variances[::-1][:dimensions], axes[:, ::-1][:, :dimensions]
    return Axes(mean, basis @ axes / np.sqrt(np.maximum(variances, 1e-4 * variances[0] + 1e-9)))


def draw_cells(areas: Floats, count: int, rng: np.random.Generator) -> tuple[Counts, Floats]:
    """Return at most `count` cells, the larger more likely, and the areas that they stand for."""
    if len(areas) <= count:
        return np.arange(len(areas)), areas
    sizes = np.sqrt(areas)
    marks = (np.arange(count) + rng.random()) * (sizes.sum() / count)
    cells, times = np.unique(np.searchsorted(np.cumsum(sizes)[:-1], marks), return_counts=True)
    return cells, (times * sizes[cells] / (times @ sizes[cells])).astype(np.float32)


def alternate(samples: Sequence[Sample], settings: Alternation, seed: int = 0) -> tuple[Floats, Doubles]:
    """Return the weights from a point to its classes' logits, and the share of the sample that each class covers."""
    points, areas = (np.concatenate([getattr(sample, name) for sample in samples]) for name in ("points", "areas"))
    masses = np.concatenate([np.sqrt(sample.areas) / np.sqrt(sample.areas).sum() for sample in samples]) / len(samples)
    prior = np.concatenate([sample.limits.prior for sample in samples])
    logits = np.mean([_start(points, masses, prior, seed + i) for i in range(settings.starts)], axis=0)
    # Böhning's fixed bound on the Hessian, inverted once, makes a few steps enough for each refit.
    curvature = (points * masses[:, None]).T @ points / 4 + settings.decay * np.eye(points.shape[1])
    inverse, bounds = np.linalg.inv(curvature).astype(np.float32), np.cumsum([len(s.areas) for s in samples])[:-1]
    weights = velocity = np.zeros((points.shape[1], logits.shape[1]), np.float32)
    for turn in range(settings.turns):
        scores = np.split(softmax(np.float32(settings.sharpness) * logits), bounds)
        targets = np.concatenate([constrain(p, s.areas, s.limits) for p, s in zip(scores, samples, strict=True)])
        pulls = masses * (targets @ (masses @ targets + np.float32(1e-4)) ** -_BALANCE)
        pulls /= pulls.sum()
        logits *= turn > 0
        for _ in range(_STEPS):
            gradient = points.T @ ((softmax(logits) - targets) * pulls[:, None]) + np.float32(settings.decay) * weights
            velocity = _MOMENTUM * velocity + inverse @ gradient
            weights = weights - velocity
            logits = points @ weights
    return np.float32(settings.sharpness) * weights, (areas @ targets).astype(np.float64) / len(samples)


def _start(points: Floats, masses: Floats, prior: Floats, seed: int) -> Floats:
    """Return, for each point and class, its cluster's log likelihood ratio between where the class may be and not."""
    leading = points[:, : min(_START_AXES, points.shape[1] - 1)]
    leading = leading * (1 + np.arange(leading.shape[1], dtype=np.float32)) ** -0.25
    n_clusters = min(_START_CLUSTERS, 1 + len(points) // 100)
    sample = leading[np.random.default_rng(seed).permutation(len(points))[: 30 * n_clusters]]
    clusters = nearest(leading, lloyd(sample, n_clusters, steps=4))
    inside = np.array([np.bincount(clusters, masses * may, n_clusters) for may in prior.T]).T
    outside = np.maximum(np.bincount(clusters, masses, n_clusters)[:, None] - inside, 0)
    ratios = log_ratios(inside, outside, 0.02 / n_clusters) * (prior.min(0) < 1)
    return 2 * ratios[clusters].astype(np.float32)


class Taught(Sequence[Example]):
    """Examples in which a teacher's labels stand in for the masks that are missing."""

    def __init__(
        self,
        examples: Sequence[Example],
        presence: NDArray[np.bool_],
        unmarked: NDArray[np.bool_],
        settings: Alternation,
        seed: int,
    ) -> None:
        self.examples, self.unmarked, self.settings, rng = examples, unmarked, settings, np.random.default_rng(seed)
        self.axes = principal_axes(sample_rows(examples, _AXES_IMAGES, _AXES_ROWS, rng), settings.dimensions, rng)
        chosen = _spread(presence, settings.cells, rng)
        count, drawn, descriptions = min(_CELLS_PER_IMAGE[1], settings.cells // len(chosen)), [], []
        for example in map(examples.__getitem__, chosen):
            cells, areas = draw_cells(example.layout.shares, count, rng)
            points = self.axes.points(example.table().rows, example.layout.regions[:, cells])
            drawn.append(
                (points, areas, cells, example.layout.shares, example.hints, example.cell_truth(len(presence.T)))
            )
            descriptions.append(self._describe(example))
        self.presence, (self.doubt, predictions) = presence, learn_doubt(np.array(descriptions), presence[chosen])
        self.predictions, samples = dict(zip(chosen.tolist(), predictions, strict=True)), []
        for i, (points, areas, cells, shares, hints, truth) in zip(chosen, drawn, strict=True):
            prior, least = self._limits(hints, shares, i, self.predictions[i]) if hints else _mask_limits(truth)
            samples.append(Sample(points, areas, Limits(prior[cells], least)))
        weights, self.class_areas = alternate(samples, settings, seed)
        self.weights = self.axes.projection @ weights[:-1]
        self.bias = weights[-1] - self.axes.mean @ self.weights

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Any) -> Any:
        if (example := self.examples[index]).hints is None:
            return example
        layout, logits = example.layout, (example.codes @ self.weights) * example.scales[:, None] + self.bias
        predictions = (
            self.predictions[index] if index in self.predictions else self.doubt.predict(self._describe(example))
        )
        limits = self._limits(example.hints, layout.shares, index, predictions)
        logits = logits[layout.regions].mean(0)
        scores = constrain(softmax(logits), layout.shares, limits)
        for _ in range(3 if len(example.hints.boxed) else 0):  # as GrabCut does, with the colours of just this image
            scores = constrain(
                softmax(logits / 2 + np.float32(1.5) * colour_likelihoods(layout.colours, scores)),
                layout.shares,
                limits,
            )
        classes = np.flatnonzero(scores.max(0) > 0.2).astype(np.uint8)
        truth = np.where(scores > 0.2, scores, 0)[:, classes] * layout.places[:, :1]
        return example._replace(classes=classes, truth=truth)

    def _describe(self, example: Example) -> Floats:
        shares, (regions, scales) = example.layout.shares, (example.layout.regions, example.scales)
        weights = np.bincount(regions.ravel(), np.tile(shares, len(regions))) * scales / len(regions)
        return (weights.astype(np.float32) @ example.codes - self.axes.mean) @ self.axes.projection

    def _limits(self, hints: Hints, areas: Floats, index: int, predictions: Doubles) -> Limits:
        settings = self.settings
        beliefs = self.doubt.beliefs(predictions, self.presence[index]) if settings.doubt and hints.tagged else None
        return hints.limits(areas, self.unmarked, settings.share, settings.centring, beliefs)


def _mask_limits(truth: Floats) -> Limits:
    return Limits(np.float32(1) * (truth > truth.sum(1, keepdims=True) / 2), np.zeros(truth.shape[1], np.float32))


def _spread(presence: NDArray[np.bool_], n_cells: int, rng: np.random.Generator) -> Counts:
    """Choose the images to sample: each class's first, then each class's second, and so on."""
    order = rng.permutation(len(presence))
    held = np.column_stack([presence[order], np.ones(len(order), bool)])
    ranks = np.where(held, held.cumsum(0, np.int32), len(order)).min(1)
    return np.sort(order[np.argsort(ranks, kind="stable")[: max(1, n_cells // _CELLS_PER_IMAGE[0])]])


class Conventions(NamedTuple):
    unmarked: NDArray[np.bool_]  # (2, classes) those that may be there without a box, and without a tag


def fit(
    settings: "Learning", examples: Sequence[Example], groups: Counts, presence: np.ndarray, unmarked: np.ndarray
) -> Arrays:
    assert isinstance(settings.weak.learner, Alternation)
    taught = Taught(examples, presence, unmarked, settings.weak.learner, settings.seed)
    areas = np.where(presence.any(0), np.maximum(taught.class_areas, 1e-4), 0)
    return settings.fit(taught, groups, presence, areas / areas.sum()) | named({"conventions": Conventions(unmarked)})


@dataclass(frozen=True, eq=False, repr=False)
class WeakRecogniser(MultisegRecogniser):
    uses = (*MultisegRecogniser.uses, "weak")
    conventions: Conventions | None = None

    @classmethod
    def parts(cls, settings: Multiseg) -> dict[str, Any]:
        return super().parts(settings) | {"conventions": Conventions}


class OwnLabels(NamedTuple):
    """An image's own tags and boxes, as evidence."""

    unmarked: NDArray[np.bool_]
    tags: Sequence[int] | None
    boxes: Sequence[Sequence[float]]

    def weigh(self, scores: Floats, described: Described, shape: Shape) -> Floats:
        hints, areas = lay_hints(described.cells, shape, self.tags, self.boxes), described.layout.shares
        return constrain(scores, areas, hints.limits(areas, self.unmarked, share=0.1, centring=0))
