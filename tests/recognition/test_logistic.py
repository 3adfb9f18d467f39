import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from segdask.recognition.classifiers import logistic
from segdask.recognition.classifiers.svm import Svm
from segdask.recognition.examples import Example
from segdask.recognition.feature_extraction import Layout


def make_examples(rng, n_images=60, n_regions=30):
    """Regions of equal area, whose class shows dimly in their row and in their image's context."""
    examples = []
    for _ in range(n_images):
        labels = rng.choice(3, n_regions, p=rng.dirichlet([2, 2, 2]))
        codes = (25 * np.eye(6)[labels] + rng.normal(0, 20, (n_regions, 6))).astype(np.int8)
        truth, ones = np.eye(3, dtype=np.float32)[labels], np.ones(n_regions, np.float32)
        layout = Layout(
            None,
            np.arange(n_regions, dtype=np.int32)[None],
            np.ones((n_regions, 3), np.float32),
            None,
            None,
        )
        examples.append(
            Example(codes, ones / 100, truth.mean(0), layout, np.uint8([0, 1, 2]), truth)
        )
    return examples


def flat(examples):
    rows = np.vstack([np.c_[e.codes / 100, np.tile(e.context, (30, 1))] for e in examples])
    return rows, np.vstack([e.truth for e in examples]).argmax(1)


@pytest.mark.parametrize("memory", [128, 0.007, 0.003])
def test_each_scorer_reaches_scikit_learns_optimum_for_the_examples_it_sees(rng, memory):
    examples, seen = make_examples(rng), np.arange(60)[:, None] < [60, 20]
    settings = logistic.Logistic(epochs=400, rate=0.3, decay=1e-3, balance=0, memory=memory)
    for scorer, count in zip(
        settings.fit(examples, np.array([1.0, 1, 1, 0]), seen, seed=0), (60, 20), strict=True
    ):
        peer = LogisticRegression(C=1 / (1e-3 * 1800), tol=1e-8).fit(*flat(examples[:count]))
        found = np.vstack([scorer(example.table()) for example in examples])
        assert_allclose(found[:, :3], peer.predict_proba(flat(examples)[0]), atol=0.05)
        assert found[:, 3].max() < 1e-9  # the class with no example


def test_the_machines_are_as_accurate_as_scikit_learns_and_calibrated(rng):
    examples, (rows, labels) = make_examples(rng, 160), flat(others := make_examples(rng))
    (scorer,) = Svm(cost=1, balance=0).fit(
        examples, np.array([1.0, 1, 1, 0]), np.ones((160, 1), bool), seed=0
    )
    found = np.vstack([scorer(example.table()) for example in others])
    right = found.argmax(1) == labels
    assert right.mean() == pytest.approx(
        SVC(gamma=scorer.gamma[0]).fit(*flat(examples)).score(rows, labels), abs=0.02
    )
    assert found.max(1).mean() == pytest.approx(right.mean(), abs=0.04)
