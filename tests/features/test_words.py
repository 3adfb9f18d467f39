import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import region_graph
from segdask.core.types import Vocabulary
from segdask.features import Colours, geometry, gradients, pooling
from segdask.features.map_pooling import MapPooler
from segdask.features.region_table import describe_regions
from segdask.features.words import patches
from segdask.segmentation.intersections import intersect
from tests.naive import descriptors as naive
from tests.strategies import generators, random_partition, shapes


def vocabulary_without_projection(centres, spreads):
    depth = centres.shape[1]
    mean = np.zeros(depth, np.float32)
    return Vocabulary(mean, np.zeros((depth, 0), np.float32), centres, spreads)


def partition_of_blocks(rng, most_regions):
    """Return a partition of 24 × 32 pixels, made of blocks of 4 × 4."""
    small = random_partition(rng, (6, 8), most_regions)
    return small._replace(labels=small.labels.repeat(4, 0).repeat(4, 1))


@given(generators, shapes)
def test_a_gradient_is_shared_between_its_two_nearest_directions(rng, shape):
    gradient = rng.standard_normal((3, *shape), np.float32)
    found = gradients._split_by_direction(gradient, gradients._DIRECTIONS)
    assert_allclose(found, naive.orient(*gradient[:2]), atol=1e-5)


@given(generators, shapes, st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_patches_are_centred_on_their_points(rng, shape, side, spacing, step):
    planes = rng.random((2, *shape), np.float32)
    found = patches(planes, side, spacing, step)
    for y, x in np.ndindex(found.shape[:2]):
        assert_array_equal(found[y, x], naive.patch(planes, y, x, side, spacing, step))


@given(generators, shapes)
def test_moments_are_those_of_a_fisher_vector(rng, shape):
    superpixels = random_partition(rng, shape)
    descriptors = rng.random((*shape, 9), np.float32)
    centres = rng.random((4, 9), np.float32)
    spreads = 0.5 + rng.random((4, 9), np.float32)
    vocabulary = vocabulary_without_projection(centres, spreads)
    found = pooling.count_words(pooling.Grid(descriptors, 1), vocabulary, superpixels, moments=True)
    for superpixel in range(superpixels.n_regions):
        inside = descriptors[superpixels.labels == superpixel]
        assert_allclose(found[superpixel], naive.fisher_sums(inside, centres, spreads), atol=1e-3)


@given(generators, st.integers(1, 200))
def test_roots_have_the_length_asked_for_and_leave_other_columns_alone(rng, width):
    sums = rng.standard_normal((3, width), np.float32)
    sums[0] = 0
    table = np.zeros((3, width + 2), np.float32)
    pooling.write_roots(sums, 1.5, table, 1)
    assert_allclose(table[:, 1:-1], [1.5 * naive.unit_roots(row) for row in sums], atol=1e-5)
    assert not table[:, [0, -1]].any()


@given(generators, shapes)
def test_positions_are_integrated_over_regions(rng, shape):
    labels, n_regions = random_partition(rng, shape, 3)
    expected = [naive.position_sums(labels == r, geometry.ZONES) for r in range(n_regions)]
    assert_allclose(geometry.sum_positions(labels, n_regions), expected, atol=1e-5)


@given(generators, shapes, shapes, shapes)
def test_a_region_takes_the_mean_of_the_sum_of_the_interpolated_maps(rng, shape, grid, other_grid):
    intersections = intersect([random_partition(rng, shape), random_partition(rng, shape, 3)])
    maps = [rng.random((*size, 3), np.float32) for size in (grid, other_grid)]
    pool = MapPooler(pooling.Membership(intersections, np.zeros((0, 2), np.int32)))

    def zoom(features):
        factors = (*np.divide(shape, features.shape[:2]), 1)
        return ndimage.zoom(features, factors, order=1, mode="nearest", grid_mode=True)

    for chosen in (maps[:1], maps):
        found = pool(*chosen)
        zoomed = sum(map(zoom, chosen))
        for regions in intersections.regions[:, intersections.superpixels.labels]:
            for region in np.unique(regions):
                assert_allclose(found[region], zoomed[regions == region].mean(0), atol=1e-4)


def test_a_row_counts_the_words_in_its_region_and_in_the_superpixels_around_it(rng):
    picture = Picture(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
    intersections = intersect([partition_of_blocks(rng, 9), partition_of_blocks(rng, 4)])
    superpixels = intersections.superpixels.labels
    colours = Colours(size=5)
    descriptors = colours.grid(picture).descriptors.reshape(-1, 3)
    vocabulary = vocabulary_without_projection(descriptors[:5].copy(), np.ones((5, 3), np.float32))
    graph = region_graph(intersections.superpixels, np.zeros(superpixels.shape, np.float32))
    members = pooling.Membership(intersections, graph.pairs)
    no_geometry = np.zeros((intersections.n_regions, 0), np.float32)
    table, _ = describe_regions(picture, members, [colours], [vocabulary], no_geometry)

    # Every second pixel has a word.
    word_map = naive.nearest(descriptors, vocabulary.centres).reshape(12, 16)

    def histogram(mask):
        return naive.unit_roots(np.bincount(word_map[mask[::2, ::2]], minlength=5))

    for regions in intersections.regions:
        for region in np.unique(regions):
            inside = regions[superpixels] == region
            rim = ndimage.binary_dilation(inside) & ~inside
            around = np.isin(superpixels, superpixels[rim])
            expected = np.r_[histogram(inside), colours.surround * histogram(around)]
            assert_allclose(table.rows[region], expected, atol=1e-5)
