"""Principal component analysis (PCA) of a table of any shape, by NumPy's `eigh` and `qr`.

This is not scikit-learn's `PCA`, whose axes differ in their signs and rounding. The axes are stored
in models and decide the visual words, so that swap would change the bytes of models.
"""

from typing import NamedTuple

import numpy as np

from segdask.core.types import Floats

# These were all chosen by hand.
_MAX_EXACT_SIZE = 1500  # of the largest matrix whose eigenvectors are computed exactly
_OVERSAMPLING = 16
_POWER_ITERATIONS = 2
_WHITENING_FLOOR = 1e-4  # as a share of the largest variance
_RANK_TOLERANCE = 1e-5  # as a share of the largest eigenvalue


class Components(NamedTuple):
    """The principal axes of some rows, in order of falling variance."""

    mean: Floats  # (d,)
    axes: Floats  # (d, k) orthonormal columns, or zero where the rows do not vary
    variances: Floats  # (k,)

    def whitening(self, power: float = 0.5) -> Floats:
        """Return the projection that divides each axis by a power of its variance."""
        # Without a floor, an axis that holds only noise would be blown up.
        floor = _WHITENING_FLOOR * self.variances.max(initial=1e-4)
        scales = np.maximum(self.variances, floor) ** power
        return np.ascontiguousarray(self.axes / scales, np.float32)


def principal_components(rows: Floats, count: int, seed: int = 0) -> Components:
    """Return the first `count` components, or as many as there can be."""
    mean = rows.mean(0, dtype=np.float64).astype(np.float32)
    if min(rows.shape) <= _MAX_EXACT_SIZE:
        axes, sums_of_squares = _exact_axes(rows - mean, count)
    else:
        basis = _leading_subspace(rows, mean, count + _OVERSAMPLING, seed)
        axes_in_basis, sums_of_squares = _exact_axes(rows @ basis - mean @ basis, count)
        axes = basis @ axes_in_basis
    variances = sums_of_squares / np.float32(len(rows))
    return Components(mean, axes, variances)


def _leading_subspace(rows: Floats, mean: Floats, size: int, seed: int) -> Floats:
    """Return a basis by randomised subspace iteration (Halko, 2011), which copies no row."""
    basis = np.random.default_rng(seed).standard_normal((rows.shape[1], size), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis - mean @ basis)).Q
    return basis


def _exact_axes(centred: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the first axes, and the sum of squares along each."""
    n_rows, n_columns = centred.shape
    if n_columns <= max(n_rows, _MAX_EXACT_SIZE):
        return _leading_eigenvectors(centred.T @ centred, count)

    # For a wide table, the Gram matrix of the rows is smaller and has the same eigenvalues.
    vectors, values = _leading_eigenvectors(centred @ centred.T, count)
    values[values <= _RANK_TOLERANCE * values.max(initial=1e-7)] = 0
    lengths = np.sqrt(np.where(values, values, np.inf))
    return centred.T @ vectors / lengths, values


def _leading_eigenvectors(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the eigenvectors with the largest eigenvalues, as columns, and those values."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, ::-1][:, :count], np.maximum(values[::-1][:count], 0)
