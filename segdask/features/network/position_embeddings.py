"""What a vision transformer adds to each token, for a grid of patches of any size."""

import numpy as np

from segdask.core.types import Doubles, Floats
from segdask.features.network.checkpoint import Checkpoint
from segdask.features.network.transformer_graph import patch_embedding


class PositionEmbeddings:
    """These depend on the image's shape, so they are an input of the graph and no part of it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        weights = checkpoint.weights(under="embeddings.")
        learned = weights["embeddings.position_embeddings"][0]
        leading = [weights["embeddings.cls_token"][0] + learned[0]]
        if "embeddings.register_tokens" in weights:
            leading.append(weights["embeddings.register_tokens"][0])
        self.leading_tokens = np.vstack(leading)
        # Only patches get the bias of their embedding, so it is added here.
        _, bias = patch_embedding(checkpoint.config, weights)
        of_patches = learned[1:] + bias
        side = round(len(of_patches) ** 0.5)
        self.trained_grid = of_patches.reshape(side, side, -1)

    def for_grid(self, n_rows: int, n_columns: int) -> Floats:
        """Return (tokens, d): the class token and any registers, then the patches row by row."""
        side = len(self.trained_grid)
        grid = _bicubic(n_columns, side) @ np.tensordot(
            _bicubic(n_rows, side), self.trained_grid, 1
        )
        of_patches = grid.reshape(n_rows * n_columns, -1)
        return np.vstack([self.leading_tokens, of_patches]).astype(np.float32)


def _bicubic(size: int, source_size: int) -> Doubles:
    """Return the matrix of Keys's interpolation with a = −0.75, as the networks were trained."""
    centres = (np.arange(size) + 0.5) * source_size / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distance = abs(taps - centres[:, None])
    inner = (1.25 * distance - 2.25) * distance * distance + 1
    outer = -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, inner, outer)
    one_hot = np.eye(source_size)[taps.clip(0, source_size - 1)]
    return np.einsum("it,its->is", weights, one_hot)
