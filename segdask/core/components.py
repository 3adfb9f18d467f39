"""Principal components of rows of any shape."""

from typing import NamedTuple

import numpy as np

from segdask.core.types import Floats

_MOST_EXACT = 1500  # rows or columns, whichever are fewer


class Components(NamedTuple):
    mean: Floats
    axes: Floats  # (d, k), the first first: orthonormal, or zero where the rows do not vary
    variances: Floats

    def whitening(self, power: float = 0.5) -> Floats:
        """Return the projection that divides each axis by a power of its variance, without blowing up noise."""
        floor = 1e-4 * self.variances.max(initial=1e-4)
        return np.ascontiguousarray(
            self.axes / np.maximum(self.variances, floor) ** power, np.float32
        )


def principal_components(rows: Floats, count: int, seed: int = 0) -> Components:
    """Return the first `count`, or as many as there can be."""
    mean, basis = rows.mean(0, dtype=np.float64).astype(np.float32), None
    if (
        min(rows.shape) > _MOST_EXACT
    ):  # randomised subspace iteration (Halko, 2011), which copies no row
        basis = np.random.default_rng(seed).standard_normal((rows.shape[1], count + 16), np.float32)
        for _ in range(2):
            basis = np.linalg.qr(rows.T @ (rows @ basis - mean @ basis))[0]
    centred = rows - mean if basis is None else rows @ basis - mean @ basis
    wide = centred.shape[1] > max(len(centred), _MOST_EXACT)
    squares, axes = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    squares, axes = np.maximum(squares[::-1][:count], 0), axes[:, ::-1][:, :count]
    if wide:
        squares[squares <= 1e-5 * squares.max(initial=1e-7)] = 0
        axes = centred.T @ axes / np.sqrt(np.where(squares, squares, np.inf))
    return Components(mean, axes if basis is None else basis @ axes, squares / len(rows))
