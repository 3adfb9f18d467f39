import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from segdask.core.numerics import pca


@pytest.mark.parametrize(
    "shape", [(200, 20), (25, 200), (200, 150)], ids=["tall", "wide", "randomised"]
)
def test_components_are_those_of_a_singular_value_decomposition(rng, monkeypatch, shape):
    monkeypatch.setattr(pca, "_MAX_EXACT_SIZE", 30)
    n_rows, n_columns = shape
    factors = rng.normal(size=(n_rows, 12)) * 0.7 ** np.arange(12)
    rows = np.float32(factors @ rng.normal(size=(12, n_columns)) + 300)

    found = pca.principal_components(rows, 4)
    expected = np.linalg.svd(rows - rows.mean(0, dtype=np.float64)).Vh[:4]
    assert_allclose(abs(expected @ found.axes), np.eye(4), atol=2e-3)
    whitened = (rows - found.mean) @ found.whitening()
    assert_allclose(whitened.var(0), 1, rtol=1e-3)


@pytest.mark.parametrize("shape", [(5, 3), (3, 2000), (1, 8)])
@pytest.mark.filterwarnings("error")
def test_rows_that_are_all_the_same_give_finite_axes(shape):
    found = pca.principal_components(np.ones(shape, np.float32), 4)
    assert np.isfinite(found.whitening()).all()


def test_axes_that_too_few_rows_leave_undefined_are_zero(rng):
    found = pca.principal_components(rng.random((3, 10), np.float32).repeat(2, axis=0), 8)
    assert_allclose(np.linalg.norm(found.axes, axis=0), [1, 1, 0, 0, 0, 0, 0, 0], atol=1e-5)


def test_a_blas_that_is_loaded_while_computing_gets_one_thread_and_then_its_own_back():
    script = """if True:
        import threadpoolctl
        from segdask.core.process.runtime import computing

        def print_threads():
            pools = threadpoolctl.threadpool_info()
            print(*{pool["num_threads"] for pool in pools if pool["user_api"] == "blas"})

        print_threads()
        with computing():
            import scipy.linalg
            with computing():
                print_threads()
        print_threads()"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    before, during, after = printed.splitlines()
    assert during == "1"
    assert after == before
