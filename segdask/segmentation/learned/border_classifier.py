"""A small multilayer perceptron that tells how likely people are to keep two regions apart.

graphs/train_merging.py trains it, and must be run again after any change to the features.
"""

import numpy as np

from segdask.core.types import Floats, RegionGraph
from segdask.segmentation.learned.boundary_network import Weights, sigmoid


def boundary_probabilities(weights: Weights, graph: RegionGraph, sums: Floats) -> Floats:
    """Return the probability that each border is a true boundary."""
    activations = border_features(graph, sums)
    for layer in sorted(weights):
        matrix = weights[layer]
        logits = matrix[:, :-1] @ activations + matrix[:, -1:]
        activations = np.maximum(logits, 0)
    return sigmoid(logits[0])


def border_features(graph: RegionGraph, sums: Floats) -> Floats:
    """Return a column of features for each border, given sums as `Superpixels` has them.

    The factors and offsets were chosen by hand, to bring each feature near the range of a unit.
    """
    first, second = graph.pairs.T
    strength = graph.strength / graph.length

    # How this border compares with the whole outline of each of its two regions.
    perimeters = _sum_around_regions(graph, graph.length)
    mean_strengths = _sum_around_regions(graph, graph.strength) / perimeters
    outline_strengths = mean_strengths.take(graph.pairs.T)
    outline_shares = graph.length / perimeters.take(graph.pairs.T)

    means = sums[:, 1:] / sums[:, :1]
    squared_differences = np.square(means[first] - means[second]).T
    lightness_distance = np.sqrt(squared_differences[0])
    chroma_distance = np.sqrt(squared_differences[1:3].sum(0))
    embedding_distance = np.sqrt(squared_differences[3:].sum(0))

    areas = sums[:, 0].take(graph.pairs.T)
    smaller_area = areas.min(0)
    larger_area = areas.max(0)
    image_area = sums[:, 0].sum()

    features = [
        3 * strength,
        np.log(strength + 0.01) / 2,
        3 * outline_strengths.min(0),
        3 * outline_strengths.max(0),
        lightness_distance,
        chroma_distance,
        embedding_distance,
        np.log(smaller_area / image_area) / 2 + 3,
        np.log(larger_area / image_area) / 2 + 2,
        np.log(graph.length**2 / image_area) / 4 + 1,
        2 * outline_shares.min(0),
        2 * outline_shares.max(0),
        np.log(graph.length**2 / smaller_area) / 3,
    ]
    return np.array(features, np.float32)


def _sum_around_regions(graph: RegionGraph, values: Floats) -> np.ndarray:
    """Add up, for each region, a value of each of its borders."""
    return np.bincount(graph.pairs.ravel(), values.repeat(2), graph.n_regions)
