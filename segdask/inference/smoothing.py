"""Random fields over an image's superpixels: their scores, and a price on each border between two classes."""

import numpy as np

from segdask.core.settings import Settings, Weight
from segdask.core.types import Counts, Floats, RegionGraph
from segdask.inference.cuts import alpha_expansion


class Smoothing(Settings, tag_field="name", tag="contrast", frozen=True):
    """Borders are dear where the image shows no edge."""

    strength: Weight = 4.0
    """The price of a pixel of border in a flat area, in nats of one pixel; 0 for no cut."""
    contrast: Weight = 2.0
    """How fast that price falls as the border grows stronger than the image's average."""

    def __call__(self, scores: Floats, areas: Floats, graph: RegionGraph) -> Counts:
        """Return a class for each superpixel, given its probabilities, (superpixels, classes)."""
        return _cut(scores, areas[:, None], graph, self.prices(graph))

    def prices(self, graph: RegionGraph) -> Floats:
        average = (graph.strength.sum() + 1e-6) / (graph.length.sum() + 1e-6)
        return (
            self.strength
            * graph.length
            * np.exp(-self.contrast * graph.strength / graph.length / average)
        )


class LearnedField(Settings, tag_field="name", tag="learned", frozen=True):
    """Borders are dear between superpixels that are likely to be one object (equation 8.5). Every superpixel counts alike."""

    strength: Weight = 0.05
    """The thesis's α."""

    def __call__(self, scores: Floats, graph: RegionGraph, affinities: Floats) -> Counts:
        chances = affinities.clip(0.5, 1 - 1e-3)  # a cut takes no negative price
        return _cut(scores, np.float32(1), graph, self.strength * np.log(chances / (1 - chances)))


def _cut(
    scores: Floats, masses: Floats | np.float32, graph: RegionGraph, weights: np.ndarray
) -> Counts:
    plausible = np.unique(
        scores.argmax(1)
    )  # each class costs a cut, so only those that lead somewhere
    costs = -np.log(scores[:, plausible] + 1e-4) * masses
    return plausible[
        alpha_expansion(costs.astype(np.float64), graph.pairs, weights.astype(np.float64))
    ]
