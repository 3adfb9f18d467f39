import json
import shutil
import zipfile

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import segdask
from segdask.core.errors import DamageError, SegdaskError
from segdask.store.values import pack, unpack
from segdask.store.work import WorkStore
from tests.tools import write_swatches


def test_plain_zarr_reads_an_image_from_a_store(scenes):
    segdask.ingest(scenes / "test", "test.zarr")
    store = zarr.open_group("test.zarr", mode="r")
    member = store.attrs["segdask"]["members"][0]
    shard = store["shards"][member["shard"]]
    name = shard.attrs["segdask"]["names"][2]
    start, stop = shard.attrs["segdask"]["offsets"]["image"][2:4]
    assert shard[start:stop].tobytes() == (scenes / f"test/images/{name}.png").read_bytes()


def test_plain_zarr_reads_a_model(model_path):
    vocabulary = segdask.load(model_path).recogniser.vocabularies[0]
    with zarr.storage.ZipStore(model_path) as store:
        group = zarr.open_group(store, mode="r")
        assert group.attrs["segdask"]["format"] == 1
        assert_array_equal(group["vocabulary0.centres"][:], vocabulary.centres)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("c/0", lambda path: path.unlink()),
        ("c/0", lambda path: path.write_bytes(path.read_bytes()[:-50])),
        ("c/0", lambda path: path.write_bytes(b"\0" * 9 + path.read_bytes()[9:])),
        ("zarr.json", lambda path: path.unlink()),
        ("zarr.json", lambda path: path.write_text(path.read_text().replace('"0001"', '"0009"'))),
    ],
)
def test_damage_to_a_store_is_an_error_that_names_it(tmp_path, file, damage):
    segdask.ingest(write_swatches("images", range(3)), "images.zarr")
    damage(next(tmp_path.glob(f"images.zarr/shards/*/{file}")))
    with pytest.raises(DamageError, match=r"images\.zarr.* is damaged"):
        segdask.open("images.zarr").map(np.mean).compute()


def rewrite(source, target, change):
    """Copy a zip file, passing each member through `change`, which drops it by returning None."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = change(name, old.read(name))
            if data is not None:
                new.writestr(name, data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, data: None if name.startswith("vocabulary0.centres/c") else data, "damaged"),
        (lambda name, data: data.replace(b': "bytes"', b': "numcodecs.pickle"'), "codec"),
        (lambda name, data: data.replace(b'"format": 1', b'"format": 99'), "newer segdask"),
    ],
)
def test_a_changed_model_is_refused(model_path, change, message):
    rewrite(model_path, "changed.model", change)
    with pytest.raises(SegdaskError, match=rf"changed\.model.*{message}"):
        segdask.load("changed.model")


def test_a_model_cut_short_is_refused(model_path, tmp_path):
    (tmp_path / "short.model").write_bytes(model_path.read_bytes()[:-99])
    with pytest.raises(DamageError, match=r"short\.model"):
        segdask.load("short.model")


def test_a_model_replaces_only_a_model(model_path, scenes):
    model = segdask.load(model_path)
    model.save(shutil.copy(model_path, "old.model"))
    with pytest.raises(SegdaskError, match="is kept"):
        model.save(shutil.copy(scenes / "test/images/100.png", "photo.png"))


def test_values_survive_without_pickles():
    value = unpack(pack({"a": [np.float32(1.5), None], 3: np.eye(2, dtype=np.int16)}))
    assert json.dumps(value["a"]) == "[1.5, null]"
    assert_array_equal(value[3], np.eye(2, dtype=np.int16), strict=True)
    with pytest.raises(TypeError, match="cannot be stored"):
        pack(np.array([object()]))


def test_a_value_that_is_found_damaged_is_no_longer_there(tmp_path):
    work = WorkStore(str(tmp_path))
    work.keep("answer", 42)
    assert work.has("answer")
    (path,) = tmp_path.rglob("answer.value")
    path.write_bytes(path.read_bytes()[:-1])
    assert work.recall("answer", int) is None
    assert not work.has("answer")
