import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skops.io
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import segdask
from segdask.core import plugins
from segdask.dataflow import forecast
from segdask.recognition.classifiers import user_classifier
from tests.shared import ROOT
from tests.tools import read


@pytest.fixture(autouse=True)
def no_plugins_left(monkeypatch):
    monkeypatch.setattr(plugins, "given", {})


def squares(image, Side=16):
    """A user's segmenter. Its keyword has a capital, which a config must leave as it is."""
    ys, xs = np.indices(image.shape[:2]) // Side
    return 1000 * ys + xs


def test_the_estimator_works_in_a_grid_search(patchwork):
    images = sorted((patchwork / "train/images").iterdir())[:16]
    masks = [read(patchwork / "train/masks" / path.name) for path in images]
    # Without contrast, the strong smoothing gives each image one class.
    grid = {"smoothing__strength": [10**5, 1], "smoothing__contrast": [0]}
    search = GridSearchCV(segdask.Estimator(), grid, cv=2, error_score="raise")
    search.fit(images, masks)
    assert search.best_params_["smoothing__strength"] == 1
    assert search.best_score_ > 0.85
    (predicted,) = search.predict([Image.open(images[0])])
    assert (predicted == masks[0]).mean() > 0.9


def test_validation_scores_each_image_once_by_a_model_that_has_not_seen_it(cli, patchwork, rng):
    shutil.copytree(patchwork / "train", "data")
    ran = cli("train", "data", "-o", "m.model", "--validate", "--config", "classic")
    assert "on 48 images" in ran.out
    # Random labels can be learned by heart, but not predicted.
    for path in Path("data/masks").iterdir():
        Image.fromarray(np.full((64, 96), rng.integers(6), np.uint8)).save(path)
    assert segdask.validate("data", folds=2).global_accuracy < 40


def test_results_become_tables_and_show_themselves(model_path, scenes):
    model = segdask.load(model_path)
    images = Path(shutil.copytree(scenes / "test/images", "images"))
    prediction = model.predict(images / "100.png")
    areas = prediction.to_pandas().groupby("label")["area"].sum()
    assert areas["sky"] == pytest.approx((prediction.labels == 0).sum(), rel=1e-3)

    regions = segdask.open(images).map(model.regions)
    through_dask = regions.to_dask().compute().reset_index(drop=True)
    assert through_dask.astype(str).equals(regions.to_pandas().astype(str))

    masks = segdask.predict(model, images)
    masks.write("out")
    scores = segdask.evaluate("out", scenes / "test")
    assert scores.to_pandas()["iou"].mean() == pytest.approx(scores.mean_iou)
    assert scores.to_dask()["iou"].mean().compute() == pytest.approx(scores.mean_iou)

    (images / "100.png").rename(images / "<b>.png")
    (images / "101.png").unlink()
    assert ">sky<" in prediction._repr_html_()
    assert masks._repr_html_().count("<img") == 5
    assert "&lt;b&gt;" in segdask.open(images)._repr_html_()


def test_the_example_of_plugins_runs_on_a_cluster_and_its_model_runs_no_code_by_itself(cli, scenes):
    example = [sys.executable, ROOT / "graphs/plugins.py", scenes / "train", scenes / "test", "out"]
    ran = subprocess.run(example, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert segdask.evaluate("out", scenes / "test").global_accuracy > 85
    refused = cli("predict", "out/plugged.model", scenes / "test", "-o", "again", status=1)
    assert "The plug-in 'superpixels' is not here" in refused.err


def test_an_installed_plugin_is_named_in_a_config(cli, scenes, monkeypatch):
    package = Path("site/tiles-1.dist-info")
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: tiles\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[segdask.plugins]\ntiles = {__name__}:squares\n")
    monkeypatch.syspath_prepend("site")
    Path("own.toml").write_text(
        'description.segmenters = [{ name = "plugin", use = "tiles", options = { Side = 8 } }]'
    )
    cli("train", scenes / "train", "-o", "m.model", "--config", "own.toml")
    plugins.given.clear()
    labels = segdask.load("m.model").predict(scenes / "test/images/100.png").labels
    assert (labels == labels[::8, ::8].repeat(8, 0).repeat(8, 1)).all()
    assert segdask.segment(np.zeros((20, 30)), squares, Side=10).max() == 5


def test_a_classifier_of_scikit_learn_loads_without_being_given_again(patchwork):
    model = segdask.train(patchwork / "train", classifier=LogisticRegression(C=10))
    model.save("m.model")
    plugins.given.clear()
    segdask.predict("m.model", patchwork / "test").write("out")
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 93


def test_a_classifier_that_names_a_function_is_refused():
    pipeline = make_pipeline(FunctionTransformer(shutil.which), LogisticRegression())
    plugins.given["mine"] = LogisticRegression
    with pytest.raises(segdask.SegdaskError, match=r"holds shutil\.which"):
        user_classifier._load(skops.io.dumps(pipeline), "mine")
    assert not user_classifier._is_class_of("sklearn.datasets._base.urlretrieve", "sklearn")


def test_info_finds_what_would_spoil_training(cli, scenes):
    for split in ("train", "test"):
        shutil.copytree(scenes / split, f"data/{split}")
    Path("data/train/masks/003.png").unlink()
    Image.new("L", (5, 5)).save("data/train/masks/004.png")
    Path("data/train/classes.txt").write_text((scenes / "train/classes.txt").read_text() + "yeti\n")
    Image.open("data/train/images/007.png").resize((180, 120)).save("data/test/images/leak.jpg")
    said = cli("info", "data").out
    for problem in (
        "train: 1 of 20 images have no mask: 003",
        "004.png is 5×5",
        "yeti (0)",
        "1 pairs of near-duplicates across splits: train/007 and test/leak",
    ):
        assert problem in said
    assert "problems: none found" in cli("info", scenes / "train").out


def test_a_long_run_says_how_long_it_will_take(cli, many, model_path, monkeypatch):
    ran = cli("predict", model_path, many, "-o", "out", "--workers", 1)
    assert "will probably take" not in ran.err
    monkeypatch.setattr(forecast, "_LONG", 0)
    monkeypatch.setattr(forecast, "_LEAST_SECONDS", 0)
    ran = cli("segment", many, "-o", "out", "--workers", 1, "--segmenter", "hierarchy")
    assert ran.err.count("will probably take") == 1
