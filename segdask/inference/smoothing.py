"""The random field over an image's cells: their scores, and a price on borders that the image does not show."""

import numpy as np

from segdask.core.settings import Settings, Weight
from segdask.core.types import Counts, Floats, RegionGraph
from segdask.inference.cuts import alpha_expansion


class Smoothing(Settings, frozen=True):
    strength: Weight = 4.0  # the price of a pixel of border in a flat area, in nats of one pixel; 0 for no cut
    contrast: Weight = 2.0  # how fast that price falls as the border grows stronger than the image's average

    def __call__(self, scores: Floats, areas: Floats, graph: RegionGraph) -> Counts:
        """Return a class for each cell, given its probabilities, (cells, classes)."""
        plausible = np.unique(scores.argmax(1))  # each class costs a cut, so only those that lead somewhere
        costs = (-np.log(scores[:, plausible] + 1e-4) * areas[:, None]).astype(np.float64)
        average = (graph.strength.sum() + 1e-6) / (graph.length.sum() + 1e-6)
        weights = self.strength * graph.length * np.exp(-self.contrast * graph.strength / graph.length / average)
        return plausible[alpha_expansion(costs, graph.pairs, weights.astype(np.float64))]
