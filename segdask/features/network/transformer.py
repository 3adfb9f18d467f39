"""Running a vision transformer (Dosovitskiy, 2021; Oquab, 2023) with ONNX Runtime.

On a processor every image is run alone, so its features cannot depend on any other.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from segdask.core.digests import digest, digest_of, seal, unseal
from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.core.types import Bytes, Floats
from segdask.features.network import onnx_graph
from segdask.features.network.checkpoint import Checkpoint
from segdask.features.network.position_embeddings import PositionEmbeddings
from segdask.features.network.telemetry import no_runtime_telemetry

# A batch always has this many images, padded if need be, because a GPU's order of sums depends on
# the shapes. The number is chosen by hand.
GPU_BATCH = 16
_FATAL_ONLY = 4  # ONNX Runtime's least verbose level of logging


class Tokens(NamedTuple):
    """The network's output for one image. Each vector has a length of about 1."""

    patches: Floats  # (rows, columns, layers · d), the chosen layers side by side
    summary: Floats  # (2d,) of the last of them: the class token, then the patches' mean


def cut_patches(pixels: Bytes, side: int, patch: int) -> Bytes:
    """Resize an RGB image to a long side of about `side`, as (rows, columns, patch · patch · 3)."""
    height, width = pixels.shape[:2]
    long_side = max(height, width)
    n_rows = max(1, round(height * side / long_side / patch))
    n_columns = max(1, round(width * side / long_side / patch))
    size = (n_columns * patch, n_rows * patch)
    resized = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
    patches = resized.reshape(n_rows, patch, n_columns, -1).transpose(0, 2, 1, 3)
    return patches.reshape(n_rows, n_columns, -1)


class Transformer:
    """A loaded network. Calling it turns the results of `cut_patches` into tokens."""

    @no_runtime_telemetry()
    def __init__(
        self, checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool, on_gpu: bool
    ) -> None:
        runtime = require("onnxruntime", "deep")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False  # a pattern would be kept for every shape
        providers = ["CPUExecutionProvider"]
        if on_gpu:
            runtime.preload_dlls()
            providers.insert(0, "CUDAExecutionProvider")
        try:
            positions = PositionEmbeddings(checkpoint)
            graph = _graph_of(checkpoint, depths, quantised)
            self.session = runtime.InferenceSession(graph, options, providers)
        except Exception as error:  # safetensors and the runtime raise types of their own
            raise SegdaskError(
                f"The backbone {checkpoint.name} cannot be loaded: {error!r}"
            ) from None
        self.batch_size = GPU_BATCH if on_gpu else 1
        self.positions = lru_cache(32)(positions.for_grid)

    def __call__(self, images: list[Bytes]) -> list[Tokens]:
        by_shape = defaultdict(list)
        for number, image in enumerate(images):
            by_shape[image.shape].append(number)
        results: dict[int, Tokens] = {}
        for numbers in by_shape.values():
            for start in range(0, len(numbers), self.batch_size):
                batch = numbers[start : start + self.batch_size]
                tokens = self._run_batch([images[number] for number in batch])
                results.update(zip(batch, tokens, strict=True))
        return [results[number] for number in range(len(images))]

    def _run_batch(self, images: list[Bytes]) -> list[Tokens]:
        n_rows, n_columns, depth = images[0].shape
        positions = self.positions(n_rows, n_columns)
        # The class token and any registers come first, and have no pixels.
        patches = np.zeros((self.batch_size, len(positions), depth), np.uint8)
        for i, image in enumerate(images):
            patches[i, -n_rows * n_columns :] = image.reshape(-1, depth)
        outputs = self.session.run(None, {"patches": patches, "positions": positions})
        tokens = []
        for i in range(len(images)):
            layers = [output[i] for output in outputs]
            tokens.append(_tokens_of(layers, n_rows, n_columns))
        return tokens


def _graph_of(checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool) -> bytes:
    """Return the serialised graph. Building it takes a second, most of it to import onnx."""
    builder = digest(Path(onnx_graph.__file__).read_bytes())
    key = digest_of(builder, checkpoint.sha256, checkpoint.config, depths, quantised)
    return _cached(key, partial(onnx_graph.build_graph, checkpoint, depths, quantised))


def _cached(key: str, build: Callable[[], bytes]) -> bytes:
    """Return the graph from the user's cache, or build it if it is missing or damaged."""
    path = user_cache_path("segdask") / "networks" / key
    with suppress(OSError):
        cached = unseal(path.read_bytes())
        if cached is not None:
            return cached
    graph = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(seal(graph))
    return graph


def _tokens_of(layers: list[Floats], n_rows: int, n_columns: int) -> Tokens:
    """Scale one image's standardised layers, each (tokens, d), to vectors of about length 1."""
    n_patches = n_rows * n_columns
    patches = np.hstack([layer[-n_patches:] for layer in layers])
    scale = np.float32(patches.shape[1] ** -0.5)
    last = layers[-1]
    summary = np.array([last[0], last[-n_patches:].mean(0)])
    lengths = np.linalg.norm(summary, axis=1, keepdims=True)
    summary /= np.float32(2**0.5) * lengths + np.float32(1e-9)
    return Tokens(patches.reshape(n_rows, n_columns, -1) * scale, summary.ravel())
