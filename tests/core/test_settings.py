import re

import pytest

from segdask.core.errors import UsageError
from segdask.core.settings import override
from segdask.pipelines.config import Config, make_config
from segdask.segmentation import choose


def test_an_override_changes_only_what_it_names():
    classic = make_config("classic")
    config = override(classic, {"Classifier.epochs": 7, "description.words.0.size": "9"})
    assert config.classifier.epochs == 7
    assert config.extractor.descriptors[0].size == 9
    assert config.extractor.descriptors[1:] == classic.extractor.descriptors[1:]
    assert config.classifier.rate == classic.classifier.rate


def test_another_alternative_starts_from_its_own_defaults():
    config = override(Config(), {"segmenter": "felzenszwalb", "segmenter.scale": 50})
    assert config.segmenter.scale == 50
    assert config.segmenter.min_size == 100


def test_a_list_of_an_alternative_can_be_indexed_as_it_is_chosen():
    first, _, *others = choose("hierarchy").levels
    expected = (first, 7, *others)
    assert choose("hierarchy", **{"levels.1": 7}).levels == expected
    config = override(Config(), {"segmenter": "hierarchy", "segmenter.levels.1": 7})
    assert config.segmenter.levels == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"smoothing.strenght": 1}, "no setting smoothing.strenght. Did you mean strength?"),
        ({"classifier.balance": 2}, "classifier.balance must be a number from 0 to 1, not 2"),
        ({"classifier.rate": float("nan")}, "classifier.rate must be a number above 0"),
        (
            {"description.words.1.size": 0},
            "description.words.1.size must be a whole number from 1 to 4,096",
        ),
        ({"segmenter": "felsenswalb"}, "Did you mean felzenszwalb?"),
        (
            {"segmenter": {"name": "felzenszwalb", "neighbours": 6}},
            "cannot be 6. Choose from: 4, 8",
        ),
        ({"description.words.9.size": 3}, "this list has the entries 0 to"),
        ({"segmenter": {"name": "hierarchy", "levels.9": 3}}, "this list has the entries 0 to 4"),
        ({"segmenter": {"name": "hierarchy", "level.1": 3}}, "Did you mean levels?"),
    ],
)
def test_a_wrong_setting_is_named_with_what_it_may_be(changes, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        override(make_config("classic"), changes)


def test_a_config_saved_on_windows_is_read(tmp_path):
    (tmp_path / "my.toml").write_bytes(b"\xef\xbb\xbf[Smoothing]\r\nstrength = 0\r\n")
    assert make_config("my.toml").smoothing.strength == 0


def test_a_broken_config_is_named_with_its_line(tmp_path):
    (tmp_path / "my.toml").write_text("seed = 1\n[smoothing\n")
    with pytest.raises(UsageError, match=r"my\.toml.*line 2"):
        make_config("my.toml")
