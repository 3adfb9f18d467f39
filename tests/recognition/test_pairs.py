import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage
from skimage import measure

import segdask
from segdask.core.picture import Picture
from segdask.evaluation.instances import Matches, box_fits, mask_fits, match, roc_area
from segdask.features import hog
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.pairs import poses, template, tree
from tests.scenery import compose
from tests.shared import DATA, needs_shared
from tests.strategies import generators, random_partition, shapes
from tests.tools import read, table

CARS = DATA / "caltech/cars"


@pytest.fixture(scope="module")
def cars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cars")
    with segdask.Session(work=folder / "work"):
        segdask.train(CARS / "train", "pairs").save(folder / "cars.model")
    return folder / "cars.model"


@given(generators, shapes)
def test_moments_are_those_of_scikit_image(rng, shape):
    cells, grey = random_partition(rng, shape), rng.random(shape, np.float32)
    sums = tree._sum_moments(*cells, grey)
    for cell in range(cells.n_regions):
        expected = measure.moments(np.float64(grey * (cells.labels == cell)).T)[*tree._POWERS.T]
        assert_allclose(sums[cell, 10:20], expected, rtol=1e-6, atol=1e-9)


def test_regions_nest_and_their_attributes_survive_a_quarter_turn():
    image = np.full((80, 120, 3), 200, np.uint8)
    image[20:50, 20:100], image[28:40, 30:50] = 100, 20
    upright, turned = (
        tree.find_parts(Picture(np.rot90(image, k).copy()), (3, 2, 1), None) for k in (0, 1)
    )
    for parent, child, _ in upright.pairs[upright.pairs[:, 2] == tree.PARENT]:
        assert (upright.regions == parent).any(0)[(upright.regions == child).any(0)].all()
    assert (upright.pairs[:, 2] == tree.SIBLING).sum() == 2
    rows = [
        parts.attributes[np.argsort(parts.areas)][:, [0, 9, 10, 11, 13, 14]]
        for parts in (upright, turned)
    ]
    assert_allclose(*rows, atol=0.12)


@given(generators)
def test_a_step_between_poses_leads_from_one_to_the_other(rng):
    first, second = (np.r_[rng.normal(size=5), way] for way in [rng.choice([-1, 1])] * 2)
    assert_allclose(poses.stepped(first, poses.change(first, second)), second, atol=1e-9)


@given(generators, shapes)
def test_warping_is_bilinear_sampling(rng, shape):
    plane, steps, origin = (
        rng.random(shape, np.float32),
        rng.normal(size=(2, 2)),
        rng.normal(3, 2, 2),
    )
    x, y = np.tensordot(steps, np.indices((5, 7))[::-1], 1) + origin[:, None, None]
    assert_allclose(
        poses.warp(plane, steps, origin, 5, 7),
        ndimage.map_coordinates(plane, [y, x], order=1, mode="nearest"),
        atol=1e-5,
    )


@pytest.mark.parametrize("direction", range(12))
def test_a_ramp_falls_in_the_bin_of_its_direction(direction):
    ys, xs = np.indices((16, 16))
    ramp = np.float32(xs * np.cos(angle := direction * np.pi / 12) + ys * np.sin(angle))
    histogram = hog._sum_gradients(ramp)[2, 2, :12]
    assert histogram[direction] > 0.94 * histogram.sum() > 0


@given(generators, shapes)
def test_the_sliding_score_is_a_correlation(rng, shape):
    cells, weights = (
        rng.random((14, *shape), np.float32),
        rng.standard_normal((14, 3, 5), np.float32),
    )
    taps = np.argwhere(np.ones((3, 5)))
    found = template._correlate(
        cells, taps - [1, 2], weights[:, *taps.T].T.copy(), np.array([0, 15])
    )[0]
    means = [cells[:12].mean()] * 12 + [cells[12].mean(), cells[13].mean()]
    planes = (
        ndimage.correlate(c, w, mode="constant", cval=m)
        for c, w, m in zip(cells, weights, means, strict=True)
    )
    assert_allclose(found, sum(planes), atol=1e-3)


