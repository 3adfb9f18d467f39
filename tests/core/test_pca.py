import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from segdask.core.numerics import pca


@pytest.mark.parametrize(
    "shape", [(200, 20), (25, 200), (200, 150)], ids=["tall", "wide", "randomised"]
)
def test_components_are_those_of_scikit_learn(rng, monkeypatch, shape):
    monkeypatch.setattr(pca, "_MAX_EXACT_SIZE", 30)
    n_rows, n_columns = shape
    factors = rng.normal(size=(n_rows, 12)) * 0.7 ** np.arange(12)
    rows = np.float32(factors @ rng.normal(size=(12, n_columns)) + 3)

    found = pca.principal_components(rows, 4)
    expected = PCA(4, svd_solver="full").fit(rows)
    assert_allclose(abs(expected.components_ @ found.axes), np.eye(4), atol=2e-3)
    whitened = (rows - found.mean) @ found.whitening()
    assert_allclose(whitened.var(0), 1, rtol=1e-3)


@pytest.mark.parametrize("shape", [(5, 3), (3, 2000)])
def test_rows_that_are_all_the_same_give_finite_axes(shape):
    found = pca.principal_components(np.ones(shape, np.float32), 4)
    assert np.isfinite(found.whitening()).all()
