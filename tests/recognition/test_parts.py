"""The parts that a config selects, each against its definition or a peer."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import segdask
from segdask.core.imaging.picture import Picture
from segdask.core.types import Partition, RegionGraph
from segdask.features import context
from segdask.inference.smoothing import LearnedField
from segdask.pipelines.scenes import CLASSES, draw_scene
from segdask.recognition.classifiers.forest import flatten
from segdask.recognition.detection_priors import Detections
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.multiseg.homogeneity_and_affinity import (
    predict_affinities,
    predict_homogeneity,
)
from segdask.recognition.multiseg.votes import gather_votes
from tests.tools import read


def test_context_counts_follow_equation_5_1(rng):
    superpixels = rng.integers(6, size=(5, 6), dtype=np.int32).repeat(6, 0).repeat(6, 1)
    regions = np.int32([np.arange(6), [6, 6, 6, 7, 7, 5]])
    points = np.column_stack([rng.integers(n, size=40) for n in (30, 36, 3)])
    ys, xs, words = points.T
    counts = np.zeros((2, 8, 3), np.float32)
    context._count_near(points, context._rings(4, 2, stride=1), superpixels, regions, counts)
    for region in range(8):
        inside = (regions[:, superpixels] == region).any(0)
        distances = ndimage.distance_transform_edt(~inside)[ys, xs]
        rings = [distances <= 4, (distances > 4) & (distances <= 8)]
        for ring, in_ring in enumerate(rings):
            assert_array_equal(counts[ring, region], np.bincount(words[in_ring], minlength=3))


def test_flattened_trees_give_lightgbms_answers(rng):
    rows = rng.random((500, 4), np.float32)
    settings = {"objective": "cross_entropy", "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, rows[:, 0] * rows[:, 1]), 9)
    assert_allclose(flatten(booster.dump_model())(rows), booster.predict(rows), atol=1e-6)


@pytest.mark.parametrize(("affinity", "labels"), [(0.1, [0, 1]), (0.8, [0, 1]), (0.95, [0, 0])])
def test_the_learned_field_binds_only_superpixels_that_are_likely_one_object(affinity, labels):
    scores = np.float32([[0.9, 0.1], [0.4, 0.6]])
    one = np.ones(1, np.float32)
    graph = RegionGraph(2, np.int32([[0, 1]]), one, one)
    assert LearnedField(strength=0.2)(scores, graph, np.float32([affinity])).tolist() == labels


def test_a_box_raises_its_class_inside_and_lowers_it_outside():
    halves = RegionFeatures(Partition(np.int32([[0, 0, 1, 1]]), 2), layout=None, table=None)
    left_half = Detections(classes=[1], boxes=[[1, -5, 0, 20, 10, 1.0]], strength=np.log(3))
    weighed = left_half.weigh(np.full((2, 2), 0.5, np.float32), halves, shape=(10, 40))
    assert_allclose(weighed[:, 1], [0.75, 0.25], atol=1e-6)


@pytest.fixture(scope="module")
def thesis(scenes, tmp_path_factory):
    """A model of the config `thesis` with both of its optional parts, saved and loaded."""
    folder = tmp_path_factory.mktemp("thesis")
    with segdask.Session(work=folder):
        model = segdask.train(
            scenes / "train",
            config="thesis",
            combination="homogeneity",
            smoothing="learned",
            classifier={"max_regions": 1500},
        )
    model.save(folder / "thesis.model")
    return segdask.load(folder / "thesis.model")


@pytest.fixture(scope="module")
def features(thesis):
    image, _ = draw_scene(102)
    return thesis.settings.extractor(Picture(image), thesis.recogniser.vocabularies)


@pytest.fixture(scope="module")
def true_areas(features):
    """The area of each class in each superpixel of `features`."""
    _, mask = draw_scene(102)
    areas = np.zeros((features.superpixels.n_regions, len(CLASSES)), np.float32)
    np.add.at(areas, (features.superpixels.labels, mask), 1)
    return areas


def test_the_thesis_config_has_18_segmentations_and_802_features(features):
    assert len(features.layout.regions) == 18
    assert features.table.rows.shape[1] == 402
    assert len(features.table.context) == 400


def test_the_thesis_config_labels_scenes_and_its_optional_parts_can_be_turned_off(thesis):
    image, truth = draw_scene(101)
    prediction = thesis.predict(image)
    assert (prediction.labels == truth).mean() > 0.9
    plain = thesis.adjusted(thesis.config({"combination": "mean", "smoothing": "contrast"}))
    assert not np.allclose(plain.predict(image).scores, prediction.scores)


def test_pure_regions_have_more_homogeneity(thesis, features, true_areas):
    _, layout, table = features
    areas = layout.sum_over_regions(true_areas)
    is_pure = areas.max(1) >= 0.95 * areas.sum(1)
    homogeneity = predict_homogeneity(thesis.recogniser.homogeneity, layout, table)
    assert homogeneity[is_pure].mean() > homogeneity[~is_pure].mean() + 0.1


def test_neighbours_of_one_class_have_more_affinity(thesis, features, true_areas):
    _, layout, table = features
    first, second = true_areas.argmax(1)[layout.graph.pairs.T]
    affinities = predict_affinities(thesis.recogniser.affinity, layout, table)
    assert affinities[first == second].mean() > affinities[first != second].mean()


def test_votes_are_weighted_as_in_equation_7_2(thesis, features):
    _, layout, table = features
    recogniser = thesis.recogniser
    weights = predict_homogeneity(recogniser.homogeneity, layout, table)
    expected = (weights[:, None] * recogniser.classifier(table))[layout.regions].sum(0)
    votes = gather_votes(recogniser.classifier, recogniser.homogeneity, layout, table)
    assert_allclose(votes.mean(0), expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_texton_modes_alone_tell_textures_apart(scenes):
    model = segdask.train(scenes / "train", description={"words": [{"name": "texton_mode"}]})
    labels = model.predict(scenes / "test/images/100.png").labels
    assert (labels == read(scenes / "test/masks/100.png")).mean() > 0.8
