"""Potts models on a region graph, by graph cuts.

See Boykov, Veksler and Zabih (2001), and the thesis, chapter 8. `costs`, (nodes, classes), are the
unary terms. `weights` are the pairwise terms: what each of `pairs` costs if its labels differ.
"""

import itertools
from collections.abc import Iterable

import maxflow
import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Doubles, Floats, Labels


def energy(labels: Counts, costs: Doubles, pairs: Labels, weights: Doubles) -> float:
    """Return the nodes' costs plus the weight of each pair whose labels differ (equation 8.1)."""
    unary = costs[np.arange(len(labels)), labels].sum()
    pairwise = weights[labels[pairs[:, 0]] != labels[pairs[:, 1]]].sum()
    return float(unary + pairwise)


def alpha_expansion(
    costs: Doubles, pairs: Labels, weights: Doubles, classes: Iterable[int] | None = None
) -> Counts:
    """Return labels that no expansion of one of `classes` can improve.

    With two classes, that is the optimum.
    """
    if (weights < 0).any():  # PyMaxflow would accept them, and return a wrong cut
        raise ValueError("The weights of a cut must not be negative.")
    labels = costs.argmin(1)
    if not weights.any():
        return labels

    lowest_energy = energy(labels, costs, pairs, weights)
    alphas = list(range(costs.shape[1]) if classes is None else classes)
    n_settled = 0  # classes whose expansion cannot improve the present labels
    for alpha in itertools.cycle(alphas):
        proposal = np.where(_expand(labels, alpha, costs, pairs, weights), alpha, labels)
        proposed_energy = energy(proposal, costs, pairs, weights)
        if proposed_energy < lowest_energy:
            labels = proposal
            lowest_energy = proposed_energy
            n_settled = 0
        n_settled += 1
        if n_settled == len(alphas):
            break
    return labels


def level_sets(beliefs: Floats, pairs: Labels, weights: Doubles, levels: Doubles) -> Doubles:
    """Return, for each node, the highest level β at which it is on in the best binary labelling.

    The levels are evenly spaced. A node gains its belief less β by being on (equations 8.1 to 8.3),
    so as β rises, nodes only turn off.
    """
    spacing = levels[1] - levels[0]
    highest = np.full(len(beliefs), levels[0] / 2)
    for level in levels[levels < beliefs.max()]:
        if level < beliefs.min():
            is_on = np.ones(len(beliefs), bool)
        else:
            is_on = binary_cut(level - beliefs, pairs, weights, weights)
        # The node's own belief breaks the ties within a level.
        highest[is_on] = level + spacing * beliefs[is_on] / 2
    return highest


def binary_cut(
    switch: Doubles, pairs: np.ndarray, only_second: Doubles, only_first: Doubles
) -> NDArray[np.bool_]:
    """Return which nodes are on in the cheapest binary labelling.

    Each node that is on costs its `switch`. A pair costs `only_second` or `only_first` if just that
    one of its nodes is on.
    """
    graph = maxflow.GraphFloat(len(switch), len(pairs))
    nodes = graph.add_nodes(len(switch))
    graph.add_edges(pairs[:, 0], pairs[:, 1], only_second, only_first)
    graph.add_grid_tedges(nodes, np.maximum(switch, 0), np.maximum(-switch, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def _expand(
    labels: Counts, alpha: int, costs: Doubles, pairs: Labels, weights: Doubles
) -> NDArray[np.bool_]:
    """Return which nodes take `alpha`. Kolmogorov and Zabih's construction adds no nodes."""
    n = len(labels)
    first, second = pairs.T
    # These are a pair's costs, by which of its nodes take alpha. If both do, it costs nothing.
    neither = weights * (labels[first] != labels[second])
    only_second = weights * (labels[first] != alpha)
    only_first = weights * (labels[second] != alpha)

    # They are rewritten as a cost for each node, and one directed edge.
    switch = costs[:, alpha] - costs[np.arange(n), labels]
    switch += np.bincount(first, only_first - neither, n) - np.bincount(second, only_first, n)
    return binary_cut(switch, pairs, only_second + only_first - neither, np.zeros(len(pairs)))
