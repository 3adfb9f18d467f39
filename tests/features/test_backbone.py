import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file, save_file
from skimage.exposure import equalize_hist

import segdask
from segdask.core.errors import SegdaskError
from segdask.core.imaging.picture import Picture
from segdask.features import Backbone, Planes
from segdask.features.network import checkpoint, sessions, transformer
from segdask.features.network.backbone import _smooth_non_locally
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.feature_extraction import FeatureExtractor
from tests.naive import network
from tests.shared import DATA, needs_shared
from tests.tools import contents, read

SMALL_NETWORK = (
    *("--set", "description.words.0.model=./net"),
    *("--set", "description.segmenters.0.levels=[100]"),
)


@pytest.fixture
def empty_graph_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(sessions, "user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "segdask/networks"


@pytest.fixture
def pretrained():
    try:
        return Backbone().checkpoint()
    except SegdaskError as error:
        pytest.skip(str(error))


def write_network(folder, kind="dinov2", seed=0, prefix="", **changes):
    """Write a tiny network with random weights."""
    config, weights = network.random_weights(np.random.default_rng(seed), kind)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config | changes))
    prefixed = {prefix + name: array for name, array in weights.items()}
    save_file(prefixed, f"{folder}/model.safetensors")
    checkpoint.find_checkpoint.cache_clear()
    return config, weights


def write_scrambled(folder, original, rng):
    """Write a copy of a network with each matrix's rows shuffled: the same values, but no skill."""
    weights = load_file(original.file)
    for array in weights.values():
        if array.ndim == 2:
            rng.shuffle(array)
    Path(folder).mkdir()
    Path(folder, "config.json").write_text(json.dumps(original.config))
    save_file(weights, f"{folder}/model.safetensors")


def write_textures(folder, count, rng, half):
    """Write images of two photographed textures, cut from the upper (0) or the lower (1) half.

    All have the same histogram of grey, and lie at random, so only texture tells them apart.
    """
    names = ("brick", "grass", "gravel")
    photos = [np.vsplit(getattr(skimage.data, name)(), 2)[half] for name in names]
    side = 112
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True)
    Path(folder, "classes.txt").write_text("\n".join(names))
    ys, xs = np.indices((side, side)) - side / 2
    for number in range(count):
        crops = []
        for photo in photos:
            top, left = rng.integers(np.subtract(photo.shape, side))
            crops.append(255 * equalize_hist(photo[top : top + side, left : left + side]))
        angle = rng.uniform(0, 2 * np.pi)
        is_beyond = xs * np.cos(angle) + ys * np.sin(angle) > 0
        mask = (number + is_beyond) % len(names)
        Image.fromarray(np.uint8(np.choose(mask, crops))).save(f"{folder}/images/{number}.png")
        Image.fromarray(np.uint8(mask)).save(f"{folder}/masks/{number}.png")


def network_alone(**backbone):
    """Return the settings under which a network is the only descriptor."""
    return {
        "description.words": [{"name": "backbone", **backbone}],
        "description.segmenters.0.levels": [100],
    }


def train(cli, scenes, status=0):
    arguments = (scenes / "train", "-o", "m.model", "--config", "deep", *SMALL_NETWORK)
    return cli("train", *arguments, status=status)


@pytest.mark.parametrize("kind", ["dinov2", "dinov2_with_registers", "vit"])
def test_a_carried_transformer_gives_the_features_of_one_that_is_not(rng, kind):
    config, _ = write_network("net", kind)
    patch = config["patch_size"]
    image = rng.integers(256, size=(3 * patch, 7 * patch, 3), dtype=np.uint8)
    settings = {"model": "./net", "side": 7 * patch, "precision": "float32"}
    apart = Backbone(**settings).pinned().features(Picture(image))
    carried = Backbone(**settings, carry=True).pinned().features(Picture(image))
    assert_allclose(carried.maps[0], apart.maps[0], atol=2e-3)
    class_token = np.split(apart.summary, 2)[0]
    assert_allclose(carried.summary, class_token / np.linalg.norm(class_token), atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "prefix"), [("dinov2", ""), ("dinov2_with_registers", ""), ("vit", "vit.")]
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.04)])
def test_the_graph_computes_the_papers_network(rng, kind, prefix, precision, tolerance):
    config, weights = write_network("net", kind, prefix=prefix)
    image = rng.integers(256, size=(70, 70, 3), dtype=np.uint8)
    expected = network.forward(config, weights, image)[-25:].reshape(5, 5, -1) / 32**0.5
    backbone = Backbone(model="./net", side=70, depths=(1,), precision=precision)
    found = backbone.features(Picture(image)).maps[0]
    assert np.linalg.norm(found - expected, axis=2).max() < tolerance