def test_detections_are_matched_once_and_by_the_strict_criterion():
    true, found = np.zeros((1, 100), bool), np.zeros((4, 100), bool)
    true[0, :40] = found[0, :29] = found[1, :54] = found[2, :53] = found[3, :40] = True
    assert match([0.9, 0.8, 0.7, 0.6], mask_fits(found, true)).right == [False, False, True, False]
    assert (box_fits([[0, 0, 2, 1], [0, 0, 2.1, 1]], [[0, 0, 1, 1]]) > 0).tolist() == [
        [True],
        [False],
    ]
    matches = Matches([0.9, 0.8, 0.7, 0.6], [True, False, True, True], 4)
    assert (matches.equal_error(), matches.average_precision()) == (0.75, 0.625)


@given(generators)
def test_the_roc_area_is_the_chance_that_a_positive_ranks_higher(rng):
    scores = rng.integers(5, size=20)
    assert roc_area(scores[:8], scores[8:]) == pytest.approx(
        (1 + np.sign(scores[:8, None] - scores[8:]).mean()) / 2
    )


def test_objects_too_small_to_have_parts_are_refused(cli, patchwork):
    small = "--set", "description.max_pixels=64"
    assert (
        "pixels across"
        in cli(
            "train", patchwork / "test", "-o", "m.model", "--method", "pairs", *small, status=1
        ).err
    )


@needs_shared
def test_cars_are_found_and_outlined_and_empty_images_get_no_row(cli, cars):
    cli("predict", cars, CARS / "test", "-o", "out")
    scores, rows = (
        json.loads(cli("evaluate", "out", CARS / "test", "--json").out),
        table("out/detections.csv"),
    )
    assert scores["pixel_error_with_object"] < 3.5
    assert (
        min(scores["equal_error_rate"], scores["box_average_precision"], 100 * scores["roc_area"])
        > 94
    )
    found = {Path(row["image"]).stem for row in rows}
    for path in Path("out/masks").iterdir():
        assert read(path).any() == (path.stem in found) == read(f"out/instances/{path.name}").any()
    assert sum(name.startswith("background") for name in found) <= 3
    cli("export", "out", "-o", "exported")
    assert len(table("exported/boxes.csv")) == len(rows)
    cli("report", "out")
    assert "the regions that voted" in Path("out/report.html").read_text()


@needs_shared
def test_several_cars_are_found_at_other_sizes_and_angles(cars, rng):
    objects = [
        (np.asarray(Image.open(CARS / f"test/images/{p.stem}.jpg").convert("RGB")), read(p) == 1)
        for p in sorted(CARS.glob("test/masks/car*"))
    ]
    model, n_right, n_found, n_true = segdask.load(cars), 0, 0, 0
    for image, masks in (compose(rng, objects, [draw_scene(seed)[0]]) for seed in range(8)):
        prediction = model.predict(image)
        fits = mask_fits(
            [prediction.instances == i + 1 for i in range(len(prediction.detections))], masks
        )
        n_right, n_found, n_true = (
            n_right + fits.any(0).sum(),
            n_found + len(fits),
            n_true + len(masks),
        )
    assert n_right >= 0.8 * max(n_found, n_true)


@needs_shared
def test_detections_feed_the_recogniser_and_any_image_can_be_searched(cars):
    Path("few").mkdir()
    for name in ("=1+1.jpg", "car.jpg"):
        shutil.copyfile(sorted(CARS.glob("test/images/car*"))[0], f"few/{name}")
    for name, shape in (("dot", (1, 1)), ("strip", (1, 300)), ("flat", (90, 90))):
        Image.fromarray(np.zeros(shape, np.uint8)).save(f"few/{name}.png")
    assert segdask.predict(cars, "few").write("found").n_failed == 0
    assert [row["image"] for row in table("found/detections.csv")] == ["'=1+1.jpg", "car.jpg"]
    model = segdask.train(CARS / "train", sampling={"training_images": 12})
    masks = segdask.predict(
        model, "few", detections="found/detections.csv", detection_strength=20
    ).compute()
    assert masks["=1+1"].any()
    assert not masks["flat"].any()


@needs_shared
def test_the_papers_own_form_ranks_motorbikes_above_backgrounds():
    bikes = DATA / "caltech/motorbikes"
    segdask.predict(segdask.train(bikes / "train", config="paper-pairs"), bikes / "test").write(
        "out"
    )
    measures = segdask.evaluate("out", bikes / "test").measures
    assert measures["roc_area"] > 0.85
    assert measures["pixel_error_with_object"] < 20
