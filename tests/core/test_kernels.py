import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from segdask.core import filters, graphs, resampling
from segdask.core.colour import to_lab, to_luv
from segdask.core.disjoint_sets import number_sets
from segdask.core.nearest import nearest
from segdask.core.ordering import ascending
from tests.naive import pixels, regions, words
from tests.strategies import generators, random_partition, shapes


def test_lab_and_luv_agree_with_scikit_image(rng):
    image = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
    image[0, :2] = [[0], [255]]
    assert_allclose(to_lab(image), pixels.to_lab(image), atol=0.2)
    assert_allclose(to_luv(image), pixels.to_luv(image), atol=0.2)


@given(generators, shapes, st.sampled_from([0, 0.5, 1.2, 6]))
def test_filters_agree_with_scipy(rng, shape, sigma):
    planes = rng.random((2, *shape), np.float32)
    assert_allclose(filters.blur(planes, sigma, 3), pixels.blur(planes, sigma, 3), atol=1e-5)
    assert_allclose(filters.halve(planes), pixels.halve(planes), atol=1e-6)
    assert_allclose(filters.derivatives(planes[0]), pixels.derivatives(planes[0]), atol=1e-5)


def as_dict(graph):
    return {
        tuple(pair): sums
        for pair, *sums in zip(graph.pairs.tolist(), graph.length, graph.strength, strict=True)
    }


@given(generators, shapes)
def test_a_graph_and_its_contraction_hold_every_border_once(rng, shape):
    partition, boundaries = random_partition(rng, shape, 9), rng.random(shape, np.float32)
    groups = rng.integers(3, size=partition.n_regions, dtype=np.int32)
    graph = graphs.region_graph(partition, boundaries)
    for found, labels in (
        (graph, partition.labels),
        (graphs.contract(graph, groups, 3), groups[partition.labels]),
    ):
        expected = regions.borders(labels, boundaries)
        assert len(found.pairs) == len(expected)
        for pair, sums in expected.items():
            assert as_dict(found)[pair] == pytest.approx(sums, rel=1e-4)


@given(generators, shapes)
def test_sums_over_regions(rng, shape):
    partition, planes = random_partition(rng, shape), rng.random((3, *shape), np.float32)
    expected = regions.sum_planes(planes, partition.labels)
    assert_allclose(graphs.sum_planes(planes, *partition), expected, rtol=1e-5)
    table, everyone = planes.reshape(3, -1).T.copy(), np.arange(planes[0].size, dtype=np.int32)
    assert_allclose(
        graphs.sum_rows(table, everyone, partition.labels.ravel(), partition.n_regions),
        expected[:, 1:],
        1e-4,
    )


def test_sets_are_numbered_in_order_of_appearance():
    labels, count = number_sets(np.int32([3, 1, 0, 4, 4, 1]), 6)
    assert (labels.tolist(), count) == ([0, 1, 0, 0, 0, 1], 2)


@given(generators, st.integers(1, 700), st.integers(1, 300))
def test_the_nearest_centre_is_found(rng, n, k):
    points, centres = (rng.integers(-9, 9, (count, 3)).astype(np.float32) for count in (n, k))
    assert_array_equal(nearest(points, centres)[-20:], words.nearest(points[-20:], centres))


@given(generators, st.integers(1, 60))
def test_ties_are_sorted_by_index(rng, count):
    costs = rng.integers(5, size=50).astype(np.float32) / 3
    assert_array_equal(ascending(costs, count), np.argsort(costs, kind="stable")[:count])


@given(generators, shapes, st.tuples(st.integers(14, 40), st.integers(14, 40)))
def test_an_enlarged_pixel_takes_the_label_with_most_votes(rng, shape, larger):
    labels = rng.integers(3, size=shape, dtype=np.uint8)
    votes = pixels.bilinear_votes(labels, larger)
    assert_allclose(
        np.take_along_axis(votes, resampling.enlarge(labels, larger)[None], 0)[0],
        votes.max(0),
        atol=1e-6,
    )


@given(generators, shapes, shapes)
def test_a_mask_of_any_size_is_counted_into_regions(rng, shape, mask_shape):
    partition, mask = random_partition(rng, shape), rng.choice(np.uint8([0, 3, 255]), mask_shape)
    assert_allclose(
        resampling.overlaps(partition, mask), pixels.overlaps(partition.labels, mask), rtol=1e-5
    )
