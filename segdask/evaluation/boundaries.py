"""Precision and recall of boundaries, matched pixel to pixel (Martin, Fowlkes and Malik, 2004)."""

import numpy as np

from segdask.core.errors import takes_arrays
from segdask.core.types import Counts
from segdask.evaluation.contingency import Truths

TOLERANCE = 0.0075  # of the image's diagonal


def boundary_counts(labels: np.ndarray, truths: Truths, tolerance: float = TOLERANCE) -> Counts:
    """Return our boundary pixels that some truth matches, all of ours, the truths' that we match, and all of theirs."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow
    from scipy.spatial import KDTree

    ours, reach = KDTree(_boundary_pixels(labels)), tolerance * np.hypot(*np.shape(labels))
    matched, n_found, n_true = np.zeros(ours.n, bool), 0, 0
    for truth in np.reshape(truths, (-1, *np.shape(labels))):
        theirs = KDTree(_boundary_pixels(truth))
        close = ours.sparse_distance_matrix(theirs, reach, output_type="ndarray")
        # The largest one-to-one matching, as a flow: SciPy's Hopcroft–Karp can take minutes on these long chains.
        source, sink = ours.n + theirs.n, ours.n + theirs.n + 1
        tails = np.r_[np.full(ours.n, source), close["i"], np.arange(ours.n, source)].astype(
            np.int32
        )
        heads = np.r_[np.arange(ours.n), ours.n + close["j"], np.full(theirs.n, sink)].astype(
            np.int32
        )
        result = maximum_flow(
            csr_array((np.ones_like(tails), (tails, heads)), (sink + 1, sink + 1)), source, sink
        )
        matched |= result.flow[[source]].toarray()[0, : ours.n] > 0
        n_found, n_true = n_found + result.flow_value, n_true + theirs.n
    return np.array([matched.sum(), ours.n, n_found, n_true])


def f_measure(counts: Counts) -> float:
    """Return the harmonic mean of precision and recall, from `boundary_counts` or their sum over images."""
    precision, recall = (
        found / total if total else 1.0 for found, total in (counts[:2], counts[2:])
    )
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


@takes_arrays
def boundary_f(labels: np.ndarray, truths: Truths, tolerance: float = TOLERANCE) -> float:
    return f_measure(boundary_counts(labels, truths, tolerance))


def _boundary_pixels(labels: np.ndarray) -> Counts:
    """Return the pixels whose neighbour to the right or below is in another region."""
    padded = np.pad(labels, (0, 1), "edge")
    return np.argwhere((labels != padded[1:, :-1]) | (labels != padded[:-1, 1:]))
