import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import save_file
from scipy import ndimage

import segdask
from segdask.core.picture import Picture
from segdask.features import Backbone, Planes
from segdask.features.descriptor import pool_map
from segdask.features.network import checkpoint, transformer
from segdask.features.pooling import Membership
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.segmentation.intersections import intersect
from tests.naive import network
from tests.patchwork import write_patchwork
from tests.shared import DATA, needs_shared
from tests.strategies import generators, random_partition, shapes
from tests.tools import contents


def write_network(folder, kind="dinov2", seed=0, prefix="", **changes):
    config, weights = network.random_weights(np.random.default_rng(seed), kind)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config | changes))
    save_file(
        {prefix + name: array for name, array in weights.items()}, f"{folder}/model.safetensors"
    )
    checkpoint.find_checkpoint.cache_clear()
    return config, weights


def train(cli, scenes, status=0):
    small = (
        "--set",
        "description.words.0.model=./net",
        "--set",
        "description.segmenters.0.levels=[100]",
    )
    return cli(
        "train", scenes / "train", "-o", "m.model", "--config", "deep", *small, status=status
    )


@pytest.mark.parametrize(
    ("kind", "prefix"), [("dinov2", ""), ("dinov2_with_registers", ""), ("vit", "vit.")]
)
def test_the_graph_computes_the_papers_network(rng, kind, prefix):
    config, weights = write_network("net", kind, prefix=prefix)
    image = rng.integers(256, size=(70, 70, 3), dtype=np.uint8)
    expected = network.forward(config, weights, image)[-25:].reshape(5, 5, -1) / 32**0.5
    for precision, tolerance in (("float32", 1e-3), ("int8", 0.04)):
        found = (
            Backbone(model="./net", side=70, depths=(1,), precision=precision)
            .tokens(Picture(image))
            .patches
        )
        assert np.linalg.norm(found - expected, axis=2).max() < tolerance


