import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from segdask.core.imaging import filters, resampling
from segdask.core.imaging.colour import to_lab, to_luv
from segdask.core.numerics import graphs
from segdask.core.numerics.disjoint_sets import number_sets
from segdask.core.numerics.nearest import nearest
from segdask.core.numerics.ordering import ascending
from tests.naive import descriptors, pixels, regions
from tests.strategies import generators, random_partition, shapes


def test_lab_and_luv_agree_with_scikit_image(rng):
    image = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
    image[0, 0] = 0
    image[0, 1] = 255
    assert_allclose(to_lab(image), pixels.to_lab(image), atol=0.2)
    assert_allclose(to_luv(image), pixels.to_luv(image), atol=0.2)


@given(generators, shapes, st.sampled_from([0, 0.5, 1.2, 6]))
def test_filters_agree_with_scipy(rng, shape, sigma):
    planes = rng.random((2, *shape), np.float32)
    assert_allclose(filters.blur(planes, sigma, 3), pixels.blur(planes, sigma, 3), atol=1e-5)
    assert_allclose(filters.halve(planes), pixels.halve(planes), atol=1e-6)
    assert_allclose(filters.derivatives(planes[0]), pixels.derivatives(planes[0]), atol=1e-5)
    gradients = np.concatenate([pixels.derivatives(plane)[:2] for plane in planes])
    lengths = np.linalg.norm(gradients, axis=0)
    assert_allclose(filters.gradient_magnitude(planes), lengths, atol=1e-5)


def assert_has_the_borders(graph, expected):
    pairs = [tuple(pair) for pair in graph.pairs.tolist()]
    assert sorted(pairs) == sorted(expected)
    for pair, length, strength in zip(pairs, graph.length, graph.strength, strict=True):
        assert [length, strength] == pytest.approx(expected[pair], rel=1e-4)


@given(generators, shapes)
def test_a_graph_and_its_contraction_hold_every_border_once(rng, shape):
    partition = random_partition(rng, shape, 9)
    boundaries = rng.random(shape, np.float32)
    graph = graphs.region_graph(partition, boundaries)
    assert_has_the_borders(graph, regions.borders(partition.labels, boundaries))

    groups = rng.integers(3, size=partition.n_regions, dtype=np.int32)
    contracted = graphs.contract(graph, groups, 3)
    assert_has_the_borders(contracted, regions.borders(groups[partition.labels], boundaries))


@given(generators, shapes)
def test_planes_and_rows_are_summed_over_regions(rng, shape):
    partition = random_partition(rng, shape)
    planes = rng.random((3, *shape), np.float32)
    expected = regions.sum_planes(planes, partition.labels)
    assert_allclose(graphs.sum_planes(planes, *partition), expected, rtol=1e-5)

    table = planes.reshape(3, -1).T.copy()
    all_rows = np.arange(len(table), dtype=np.int32)
    sums = graphs.sum_rows(table, all_rows, partition.labels.ravel(), partition.n_regions)
    assert_allclose(sums, expected[:, 1:], rtol=1e-4)


def test_sets_are_numbered_in_order_of_appearance():
    labels, count = number_sets(np.int32([3, 1, 0, 4, 4, 1]), 6)
    assert labels.tolist() == [0, 1, 0, 0, 0, 1]
    assert count == 2


@given(generators, st.integers(1, 700), st.integers(1, 300))
def test_the_nearest_centre_is_found(rng, n, k):
    points = rng.integers(-9, 9, (n, 3)).astype(np.float32)
    centres = rng.integers(-9, 9, (k, 3)).astype(np.float32)
    assert_array_equal(nearest(points, centres)[-20:], descriptors.nearest(points[-20:], centres))


@given(generators, st.integers(1, 60))
def test_ties_are_sorted_by_index(rng, count):
    costs = rng.integers(5, size=50).astype(np.float32) / 3
    assert_array_equal(ascending(costs, count), np.argsort(costs, kind="stable")[:count])


@given(generators, shapes, st.tuples(st.integers(14, 40), st.integers(14, 40)))
def test_an_enlarged_pixel_takes_the_label_with_most_votes(rng, shape, larger):
    labels = rng.integers(3, size=shape, dtype=np.uint8)
    votes = pixels.bilinear_votes(labels, larger)
    winners = resampling.enlarge(labels, larger)
    winners_votes = np.take_along_axis(votes, winners[None], 0)[0]
    assert_allclose(winners_votes, votes.max(0), atol=1e-6)


@given(generators, shapes, shapes)
def test_a_mask_of_any_size_is_counted_into_regions(rng, shape, mask_shape):
    partition = random_partition(rng, shape)
    mask = rng.choice(np.uint8([0, 3, 255]), mask_shape)
    expected = pixels.overlaps(partition.labels, mask)
    assert_allclose(resampling.overlaps(partition, mask), expected, rtol=1e-5)