def test_the_default_network_agrees_with_its_makers_code_at_another_size(pretrained):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    image = draw_scene(0, 98, 140)[0]
    peer = transformers.AutoModel.from_pretrained(pretrained.name).eval()
    normalised = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    pixels = torch.tensor(normalised).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        tokens = peer(pixels).last_hidden_state[0, 1:]
        standardised = (tokens - peer.layernorm.bias) / peer.layernorm.weight
    expected = standardised.numpy() / 384**0.5
    (found,) = Backbone(side=140, depths=(1,), precision="float32").features(Picture(image)).maps
    assert np.linalg.norm(found.reshape(70, -1) - expected, axis=1).max() < 0.02


def test_a_pretrained_network_alone_tells_textures_apart_better_than_a_scrambled_one(
    pretrained, empty_graph_cache, rng
):
    write_textures("train", 12, rng, half=0)
    write_textures("test", 9, rng, half=1)
    write_scrambled("scrambled", pretrained, rng)

    def accuracy(name, out):
        model = segdask.train("train", config="deep", **network_alone(model=name, side=112))
        segdask.predict(model, "test").write(out)
        return segdask.evaluate(out, "test").global_accuracy

    # These were measured at 96 and 73. Chance is 33, but even random projections see some texture.
    by_pretrained = accuracy(pretrained.name, "by-pretrained")
    by_scrambled = accuracy("./scrambled", "by-scrambled")
    assert by_pretrained > 90
    assert by_pretrained > by_scrambled + 10


def test_non_local_smoothing_draws_a_mixed_patch_to_what_it_mostly_shows():
    sky, grass = np.eye(2, dtype=np.float32)
    mixed = np.float32([0.8, 0.6])
    patches = np.array([[sky, sky, mixed, grass, grass]])
    smoothed = _smooth_non_locally(patches)[0, 2]
    # Without the patch itself, the odds of sky are exp(3.3 · (0.8 − 0.6)).
    share = 1 / (1 + np.exp(-3.3 * 0.2))
    assert_allclose(smoothed, [share, 1 - share], atol=1e-5)


def test_multiplying_a_map_before_pooling_it_gives_the_product_of_the_rows(rng):
    write_network("net")
    descriptors = (Backbone(model="./net", side=70, non_local_smoothing=1), Planes())
    picture = Picture(draw_scene(0)[0])
    table = FeatureExtractor(descriptors=descriptors)(picture, [None, None]).table
    weights = rng.normal(size=(3, table.rows.shape[1])).astype(np.float32)
    assert_allclose(table.times(weights), table.rows @ weights.T, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("on_gpu", [False, True])
def test_features_do_not_depend_on_the_other_images_in_a_batch(rng, on_gpu):
    write_network("net")
    backbone = Backbone(model="./net", side=70)
    images = []
    for number in range(36):
        height = 30 if number % 2 else 70
        pixels = rng.integers(256, size=(height, 70, 3), dtype=np.uint8)
        images.append(backbone.patches(Picture(pixels)))
    together = backbone.run(images, on_gpu)
    for i in (0, 5, 35):
        assert_array_equal(backbone.run([images[i]], on_gpu)[0].patches, together[i].patches)


def test_a_model_finds_its_weights_in_a_new_place_and_refuses_others(cli, scenes):
    write_network("net")
    train(cli, scenes)
    cli("predict", "m.model", scenes / "test", "-o", "first")
    shutil.move("net", "moved")
    write_network("net", seed=1)
    predict = ("predict", "m.model", scenes / "test", "--work", "fresh")
    refused = cli(*predict, "-o", "wrong", status=1)
    assert "other weights than the model was trained with" in refused.err
    cli(*predict, "-o", "second", "--set", "description.words.0.model=./moved")
    assert contents("second/masks") == contents("first/masks")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((160, 250), (160, 250)),  # it has `pixels` already
        ((640, 1000), (320, 500)),  # the geometric mean of 40,000 and 640,000 is 160,000
        ((40, 62), (80, 120)),
        ((2, 90_000), (10, 1120)),
    ],
)
def test_without_a_side_the_network_sees_a_size_between_its_own_and_the_images(shape, expected):
    assert Backbone(side=0, pixels=40_000).input_shape(shape, multiple=10) == expected


