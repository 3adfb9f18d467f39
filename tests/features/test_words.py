import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from segdask.core.graphs import region_graph
from segdask.core.picture import Picture
from segdask.core.types import Vocabulary
from segdask.features import Colours, geometry, gradients, pooling
from segdask.features.region_table import describe_regions
from segdask.features.words import patches
from segdask.segmentation.intersections import intersect
from tests.naive import words
from tests.strategies import generators, random_partition, shapes


def plain_vocabulary(centres, spreads):
    return Vocabulary(
        np.zeros(centres.shape[1], np.float32),
        np.zeros((centres.shape[1], 0), np.float32),
        centres,
        spreads,
    )


@given(generators, shapes)
def test_a_gradient_is_shared_between_its_two_nearest_directions(rng, shape):
    gradient = rng.standard_normal((3, *shape), np.float32)
    assert_allclose(
        gradients._split_by_direction(gradient, gradients._DIRECTIONS), words.orient(*gradient[:2]), atol=1e-5
    )


@given(generators, shapes, st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_patches_are_centred_on_their_points(rng, shape, side, spacing, step):
    planes = rng.random((2, *shape), np.float32)
    found = patches(planes, side, spacing, step)
    for y, x in np.ndindex(found.shape[:2]):
        assert_array_equal(found[y, x], words.patch(planes, y, x, side, spacing, step))


@given(generators, shapes)
def test_moments_are_those_of_a_fisher_vector(rng, shape):
    superpixels, descriptors = random_partition(rng, shape), rng.random((*shape, 9), np.float32)
    vocabulary = plain_vocabulary(
        rng.random((4, 9), np.float32), 0.5 + rng.random((4, 9), np.float32)
    )
    found = pooling.count_words(pooling.Grid(descriptors, 1), vocabulary, superpixels, moments=True)
    for superpixel in range(superpixels.n_regions):
        assert_allclose(
            found[superpixel],
            words.fisher_sums(descriptors[superpixels.labels == superpixel], *vocabulary[2:]),
            atol=1e-3,
        )


@given(generators, st.integers(1, 200))
def test_roots_have_the_length_asked_for(rng, width):
    sums, table = rng.standard_normal((3, width), np.float32), np.zeros((3, width + 2), np.float32)
    sums[0] = 0
    pooling.write_roots(sums, 1.5, table, 1)
    assert_allclose(
        table, np.pad([1.5 * words.unit_roots(row) for row in sums], ((0, 0), (1, 1))), atol=1e-5
    )


@given(generators, shapes)
def test_positions_are_integrated_over_regions(rng, shape):
    partition = random_partition(rng, shape, 3)
    expected = [
        words.position_sums(partition.labels == r, geometry.ZONES)
        for r in range(partition.n_regions)
    ]
    assert_allclose(geometry.sum_positions(*partition), expected, atol=1e-5)


def test_a_row_counts_the_words_in_its_region_and_in_the_superpixels_around_it(rng):
    picture = Picture(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
    blocks = [random_partition(rng, (6, 8), most) for most in (9, 4)]
    intersections = intersect(
        [p._replace(labels=p.labels.repeat(4, 0).repeat(4, 1)) for p in blocks]
    )
    superpixels, descriptors = (
        intersections.superpixels.labels,
        Colours().grid(picture).descriptors.reshape(-1, 3),
    )
    vocabulary = plain_vocabulary(descriptors[:5].copy(), np.ones((5, 3), np.float32))
    graph = region_graph(intersections.superpixels, np.zeros(superpixels.shape, np.float32))
    members, place = (
        pooling.Membership(intersections, graph.pairs),
        np.zeros((intersections.n_regions, 2), np.float32),
    )
    table, _ = describe_regions(picture, members, [Colours(size=5)], [vocabulary], place)

    word_map = words.nearest(descriptors, vocabulary.centres).reshape(12, 16)
    for parents in intersections.regions:
        for region in np.unique(parents):
            inside = parents[superpixels] == region
            around = np.isin(superpixels, superpixels[ndimage.binary_dilation(inside) & ~inside])
            own, near = (
                words.unit_roots(np.bincount(word_map[m[::2, ::2]], minlength=5))
                for m in (inside, around)
            )
            assert_allclose(table.rows[region, :10], np.r_[own, 0.6 * near], atol=1e-5)
