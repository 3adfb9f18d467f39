"""The classifiers of regions, against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from segdask.recognition.classifiers.logistic import Logistic, fit_binary
from segdask.recognition.classifiers.svm import Svm
from segdask.recognition.examples import Example
from tests.layouts import equal_regions

N_REGIONS = 30
CLASS_AREAS = np.array([1.0, 1, 1, 0])  # the last class has no example


def make_examples(rng, n_images=60):
    """Return regions of equal area, whose class shows dimly in their row and in their context."""
    layout = equal_regions(N_REGIONS)
    scales = np.full(N_REGIONS, 0.01, np.float32)
    examples = []
    for _ in range(n_images):
        labels = rng.choice(3, N_REGIONS, p=rng.dirichlet([2, 2, 2]))
        codes = (25 * np.eye(6)[labels] + rng.normal(0, 20, (N_REGIONS, 6))).astype(np.int8)
        truth = np.eye(3, dtype=np.float32)[labels]
        examples.append(Example(codes, scales, truth.mean(0), layout, np.uint8([0, 1, 2]), truth))
    return examples


def as_table(examples):
    """Return the rows and labels that scikit-learn takes."""
    own = np.vstack([example.codes / 100 for example in examples])
    contexts = np.repeat([example.context for example in examples], N_REGIONS, axis=0)
    labels = np.vstack([example.truth for example in examples]).argmax(1)
    return np.hstack([own, contexts]), labels


def score_all(scorer, examples):
    return np.vstack([scorer(example.table()) for example in examples])


@pytest.mark.parametrize("memory", [128, 0.007, 0.003])
def test_each_scorer_reaches_scikit_learns_optimum_for_the_examples_it_sees(rng, memory):
    examples = make_examples(rng)
    rows, _ = as_table(examples)
    n_seen = [60, 20]
    seen = np.arange(len(examples))[:, None] < n_seen
    settings = Logistic(epochs=400, rate=0.3, decay=1e-3, balance=0, memory=memory)
    scorers = settings.fit(examples, CLASS_AREAS, seen, seed=0)
    for scorer, count in zip(scorers, n_seen, strict=True):
        peer = LogisticRegression(C=1 / (settings.decay * len(rows)), tol=1e-8)
        peer.fit(*as_table(examples[:count]))
        scores = score_all(scorer, examples)
        assert_allclose(scores[:, :3], peer.predict_proba(rows), atol=0.05)
        assert scores[:, 3].max() < 1e-9


def test_the_machines_are_as_accurate_as_scikit_learns_and_calibrated(rng):
    training = make_examples(rng, 160)
    test = make_examples(rng)
    rows, labels = as_table(test)
    seen = np.ones((len(training), 1), bool)
    (scorer,) = Svm(cost=1, balance=0).fit(training, CLASS_AREAS, seen, seed=0)
    peer = SVC(gamma=scorer.gamma[0]).fit(*as_table(training))
    scores = score_all(scorer, test)
    accuracy = (scores.argmax(1) == labels).mean()
    assert accuracy == pytest.approx(peer.score(rows, labels), abs=0.02)
    assert scores.max(1).mean() == pytest.approx(accuracy, abs=0.04)


def test_a_binary_regression_reaches_scikit_learns_optimum(rng):
    rows = rng.normal(size=(200, 3))
    labels = rows @ [2, -1, 0] + rng.logistic(size=200) > 0
    weights = rng.random(200)
    peer = LogisticRegression(C=1 / 0.05, fit_intercept=False, tol=1e-8).fit(rows, labels, weights)
    assert_allclose(fit_binary(rows, labels, weights), peer.coef_[0], atol=1e-3)


def test_a_binary_regression_with_no_data_keeps_its_start():
    found = fit_binary(np.zeros((0, 2)), np.zeros(0), np.zeros(0), start=[3, -1])
    assert_allclose(found, [3, -1], atol=1e-2)