def test_the_default_network_agrees_with_its_makers_code_at_another_size():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    image, peer = (
        draw_scene(0, 98, 140)[0],
        transformers.AutoModel.from_pretrained(Backbone().model).eval(),
    )
    pixels = torch.tensor((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(
        2, 0, 1
    )[None]
    with torch.no_grad():
        expected = (
            peer(pixels.float()).last_hidden_state[0, 1:] - peer.layernorm.bias
        ) / peer.layernorm.weight
    found = Backbone(side=140, depths=(1,), precision="float32").tokens(Picture(image)).patches
    assert np.linalg.norm(found.reshape(70, -1) - expected.numpy() / 384**0.5, axis=1).max() < 0.02


@given(generators, shapes, shapes)
def test_a_region_takes_the_mean_of_the_interpolated_map(rng, shape, grid):
    partition, features = random_partition(rng, shape), rng.random((*grid, 3), np.float32)
    intersections = intersect([partition])
    found = pool_map(features, Membership(intersections, np.zeros((0, 2), np.int32)))
    zoomed = ndimage.zoom(
        features, (*np.divide(shape, grid), 1), order=1, mode="nearest", grid_mode=True
    )
    regions = intersections.regions[0][intersections.superpixels.labels]
    assert_allclose(found, [zoomed[regions == r].mean(0) for r in range(len(found))], atol=1e-4)


def test_multiplying_a_map_before_pooling_it_gives_the_product_of_the_rows(rng):
    write_network("net")
    words, picture = (Backbone(model="./net", side=70, non_local_smoothing=1), Planes()), Picture(draw_scene(0)[0])
    table = FeatureExtractor(descriptors=words)(picture, [None, None]).table
    weights = rng.normal(size=(3, table.rows.shape[1])).astype(np.float32)
    assert_allclose(table.times(weights), table.rows @ weights.T, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_features_do_not_depend_on_the_other_images_in_a_batch(rng):
    write_network("net")
    backbone, shapes = Backbone(model="./net", side=70), [(70, 70, 3), (30, 70, 3)] * 18
    images = [
        backbone.patches(Picture(rng.integers(256, size=shape, dtype=np.uint8))) for shape in shapes
    ]
    for on_gpu in (False, True):
        together = backbone.run(images, on_gpu)
        for i in (0, 5, 35):
            assert_array_equal(backbone.run([images[i]], on_gpu)[0].patches, together[i].patches)


def test_a_model_finds_its_weights_in_a_new_place_and_refuses_others(cli, scenes):
    write_network("net")
    train(cli, scenes)
    cli("predict", "m.model", scenes / "test", "-o", "first")
    shutil.move("net", "moved")
    write_network("net", seed=1)
    job = "predict", "m.model", scenes / "test", "--work", "fresh", "-o"
    assert "other weights than the model was trained with" in cli(*job, "wrong", status=1).err
    cli(*job, "second", "--set", "description.words.0.model=./moved")
    assert contents("second/masks") == contents("first/masks")


def test_the_network_looks_more_closely_where_the_masks_hold_small_objects():
    write_network("net")
    fine = write_patchwork("fine", range(4))
    for path in fine.glob("masks/*"):
        Image.fromarray(np.uint8(np.indices((64, 96))[1] // 3 % 2)).save(path)
    changes = {"description.words.0.model": "./net", "description.segmenters.0.levels": [20]}
    models = [
        segdask.train(data, None, "deep", **changes)
        for data in (write_patchwork("coarse", range(4)), fine)
    ]
    assert [model.settings.extractor.backbone.side for model in models] == [238, 280]


def test_a_damaged_copy_of_the_built_graph_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setattr(transformer, "user_cache_path", lambda name: tmp_path / name)
    assert [
        transformer._cached("key", build) for build in (lambda: b"first", lambda: b"second")
    ] == [b"first"] * 2
    (path := tmp_path / "segdask/networks/key").write_bytes(path.read_bytes()[:-1])
    assert transformer._cached("key", lambda: b"third") == b"third"


def test_a_network_that_cannot_be_run_is_refused_by_name(cli, scenes):
    write_network("net", model_type="resnet")
    assert "of the type resnet" in train(cli, scenes, 1).err
    write_network("net")
    Path("net/model.safetensors").write_text("cut short")
    assert "net cannot be loaded" in train(cli, scenes, 1).err
    write_network("net")
    Path("net/model.safetensors").rename("net/pytorch_model.bin")
    assert "has no model.safetensors" in train(cli, scenes, 1).err


def test_train_tells_how_to_install_the_extra_or_that_it_is_unused(cli, scenes, monkeypatch):
    assert "--config deep" in cli("train", scenes / "train", "-o", "m.model").err
    write_network("net")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[deep]"' in train(cli, scenes, 1).err
    assert "--config deep" not in cli("train", scenes / "train", "-o", "m.model").err


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_network_runs_in_batches_on_the_worker_that_holds_a_gpu(cli, scenes, monkeypatch):
    write_network("net")
    train(cli, scenes)
    images, calls, call = (
        shutil.copytree(scenes / "test/images", "images"),
        [],
        transformer.Transformer.__call__,
    )
    Path("images/broken.png").write_text("")

    def spy(network, batch):
        calls.append((get_worker().name, len(batch)))
        return call(network, batch)

    monkeypatch.setattr(transformer.Transformer, "__call__", spy)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        name: {"cls": Worker, "options": local | {"nthreads": 1, "resources": {name: 1}}}
        for name in ("GPU", "x")
    }
    scheduler = {"cls": Scheduler, "options": local}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster):
        summary = segdask.predict("m.model", images).write("out")
    assert (calls, summary.n_done, summary.n_failed) == ([("GPU", 6)], 6, 1)
    assert segdask.evaluate("out", scenes / "test").global_accuracy > 85


@needs_shared
def test_deep_outlines_horses_from_a_few_masks():
    model = segdask.train(DATA / "horses/train", config="deep", sampling={"training_images": 30})
    assert len(model.settings.extractor.backbone.sha256) == 64
    segdask.predict(model, DATA / "horses/test", config="deep").write("out")
    assert segdask.evaluate("out", DATA / "horses/test").mean_iou > 90
