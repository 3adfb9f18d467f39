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

ON_TABLES = "probabilistic_rand variation_of_information covering local_consistency_error global_consistency_error"


@pytest.mark.parametrize("name", [*ON_TABLES.split(), "bidirectional_consistency_error"])
@given(generators, st.integers(1, 6), st.sampled_from([1, -7, 10**9]))
def test_a_measure_agrees_with_its_definition(name, rng, n_regions, spacing):
    labels, truths = (
        spacing * rng.integers(n_regions, size=(4, 5)),
        list(rng.integers(3, size=(3, 4, 5))),
    )
    assert getattr(evaluation, name)(labels, truths) == pytest.approx(
        getattr(measures, name)(labels, truths)
    )


def test_the_normalized_index_agrees_with_its_definition(rng):
    data_set = [
        list(rng.integers(n, size=(n - 1, 3, 3)).repeat(6, 1).repeat(5, 2)) for n in (2, 3, 4)
    ]
    labels, truths = data_set[2][0], data_set[2]
    found = evaluation.normalized_probabilistic_rand(
        labels, truths, evaluation.pair_prior(data_set)
    )
    assert found == pytest.approx(
        measures.normalized_probabilistic_rand(labels, truths, data_set), abs=0.01
    )


@given(generators)
def test_boundary_pixels_are_matched_one_to_one(rng):
    labels, truth = rng.random((2, 3, 4)) < 0.25
    assert evaluation.boundary_f(labels, [truth], tolerance=0.21) == pytest.approx(
        measures.boundary_f(labels, truth, 1.05)
    )


@given(generators)
def test_precision_and_recall_agree_with_their_definitions_for_pixels_and_for_regions(rng):
    scores, truth = rng.integers(6, size=40), np.r_[True, rng.random(39) < 0.4]
    for precision, recall, threshold in zip(
        *evaluation.precision_recall(scores, truth), strict=True
    ):
        assert (precision, recall) == pytest.approx(
            (truth[scores >= threshold].mean(), (scores[truth] >= threshold).mean())
        )
    values, regions = np.unique(scores, return_inverse=True)
    by_regions = evaluation.average_precision(
        values, np.bincount(regions, truth), np.bincount(regions)
    )
    assert by_regions == pytest.approx(metrics.average_precision_score(truth, scores))
    assert evaluation.overlap(scores > 2, truth) == pytest.approx(
        metrics.jaccard_score(truth, scores > 2)
    )


def test_truths_of_another_shape_are_refused():
    with pytest.raises(UsageError, match="shape"):
        evaluation.probabilistic_rand(np.zeros((2, 3)), [np.zeros((3, 2))])


def test_regions_are_scored_against_plain_masks_too(cli, scenes):
    cli("segment", scenes / "test", "-o", "out.zarr")
    scores = json.loads(cli("evaluate", "out.zarr", scenes / "test", "--json").out)
    assert (scores["images"], scores["probabilistic_rand"] > 0.8) == (6, True)


@needs_shared
def test_the_default_segmenter_is_well_ahead_of_felzenszwalb_on_bsds(cli, tmp_path):
    for kind in ("images", "groundTruth"):
        (tmp_path / "bsds" / kind).mkdir(parents=True)
        for path in sorted((DATA / "bsds/val" / kind).iterdir())[::5]:
            (tmp_path / "bsds" / kind / path.name).symlink_to(path)
    scores = []
    for options in ([], ["--segmenter", "felzenszwalb"]):
        cli("segment", "bsds", "-o", "out", "--overwrite", *options)
        scores.append(json.loads(cli("evaluate", "out", "bsds", "--json").out))
    ours, plain = scores
    assert ours["variation_of_information"] < plain["variation_of_information"] - 0.3
    assert all(ours[name] > plain[name] + 0.05 for name in ("covering", "boundary_f"))
    assert 0.3 < ours["normalized_probabilistic_rand"] < ours["probabilistic_rand"]
