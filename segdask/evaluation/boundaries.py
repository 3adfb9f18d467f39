"""Precision and recall of boundaries, matched pixel to pixel (Martin, Fowlkes and Malik, 2004)."""

import numpy as np
from numpy.typing import NDArray

from segdask.core.errors import takes_arrays
from segdask.core.types import Counts
from segdask.evaluation.contingency import Truths

TOLERANCE = 0.0075  # of the image's diagonal, as in the Berkeley benchmark


@takes_arrays
def boundary_f(labels: np.ndarray, truths: Truths, tolerance: float = TOLERANCE) -> float:
    """Return the F-measure of the boundaries between regions.

    Boundary pixels are matched one to one with those of each truth. Precision counts ours that are
    matched in any truth, and recall counts those of all truths that are matched.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.
    tolerance : float, optional
        How far apart two matched pixels may be, as a share of the image's diagonal.

    Returns
    -------
    float
        The harmonic mean of precision and recall, from 0 to 1; 1 is best.

    Examples
    --------
    A boundary that is one pixel off counts only if the tolerance reaches that far.

    >>> import numpy as np
    >>> from segdask.evaluation import boundary_f
    >>> labels = np.array([[0, 0, 1, 1]] * 3)
    >>> truth = np.array([[0, 0, 0, 1]] * 3)
    >>> boundary_f(labels, [truth])
    0.0
    >>> boundary_f(labels, [truth], tolerance=0.25)
    1.0
    """
    return f_measure(boundary_counts(labels, truths, tolerance))


def boundary_counts(labels: np.ndarray, truths: Truths, tolerance: float = TOLERANCE) -> Counts:
    """Return four counts of boundary pixels, which can be added up over images.

    They are ours that some truth matches, all of ours, the truths' that we match, and all theirs.
    """
    from scipy.spatial import KDTree

    ours = KDTree(_boundary_pixels(labels))
    max_distance = tolerance * np.hypot(*np.shape(labels))
    matched_in_any = np.zeros(ours.n, bool)
    n_true_matched = 0
    n_true = 0
    for truth in np.reshape(truths, (-1, *np.shape(labels))):
        theirs = KDTree(_boundary_pixels(truth))
        close = ours.sparse_distance_matrix(theirs, max_distance, output_type="ndarray")
        matched = _maximum_matching(close["i"], close["j"], ours.n, theirs.n)
        matched_in_any |= matched
        n_true_matched += matched.sum()
        n_true += theirs.n
    return np.array([matched_in_any.sum(), ours.n, n_true_matched, n_true])


def f_measure(counts: Counts) -> float:
    """Return the harmonic mean of precision and recall, given `boundary_counts`."""
    n_ours_matched, n_ours, n_true_matched, n_true = counts
    precision = n_ours_matched / n_ours if n_ours else 1.0
    recall = n_true_matched / n_true if n_true else 1.0
    if precision + recall == 0:
        return 0.0
    return float(2 * precision * recall / (precision + recall))


def _maximum_matching(left: Counts, right: Counts, n_left: int, n_right: int) -> NDArray[np.bool_]:
    """Return which left nodes are in a maximum matching of a bipartite graph, given its edges."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    # It is found as a flow, since SciPy's Hopcroft–Karp can take minutes on long chains of pixels.
    left_nodes = np.arange(n_left)
    right_nodes = n_left + np.arange(n_right)
    source = n_left + n_right
    sink = source + 1
    tails = np.concatenate([np.full(n_left, source), left, right_nodes]).astype(np.int32)
    heads = np.concatenate([left_nodes, n_left + right, np.full(n_right, sink)]).astype(np.int32)
    capacities = csr_array((np.ones_like(tails), (tails, heads)), (sink + 1, sink + 1))
    flow = maximum_flow(capacities, source, sink).flow
    return flow[[source]].toarray()[0, :n_left] > 0


def _boundary_pixels(labels: np.ndarray) -> Counts:
    """Return the pixels whose neighbour to the right or below is in another region."""
    padded = np.pad(labels, (0, 1), "edge")
    return np.argwhere((labels != padded[1:, :-1]) | (labels != padded[:-1, 1:]))
