"""A vision transformer as an ONNX graph, built from its weights.

This needs neither PyTorch nor any code that comes with the weights. Every gain and shift that
stands next to a matrix product is folded into that product's weights.
"""

from typing import NamedTuple

import numpy as np

from segdask.core.types import Floats
from segdask.features.network.checkpoint import Checkpoint, NetworkConfig
from segdask.features.network.graph_builder import MICROSOFT, GraphBuilder

# Weights are quantised with one bit to spare. AVX2's 16-bit sums then never saturate, and every
# processor gives the same integers.
_LARGEST_CODE = 63


class _BlockNames(NamedTuple):
    """What the hub's checkpoints call the layers of an encoder block."""

    attention_norm: str
    mlp_norm: str
    mlp_in: str
    mlp_out: str


_VIT_NAMES = _BlockNames(
    "layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"
)
_DINOV2_NAMES = _BlockNames("norm1", "norm2", "mlp.fc1", "mlp.fc2")


def build_graph(checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool) -> bytes:
    """Return the serialised graph from `patches` and `positions` to the layers at `depths`.

    Each output is standardised. If `quantised`, the large products are in 8-bit integers.
    """
    return TransformerBuilder(checkpoint, quantised).build(depths)


def patch_embedding(config: NetworkConfig, weights: dict[str, Floats]) -> tuple[Floats, Floats]:
    """Return the matrix and the bias from a patch's raw 8-bit pixels to its token."""
    name = "embeddings.patch_embeddings.projection"
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)  # (y, x, channel, d)
    mean = np.array(config["image_mean"], np.float32)[:, None]
    deviation = np.array(config["image_std"], np.float32)[:, None]
    matrix = (kernel / (255 * deviation)).reshape(-1, config["hidden_size"])
    bias = weights[f"{name}.bias"] - (kernel * mean / deviation).sum((0, 1, 2))
    return matrix, bias


class TransformerBuilder(GraphBuilder):
    def __init__(self, checkpoint: Checkpoint, quantised: bool) -> None:
        super().__init__()
        self.config = checkpoint.config
        self.weights = checkpoint.weights()
        self.quantised = quantised
        self.width = self.config["hidden_size"]
        self.names = _VIT_NAMES if self.config["model_type"] == "vit" else _DINOV2_NAMES

    def build(self, depths: tuple[float, ...]) -> bytes:
        types = self.onnx.TensorProto
        declare = self.onnx.helper.make_tensor_value_info
        embedding, _ = patch_embedding(self.config, self.weights)
        inputs = [
            declare("patches", types.UINT8, ["images", "tokens", len(embedding)]),
            declare("positions", types.FLOAT, ["tokens", self.width]),
        ]
        x = self.node("Cast", "patches", to=types.FLOAT)
        x = self.node("MatMul", x, embedding)
        x = self.node("Add", x, "positions")
        return self.serialise(inputs, self.encoder(x, depths))

    def encoder(self, x: str, depths: tuple[float, ...]) -> list[str]:
        """The blocks, on tokens of the shape (images, tokens, d). It returns the layers to read."""
        n_layers = self.config["num_hidden_layers"]
        read_after = {max(1, round(depth * n_layers)) for depth in depths}
        outputs = []
        for layer in range(max(read_after)):
            block = f"encoder.layer.{layer}"
            x = self.node("Add", x, self.attention(x, block))
            x = self.node("Add", x, self.mlp(x, block))
            if layer + 1 in read_after:
                outputs.append(self.standardise(x))
        return outputs

    def attention(self, x: str, block: str) -> str:
        x = self.standardise(x)
        projections = [
            self.linear(x, block, f"attention.attention.{part}", norm=self.names.attention_norm)
            for part in ("query", "key", "value")
        ]
        n_heads = self.config["num_attention_heads"]
        x = self.node("MultiHeadAttention", *projections, domain=MICROSOFT, num_heads=n_heads)
        return self.linear(x, block, "attention.output.dense", scale="layer_scale1")

    def mlp(self, x: str, block: str) -> str:
        x = self.standardise(x)
        x = self.linear(x, block, self.names.mlp_in, norm=self.names.mlp_norm)
        x = self.node("FastGelu", x, domain=MICROSOFT)
        return self.linear(x, block, self.names.mlp_out, scale="layer_scale2")

    def standardise(self, x: str) -> str:
        """A layer normalisation without its gain and shift, which `linear` takes over."""
        epsilon = float(self.config.get("layer_norm_eps", 1e-6))
        return self.node("LayerNormalization", x, np.ones(self.width, np.float32), epsilon=epsilon)

    def linear(self, x: str, block: str, name: str, norm: str = "", scale: str = "") -> str:
        """The layer `name`, with the `norm` before it and any layer `scale` after it folded in."""
        # The matrix, (out, in), is popped so that its memory is freed as the graph grows.
        matrix = self.weights.pop(f"{block}.{name}.weight")
        bias = self.weights.get(f"{block}.{name}.bias", np.zeros(len(matrix), np.float32))
        if norm:
            bias = bias + (matrix * self.weights[f"{block}.{norm}.bias"]).sum(1)
            matrix = matrix * self.weights[f"{block}.{norm}.weight"]
        gains = self.weights.get(f"{block}.{scale}.lambda1", np.float32(1))
        bias = bias * gains
        if not self.quantised:
            return self.node("Add", self.node("MatMul", x, matrix.T * gains), bias)
        steps = abs(matrix).max(1) / _LARGEST_CODE + np.float32(1e-12)
        codes = np.rint(matrix / steps[:, None]).astype(np.int8).T
        no_zero_point = ""
        operands = (x, codes, steps * gains, no_zero_point, bias)
        return self.node("DynamicQuantizeMatMul", *operands, domain=MICROSOFT)
