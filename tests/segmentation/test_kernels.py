import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, ndimage, special
from skimage.segmentation import felzenszwalb
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import segdask
from segdask.core.graphs import sum_planes
from segdask.core.mixture import monomials
from segdask.core.picture import Picture
from segdask.pipelines.scenes import draw_scene
from segdask.segmentation import Hierarchy, agglomeration, boundary_network, cleanup
from segdask.segmentation.em import ExpectationMaximisation
from segdask.segmentation.felzenszwalb import cluster_pixels
from segdask.segmentation.intersections import intersect
from segdask.segmentation.mean_shift import find_modes
from segdask.segmentation.normalized_cuts import relax
from segdask.segmentation.watershed import watershed
from tests.naive import regions
from tests.strategies import generators, random_partition, shapes
from tests.tools import same_partition


@given(
    generators, shapes, st.sampled_from([0, 1, 4]), st.sampled_from([0, 5]), st.sampled_from([4, 8])
)
def test_felzenszwalb_follows_the_paper(rng, shape, scale, min_size, neighbours):
    planes = rng.random((3, *shape), np.float32)
    found = cluster_pixels(planes, scale, min_size, neighbours)
    assert same_partition(found.labels, regions.felzenszwalb(planes, scale, min_size, neighbours))


def test_felzenszwalb_agrees_with_scikit_image_in_colour_and_grey(rng):
    colour = (draw_scene(3)[0] + rng.normal(0, 2, (160, 240, 3))).clip(0, 255).astype(np.uint8)
    for image in (colour, colour[..., 1]):
        ours = segdask.segment(image, "felzenszwalb", scale=200, sigma=0.8, min_size=50)
        assert adjusted_rand_score(ours.ravel(), felzenszwalb(image, 200, 0.8, 50).ravel()) > 0.98


@given(generators, shapes)
def test_water_runs_downhill(rng, shape):
    relief = rng.permutation(shape[0] * shape[1]).reshape(shape).astype(np.float32)
    assert same_partition(watershed(relief).labels, regions.watershed(relief))


@given(generators, shapes)
def test_superpixels_share_a_region_in_every_partition(rng, shape):
    partitions = [random_partition(rng, shape, most) for most in (2, 4, 3)]
    superpixels, parents, n_regions = intersect([*partitions, partitions[0]])
    assert same_partition(
        superpixels.labels, regions.intersect([partition.labels for partition in partitions])
    )
    assert all(
        same_partition(row[superpixels.labels], p.labels)
        for row, p in zip(parents, partitions, strict=False)
    )
    distinct = {(p.labels == region).tobytes() for p in partitions for region in range(p.n_regions)}
    assert n_regions == len(distinct)


@given(generators)
def test_a_round_merges_a_greedy_matching(rng):
    pairs = np.int32([rng.permutation(8)[:2] for _ in range(6)])
    parents = np.arange(15, dtype=np.int32)
    groups, nodes = agglomeration._merge(
        pairs, np.ones(6, np.float32), parents[:8].copy(), parents, np.zeros(15, np.float32)
    )
    expected = regions.greedy_matching(pairs.tolist())
    assert [set(np.flatnonzero(parents[:8] == 8 + i)) for i in range(len(expected))] == expected
    assert (nodes[groups] == parents[:8]).all()


def test_cuts_of_a_tree_are_nested_and_have_the_regions_asked_for():
    tree = Hierarchy().tree(Picture(draw_scene(1)[0]))
    fine, coarse = agglomeration.cut(tree, 40), agglomeration.cut(tree, 7)
    assert (fine.n_regions, coarse.n_regions) == (40, 7)
    assert same_partition(regions.intersect([fine.labels, coarse.labels]), fine.labels)
    height = float(np.quantile(tree.heights, 0.99))
    lower, higher = (agglomeration.cut_at(tree, h) for h in (height, 3 * height))
    assert lower.n_regions == 1 + (tree.heights > height).sum() > higher.n_regions
    assert same_partition(regions.intersect([lower.labels, higher.labels]), lower.labels)


@given(generators, shapes)
def test_distances_are_between_regions_means(rng, shape):
    partition, planes = random_partition(rng, shape), rng.random((3, *shape), np.float32)
    pairs = rng.integers(partition.n_regions, size=(4, 2), dtype=np.int32)
    expected = [
        np.linalg.norm(np.subtract(*(planes[:, partition.labels == r].mean(1) for r in pair)))
        for pair in pairs
    ]
    assert_allclose(
        agglomeration.mean_distances(pairs, sum_planes(planes, *partition)), expected, atol=1e-5
    )


@given(generators, shapes, st.sampled_from([3, 9]), st.sampled_from([1, 2.5, 7]))
def test_every_pixel_climbs_to_its_mode(rng, shape, n_planes, reach):
    planes = rng.integers(-4, 5, (n_planes, *shape)).astype(np.float32)
    assert_allclose(
        find_modes(planes, reach, 2 + n_planes, shortcut=0),
        regions.mean_shift(planes, reach, 2 + n_planes),
    )


def test_the_shortcut_moves_few_modes_far():
    planes = Picture(draw_scene(2)[0]).luv()
    gaps = np.linalg.norm(find_modes(planes, 7, 7) - find_modes(planes, 7, 7, shortcut=0), axis=0)
    assert (gaps < 3.5).mean() > 0.9


@given(generators, shapes)
def test_pixels_are_connected_and_small_regions_absorbed(rng, shape):
    planes = rng.random((2, *shape), np.float32)
    connected = cleanup.connect(planes, 0.3)
    assert same_partition(connected.labels, regions.connect(planes, 0.3))
    assert same_partition(
        cleanup.tidy(connected, planes, 5).labels, regions.absorb_small(connected.labels, planes, 5)
    )


@given(generators, shapes, st.sampled_from([1, 2]))
def test_a_layer_is_a_rectified_correlation(rng, shape, stride):
    planes, taps = (
        rng.standard_normal((2, *shape), np.float32),
        rng.standard_normal((3, 3, 2), np.float32),
    )
    expected = 0.5 + sum(
        ndimage.correlate(planes[c], taps[..., c], mode="constant") for c in range(2)
    )
    found = boundary_network.convolve(planes, np.float32([[*taps.ravel(), 0.5]]), stride)
    assert_allclose(found[0], np.maximum(expected, 0)[::stride, ::stride], atol=1e-4)


def test_the_relaxed_cut_solves_the_generalised_eigenproblem(rng):
    affinities = (half := rng.random((9, 9))) + half.T
    degrees, vectors = relax(affinities)
    assert_allclose(
        abs(vectors),
        abs(linalg.eigh(np.diag(degrees) - affinities, np.diag(degrees))[1]),
        atol=1e-8,
    )


def test_a_mixture_is_as_likely_as_scikit_learns_and_bic_finds_its_size(rng):
    points = rng.normal(0, 4, (4, 5))[rng.integers(4, size=6000)] + rng.normal(
        size=(6000, 5)
    ) @ rng.random((5, 5))
    points = np.float32((points - points.mean(0)) / points.std())
    mixture = ExpectationMaximisation().fit(points.T, rng)
    assert len(mixture.weights) == 4
    likelihood = special.logsumexp(mixture.log_joint(monomials(points.T)), axis=0).mean()
    assert likelihood == pytest.approx(
        GaussianMixture(4, reg_covar=1e-4, random_state=0).fit(points).score(points), abs=0.01
    )
