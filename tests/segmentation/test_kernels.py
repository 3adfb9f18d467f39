import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, special
from sklearn.mixture import GaussianMixture

from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import sum_planes
from segdask.core.numerics.mixture import monomials
from segdask.pipelines.scenes import draw_scene
from segdask.segmentation import Hierarchy
from segdask.segmentation.em import ExpectationMaximisation
from segdask.segmentation.felzenszwalb import cluster_pixels
from segdask.segmentation.intersections import intersect
from segdask.segmentation.learned.boundary_network import convolve_3x3
from segdask.segmentation.learned.normalized_cuts import relaxed_cut
from segdask.segmentation.mean_shift import find_modes
from segdask.segmentation.steps import agglomeration, cleanup
from segdask.segmentation.steps.watershed import watershed
from tests.naive import regions
from tests.strategies import generators, random_partition, shapes
from tests.tools import same_partition


def refines(fine, coarse):
    return same_partition(regions.intersect([fine.labels, coarse.labels]), fine.labels)


@given(
    generators, shapes, st.sampled_from([0, 1, 4]), st.sampled_from([0, 5]), st.sampled_from([4, 8])
)
def test_felzenszwalb_follows_the_paper(rng, shape, scale, min_size, neighbours):
    planes = rng.random((3, *shape), np.float32)
    found = cluster_pixels(planes, scale, min_size, neighbours)
    assert same_partition(found.labels, regions.felzenszwalb(planes, scale, min_size, neighbours))


@given(generators, shapes)
def test_water_runs_downhill(rng, shape):
    relief = rng.permutation(shape[0] * shape[1]).reshape(shape).astype(np.float32)
    assert same_partition(watershed(relief).labels, regions.watershed(relief))


@given(generators, shapes)
def test_superpixels_share_a_region_in_every_partition(rng, shape):
    partitions = [random_partition(rng, shape, most) for most in (2, 4, 3)]
    partitions.append(partitions[0])
    superpixels, parents, n_regions = intersect(partitions)
    expected = regions.intersect([partition.labels for partition in partitions])
    assert same_partition(superpixels.labels, expected)

    distinct_regions = set()
    for own_parents, partition in zip(parents, partitions, strict=True):
        assert same_partition(own_parents[superpixels.labels], partition.labels)
        for region in range(partition.n_regions):
            distinct_regions.add((partition.labels == region).tobytes())
    assert n_regions == len(distinct_regions)


@given(generators)
def test_a_round_merges_a_greedy_matching(rng):
    n_leaves = 8
    pairs = np.int32([rng.permutation(n_leaves)[:2] for _ in range(6)])
    costs = np.ones(len(pairs), np.float32)
    leaves = np.arange(n_leaves, dtype=np.int32)
    parents = np.arange(2 * n_leaves - 1, dtype=np.int32)
    heights = np.zeros(len(parents), np.float32)
    groups, nodes = agglomeration._merge(pairs, costs, leaves, parents, heights)

    for node, pair in enumerate(regions.greedy_matching(pairs.tolist()), start=n_leaves):
        assert set(np.flatnonzero(parents[leaves] == node)) == pair
    assert_array_equal(nodes[groups], parents[leaves])


def test_cuts_of_a_tree_are_nested_and_have_the_regions_asked_for():
    tree = Hierarchy().tree(Picture(draw_scene(1)[0]))
    fine = agglomeration.cut(tree, 40)
    coarse = agglomeration.cut(tree, 7)
    assert fine.n_regions == 40
    assert coarse.n_regions == 7
    assert refines(fine, coarse)

    height = float(np.quantile(tree.heights, 0.99))
    lower = agglomeration.cut_at(tree, height)
    higher = agglomeration.cut_at(tree, 3 * height)
    assert lower.n_regions == 1 + (tree.heights > height).sum()
    assert higher.n_regions < lower.n_regions
    assert refines(lower, higher)


@given(generators, shapes)
def test_distances_are_between_regions_means(rng, shape):
    partition = random_partition(rng, shape)
    planes = rng.random((3, *shape), np.float32)
    pairs = rng.integers(partition.n_regions, size=(4, 2), dtype=np.int32)
    means = [planes[:, partition.labels == r].mean(1) for r in range(partition.n_regions)]
    expected = [np.linalg.norm(means[a] - means[b]) for a, b in pairs]
    found = agglomeration.mean_distances(pairs, sum_planes(planes, *partition))
    assert_allclose(found, expected, atol=1e-5)


@given(generators, shapes, st.sampled_from([3, 9]), st.sampled_from([1, 2.5, 7]))
def test_every_pixel_climbs_to_its_mode(rng, shape, n_planes, spatial_bandwidth):
    planes = rng.integers(-4, 5, (n_planes, *shape)).astype(np.float32)
    range_bandwidth = 2 + n_planes
    found = find_modes(planes, spatial_bandwidth, range_bandwidth, shortcut=0)
    assert_allclose(found, regions.mean_shift(planes, spatial_bandwidth, range_bandwidth))


def test_the_shortcut_moves_few_modes_far():
    planes = Picture(draw_scene(2)[0]).luv()
    errors = find_modes(planes, 7, 7) - find_modes(planes, 7, 7, shortcut=0)
    assert (np.linalg.norm(errors, axis=0) < 3.5).mean() > 0.9


@given(generators, shapes)
def test_pixels_are_connected_and_small_regions_absorbed(rng, shape):
    planes = rng.random((2, *shape), np.float32)
    connected = cleanup.connect(planes, 0.3)
    assert same_partition(connected.labels, regions.connect(planes, 0.3))
    merged = cleanup.merge_similar_and_small(connected, planes, min_size=5)
    assert same_partition(merged.labels, regions.absorb_small(connected.labels, planes, 5))


@given(generators, shapes, st.sampled_from([1, 2]))
def test_a_layer_is_a_rectified_correlation(rng, shape, stride):
    planes = rng.standard_normal((2, *shape), np.float32)
    taps = rng.standard_normal((3, 3, 2), np.float32)
    bias = 0.5
    responses = [ndimage.correlate(planes[c], taps[..., c], mode="constant") for c in range(2)]
    expected = np.maximum(sum(responses) + bias, 0)[::stride, ::stride]
    found = convolve_3x3(planes, np.float32([[*taps.ravel(), bias]]), stride)
    assert_allclose(found[0], expected, atol=1e-4)


def test_the_relaxed_cut_solves_the_generalised_eigenproblem(rng):
    half = rng.random((9, 9))
    affinities = half + half.T
    degrees, vectors = relaxed_cut(affinities)
    _, expected = linalg.eigh(np.diag(degrees) - affinities, np.diag(degrees))
    assert_allclose(abs(vectors), abs(expected), atol=1e-8)


def test_a_mixture_is_as_likely_as_scikit_learns_and_bic_finds_its_size(rng):
    means = rng.normal(0, 4, (4, 5))[rng.integers(4, size=6000)]
    points = means + rng.normal(size=(6000, 5)) @ rng.random((5, 5))
    points = np.float32((points - points.mean(0)) / points.std())
    mixture = ExpectationMaximisation().fit(points.T, rng)
    assert len(mixture.weights) == 4

    likelihood = special.logsumexp(mixture.log_joint(monomials(points.T)), axis=0).mean()
    peer = GaussianMixture(4, reg_covar=1e-4, random_state=0).fit(points)
    assert likelihood == pytest.approx(peer.score(points), abs=0.01)
