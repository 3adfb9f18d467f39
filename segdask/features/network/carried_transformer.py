"""A vision transformer as one ONNX graph from an image to a map, which a model file can carry."""

import numpy as np

from segdask.features.network.checkpoint import IMAGENET_DEVIATION, IMAGENET_MEAN, Checkpoint
from segdask.features.network.convolutional import MULTIPLE, SUMMARY
from segdask.features.network.position_embeddings import PositionEmbeddings
from segdask.features.network.transformer_graph import TransformerBuilder, patch_embedding

_TO_THE_END = 2**62  # of an axis, in a slice


def build_carried_graph(
    checkpoint: Checkpoint, depths: tuple[float, ...], quantised: bool
) -> bytes:
    """Return the graph. It gives the layers at `depths` as one map, and then the class token."""
    return _Builder(checkpoint, quantised).build_whole(PositionEmbeddings(checkpoint), depths)


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class _Builder(TransformerBuilder):
    def build_whole(self, positions: PositionEmbeddings, depths: tuple[float, ...]) -> bytes:
        patches = self.embed_patches()  # (1, rows, columns, d)
        shape = self.node("Shape", patches)
        x = self.node("Add", patches, self.resize_grid(positions.trained_grid, shape))
        x = self.node("Reshape", x, _integers(1, -1, self.width))
        leading = positions.leading_tokens.astype(np.float32)
        layers = self.encoder(self.node("Concat", leading[None], x, axis=1), depths)

        x = self.node("Concat", *layers, axis=2)
        x = self.slice(x, len(leading), _TO_THE_END, axis=1)
        map_shape = self.node("Concat", self.slice(shape, 0, 3), _integers(-1), axis=0)
        features = self.node("Transpose", self.node("Reshape", x, map_shape), perm=[0, 3, 1, 2])
        class_token = self.slice(layers[-1], 0, 1, axis=1)
        metadata = {MULTIPLE: str(self.config["patch_size"]), SUMMARY: class_token}
        return self.serialise([self.image_input()], [features, class_token], **metadata)

    def embed_patches(self) -> str:
        """The patches' tokens, less their bias, which is among the positions."""
        side = self.config["patch_size"]
        matrix, _ = patch_embedding(self.config, self.weights)
        kernel = matrix.reshape(side, side, 3, -1).transpose(3, 2, 0, 1)
        # That kernel takes raw pixels, so the image's standardisation is undone first.
        deviations, means = 255 * np.array([IMAGENET_DEVIATION, IMAGENET_MEAN], np.float32)
        x = self.node("Mul", "image", deviations[:, None, None])
        x = self.node("Add", x, means[:, None, None])
        x = self.node("Conv", x, np.ascontiguousarray(kernel), strides=[side, side])
        return self.node("Transpose", x, perm=[0, 2, 3, 1])

    def resize_grid(self, grid: np.ndarray, shape: str) -> str:
        """The trained positions, (side, side, d), at the rows and columns of `shape`."""
        side = len(grid)
        # Resizing an identity gives the matrix of the interpolation, which is far quicker to apply.
        identity = self.constant(np.eye(side, dtype=np.float32))
        matrices = []
        for axis in (1, 2):
            size = self.node("Concat", self.slice(shape, axis, axis + 1), _integers(side), axis=0)
            matrices.append(self.node("Resize", identity, "", "", size, mode="cubic"))
        x = self.node("MatMul", matrices[0], self.halved(grid.reshape(side, -1)))
        x = self.node("Reshape", x, _integers(-1, side, self.width))
        return self.node("MatMul", matrices[1], x)

    def slice(self, x: str, start: int, stop: int, axis: int = 0) -> str:
        return self.node("Slice", x, _integers(start), _integers(stop), _integers(axis))
