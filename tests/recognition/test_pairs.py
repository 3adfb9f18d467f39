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
from sklearn.linear_model import Ridge

import segdask
from segdask.core.imaging.picture import Picture
from segdask.evaluation.instances import Matches, box_fits, mask_fits, match, roc_area
from segdask.features import hog
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.pairs import attributes, poses, sliding_window, tree
from segdask.recognition.pairs.template_training import ridge
from tests.scenery import compose
from tests.shared import DATA, needs_shared
from tests.strategies import generators, random_partition, shapes
from tests.tools import read, table

CARS = DATA / "caltech/cars"


@pytest.fixture(scope="module")
def cars_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cars")
    with segdask.Session(work=folder / "work"):
        segdask.train(CARS / "train", "pairs").save(folder / "cars.model")
    return folder / "cars.model"


@given(generators, shapes)
def test_moments_are_those_of_scikit_image(rng, shape):
    labels, n_superpixels = random_partition(rng, shape)
    grey = rng.random(shape, np.float32)
    sums = attributes._sum_moments(labels, n_superpixels, grey)
    x_powers, y_powers = attributes._POWERS.T
    for superpixel in range(n_superpixels):
        moments = measure.moments(np.float64(grey * (labels == superpixel)))
        assert_allclose(sums[superpixel, 10:20], moments[y_powers, x_powers], rtol=1e-6, atol=1e-9)


def nested_rectangles(quarter_turns=0):
    """Return the tree of a dark rectangle, in a grey one, on a light ground."""
    image = np.full((80, 120, 3), 200, np.uint8)
    image[20:50, 20:100] = 100
    image[28:40, 30:50] = 20
    return tree.find_parts(Picture(np.rot90(image, quarter_turns).copy()), (3, 2, 1), None)


def test_each_region_lies_in_its_parent():
    parts = nested_rectangles()
    relations = parts.pairs[:, 2]
    assert (relations == tree.PARENT).sum() == 4
    assert (relations == tree.SIBLING).sum() == 2
    for parent, child, _ in parts.pairs[relations == tree.PARENT]:
        in_parent = (parts.regions == parent).any(0)
        in_child = (parts.regions == child).any(0)
        assert in_parent[in_child].all()


def test_attributes_survive_a_quarter_turn():
    # The relative area, the sectors' entropy, the grey level, its contrast, and two Hu moments.
    columns = [0, 9, 10, 11, 13, 14]

    def by_area(parts):
        return parts.attributes[np.argsort(parts.areas)][:, columns]

    assert_allclose(by_area(nested_rectangles(1)), by_area(nested_rectangles()), atol=0.12)


@given(generators)
def test_a_step_between_poses_leads_from_one_to_the_other(rng):
    flip = rng.choice([-1, 1])
    first = np.r_[rng.normal(size=5), flip]
    second = np.r_[rng.normal(size=5), flip]
    assert_allclose(poses.take_step(first, poses.step_between(first, second)), second, atol=1e-9)


@given(generators, shapes)
def test_warping_is_bilinear_sampling(rng, shape):
    plane = rng.random(shape, np.float32)
    steps = rng.normal(size=(2, 2))
    origin = rng.normal(3, 2, 2)
    x, y = np.tensordot(steps, np.indices((5, 7))[::-1], 1) + origin[:, None, None]
    expected = ndimage.map_coordinates(plane, [y, x], order=1, mode="nearest")
    assert_allclose(poses.warp(plane, steps, origin, 5, 7), expected, atol=1e-5)


@pytest.mark.parametrize("direction", range(hog.BINS))
def test_a_ramp_falls_in_the_bin_of_its_direction(direction):
    ys, xs = np.indices((16, 16))
    angle = direction * np.pi / hog.BINS
    ramp = np.float32(xs * np.cos(angle) + ys * np.sin(angle))
    histogram = hog._sum_gradients(ramp)[2, 2, : hog.BINS]
    assert histogram[direction] > 0.94 * histogram.sum() > 0


@given(generators, shapes)
def test_the_sliding_score_is_a_correlation(rng, shape):
    cells = rng.random((hog.CHANNELS, *shape), np.float32)
    weights = rng.standard_normal((hog.CHANNELS, 3, 5), np.float32)
    offsets = np.argwhere(np.ones((3, 5))) - [1, 2]
    taps = weights.reshape(hog.CHANNELS, 15).T.copy()
    found = sliding_window._correlate(cells, offsets, taps, np.array([0, 15]))[0]

    # Beyond the frame lies each channel's mean, which all the bins of orientation share.
    means = cells.mean((1, 2))
    means[: hog.BINS] = cells[: hog.BINS].mean()
    expected = np.zeros(shape)
    for plane, own_weights, mean in zip(cells, weights, means, strict=True):
        expected += ndimage.correlate(plane, own_weights, mode="constant", cval=mean)
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_ridge_regression_is_that_of_scikit_learn(rng, shape):
    rows = 1 + rng.standard_normal(shape, np.float32)
    targets = rng.standard_normal((len(rows), 2), np.float32)
    peer = Ridge(alpha=3 * rows.var(0).sum()).fit(rows, targets)
    assert_allclose(ridge(rows, targets, 3), np.vstack([peer.coef_.T, peer.intercept_]), atol=1e-5)


