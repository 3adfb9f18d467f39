"""A vocabulary from sampled descriptors: principal components, K-means, and each word's spread."""

import numpy as np
from dask.delayed import Delayed

from segdask.core.components import principal_components
from segdask.core.graphs import sum_rows
from segdask.core.nearest import nearest, project
from segdask.core.types import Floats, Vocabulary
from segdask.vocabulary.clustering import BLOCK_ROWS, lloyd_graph, start_graph
from segdask.vocabulary.graph_steps import step


def vocabulary_graph(
    descriptors: Delayed, n_rows: int, size: int, dimensions: int, seed: int
) -> Delayed:
    """Return the delayed `Vocabulary` of `n_rows` delayed descriptors."""
    axes = step(_principal_axes, "vocabulary-axes")(descriptors, dimensions)
    blocks = [
        step(_block, "vocabulary-project")(descriptors, axes, start)
        for start in range(0, n_rows, BLOCK_ROWS)
    ]
    return step(_finish, "vocabulary")(
        axes, lloyd_graph(blocks, start_graph(blocks, n_rows, size, seed)), blocks
    )


def _principal_axes(descriptors: Floats, dimensions: int) -> tuple[Floats, Floats]:
    found = principal_components(descriptors, dimensions)
    return found.mean, found.whitening(
        0.25
    )  # halfway, which keeps the first axes from taking all the words


def _block(descriptors: Floats, axes: tuple[Floats, Floats], start: int) -> Floats:
    return project(descriptors[start : start + BLOCK_ROWS], *axes)


def _finish(axes: tuple[Floats, Floats], centres: Floats, blocks: list[Floats]) -> Vocabulary:
    points = np.concatenate(blocks)
    words = nearest(points, centres)
    squares = np.square(points - centres[words])
    sums = sum_rows(squares, np.arange(len(points), dtype=np.int32), words, len(centres))
    # A word of identical descriptors, as a flat background gives, borrows from the common spread.
    variances = (
        sums / np.maximum(np.bincount(words, minlength=len(centres)), 1)[:, None]
        + 0.02 * squares.mean()
        + 1e-4
    )
    return Vocabulary(*axes, centres, np.sqrt(variances).astype(np.float32))
