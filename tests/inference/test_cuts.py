import itertools

import numpy as np
import pytest
from hypothesis import given

from segdask.core.types import RegionGraph
from segdask.inference.cuts import alpha_expansion
from segdask.inference.smoothing import Smoothing
from tests.naive.regions import least_energy, potts_energy
from tests.strategies import generators


def random_field(rng, n_nodes, n_classes):
    """Return costs, pairs and weights."""
    all_pairs = np.int32(list(itertools.combinations(range(n_nodes), 2)))
    pairs = all_pairs[rng.random(len(all_pairs)) < 0.5]
    return rng.random((n_nodes, n_classes)), pairs, 0.4 * rng.random(len(pairs))


@given(generators)
def test_two_classes_are_solved_exactly(rng):
    field = random_field(rng, 8, 2)
    optimum = least_energy([(0, 1)] * 8, *field)
    assert potts_energy(alpha_expansion(*field), *field) == pytest.approx(optimum)


@given(generators)
def test_no_expansion_improves_the_result_which_is_within_twice_the_optimum(rng):
    field = random_field(rng, 6, 4)
    labels = alpha_expansion(*field)
    energy = potts_energy(labels, *field)
    for alpha in range(4):
        choices = [(label, alpha) for label in labels]
        assert least_energy(choices, *field) == pytest.approx(energy)
    assert energy <= 2 * least_energy([range(4)] * 6, *field)


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match="negative"):
        alpha_expansion(np.eye(2), np.int32([[0, 1]]), np.array([-1.0]))


def test_an_uncertain_superpixel_joins_the_neighbour_across_its_weaker_border():
    scores = np.float32([[0.99, 0.01], [0.45, 0.55], [0.01, 0.99]])
    areas = np.float32([500, 20, 500])
    graph = RegionGraph(3, np.int32([[0, 1], [1, 2]]), np.float32([10, 10]), np.float32([1, 100]))
    assert Smoothing()(scores, areas, graph).tolist() == [0, 0, 1]
    assert Smoothing(strength=0)(scores, areas, graph).tolist() == [0, 1, 1]
