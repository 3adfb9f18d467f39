"""A MobileNetV3 or an EfficientNet as an ONNX graph, built from timm's weights.

See Howard et al. (2019), and Tan and Le (2019). Both are stages of inverted residual blocks. The
weights tell each block's layers and widths, so only strides and activations are listed here.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from segdask.features.network.checkpoint import Checkpoint
from segdask.features.network.graph_builder import GraphBuilder

Activation = Callable[[str], str]

_BATCH_NORM_EPSILON = 1e-5  # PyTorch's default, which timm keeps for these networks
# ONNX Runtime keeps maps in blocks of up to so many channels. Around a layer whose width is no
# multiple of that, it has to rearrange them, so the layers are padded with zeros.
_CHANNEL_BLOCK = 16


class _Design(NamedTuple):
    strides: tuple[int, ...]  # of each stage's first block
    n_relu_stages: int  # the later stages, and the stem, use a swish
    is_hard: bool  # its sigmoids are piecewise linear


_DESIGNS = {
    "mobilenetv3_large_100": _Design((1, 2, 2, 2, 1, 2, 1), n_relu_stages=3, is_hard=True),
    "mobilenetv3_small_100": _Design((2, 2, 2, 1, 2, 1), n_relu_stages=2, is_hard=True),
    "efficientnet_b0": _Design((1, 2, 2, 2, 1, 2, 1), n_relu_stages=0, is_hard=False),
}


def build_graph(checkpoint: Checkpoint, strides: tuple[int, ...]) -> bytes:
    """Return the serialised graph from a standardised image to its last map at each stride."""
    return _Builder(checkpoint).build(strides)


class _Builder(GraphBuilder):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.design = _DESIGNS[checkpoint.architecture]
        self.weights = checkpoint.weights()
        self.width = 0  # of the latest convolution, before padding

    def build(self, wanted: tuple[int, ...]) -> bytes:
        x = self.swish(self.convolution("image", "conv_stem", "bn1", stride=2))
        total_stride = 2
        last_maps = {}
        for stage, stride in enumerate(self.design.strides):
            total_stride *= stride
            if total_stride > max(wanted):
                break
            x = self.stage(x, stage, stride)
            last_maps[total_stride] = (x, self.width)
        outputs = [self.unpadded(*last_maps[stride]) for stride in sorted(set(wanted))]
        return self.serialise([self.image_input()], outputs)

    def stage(self, x: str, stage: int, stride: int) -> str:
        activation = self.relu if stage < self.design.n_relu_stages else self.swish
        for number in count():
            block = f"blocks.{stage}.{number}"
            if f"{block}.bn1.weight" not in self.weights:
                break
            x = self.block(x, block, 1 if number else stride, activation)
        return x

    def block(self, x: str, block: str, stride: int, activation: Activation) -> str:
        if f"{block}.conv.weight" in self.weights:
            return activation(self.convolution(x, f"{block}.conv", f"{block}.bn1"))
        input_width = self.width
        norms = (f"{block}.bn{number}" for number in count(1))
        y = x
        projection = f"{block}.conv_pw"
        if f"{block}.conv_pwl.weight" in self.weights:
            y = activation(self.convolution(y, f"{block}.conv_pw", next(norms)))
            projection = f"{block}.conv_pwl"
        y = activation(self.convolution(y, f"{block}.conv_dw", next(norms), stride))
        if f"{block}.se.conv_reduce.weight" in self.weights:
            y = self.squeeze_and_excite(y, block)
        y = self.convolution(y, projection, next(norms))
        keeps_shape = stride == 1 and self.width == input_width
        return self.node("Add", x, y) if keeps_shape else y

    def squeeze_and_excite(self, x: str, block: str) -> str:
        activation = self.relu if self.design.is_hard else self.swish
        means = self.node("GlobalAveragePool", x)
        squeezed = activation(self.convolution(means, f"{block}.se.conv_reduce"))
        gates = self.sigmoid(self.convolution(squeezed, f"{block}.se.conv_expand"))
        return self.node("Mul", x, gates)

    def convolution(self, x: str, name: str, norm: str = "", stride: int = 1) -> str:
        """The layer `name`, with the batch normalisation after it folded in."""
        kernel = self.weights[f"{name}.weight"]  # (out, in, y, x)
        bias = self.weights.get(f"{name}.bias", np.zeros(len(kernel), np.float32))
        if norm:
            deviations = np.sqrt(self.weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
            gains = self.weights[f"{norm}.weight"] / deviations
            kernel = kernel * gains[:, None, None, None]
            bias = self.weights[f"{norm}.bias"] - gains * self.weights[f"{norm}.running_mean"]
        self.width, n_inputs, side, _ = kernel.shape
        is_depthwise = n_inputs == 1
        more_outputs = -self.width % _CHANNEL_BLOCK
        more_inputs = 0 if is_depthwise or x == "image" else -n_inputs % _CHANNEL_BLOCK
        kernel = np.pad(kernel, [(0, more_outputs), (0, more_inputs), (0, 0), (0, 0)])
        return self.node(
            "Conv",
            x,
            self.halved(kernel),
            np.pad(bias, (0, more_outputs)),
            strides=[stride] * 2,
            pads=[side // 2] * 4,
            group=len(kernel) if is_depthwise else 1,
        )

    def unpadded(self, x: str, width: int) -> str:
        if width % _CHANNEL_BLOCK == 0:
            return x
        start, stop, axis = np.array([[0], [width], [1]], np.int64)
        return self.node("Slice", x, start, stop, axis)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def swish(self, x: str) -> str:
        return self.node("Mul", x, self.sigmoid(x))

    def sigmoid(self, x: str) -> str:
        if self.design.is_hard:
            return self.node("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        return self.node("Sigmoid", x)
