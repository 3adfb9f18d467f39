import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from segdask import evaluation
from segdask.core.errors import UsageError
from tests.naive import measures
from tests.shared import DATA, needs_shared
from tests.strategies import generators

REGION_MEASURES = [
    "probabilistic_rand",
    "variation_of_information",
    "covering",
    "local_consistency_error",
    "global_consistency_error",
    "bidirectional_consistency_error",
]


@pytest.mark.parametrize("name", REGION_MEASURES)
@given(generators, st.integers(1, 6), st.sampled_from([1, -7, 10**9]))
def test_a_measure_agrees_with_its_definition(name, rng, n_regions, spacing):
    labels = spacing * rng.integers(n_regions, size=(4, 5))
    truths = list(rng.integers(3, size=(3, 4, 5)))
    expected = getattr(measures, name)(labels, truths)
    assert getattr(evaluation, name)(labels, truths) == pytest.approx(expected)


def test_the_normalized_index_agrees_with_its_definition(rng):
    data_set = []
    for n_truths in (1, 2, 3):
        blocks = rng.integers(n_truths + 1, size=(n_truths, 3, 3))
        data_set.append(list(blocks.repeat(6, axis=1).repeat(5, axis=2)))
    truths = data_set[2]
    labels = truths[0]
    prior = evaluation.pair_prior(data_set)
    found = evaluation.normalized_probabilistic_rand(labels, truths, prior)
    expected = measures.normalized_probabilistic_rand(labels, truths, data_set)
    assert found == pytest.approx(expected, abs=0.01)


@given(generators)
def test_boundary_pixels_are_matched_one_to_one(rng):
    labels, truth = rng.random((2, 3, 4)) < 0.25
    diagonal = 5
    expected = measures.boundary_f(labels, truth, 0.21 * diagonal)
    assert evaluation.boundary_f(labels, [truth], tolerance=0.21) == pytest.approx(expected)


@given(generators)
def test_precision_and_recall_agree_with_their_definitions_for_pixels_and_for_regions(rng):
    scores = rng.integers(6, size=40)
    truth = np.r_[True, rng.random(39) < 0.4]
    curve = evaluation.precision_recall(scores, truth)
    assert curve.thresholds.tolist() == sorted(set(scores), reverse=True)
    for precision, recall, threshold in zip(*curve, strict=True):
        assert precision == pytest.approx(truth[scores >= threshold].mean())
        assert recall == pytest.approx((scores[truth] >= threshold).mean())

    region_scores, regions = np.unique(scores, return_inverse=True)
    true_pixels = np.bincount(regions, truth)
    by_regions = evaluation.average_precision(region_scores, true_pixels, np.bincount(regions))
    assert by_regions == pytest.approx(metrics.average_precision_score(truth, scores))
    jaccard = metrics.jaccard_score(truth, scores > 2)
    assert evaluation.overlap(scores > 2, truth) == pytest.approx(jaccard)


def test_truths_of_another_shape_are_refused():
    with pytest.raises(UsageError, match="shape"):
        evaluation.probabilistic_rand(np.zeros((2, 3)), [np.zeros((3, 2))])


def test_regions_are_scored_against_plain_masks_too(cli, scenes):
    cli("segment", scenes / "test", "-o", "out.zarr")
    scores = json.loads(cli("evaluate", "out.zarr", scenes / "test", "--json").out)
    assert scores["images"] == 6
    assert scores["probabilistic_rand"] > 0.8


@needs_shared
def test_the_default_segmenter_is_well_ahead_of_felzenszwalb_on_bsds(cli, tmp_path):
    for kind in ("images", "groundTruth"):
        (tmp_path / "bsds" / kind).mkdir(parents=True)
        for path in sorted((DATA / "bsds/val" / kind).iterdir())[::5]:
            (tmp_path / "bsds" / kind / path.name).symlink_to(path)

    def score(*options):
        cli("segment", "bsds", "-o", "out", "--overwrite", *options)
        return json.loads(cli("evaluate", "out", "bsds", "--json").out)

    ours = score()
    plain = score("--segmenter", "felzenszwalb")
    assert ours["variation_of_information"] < plain["variation_of_information"] - 0.3
    assert ours["covering"] > plain["covering"] + 0.05
    assert ours["boundary_f"] > plain["boundary_f"] + 0.05
    assert 0.3 < ours["normalized_probabilistic_rand"] < ours["probabilistic_rand"]
