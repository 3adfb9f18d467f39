"""What each method takes from a config, what may change after training, and its extras."""

import pytest
from sklearn.linear_model import LogisticRegression

import segdask
from segdask.core import extras
from segdask.core.errors import UsageError
from segdask.core.settings import as_table
from segdask.pipelines.config import make_config

MULTISEG_KEYS = (
    "description sampling classifier combination refinement detection_strength smoothing seed"
)


@pytest.mark.parametrize(
    ("changes", "keys"),
    [
        ({"method": "multiseg"}, MULTISEG_KEYS),
        ({"method": "weak"}, f"{MULTISEG_KEYS} weak"),
        (
            {"method": "weak", "weak.learner": "ratios"},
            "description sampling detection_strength seed weak",
        ),
        ({"method": "pairs"}, "description seed pairs"),
        ({"method": "orientogram"}, "description seed orientogram"),
    ],
)
def test_a_method_takes_its_own_settings_in_the_order_of_format_1(changes, keys):
    settings = make_config(None, changes, {"seed": 7}).method_settings()
    assert list(as_table(settings)) == keys.split()
    assert settings.method == changes["method"]
    assert settings.seed == 7


def test_a_model_ignores_the_settings_of_other_methods(model_path):
    model = segdask.load(model_path)
    assert model.adjusted(model.config({"method": "pairs", "pairs.words": 8})) is model


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"description.geometry": "centroid"}, "description"),
        ({"refinement.folds": 0}, "refinement"),
        ({"smoothing": "learned"}, "smoothing"),
        ({"combination": "homogeneity"}, "combination"),
    ],
)
def test_a_setting_that_shaped_the_model_is_refused_by_its_key(model_path, changes, key):
    model = segdask.load(model_path)
    with pytest.raises(UsageError, match=f"trained with other settings of {key}"):
        model.adjusted(model.config(changes))


@pytest.fixture
def without_extras(monkeypatch):
    is_installed = extras.is_installed
    monkeypatch.setattr(
        extras,
        "is_installed",
        lambda name: name not in ("lightgbm", "skops") and is_installed(name),
    )


@pytest.mark.usefixtures("without_extras")
@pytest.mark.parametrize(
    ("changes", "extra"),
    [
        ({"combination": "homogeneity"}, "thesis"),
        ({"smoothing": "learned"}, "thesis"),
        ({"method": "orientogram"}, "thesis"),
        ({"classifier": LogisticRegression()}, "plugins"),
    ],
)
def test_training_names_a_missing_extra_before_any_work(scenes, tmp_path, changes, extra):
    with pytest.raises(segdask.SegdaskError, match=rf"\[{extra}\]"):
        segdask.train(scenes / "train", **changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("without_extras")
def test_the_default_parts_need_no_extra(scenes):
    model = segdask.train(scenes / "test", config="fast")
    assert model.predict(scenes / "test/images/100.png").labels[0, 0] == model.classes.index("sky")
