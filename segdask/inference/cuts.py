"""Potts models on a region graph, by graph cuts (Boykov, Veksler and Zabih, 2001; thesis, chapter 8)."""

from collections.abc import Iterable

import maxflow
import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Doubles, Floats, Labels


def energy(labels: Counts, costs: Doubles, pairs: Labels, weights: Doubles) -> float:
    """Return the nodes' costs, (n, classes), plus the weight of each pair whose labels differ (equation 8.1)."""
    return float(
        costs[np.arange(len(labels)), labels].sum()
        + weights[labels[pairs[:, 0]] != labels[pairs[:, 1]]].sum()
    )


def alpha_expansion(
    costs: Doubles, pairs: Labels, weights: Doubles, classes: Iterable[int] | None = None
) -> Counts:
    """Return labels that no expansion of one of `classes` can improve. With two classes that is the optimum."""
    if (weights < 0).any():  # PyMaxflow would accept them, and return a wrong cut
        raise ValueError("The weights of a cut must not be negative.")
    labels = costs.argmin(1)
    if not weights.any():
        return labels
    least = energy(labels, costs, pairs, weights)
    order = list(range(costs.shape[1]) if classes is None else classes)
    turn, unchanged = 0, 0
    while unchanged < len(order):
        alpha = order[turn % len(order)]
        proposal = np.where(_expand(labels, alpha, costs, pairs, weights), alpha, labels)
        proposed = energy(proposal, costs, pairs, weights)
        turn, unchanged = turn + 1, unchanged + 1
        if proposed < least:
            labels, least, unchanged = proposal, proposed, 1
    return labels


def level_sets(beliefs: Floats, pairs: Labels, weights: Doubles, levels: Doubles) -> Doubles:
    """Return the highest of some evenly spaced levels β at which each node is on in the best binary labelling.

    A node gains its belief less β by being on (equations 8.1 to 8.3). As β rises, nodes only turn off.
    """
    step, found = levels[1] - levels[0], np.full(len(beliefs), levels[0] / 2)
    for level in levels[levels < beliefs.max()]:
        on = level < beliefs.min() or binary_cut(level - beliefs, pairs, weights, weights)
        found[on] = level + step * beliefs[on] / 2  # the node's own belief breaks the ties
    return found


def _expand(
    labels: Counts, alpha: int, costs: Doubles, pairs: Labels, weights: Doubles
) -> NDArray[np.bool_]:
    """Return which nodes take `alpha`, by Kolmogorov and Zabih's construction, which adds no nodes."""
    n, (first, second) = len(labels), pairs.T
    neither = weights * (labels[first] != labels[second])
    only_second, only_first = (
        weights * (labels[first] != alpha),
        weights * (labels[second] != alpha),
    )
    switch = costs[:, alpha] - costs[np.arange(n), labels]
    switch += np.bincount(first, only_first - neither, n) - np.bincount(second, only_first, n)
    return binary_cut(switch, pairs, only_second + only_first - neither, np.zeros(len(pairs)))


def binary_cut(
    switch: Doubles, pairs: np.ndarray, only_second: Doubles, only_first: Doubles
) -> NDArray[np.bool_]:
    """Return the cheapest set of nodes, at `switch` for each, and a price for each pair of which it has just one."""
    graph = maxflow.GraphFloat(len(switch), len(pairs))
    nodes = graph.add_nodes(len(switch))
    graph.add_edges(pairs[:, 0], pairs[:, 1], only_second, only_first)
    graph.add_grid_tedges(nodes, np.maximum(switch, 0), np.maximum(-switch, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)
