import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from segdask.core import components


@pytest.mark.parametrize(
    "shape", [(200, 20), (25, 200), (200, 150)], ids=["tall", "wide", "randomised"]
)
def test_components_are_those_of_scikit_learn(rng, monkeypatch, shape):
    monkeypatch.setattr(components, "_MOST_EXACT", 30)
    rows = np.float32(
        rng.normal(size=(shape[0], 12)) * 0.7 ** np.arange(12) @ rng.normal(size=(12, shape[1])) + 3
    )
    found, expected = components.principal_components(rows, 4), PCA(4, svd_solver="full").fit(rows)
    assert_allclose(abs(expected.components_ @ found.axes), np.eye(4), atol=2e-3)
    assert_allclose(((rows - found.mean) @ found.whitening()).var(0), 1, rtol=1e-3)


def test_rows_that_are_all_the_same_give_finite_axes():
    for shape in (5, 3), (3, 2000):
        assert np.isfinite(
            components.principal_components(np.ones(shape, np.float32), 4).whitening()
        ).all()
