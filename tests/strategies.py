"""Random inputs for the tests that use Hypothesis."""

import numpy as np
from hypothesis import strategies as st

from segdask.core.types import Partition

shapes = st.tuples(st.integers(1, 13), st.integers(1, 13))
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_partition(rng, shape, most=5):
    """Return at most `most` regions, which need not be connected."""
    values, labels = np.unique(rng.integers(most, size=shape), return_inverse=True)
    return Partition(labels.reshape(shape).astype(np.int32), len(values))
