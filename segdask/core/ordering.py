"""Sorting costs with ties in a fixed order, at the speed of NumPy's vectorised, unstable sort."""

import numpy as np

from segdask.core.types import Counts, Floats


def ascending(costs: Floats, count: int | None = None) -> Counts:
    """Return the indices of the `count` smallest of some non-negative costs, or of all, smallest first."""
    # Non-negative floats are ordered as their bits are, so a cost and its index pack into one integer.
    keys = costs.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(costs))
    if count is not None and count < len(keys):
        keys.partition(count)
        keys = keys[:count]
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys
