"""Small networks for tests: ONNX files written by hand, and copies of the hub's folders."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from segdask.features.network.checkpoint import find_checkpoint
from segdask.pipelines.config import make_config

FREE_SHAPE = (1, 3, "height", "width")
KERNEL = np.random.default_rng(0).normal(size=(8, 3, 1, 1)).astype(np.float32)


def save_graph(path, nodes, outputs, shape=FREE_SHAPE, kind=TensorProto.FLOAT, **options):
    """Write a graph whose nodes may read `image` and `kernel`. Return its path as text."""
    image = helper.make_tensor_value_info("image", kind, shape)
    declared = [helper.make_tensor_value_info(name, kind, None) for name in outputs]
    constants = [numpy_helper.from_array(KERNEL, "kernel")]
    graph = helper.make_graph(nodes, "test", [image], declared, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, **options)
    find_checkpoint.cache_clear()
    return str(path)


def write_onnx(path, shape=FREE_SHAPE, **options):
    """Write a network that multiplies colours by `KERNEL`, and averages that over blocks.

    It gives a map at the stride 8, then a vector, then a map at the stride 4.
    """
    channels_last = shape[3] == 3
    inwards, outwards = ([0, 3, 1, 2], [0, 2, 3, 1]) if channels_last else ([0, 1, 2, 3],) * 2
    nodes = [
        helper.make_node("Transpose", ["image"], ["planes"], perm=inwards),
        helper.make_node("Conv", ["planes", "kernel"], ["mixed"]),
        helper.make_node("ReduceMean", ["mixed"], ["vector"], axes=[2, 3], keepdims=0),
    ]
    for stride in (4, 8):
        window = {"kernel_shape": [stride] * 2, "strides": [stride] * 2}
        nodes.append(helper.make_node("AveragePool", ["mixed"], [f"means{stride}"], **window))
        nodes.append(
            helper.make_node("Transpose", [f"means{stride}"], [f"map{stride}"], perm=outwards)
        )
    return save_graph(path, nodes, ["map8", "vector", "map4"], shape, **options)


def copy_default_networks(folder):
    """Copy the default networks out of the hub's cache. Return the settings that name them."""
    extractor = make_config().extractor
    settings = {}
    for backbone in extractor.backbones:
        number = extractor.descriptors.index(backbone)
        copy = Path(folder, str(number)).absolute()
        shutil.copytree(backbone.checkpoint().file.parent, copy)
        settings[f"description.words.{number}.model"] = str(copy)
    return settings
