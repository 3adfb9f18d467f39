"""A vocabulary of visual words from sampled descriptors: PCA, K-means, and each word's spread."""

import numpy as np
from dask.delayed import Delayed

from segdask.core.numerics.graphs import sum_rows
from segdask.core.numerics.nearest import nearest, project
from segdask.core.numerics.pca import principal_components
from segdask.core.types import Floats, Vocabulary
from segdask.vocabulary.clustering import BLOCK_ROWS, lloyd_graph, start_graph
from segdask.vocabulary.graph_steps import step

# These were all chosen by hand.
# Half of full whitening keeps the first axes from taking all the words.
_WHITENING_POWER = 0.25
# A word of identical descriptors, as a flat background gives, borrows from the common variance.
_BORROWED_VARIANCE = 0.02
_VARIANCE_FLOOR = 1e-4


def vocabulary_graph(
    descriptors: Delayed, n_rows: int, size: int, dimensions: int, seed: int
) -> Delayed:
    """Return the delayed `Vocabulary` of `n_rows` delayed descriptors."""
    pca = step(_fit_pca, "vocabulary-axes")(descriptors, dimensions)
    project_block = step(_project_block, "vocabulary-project")
    blocks = [project_block(descriptors, pca, start) for start in range(0, n_rows, BLOCK_ROWS)]
    centres = lloyd_graph(blocks, start_graph(blocks, n_rows, size, seed))
    return step(_with_spreads, "vocabulary")(pca, centres, blocks)


def _fit_pca(descriptors: Floats, dimensions: int) -> tuple[Floats, Floats]:
    """Return the mean and the projection."""
    components = principal_components(descriptors, dimensions)
    return components.mean, components.whitening(_WHITENING_POWER)


def _project_block(descriptors: Floats, pca: tuple[Floats, Floats], start: int) -> Floats:
    return project(descriptors[start : start + BLOCK_ROWS], *pca)


def _with_spreads(pca: tuple[Floats, Floats], centres: Floats, blocks: list[Floats]) -> Vocabulary:
    points = np.concatenate(blocks)
    words = nearest(points, centres)
    squares = np.square(points - centres[words])
    sums = sum_rows(squares, np.arange(len(points), dtype=np.int32), words, len(centres))
    counts = np.maximum(np.bincount(words, minlength=len(centres)), 1)
    variances = sums / counts[:, None] + _BORROWED_VARIANCE * squares.mean() + _VARIANCE_FLOOR
    return Vocabulary(*pca, centres, np.sqrt(variances).astype(np.float32))
