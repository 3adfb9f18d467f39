from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from segdask.evaluation import Scores, confusion


def test_scores_agree_with_scikit_learn(rng):
    truth, noise = rng.integers(4, size=(2, 50, 50), dtype=np.uint8)
    predicted = np.where(rng.random(truth.shape) < 0.6, truth, noise)
    scores = Scores(tuple("abcd"), confusion(truth, predicted))
    flat = (truth.ravel(), predicted.ravel())
    assert scores.global_accuracy == pytest.approx(100 * metrics.accuracy_score(*flat))
    assert scores.class_accuracy == pytest.approx(100 * metrics.balanced_accuracy_score(*flat))
    assert scores.mean_iou == pytest.approx(100 * metrics.jaccard_score(*flat, average="macro"))


def test_a_class_absent_from_the_truth_has_no_score_and_costs_the_others_its_pixels():
    scores = Scores(("a", "b"), Counter({(0, 0): 3, (0, 1): 1}))
    assert scores.mean_iou == 75
    assert scores.as_dict()["classes"]["b"]["iou"] is None
