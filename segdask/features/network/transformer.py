"""A vision transformer (Dosovitskiy, 2021; Oquab, 2023), as an ONNX graph that is built from its weights.

Building it here needs neither PyTorch nor any code that comes with the weights. On a processor the large products are
in 8-bit integers, and every image is run alone, so its features cannot depend on any other.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from segdask.core.digests import digest, digest_of
from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.core.types import Bytes, Floats
from segdask.features.network.checkpoint import Checkpoint

GPU_BATCH = 16  # always this many, padded if need be: a GPU's order of sums depends on the shapes
_LARGEST_CODE = 63  # with one bit spare, AVX2's 16-bit sums never saturate, and every processor gives the same integers
_MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's fused operators


class Tokens(NamedTuple):
    """Each has a length of about 1."""

    patches: Floats  # (rows, columns, d), the chosen layers side by side
    summary: Floats  # (2d,) of the last of them: the class token, then the patches' mean


def cut_patches(pixels: Bytes, side: int, patch: int) -> Bytes:
    """Return an RGB image, resized to a long side of about `side`, as (rows, columns, patch · patch · 3)."""
    rows, columns = (
        max(1, round(n * side / max(pixels.shape[:2]) / patch)) for n in pixels.shape[:2]
    )
    resized = np.asarray(
        Image.fromarray(pixels).resize((columns * patch, rows * patch), Image.Resampling.BICUBIC)
    )
    return (
        resized.reshape(rows, patch, columns, -1).transpose(0, 2, 1, 3).reshape(rows, columns, -1)
    )


class Transformer:
    def __init__(
        self, checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool, on_gpu: bool
    ) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report to its maker
        runtime = require("onnxruntime", "deep")
        options, providers = (
            runtime.SessionOptions(),
            ["CUDAExecutionProvider"] * on_gpu + ["CPUExecutionProvider"],
        )
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_pattern = False  # a pattern is kept for every shape
        if on_gpu:
            runtime.preload_dlls()
        try:
            graph = _Graph(checkpoint.config, checkpoint.weights(), quantised)
            key = digest_of(
                digest(Path(__file__).read_bytes()),
                checkpoint.sha256,
                checkpoint.config,
                depths,
                quantised,
            )
            self.session = runtime.InferenceSession(
                _cached(key, partial(graph.build, depths)), options, providers
            )
        except Exception as error:  # safetensors and the runtime raise types of their own
            raise SegdaskError(
                f"The backbone {checkpoint.name} cannot be loaded: {error!r}"
            ) from None
        self.batch, self.positions = GPU_BATCH if on_gpu else 1, lru_cache(32)(graph.positions)

    def __call__(self, images: list[Bytes]) -> list[Tokens]:
        by_shape = defaultdict(list)
        results: dict[int, Tokens] = {}
        for i, image in enumerate(images):
            by_shape[image.shape].append(i)
        for (rows, columns, depth), numbers in by_shape.items():
            positions = self.positions(rows, columns)
            for start in range(0, len(numbers), self.batch):
                some = numbers[start : start + self.batch]
                patches = np.zeros(
                    (self.batch, len(positions), depth), np.uint8
                )  # the first tokens have no pixels
                patches[: len(some), -rows * columns :] = [
                    images[i].reshape(-1, depth) for i in some
                ]
                layers = self.session.run(None, {"patches": patches, "positions": positions})
                results |= {
                    i: _tokens([layer[j] for layer in layers], rows, columns)
                    for j, i in enumerate(some)
                }
        return [results[i] for i in range(len(images))]


def _cached(key: str, build: Callable[[], bytes]) -> bytes:
    """Building a graph takes a second, most of it to import onnx. A file that is not whole fails its digest."""
    path = user_cache_path("segdask") / "networks" / key
    with suppress(OSError):
        mark, _, graph = path.read_bytes().partition(b"\n")
        if mark == digest(graph).encode():
            return graph
    graph = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"%s\n%s" % (digest(graph).encode(), graph))
    return graph


def _tokens(layers: list[Floats], rows: int, columns: int) -> Tokens:
    patches, last = np.hstack([layer[-rows * columns :] for layer in layers]), layers[-1]
    summary = np.array([last[0], last[-rows * columns :].mean(0)])
    summary /= np.float32(2**0.5) * np.linalg.norm(summary, axis=1, keepdims=True) + np.float32(
        1e-9
    )
    return Tokens(
        patches.reshape(rows, columns, -1) * np.float32(patches.shape[1] ** -0.5), summary.ravel()
    )


class _Graph:
    """Every gain and shift that stands next to a product is folded into that product's weights."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Floats], quantised: bool) -> None:
        self.config, self.weights, self.quantised = config, weights, quantised
        self.width = config["hidden_size"]
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        kernel = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
        mean, deviation = (
            np.array(config[f"image_{name}"], np.float32)[:, None] for name in ("mean", "std")
        )
        self.embedding = (kernel / (255 * deviation)).reshape(-1, self.width)
        black = weights["embeddings.patch_embeddings.projection.bias"] - (
            kernel * mean / deviation
        ).sum((0, 1, 2))
        learned, registers = (
            weights["embeddings.position_embeddings"][0],
            weights.get("embeddings.register_tokens"),
        )
        first = [
            weights["embeddings.cls_token"][0] + learned[0],
            *([] if registers is None else registers),
        ]
        self.positions = _Positions(np.vstack(first), learned[1:] + black)

    def build(self, depths: tuple[float, ...]) -> bytes:
        self.onnx = require("onnx", "deep")
        helper, types, outputs = self.onnx.helper, self.onnx.TensorProto, []
        read = {max(1, round(depth * self.config["num_hidden_layers"])) for depth in depths}
        x = self.node("MatMul", self.node("Cast", "patches", to=types.FLOAT), self.embedding)
        x = self.node("Add", x, "positions")
        for layer in range(max(read)):
            x = self.block(x, f"encoder.layer.{layer}")
            if layer + 1 in read:
                outputs.append(helper.make_tensor_value_info(self.normalise(x), types.FLOAT, None))
        inputs = [
            helper.make_tensor_value_info(
                "patches", types.UINT8, ["images", "tokens", len(self.embedding)]
            ),
            helper.make_tensor_value_info("positions", types.FLOAT, ["tokens", self.width]),
        ]
        graph = helper.make_graph(self.nodes, "backbone", inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()

    def block(self, x: str, at: str) -> str:
        plain = self.config["model_type"] == "vit"
        before, after = ("layernorm_before", "layernorm_after") if plain else ("norm1", "norm2")
        widen, narrow = ("intermediate.dense", "output.dense") if plain else ("mlp.fc1", "mlp.fc2")
        normal = self.normalise(x)
        heads = (
            self.product(normal, at, f"attention.attention.{part}", before)
            for part in ("query", "key", "value")
        )
        mixed = self.node(
            "MultiHeadAttention",
            *heads,
            domain=_MICROSOFT,
            num_heads=self.config["num_attention_heads"],
        )
        x = self.node(
            "Add", x, self.product(mixed, at, "attention.output.dense", scale="layer_scale1")
        )
        hidden = self.node(
            "FastGelu", self.product(self.normalise(x), at, widen, after), domain=_MICROSOFT
        )
        return self.node("Add", x, self.product(hidden, at, narrow, scale="layer_scale2"))

    def normalise(self, x: str) -> str:
        epsilon = float(self.config.get("layer_norm_eps", 1e-6))
        return self.node("LayerNormalization", x, np.ones(self.width, np.float32), epsilon=epsilon)

    def product(self, x: str, at: str, name: str, norm: str = "", scale: str = "") -> str:
        matrix = self.weights.pop(f"{at}.{name}.weight")  # (out, in)
        bias = self.weights.get(f"{at}.{name}.bias", np.zeros(len(matrix), np.float32))
        if norm:
            bias = bias + (matrix * self.weights[f"{at}.{norm}.bias"]).sum(1)
            matrix = matrix * self.weights[f"{at}.{norm}.weight"]
        gains = self.weights.get(f"{at}.{scale}.lambda1", np.float32(1))
        if not self.quantised:
            return self.node("Add", self.node("MatMul", x, matrix.T * gains), bias * gains)
        steps = abs(matrix).max(1) / _LARGEST_CODE + np.float32(1e-12)
        codes = np.rint(matrix / steps[:, None]).astype(np.int8).T
        return self.node(
            "DynamicQuantizeMatMul", x, codes, steps * gains, "", bias * gains, domain=_MICROSOFT
        )

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    self.onnx.numpy_helper.from_array(value, f"constant{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(
            self.onnx.helper.make_node(operator, names, [f"node{len(self.nodes)}"], **attributes)
        )
        return self.nodes[-1].output[0]


class _Positions:
    """What is added to each token: those that have no pixels come first."""

    def __init__(self, first: Floats, learned: Floats) -> None:
        side = round(len(learned) ** 0.5)
        self.first, self.learned = first, learned.reshape(side, side, -1)

    def __call__(self, rows: int, columns: int) -> Floats:
        down, along = (_bicubic(n, len(self.learned)) for n in (rows, columns))
        grid = along @ np.tensordot(down, self.learned, 1)
        return np.vstack([self.first, grid.reshape(rows * columns, -1)]).astype(np.float32)


def _bicubic(size: int, source: int) -> np.ndarray:
    """Return the matrix of Keys's interpolation with a = −0.75, which the networks were trained with."""
    centres = (np.arange(size) + 0.5) * source / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("it,its->is", weights, np.eye(source)[taps.clip(0, source - 1)])
