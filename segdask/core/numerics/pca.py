"""Principal component analysis (PCA) of a table of any shape, by scikit-learn."""

from typing import NamedTuple

import numpy as np

from segdask.core.process.runtime import computing
from segdask.core.types import Floats

# These were all chosen by hand.
_MAX_EXACT_SIZE = 1500  # a table with more rows and more columns gets the randomised solver
_OVERSAMPLING = 16
_POWER_ITERATIONS = 2
_WHITENING_FLOOR = 1e-4  # as a share of the largest variance
_RANK_TOLERANCE = 1e-5  # as a share of the largest variance


class Components(NamedTuple):
    """The principal axes of some rows, in order of falling variance."""

    mean: Floats  # (d,)
    axes: Floats  # (d, k) orthonormal columns, or zero where too few rows leave one undefined
    variances: Floats  # (k,)

    def whitening(self, power: float = 0.5) -> Floats:
        """Return the projection that divides each axis by a power of its variance."""
        # Without a floor, an axis that holds only noise would be blown up.
        floor = _WHITENING_FLOOR * self.variances.max(initial=1e-4)
        scales = np.maximum(self.variances, floor) ** power
        return np.ascontiguousarray(self.axes / scales, np.float32)


def principal_components(rows: Floats, count: int, seed: int = 0) -> Components:
    """Return the first `count` components, or one for each column if there are fewer columns."""
    n_rows, n_columns = rows.shape
    count = min(count, n_columns)
    mean = rows.mean(0, dtype=np.float64).astype(np.float32)
    axes = np.zeros((n_columns, count), np.float32)
    variances = np.zeros(count, np.float32)
    n_defined = min(count, n_rows - 1)
    if n_defined:
        # scikit-learn would subtract the mean from the covariance, which loses float32's digits.
        axes[:, :n_defined], variances[:n_defined] = _fit(rows - mean, n_defined, seed)
    if n_rows <= n_columns:
        is_undefined = variances <= _RANK_TOLERANCE * variances.max(initial=0)
        axes[:, is_undefined] = 0
        variances[is_undefined] = 0
    return Components(mean, axes, variances)


def _fit(centred: Floats, count: int, seed: int) -> tuple[Floats, Floats]:
    """Return the axes as columns, and the variance along each. It may overwrite `centred`."""
    from sklearn.decomposition import PCA

    n_rows, n_columns = centred.shape
    pca = PCA(
        count,
        copy=False,
        svd_solver=_solver(n_rows, n_columns),
        iterated_power=_POWER_ITERATIONS,
        n_oversamples=_OVERSAMPLING,
        power_iteration_normalizer="QR",
        random_state=seed,
    )
    # The import may have loaded SciPy's BLAS just now. Rows that are all the same give 0 / 0 in a
    # ratio that is not used.
    with computing(), np.errstate(invalid="ignore"):
        pca.fit(centred)
    # scikit-learn divides by one less than the number of rows.
    return pca.components_.T, pca.explained_variance_ * (n_rows - 1) / n_rows


def _solver(n_rows: int, n_columns: int) -> str:
    if min(n_rows, n_columns) > _MAX_EXACT_SIZE:
        return "randomized"
    return "covariance_eigh" if n_columns <= n_rows else "full"
