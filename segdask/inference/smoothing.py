"""Random fields over an image's superpixels: their scores, and a cost for a change of class."""

import numpy as np

from segdask.core.settings import Settings, Weight
from segdask.core.types import Counts, Floats, RegionGraph
from segdask.inference.cuts import alpha_expansion

# Chosen by hand, to keep the logarithms finite.
_PROBABILITY_FLOOR = 1e-4
_MAX_AFFINITY = 1 - 1e-3


class Smoothing(Settings, tag_field="name", tag="contrast", frozen=True):
    """A contrast-sensitive Potts model: a border costs most where the image shows no edge."""

    strength: Weight = 4.0
    """In a flat area, a pixel of border costs this many nats of one pixel; 0 makes no cut."""
    contrast: Weight = 2.0
    """That cost falls by this many factors of e where an edge has the image's average strength."""

    def __call__(self, scores: Floats, areas: Floats, graph: RegionGraph) -> Counts:
        """Return a class for each superpixel, given its probabilities, (superpixels, classes)."""
        return _most_probable_labels(scores, areas[:, None], graph, self.prices(graph))

    def prices(self, graph: RegionGraph) -> Floats:
        """Return the pairwise weights: what each border costs if it parts two classes."""
        average = (graph.strength.sum() + 1e-6) / (graph.length.sum() + 1e-6)
        discount = np.exp(-self.contrast * graph.strength / graph.length / average)
        return self.strength * graph.length * discount


class LearnedField(Settings, tag_field="name", tag="learned", frozen=True):
    """A border costs most between superpixels that are likely to be one object (equation 8.5).

    Every superpixel counts alike, whatever its area.
    """

    strength: Weight = 0.05
    """This is the thesis's α, the weight of the borders against the scores."""

    def __call__(self, scores: Floats, graph: RegionGraph, affinities: Floats) -> Counts:
        """Return a class for each superpixel, given also the affinity across each border."""
        affinities = affinities.clip(0.5, _MAX_AFFINITY)  # a cut takes no negative weight
        log_odds = np.log(affinities / (1 - affinities))
        return _most_probable_labels(scores, np.float32(1), graph, self.strength * log_odds)


def _most_probable_labels(
    scores: Floats, unary_weights: Floats | np.float32, graph: RegionGraph, weights: np.ndarray
) -> Counts:
    # Each class costs a cut, so only those that lead somewhere take part.
    plausible = np.unique(scores.argmax(1))
    costs = -np.log(scores[:, plausible] + _PROBABILITY_FLOOR) * unary_weights
    choices = alpha_expansion(costs.astype(np.float64), graph.pairs, weights.astype(np.float64))
    return plausible[choices]
