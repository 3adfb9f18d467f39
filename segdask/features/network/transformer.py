"""Running a vision transformer (Dosovitskiy, 2021; Oquab, 2023) with ONNX Runtime.

On a processor every image is run alone, so its features cannot depend on any other.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from segdask.core.errors import SegdaskError
from segdask.core.imaging.pixels import Shape
from segdask.core.types import Bytes, Floats
from segdask.features.network.checkpoint import Checkpoint
from segdask.features.network.position_embeddings import PositionEmbeddings
from segdask.features.network.sessions import cached_graph, open_session
from segdask.features.network.transformer_graph import build_graph

# A batch always has this many images, padded if need be, because a GPU's order of sums depends on
# the shapes. The number is chosen by hand.
GPU_BATCH = 16


class Tokens(NamedTuple):
    """The network's output for one image. Each vector has a length of about 1."""

    patches: Floats  # (rows, columns, layers · d), the chosen layers side by side
    summary: Floats  # (2d,) of the last of them: the class token, then the patches' mean


def cut_patches(pixels: Bytes, shape: Shape, patch: int) -> Bytes:
    """Resize an RGB image to `shape`, and return it as (rows, columns, patch · patch · 3)."""
    n_rows, n_columns = (side // patch for side in shape)
    resized = np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling.BICUBIC))
    patches = resized.reshape(n_rows, patch, n_columns, -1).transpose(0, 2, 1, 3)
    return patches.reshape(n_rows, n_columns, -1)


class Transformer:
    """A loaded network. Calling it turns the results of `cut_patches` into tokens."""

    def __init__(
        self, checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool, on_gpu: bool
    ) -> None:
        try:
            positions = PositionEmbeddings(checkpoint)
            graph = cached_graph(build_graph, checkpoint, depths, quantised)
            self.session = open_session(graph, on_gpu)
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