def test_an_object_is_matched_once_and_only_by_a_close_outline():
    pixels = np.arange(100)
    true = np.array([pixels < 40])
    # The first covers too little, and the second has too much outside.
    found = np.array([pixels < length for length in (29, 54, 53, 40)])
    assert match([0.9, 0.8, 0.7, 0.6], mask_fits(found, true)).right == [False, False, True, False]


def test_a_box_fits_from_an_intersection_over_union_of_a_half():
    half, less = box_fits([[0, 0, 2, 1], [0, 0, 2.1, 1]], [[0, 0, 1, 1]])[:, 0]
    assert half > 0
    assert less <= 0


def test_the_equal_error_rate_and_the_average_precision_of_a_small_ranking():
    matches = Matches([0.9, 0.8, 0.7, 0.6], [True, False, True, True], 4)
    assert matches.equal_error() == 0.75
    assert matches.average_precision() == 0.625


@given(generators)
def test_the_roc_area_is_the_chance_that_a_positive_ranks_higher(rng):
    positives = rng.integers(5, size=8)
    negatives = rng.integers(5, size=12)
    wins = (positives[:, None] > negatives).mean()
    ties = (positives[:, None] == negatives).mean()
    assert roc_area(positives, negatives) == pytest.approx(wins + ties / 2)


def test_objects_too_small_to_have_parts_are_refused(cli, patchwork):
    options = ("--method", "pairs", "--set", "description.max_pixels=64")
    refused = cli("train", patchwork / "test", "-o", "m.model", *options, status=1)
    assert "pixels across" in refused.err


@needs_shared
def test_cars_are_found_and_outlined_and_empty_images_get_no_row(cli, cars_model):
    cli("predict", cars_model, CARS / "test", "-o", "out")
    scores = json.loads(cli("evaluate", "out", CARS / "test", "--json").out)
    assert scores["pixel_error_with_object"] < 3.5
    assert scores["equal_error_rate"] > 94
    assert scores["box_average_precision"] > 94
    assert scores["roc_area"] > 0.94

    rows = table("out/detections.csv")
    detected = {Path(row["image"]).stem for row in rows}
    for path in Path("out/masks").iterdir():
        assert read(path).any() == (path.stem in detected)
        assert read(f"out/instances/{path.name}").any() == (path.stem in detected)
    assert sum(name.startswith("background") for name in detected) <= 3

    cli("export", "out", "-o", "exported")
    assert len(table("exported/boxes.csv")) == len(rows)
    cli("report", "out")
    assert "the regions that voted" in Path("out/report.html").read_text()


@needs_shared
def test_several_cars_are_found_at_other_sizes_and_angles(cars_model, rng):
    cars = []
    for path in sorted(CARS.glob("test/masks/car*")):
        photo = Image.open(CARS / f"test/images/{path.stem}.jpg").convert("RGB")
        cars.append((np.asarray(photo), read(path) == 1))
    model = segdask.load(cars_model)
    n_right = n_found = n_true = 0
    for seed in range(8):
        image, masks = compose(rng, cars, [draw_scene(seed)[0]])
        prediction = model.predict(image)
        found = [prediction.instances == i + 1 for i in range(len(prediction.detections))]
        n_right += mask_fits(found, masks).any(0).sum()
        n_found += len(found)
        n_true += len(masks)
    assert n_right >= 0.8 * max(n_found, n_true)


@needs_shared
def test_detections_feed_the_recogniser_and_any_image_can_be_searched(cars_model):
    Path("few").mkdir()
    car = min(CARS.glob("test/images/car*"))
    for name in ("=1+1.jpg", "car.jpg"):
        shutil.copyfile(car, f"few/{name}")
    for name, shape in (("dot", (1, 1)), ("strip", (1, 300)), ("flat", (90, 90))):
        Image.fromarray(np.zeros(shape, np.uint8)).save(f"few/{name}.png")
    assert segdask.predict(cars_model, "few").write("found").n_failed == 0
    assert [row["image"] for row in table("found/detections.csv")] == ["'=1+1.jpg", "car.jpg"]

    model = segdask.train(CARS / "train", sampling={"training_images": 12})
    guided = segdask.predict(model, "few", detections="found/detections.csv", detection_strength=20)
    masks = guided.compute()
    assert masks["=1+1"].any()
    assert not masks["flat"].any()


@needs_shared
def test_the_papers_own_form_ranks_motorbikes_above_backgrounds():
    bikes = DATA / "caltech/motorbikes"
    model = segdask.train(bikes / "train", config="paper-pairs")
    segdask.predict(model, bikes / "test").write("out")
    measures = segdask.evaluate("out", bikes / "test").measures
    assert measures["roc_area"] > 0.85
    assert measures["pixel_error_with_object"] < 20
