"""The parts that a config selects, each against its definition or a peer."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import segdask
from segdask.core.picture import Picture
from segdask.core.types import Partition, RegionGraph
from segdask.features import context
from segdask.inference.smoothing import LearnedField
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.classifiers.forest import flatten
from segdask.recognition.detection_priors import Detections
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.multiseg import homogeneity_and_affinity
from segdask.recognition.multiseg.votes import gather_votes
from tests.tools import read


def test_context_counts_follow_equation_5_1(rng):
    superpixels = rng.integers(6, size=(5, 6), dtype=np.int32).repeat(6, 0).repeat(6, 1)
    regions = np.int32([np.arange(6), [6, 6, 6, 7, 7, 5]])
    points = np.column_stack([rng.integers(n, size=40) for n in (30, 36, 3)])
    counts = np.zeros((2, 8, 3), np.float32)
    context._count_near(points, context._rings(4, 2, stride=1), superpixels, regions, counts)
    for region in range(8):
        distances = ndimage.distance_transform_edt(~(regions[:, superpixels] == region).any(0))[
            points[:, 0], points[:, 1]
        ]
        for ring, chosen in enumerate((distances <= 4, (distances > 4) & (distances <= 8))):
            assert_array_equal(counts[ring, region], np.bincount(points[chosen, 2], minlength=3))


def test_flattened_trees_give_lightgbms_answers(rng):
    rows = rng.random((500, 4), np.float32)
    settings = {"objective": "cross_entropy", "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, rows[:, 0] * rows[:, 1]), 9)
    assert_allclose(flatten(booster.dump_model())(rows), booster.predict(rows), atol=1e-6)


def test_the_learned_field_binds_only_superpixels_that_are_likely_one_object():
    scores, graph = (
        np.float32([[0.9, 0.1], [0.4, 0.6]]),
        RegionGraph(2, np.int32([[0, 1]]), *np.ones((2, 1), np.float32)),
    )
    field = LearnedField(strength=0.2)
    assert [field(scores, graph, np.float32([p])).tolist() for p in (0.1, 0.8, 0.95)] == [
        [0, 1],
        [0, 1],
        [0, 0],
    ]


def test_a_box_raises_its_class_inside_and_lowers_it_outside():
    superpixels, scores = Partition(np.int32([[0, 0, 1, 1]]), 2), np.full((2, 2), 0.5, np.float32)
    weighed = Detections([1], [[1, -5, 0, 20, 10, 1.0]], np.log(3)).weigh(
        scores, RegionFeatures(superpixels, None, None), (10, 40)
    )
    assert_allclose(weighed[:, 1], [0.75, 0.25], atol=1e-6)


@pytest.fixture(scope="module")
def thesis(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thesis")
    with segdask.Session(work=folder):
        changes = {
            "combination": "homogeneity",
            "smoothing": "learned",
            "classifier": {"max_regions": 1500},
        }
        segdask.train(scenes / "train", config="thesis", **changes).save(folder / "thesis.model")
    return segdask.load(folder / "thesis.model")


def test_the_thesis_config_has_its_sizes_and_labels_scenes(thesis):
    image, truth = draw_scene(101)
    _, layout, table = thesis.settings.extractor(Picture(image), thesis.recogniser.vocabularies)
    assert (len(layout.regions), table.rows.shape[1], len(table.context)) == (18, 402, 400)
    assert (thesis.predict(image).labels == truth).mean() > 0.9
    plain = thesis.adjusted(thesis.config({"combination": "mean", "smoothing": "contrast"}))
    assert not np.allclose(plain.predict(image).scores, thesis.predict(image).scores)


def test_trust_goes_to_pure_regions_and_to_borders_inside_objects(thesis):
    (image, truth), recogniser = draw_scene(102), thesis.recogniser
    superpixels, layout, table = thesis.settings.extractor(Picture(image), recogniser.vocabularies)
    counts = np.bincount(
        (6 * superpixels.labels + truth).ravel(), minlength=6 * superpixels.n_regions
    ).reshape(-1, 6)
    in_regions, weights = (
        layout.sum(np.float32(counts)),
        homogeneity_and_affinity.predict_homogeneity(recogniser.homogeneity, layout, table),
    )
    pure = in_regions.max(1) >= 0.95 * in_regions.sum(1)
    assert weights[pure].mean() > weights[~pure].mean() + 0.1
    same, chances = (
        np.equal(*counts.argmax(1)[layout.graph.pairs.T]),
        homogeneity_and_affinity.predict_affinities(recogniser.affinity, layout, table),
    )
    assert chances[same].mean() > chances[~same].mean()

    expected = (weights[:, None] * recogniser.classifier(table))[layout.regions].sum(
        0
    )  # equation 7.2
    votes = gather_votes(recogniser.classifier, recogniser.homogeneity, layout, table)
    assert_allclose(votes.mean(0), expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_texton_modes_alone_tell_textures_apart(scenes):
    model = segdask.train(scenes / "train", description={"words": [{"name": "texton_mode"}]})
    assert (
        model.predict(scenes / "test/images/100.png").labels == read(scenes / "test/masks/100.png")
    ).mean() > 0.8