def test_a_damaged_copy_of_the_built_graph_is_built_again(empty_graph_cache):
    write_network("net")
    found = Backbone(model="./net").checkpoint()
    assert sessions.cached_graph(lambda _: b"first", found) == b"first"
    assert sessions.cached_graph(lambda _: b"second", found) == b"first"
    (path,) = empty_graph_cache.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert sessions.cached_graph(lambda _: b"third", found) == b"third"


def test_only_the_embeddings_are_read_once_the_graph_is_cached(empty_graph_cache, monkeypatch, rng):
    write_network("net", "vit", prefix="vit.")
    backbone = Backbone(model="./net", side=70)
    images = [backbone.patches(Picture(rng.integers(256, size=(70, 70, 3), dtype=np.uint8)))]
    arguments = (backbone.checkpoint(), backbone.depths, True, False)
    built = transformer.Transformer(*arguments)
    names = []
    read_weights = checkpoint.Checkpoint.weights

    def spy(*arguments, **keywords):
        weights = read_weights(*arguments, **keywords)
        names.extend(weights)
        return weights

    monkeypatch.setattr(checkpoint.Checkpoint, "weights", spy)
    cached = transformer.Transformer(*arguments)
    assert {name.split(".")[0] for name in names} == {"embeddings"}
    assert_array_equal(cached(images)[0].patches, built(images)[0].patches)


def test_a_network_that_cannot_be_run_is_refused_by_name(cli, scenes):
    write_network("net", model_type="resnet")
    assert "of the type resnet" in train(cli, scenes, status=1).err
    write_network("net")
    Path("net/model.safetensors").write_text("cut short")
    assert "net cannot be loaded" in train(cli, scenes, status=1).err
    write_network("net")
    Path("net/model.safetensors").rename("net/pytorch_model.bin")
    assert "has no model.safetensors" in train(cli, scenes, status=1).err


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_worker_that_holds_a_gpu_runs_the_network_in_batches_for_the_same_masks(
    scenes, monkeypatch
):
    write_network("net")
    # A GPU works in floats. With no other descriptor, the masks depend on the network's features.
    settings = network_alone(model="./net", precision="float32")
    model = segdask.train(scenes / "train", config="deep", **settings)
    with segdask.Session(workers=1, work="local-work"):
        segdask.predict(model, scenes / "test").write("local")
    images = shutil.copytree(scenes / "test/images", "images")
    Path("images/broken.png").write_text("")

    calls = []
    run_network = transformer.Transformer.__call__

    def spy(network, batch):
        calls.append((get_worker().name, len(batch)))
        return run_network(network, batch)

    monkeypatch.setattr(transformer.Transformer, "__call__", spy)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        name: {"cls": Worker, "options": loopback | {"nthreads": 1, "resources": {name: 1}}}
        for name in ("GPU", "other")
    }
    scheduler = {"cls": Scheduler, "options": loopback}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster):
        summary = segdask.predict(model, images).write("batched")
    assert calls == [("GPU", 6)]
    assert summary.n_done == 6
    assert summary.n_failed == 1
    for name in contents("local/masks"):
        # The last bits of a product depend on the size of the batch.
        assert (read(f"batched/masks/{name}") == read(f"local/masks/{name}")).mean() > 0.99


@needs_shared
def test_deep_outlines_horses_from_a_few_masks(pretrained):
    model = segdask.train(DATA / "horses/train", config="deep", sampling={"training_images": 30})
    assert model.settings.extractor.transformer.sha256 == pretrained.sha256
    segdask.predict(model, DATA / "horses/test", config="deep").write("out")
    assert segdask.evaluate("out", DATA / "horses/test").mean_iou > 90
