"""The perceptron, on classes that no linear classifier can tell apart."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from segdask.recognition.classifiers.logistic import Logistic
from segdask.recognition.classifiers.perceptron import Perceptron
from segdask.recognition.examples import Example
from tests.layouts import equal_regions

N_REGIONS = 30
N_IMAGES = 40
CLASS_AREAS = np.array([1.0, 1, 0])  # the last class has no example
ALL_SEEN = np.ones((N_IMAGES, 1), bool)


def make_examples(rng, with_context=False):
    """A region's class is whether two signs differ: its own two, or one's and its image's."""
    layout = equal_regions(N_REGIONS)
    scales = np.full(N_REGIONS, 0.02, np.float32)
    examples = []
    for _ in range(N_IMAGES):
        signs = rng.choice([-1, 1], (N_REGIONS, 2))
        context = rng.choice(np.float32([-1, 1]), 1)
        differ = signs[:, 0] != (context if with_context else signs[:, 1])
        # The offset has to be taken out in training, and put back into the bias.
        codes = (40 * signs + 50 + rng.normal(0, 6, signs.shape)).astype(np.int8)
        truth = np.eye(2, dtype=np.float32)[differ.astype(int)]
        examples.append(Example(codes, scales, context + 2, layout, np.uint8([0, 1]), truth))
    return examples


def score_all(scorer, examples):
    return np.vstack([scorer(example.table()) for example in examples])


def accuracy(scorer, examples):
    labels = np.vstack([example.truth for example in examples]).argmax(1)
    return (score_all(scorer, examples).argmax(1) == labels).mean()


@pytest.mark.parametrize("with_context", [False, True])
def test_it_learns_an_exclusive_or_and_logistic_regression_cannot(rng, with_context):
    training = make_examples(rng, with_context)
    test = make_examples(rng, with_context)
    (perceptron,) = Perceptron().fit(training, CLASS_AREAS, ALL_SEEN, seed=0)
    (linear,) = Logistic().fit(training, CLASS_AREAS, ALL_SEEN, seed=0)
    assert accuracy(perceptron, test) > 0.98
    assert accuracy(linear, test) < 0.8  # a line can have three of the four corners right


def test_it_never_gives_a_class_that_has_no_example(rng):
    (scorer,) = Perceptron().fit(make_examples(rng), CLASS_AREAS, ALL_SEEN, seed=0)
    scores = score_all(scorer, make_examples(rng))
    assert scores[:, 2].max() < 1e-9
    assert scores.sum(1) == pytest.approx(1, abs=1e-5)


def test_a_folds_scorer_does_not_depend_on_the_labels_that_it_holds_out(rng):
    examples = make_examples(rng)
    n_seen = 10
    seen = np.arange(N_IMAGES)[:, None] < [N_IMAGES, n_seen]
    swapped = [example._replace(truth=example.truth[:, ::-1]) for example in examples]
    whole, fold = Perceptron().fit(examples, CLASS_AREAS, seen, seed=0)
    mostly_swapped = examples[:n_seen] + swapped[n_seen:]
    misled_whole, same_fold = Perceptron().fit(mostly_swapped, CLASS_AREAS, seen, seed=0)
    assert_array_equal(score_all(same_fold, examples), score_all(fold, examples))
    assert accuracy(fold, examples) > 0.98
    assert accuracy(whole, examples) > 0.98
    assert accuracy(misled_whole, examples) < 0.2
