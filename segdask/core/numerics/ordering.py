"""Sorting costs with ties in a fixed order, at the speed of NumPy's vectorised, unstable sort."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Floats, Labels


def sorted_keys(costs: Floats, count: int | None = None) -> Counts:
    """Return the keys of the `count` smallest of some non-negative costs, or of all, in order.

    A key has a cost's bits in its upper half, and the cost's index in its lower 32 bits.
    """
    keys = _keys(costs.view(np.int32))  # non-negative floats are ordered as their bits are
    if count is not None and count < len(keys):
        keys.partition(count)
        keys = keys[:count]
    keys.sort()
    return keys


def ascending(costs: Floats, count: int) -> Counts:
    """Return the indices of the `count` smallest costs, smallest first."""
    return sorted_keys(costs, count) & 0xFFFFFFFF


@kernel
def _keys(bits: Labels) -> Counts:
    keys = np.empty(len(bits), np.int64)
    for i in range(len(bits)):
        keys[i] = (np.int64(bits[i]) << 32) | i
    return keys
