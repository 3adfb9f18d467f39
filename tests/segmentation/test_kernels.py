import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.segmentation import felzenszwalb
from sklearn.metrics import adjusted_rand_score

import segdask
from segdask.core.picture import Picture
from segdask.pipelines.scenes import draw_scene
from segdask.segmentation import Hierarchy, hierarchy
from segdask.segmentation.felzenszwalb import cluster_pixels
from segdask.segmentation.intersections import intersect
from segdask.segmentation.watershed import watershed
from tests.naive import regions
from tests.strategies import generators, random_partition, shapes
from tests.tools import same_partition


@given(generators, shapes, st.sampled_from([0, 1, 4]), st.sampled_from([0, 5]), st.sampled_from([4, 8]))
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
def test_cells_share_a_region_in_every_partition(rng, shape):
    partitions = [random_partition(rng, shape, most) for most in (2, 4, 3)]
    cells, parents, n_regions = intersect([*partitions, partitions[0]])
    assert same_partition(cells.labels, regions.intersect([partition.labels for partition in partitions]))
    assert all(same_partition(row[cells.labels], p.labels) for row, p in zip(parents, partitions, strict=False))
    distinct = {(p.labels == region).tobytes() for p in partitions for region in range(p.n_regions)}
    assert n_regions == len(distinct)


@given(generators)
def test_a_round_merges_a_greedy_matching(rng):
    pairs = np.int32([rng.permutation(8)[:2] for _ in range(6)])
    parents = np.arange(15, dtype=np.int32)
    groups, nodes = hierarchy._merge(pairs, np.arange(8, dtype=np.int32), parents)
    expected = regions.greedy_matching(pairs.tolist())
    assert [set(np.flatnonzero(parents[:8] == 8 + i)) for i in range(len(expected))] == expected
    assert (nodes[groups] == parents[:8]).all()


def test_cuts_of_a_tree_are_nested_and_have_the_regions_asked_for():
    tree = Hierarchy().tree(Picture(draw_scene(1)[0]))
    fine, coarse = hierarchy.cut(tree, 40), hierarchy.cut(tree, 7)
    assert (fine.n_regions, coarse.n_regions) == (40, 7)
    assert same_partition(regions.intersect([fine.labels, coarse.labels]), fine.labels)
