import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from segdask.core.types import RegionTable
from segdask.recognition import logistic
from segdask.recognition.examples import Example


def make_examples(rng, n_images=60, n_regions=30):
    """Regions of equal area, whose class shows dimly in their row and in their image's context."""
    examples = []
    for _ in range(n_images):
        labels = rng.choice(3, n_regions, p=rng.dirichlet([2, 2, 2]))
        codes = (25 * np.eye(6)[labels] + rng.normal(0, 20, (n_regions, 6))).astype(np.int8)
        truth, ones = np.eye(3, dtype=np.float32)[labels], np.ones(n_regions, np.float32)
        examples.append(Example(codes, ones / 100, truth.mean(0), np.uint8([0, 1, 2]), truth, ones))
    return examples


@pytest.mark.parametrize("pool_bytes", [2**27, 3000])
def test_descent_reaches_scikit_learns_optimum_in_one_pool_or_many(rng, monkeypatch, pool_bytes):
    monkeypatch.setattr(logistic, "_POOL_BYTES", pool_bytes)
    examples = make_examples(rng)
    rows = np.vstack([np.c_[e.codes / 100, np.tile(e.context, (30, 1))] for e in examples])
    peer = LogisticRegression(C=1 / (1e-3 * len(rows)), tol=1e-8).fit(
        rows, np.vstack([e.truth for e in examples]).argmax(1)
    )
    settings = logistic.Logistic(epochs=200, rate=0.3, decay=1e-3, balance=0)
    scores = settings.fit(examples, np.array([1.0, 1, 1, 0]), seed=0)
    found = np.vstack([scores(RegionTable(e.codes / np.float32(100), e.context)) for e in examples])
    assert_allclose(found[:, :3], peer.predict_proba(rows), atol=0.03)
    assert found[:, 3].max() < 1e-9  # the class with no example
