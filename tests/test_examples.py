"""Every public function has a numpydoc docstring, and the example in it runs."""

import doctest
import inspect
import shutil
import textwrap

import numpy as np
import pytest

import segdask
from segdask.recognition.prediction import Prediction

# Their other members serve the pipelines, or scikit-learn.
METHODS = {
    segdask.Collection: "map segment compute write to_bag to_pandas to_dask",
    segdask.Model: "predict regions save config adjusted",
    Prediction: "regions to_pandas",
}


def public_things():
    for module in (segdask, segdask.evaluation, segdask.vocabulary):
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isfunction(thing):
                yield thing
    yield from (segdask.Collection, segdask.Estimator, segdask.Session)
    for kind, names in METHODS.items():
        yield from (getattr(kind, name) for name in names.split())


@pytest.fixture
def users_files(scenes, patchwork, model_path):
    shutil.copytree(scenes / "train", "scenes/train")
    shutil.copytree(scenes / "test", "scenes/test")
    shutil.copytree(scenes / "test/images", "photos")
    shutil.copytree(patchwork / "tagged", "tagged")
    shutil.copy(model_path, "scenes.model")


@pytest.mark.parametrize("thing", list(public_things()), ids=lambda thing: thing.__qualname__)
def test_the_example_in_a_public_docstring_runs(thing, users_files):
    text = inspect.getdoc(thing)
    assert "\nExamples\n--------\n" in text
    names = {"segdask": segdask, "np": np}
    example = doctest.DocTestParser().get_doctest(text, names, thing.__qualname__, None, 0)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    n_failed, n_run = runner.run(example, out=report.append)
    assert n_run > 0
    assert n_failed == 0, textwrap.indent("".join(report), "  ")
