"""Union–find on a parent array."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Labels


@kernel
def find(parents: Labels, node: int) -> int:
    """Return the root of `node`, halving the path on the way."""
    # Indices are unsigned, which spares Numba's test for a negative index at each.
    while parents[np.uint32(node)] != node:
        grandparent = parents[np.uint32(parents[np.uint32(node)])]
        parents[np.uint32(node)] = grandparent
        node = grandparent
    return node


@kernel
def number_sets(parents: Labels, n_nodes: int) -> tuple[Labels, int]:
    """Return the set of each of the first `n_nodes` nodes, and the number of sets.

    Sets are numbered in order of appearance.
    """
    # Two sweeps without a branch bring nearly every node next to its root.
    for sweep in (range(len(parents) - 1, -1, -1), range(len(parents))):
        for node in sweep:
            grandparent = parents[np.uint32(parents[np.uint32(node)])]
            parents[np.uint32(node)] = parents[np.uint32(grandparent)]
    numbers = np.full(len(parents), -1, np.int32)
    labels = np.empty(n_nodes, np.int32)
    count = 0
    for node in range(n_nodes):
        root = np.uint32(find(parents, parents[node]))
        is_new = numbers[root] < 0
        number = numbers[root] + is_new * (count + 1)
        numbers[root] = number
        labels[node] = number
        count += is_new
    return labels, count
