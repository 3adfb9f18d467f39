import importlib
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import segdask
from segdask.dataflow import reuse
from segdask.dataflow.keys.fingerprint import fingerprint
from segdask.formats.dataset import name_hash
from tests.tools import markers, read, write_swatches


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
    assert n_calls == 12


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
        areas = segdask.open(scenes / "test").map(lambda image: model.predict(image).labels.sum())
        areas.compute()
        return areas.summary.n_reused

    model = segdask.load(model_path)
    assert [
        reused(model),
        reused(model),
        reused(model.adjusted(model.config({"smoothing.strength": 0}))),
    ] == [0, 6, 0]


@pytest.mark.parametrize("n_images", [1, 20])
def test_blas_has_one_thread_in_tasks_though_this_thread_has_limited_it_before(n_images):
    def threads(image):
        return max(
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        )

    with threadpoolctl.threadpool_limits(2, "blas"):
        counts = segdask.open(write_swatches("images", range(n_images))).map(threads).compute()
    assert set(counts.values()) == {1}


def test_a_function_that_raises_fails_its_image_alone():
    inverses = segdask.open(write_swatches("images", range(3))).map(
        lambda image: 2 // int(image[0, 0, 0])
    )
    assert inverses.compute() == {"0001": 2, "0002": 1}
    (failure,) = inverses.summary.failures()
    assert (failure.image, failure.cause.partition(":")[0]) == ("0000", "ZeroDivisionError")


def test_images_that_are_renamed_or_moved_are_not_computed_again():
    run(segdask.open(write_swatches("images", range(200))).map(red))
    for path in Path("images").iterdir():
        number = int(path.stem)
        target = Path(f"sorted/{number % 7}/photo {999 - number}.png")
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    write_swatches("sorted", [200])
    values, n_calls = run(segdask.open("sorted").map(red))
    assert n_calls == 1
    assert values == {"0200": 200} | {f"{n % 7}/photo {999 - n}": n for n in range(200)}


def test_a_collection_that_outgrows_its_shard_size_is_not_computed_again():
    run(segdask.open(write_swatches("images", range(700))).map(red))
    assert run(segdask.open(write_swatches("images", [700])).map(red))[1] == 1


def test_the_index_keeps_only_the_latest_results(monkeypatch):
    monkeypatch.setattr(reuse, "MAX_INDEXED", 10)
    for day in (0, 1):
        run(segdask.open(write_swatches(f"day{day}", range(10 * day, 10 * day + 10))).map(red))
    for day, n_calls in ((1, 0), (0, 10)):
        renamed = {f"new {path.stem}": path for path in Path(f"day{day}").iterdir()}
        assert run(segdask.open(renamed).map(red))[1] == n_calls


def test_a_damaged_index_costs_only_time(tmp_path):
    run(segdask.open(write_swatches("images", range(3))).map(red))
    (index,) = tmp_path.glob("segdask-work/*/map-*/index.value")
    index.write_bytes(index.read_bytes()[:-5])
    assert run(segdask.open({"new": "images/0002.png"}).map(red)) == ({"new": 2}, 1)


def test_asking_for_confidence_afterwards_labels_nothing_again(model_path, scenes):
    segdask.predict(model_path, scenes / "test").write("out")
    labelled = markers()
    summary = segdask.predict(model_path, scenes / "test", confidence=True).write("out")
    assert summary.n_reused == 6
    assert markers() == labelled
    image = next((scenes / "test/images").glob("100.*"))
    expected = np.rint(255 * segdask.load(model_path).predict(image).confidence)
    assert np.array_equal(read("out/confidence/100.png"), expected)


def test_one_more_training_image_is_described_alone_while_the_vocabularies_stay(scenes):
    shutil.copytree(scenes / "train", "data")
    # The vocabularies are learned from the images whose names hash lowest.
    last = max(Path("data/images").iterdir(), key=lambda path: name_hash(path.stem.encode()))
    last.rename("aside")
    settings = {"config": "classic", "sampling": {"vocabulary_images": 8}}
    segdask.train("data", **settings)
    Path("aside").rename(last)
    model = segdask.train("data", **settings)
    assert (model.summary.n_done, model.summary.n_reused) == (20, 19)
    with segdask.Session(work="fresh"):
        assert segdask.train("data", **settings).packed == model.packed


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
