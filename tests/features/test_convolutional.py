"""The convolutional backbones: those built from timm's weights, and a user's ONNX file."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

import segdask
from segdask.core.errors import SegdaskError
from segdask.core.imaging.picture import Picture
from segdask.features import Backbone
from segdask.features.network import checkpoint
from segdask.features.network.backbone import SMALL_NETWORKS
from tests.naive import network
from tests.networks import KERNEL, save_graph, write_onnx
from tests.tools import contents

TIMM_MAPS = Path(__file__).with_name("timm_maps.npz")  # written by record_timm.py


def maps_of(image, model, **settings):
    backbone = Backbone(model=model, side=max(image.shape), **settings).pinned()
    return backbone.features(Picture(image)).maps


def train(cli, patchwork, path, status=0):
    """Train with a network as the only descriptor."""
    words = f"description.words=[{{name='backbone', model='{path}', side=96}}]"
    return cli("train", patchwork / "train", "-o", "m.model", "--set", words, status=status)


@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (8,)])
@pytest.mark.parametrize("name", [*SMALL_NETWORKS, "timm/efficientnet_b0.ra_in1k"])
def test_a_built_graph_gives_the_maps_that_timm_does(name, strides):
    with np.load(TIMM_MAPS) as recorded:
        maps = maps_of(recorded["image"], name, strides=strides)
        for stride, found in zip(strides, maps, strict=True):
            expected = recorded[f"{name.removeprefix('timm/')}-{stride}"]
            assert found.shape[:2] == (64 // stride, 128 // stride)
            # The vectors have the length 1, and our kernels are rounded to half precision.
            assert np.linalg.norm(found[::3, ::3] - expected, axis=2).max() < 0.03


@pytest.mark.parametrize(
    "shape", [(1, 3, "y", "x"), ("n", "y", "x", 3), (1, 3, 64, 96), (None, 64, 96, 3)], ids=str
)
def test_an_onnx_files_maps_are_read_finest_first_in_either_order_of_axes(rng, shape):
    image = rng.integers(256, size=(64, 96, 3), dtype=np.uint8)
    maps = maps_of(image, write_onnx("net.onnx", shape))
    for stride, found in zip((4, 8), maps, strict=True):
        assert_allclose(found, network.block_means(image, KERNEL, stride), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 3, 40, 24), (1, 40, 24, 3)], ids=str)
def test_an_image_is_stretched_to_the_size_that_an_onnx_file_fixes(shape):
    image = np.zeros((64, 96, 3), np.uint8)
    image[:32] = (200, 40, 90)
    fine, _ = maps_of(image, write_onnx("net.onnx", shape))
    assert fine.shape == (10, 6, 8)
    expected = network.block_means(image, KERNEL, 32)[:, 0]
    assert_allclose(fine[[0, -1], 0], expected, atol=1e-4)


@pytest.mark.usefixtures("no_hub")
def test_a_model_learns_from_an_onnx_file_and_carries_it(cli, patchwork):
    train(cli, patchwork, write_onnx("net.onnx"))
    Path("net.onnx").unlink()
    checkpoint.find_checkpoint.cache_clear()
    cli("predict", "m.model", patchwork / "test", "-o", "out")
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 90


def write_classifier(path):
    means = helper.make_node("ReduceMean", ["image"], ["scores"], axes=[2, 3], keepdims=0)
    save_graph(path, [means], ["scores"])


def write_identity(path, **declared):
    save_graph(path, [helper.make_node("Identity", ["image"], ["map"])], ["map"], **declared)


def write_cut_short(path):
    whole = Path(write_onnx(path)).read_bytes()
    Path(path).write_bytes(whole[: len(whole) // 2])


UNUSABLE = {
    "no maps": (write_classifier, "gives no map of features"),
    "not an image": (lambda path: write_identity(path, shape=(1, 10)), "must take one RGB image"),
    "bytes": (lambda path: write_identity(path, kind=TensorProto.UINT8), "image as floats"),
    "grey": (lambda path: write_identity(path, shape=(1, 1, "y", "x")), "fails on 96×64 pixels"),
    "damaged": (write_cut_short, "cannot be loaded"),
    "empty": (lambda path: Path(path).touch(), "cannot be loaded"),
    "missing": (lambda path: None, "does not exist"),
}


@pytest.mark.parametrize("fault", UNUSABLE)
def test_an_onnx_file_that_cannot_serve_stops_training_and_is_named(cli, patchwork, fault):
    write, message = UNUSABLE[fault]
    write("net.onnx")
    checkpoint.find_checkpoint.cache_clear()
    error = train(cli, patchwork, "net.onnx", status=1).err
    assert message in error
    assert "net.onnx" in error
    assert not contents(".", "m.model*")


def test_a_file_that_a_graph_names_is_not_read(rng):
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    write_onnx("net.onnx", **external)
    image = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    # The graph is sound, and its data lies both beside it and in the current folder.
    assert Path("weights.bin").read_bytes() == KERNEL.tobytes()
    assert onnxruntime.InferenceSession("net.onnx").get_outputs()
    with pytest.raises(SegdaskError, match=r"net\.onnx cannot be loaded"):
        maps_of(image, "net.onnx")


def test_an_onnx_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_NETWORK_BYTES", 100)
    with pytest.raises(SegdaskError, match="past the limit"):
        Backbone(model=write_onnx("net.onnx")).pinned()
