import importlib
import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import threadpoolctl

import segdask
from segdask.dataflow.keys.fingerprint import fingerprint
from tests.tools import write_swatches


def red(image):
    with open("calls", "a") as log:
        log.write("x")
    return int(image[0, 0, 0])


def run(collection):
    """Return the values, and how often `red` was called for them."""
    Path("calls").write_text("")
    return collection.compute(), len(Path("calls").read_text())


def test_nothing_runs_until_asked_and_nothing_runs_twice():
    reds = segdask.open(write_swatches("images", range(70))).map(red)
    assert not Path("calls").exists()
    expected = {f"{number:04}": number for number in range(70)}
    assert run(reds) == (expected, 70)
    assert run(reds) == (expected, 0)


def test_a_changed_image_is_recomputed_alone_though_its_size_and_date_are_the_same():
    write_swatches("images", range(40))
    Path("images/0007.png").rename("seven.png")
    for level, calls in ((7, 40), (8, 1)):
        Path("images/0007.png").write_bytes(
            Path("seven.png" if level == 7 else "images/0008.png").read_bytes().ljust(200) + b"!"
        )
        os.utime("images/0007.png", (0, 0))
        values, n_calls = run(segdask.open("images").map(red))
        assert (values["0007"], n_calls) == (level, calls)


def test_new_images_cost_little_more_than_themselves():
    run(segdask.open(write_swatches("images", [n for n in range(600) if n % 50])).map(red))
    values, n_calls = run(segdask.open(write_swatches("images", range(0, 600, 50))).map(red))
    assert values == {f"{number:04}": number % 256 for number in range(600)}
    assert 12 <= n_calls <= 36


def test_a_changed_stage_reuses_the_one_before():
    reds = segdask.open(write_swatches("images", [3])).map(red)
    assert run(reds.map(lambda level: level + 1)) == ({"0003": 4}, 1)
    assert run(reds.map(lambda level: level + 2)) == ({"0003": 5}, 0)


@pytest.mark.parametrize("file", ["c/0", "zarr.json"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_damage_in_the_work_store_is_repaired(tmp_path, file, damage):
    reds = segdask.open(write_swatches("images", range(70))).map(red)
    expected = run(reds)[0]
    damage(next(tmp_path.glob(f"segdask-work/*/map-*/*/*/{file}")))
    values, n_calls = run(reds)
    assert values == expected
    assert 0 < n_calls <= 32
    assert run(reds)[1] == 0


def test_a_function_that_uses_a_model_is_reused_until_the_model_changes(model_path, scenes):
    def reused(model):
        (
            areas := segdask.open(scenes / "test").map(
                lambda image: model.predict(image).labels.sum()
            )
        ).compute()
        return areas.summary.n_reused

    model = segdask.load(model_path)
    assert [
        reused(model),
        reused(model),
        reused(model.adjusted(model.config({"smoothing.strength": 0}))),
    ] == [0, 6, 0]


def test_blas_has_one_thread_in_tasks_though_this_thread_has_limited_it_before():
    def threads(image):
        return min(
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        )

    with threadpoolctl.threadpool_limits(2, "blas"):
        assert segdask.open(write_swatches("images", [1])).map(threads).compute() == {"0001": 1}


def test_a_function_that_raises_fails_its_image_alone():
    inverses = segdask.open(write_swatches("images", range(3))).map(
        lambda image: 2 // int(image[0, 0, 0])
    )
    assert inverses.compute() == {"0001": 2, "0002": 1}
    (failure,) = inverses.summary.failures()
    assert (failure.image, failure.cause.partition(":")[0]) == ("0000", "ZeroDivisionError")


def test_only_a_window_of_shards_is_submitted():
    with segdask.Session(progress=lambda name, total: nullcontext(lambda count: None)) as session:
        values = iter(segdask.open(write_swatches("images", range(690))).map(red))
        next(values)
        slots = session.executor.slots()
        session.executor.pool.shutdown()
    assert len(Path("calls").read_text()) <= 4 * slots * 32


def test_a_fingerprint_follows_closures_arguments_and_helpers_in_other_modules(
    tmp_path, monkeypatch
):
    def scaled(factor):
        return lambda x: factor * x

    assert fingerprint(scaled(1)) == fingerprint(scaled(1)) != fingerprint(scaled(2))
    assert fingerprint(partial(pow, 2)) != fingerprint(partial(pow, 3))

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "outer.py").write_text("from inner import Step\ndef f(x): return Step()(x)")
    marks = []
    for gain in (1, 22, 1):
        (tmp_path / "inner.py").write_text(
            f"GAIN = {gain}\nclass Step:\n  def __call__(self, x): return GAIN * x"
        )
        importlib.invalidate_caches()
        marks.append(fingerprint(importlib.import_module("outer").f))
        del sys.modules["outer"], sys.modules["inner"]
    assert marks[0] == marks[2] != marks[1]
