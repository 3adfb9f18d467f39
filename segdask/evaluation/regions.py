"""Measures of a partition against several people's (thesis, section 3.2)."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from segdask.core.errors import takes_arrays
from segdask.core.types import Doubles
from segdask.evaluation.contingency import Contingency, Truths, contingencies

# The pairs of places that are sampled. The expected index is then good to about 1 / (2 √n), 0.001.
_N_PAIRS = 2**17


@takes_arrays
def probabilistic_rand(labels: np.ndarray, truths: Truths) -> float:
    """Return the probabilistic Rand index (thesis, equations 3.2 and 3.3).

    It is the share of pairs of pixels that are together in both segmentations, or apart in both.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1; 1 is best.

    Examples
    --------
    >>> from segdask.evaluation import probabilistic_rand
    >>> probabilistic_rand([[0, 0, 1, 1]], truths=[[[5, 5, 7, 7]]])
    1.0
    >>> probabilistic_rand([[0, 0, 1, 1]], truths=[[[0, 0, 0, 1]]])
    0.5
    """
    return _mean(_rand, contingencies(labels, truths))


@takes_arrays
def normalized_probabilistic_rand(labels: np.ndarray, truths: Truths, prior: Doubles) -> float:
    """Return the normalized probabilistic Rand index, NPR (thesis, equation 3.4).

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.
    prior : array
        The `pair_prior` of the data set.

    Returns
    -------
    float
        It is 1 at best, and 0 for what a truth drawn from the data set would score on average.

    Examples
    --------
    >>> import numpy as np
    >>> from segdask.evaluation import normalized_probabilistic_rand, pair_prior
    >>> left_right = np.array([[0, 0, 1, 1]] * 4)
    >>> top_bottom = left_right.T
    >>> prior = pair_prior([[left_right], [top_bottom]])
    >>> normalized_probabilistic_rand(left_right, [left_right], prior)
    1.0
    >>> normalized_probabilistic_rand(top_bottom, [left_right], prior) < 0
    True
    """
    return _normalized(probabilistic_rand(labels, truths), truths, prior)


@takes_arrays
def pair_prior(data_set: Iterable[Truths]) -> Doubles:
    """Return how often people put two places in one region (thesis, equation 3.6).

    The pairs of places are a fixed sample. They are fractions of an image's height and width, so
    images of any shape take part.

    Parameters
    ----------
    data_set : iterable
        For each image, its true segmentations: an array of shape (H, W), or a sequence of them.

    Returns
    -------
    prior : array of shape (131072,)
        A probability for each pair, as `normalized_probabilistic_rand` takes it.

    Examples
    --------
    Half of all pairs lie in the same half of an image.

    >>> from segdask.evaluation import pair_prior
    >>> halves = [[0, 0, 1, 1]]
    >>> prior = pair_prior([[halves]])
    >>> round(float(prior.mean()), 1)
    0.5
    """
    total = np.zeros(_N_PAIRS)
    n_images = 0
    for truths in data_set:
        total += joined_shares(truths)
        n_images += 1
    return total / n_images


@takes_arrays
def variation_of_information(labels: np.ndarray, truths: Truths) -> float:
    """Return the variation of information (Meilă, 2005).

    It is the entropy of each segmentation given the other, added up.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the truths, in bits; 0 is best.

    Examples
    --------
    >>> from segdask.evaluation import variation_of_information
    >>> variation_of_information([[0, 1, 2, 3]], truths=[[[0, 0, 1, 1]]])
    1.0
    """
    return _mean(_variation, contingencies(labels, truths))


@takes_arrays
def covering(labels: np.ndarray, truths: Truths) -> float:
    """Return the segmentation covering of the truths.

    It is each true region's best `overlap` with a region of `labels`, weighted by its area.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1; 1 is best.

    Examples
    --------
    >>> from segdask.evaluation import covering
    >>> covering([[0, 0, 1, 2]], truths=[[[0, 0, 1, 1]]])
    0.75
    """
    return _mean(_covering, contingencies(labels, truths))


@takes_arrays
def local_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return the local consistency error, LCE. The index LCI is 1 − LCE.

    At each pixel, either segmentation may refine the other at no cost.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1; 0 is best.

    Examples
    --------
    >>> from segdask.evaluation import local_consistency_error
    >>> local_consistency_error([[0, 0, 1, 2]], truths=[[[0, 1, 2, 2]]])
    0.0
    >>> local_consistency_error([[0, 0, 1, 1]], truths=[[[0, 1, 1, 2]]])
    0.25
    """
    return _mean(_local_error, contingencies(labels, truths))


@takes_arrays
def global_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return the global consistency error, GCE.

    One segmentation may refine the other at no cost, but it must be the same one at every pixel.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1; 0 is best.

    Examples
    --------
    >>> from segdask.evaluation import global_consistency_error
    >>> global_consistency_error([[0, 1, 2, 3]], truths=[[[0, 1, 2, 2]]])
    0.0
    >>> global_consistency_error([[0, 0, 1, 2]], truths=[[[0, 1, 2, 2]]])
    0.25
    """
    return _mean(_global_error, contingencies(labels, truths))


@takes_arrays
def bidirectional_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return the bidirectional consistency error, BCE*. The index BCI* is 1 − BCE*.

    Refinement costs in both directions, but each pixel is held to the truth that suits it best.

    Parameters
    ----------
    labels : array of shape (H, W)
        Each pixel's region.
    truths : array of shape (H, W), or a sequence of them
        One or more true segmentations of the same image.

    Returns
    -------
    float
        The mean over the pixels, from 0 to 1; 0 is best.

    Examples
    --------
    >>> from segdask.evaluation import bidirectional_consistency_error
    >>> bidirectional_consistency_error([[0, 0, 1, 2]], truths=[[[0, 0, 1, 1]]])
    0.25
    >>> bidirectional_consistency_error([[0, 0, 1, 2]], truths=[[[0, 0, 1, 1]], [[0, 1, 2, 3]]])
    0.0
    """
    return _bidirectional_error(contingencies(labels, truths))


def region_measures(labels: np.ndarray, truths: Truths, prior: Doubles) -> dict[str, float]:
    """Return all of these measures by their JSON keys, from one set of contingency tables."""
    tables = contingencies(labels, truths)
    rand = _mean(_rand, tables)
    lce = _mean(_local_error, tables)
    bce = _bidirectional_error(tables)
    return {
        "probabilistic_rand": rand,
        "normalized_probabilistic_rand": _normalized(rand, truths, prior),
        "variation_of_information": _mean(_variation, tables),
        "covering": _mean(_covering, tables),
        "lce": lce,
        "gce": _mean(_global_error, tables),
        "lci": 1 - lce,
        "bce": bce,
        "bci": 1 - bce,
    }


def joined_shares(truths: Truths) -> Doubles:
    """Return, for each sampled pair of places, the share of truths that put it in one region."""
    height, width = np.shape(truths)[-2:]
    maps = np.reshape(truths, (-1, height, width))
    y_fractions, x_fractions = _sampled_pairs()
    ys = (y_fractions * height).astype(np.intp)
    xs = (x_fractions * width).astype(np.intp)
    return np.mean(maps[:, ys[0], xs[0]] == maps[:, ys[1], xs[1]], axis=0)


@cache
def _sampled_pairs() -> Doubles:
    """Return fractions of the frame, as (y or x, first or second place, pairs)."""
    return np.random.default_rng(0).random((2, 2, _N_PAIRS))


def _normalized(index: float, truths: Truths, prior: Doubles) -> float:
    joined = joined_shares(truths)
    expected = float(np.mean(prior * joined + (1 - prior) * (1 - joined)))
    if expected < 1:
        return (index - expected) / (1 - expected)
    return 1.0 if index == 1 else 0.0


def _mean(measure: Callable[[Contingency], float], tables: list[Contingency]) -> float:
    return float(np.mean([measure(table) for table in tables]))


def _mean_over_pixels(values: np.ndarray, table: Contingency) -> float:
    """Average a value of each cell of the table over the pixels."""
    return float(np.average(values, weights=table.counts))


def _rand(table: Contingency) -> float:
    # The segmentations disagree on a pixel's pair with each pixel in just one of its two regions.
    disagreements = table.our_sizes + table.true_sizes - 2.0 * table.counts
    n_other_pixels = max(1, len(table.cells) - 1)
    return 1 - _mean_over_pixels(disagreements, table) / n_other_pixels


def _variation(table: Contingency) -> float:
    bits = np.log2(table.our_sizes / table.counts) + np.log2(table.true_sizes / table.counts)
    return _mean_over_pixels(bits, table)


def _covering(table: Contingency) -> float:
    ious = table.counts / (table.our_sizes + table.true_sizes - table.counts)
    best = np.zeros(table.true_regions.max() + 1)
    np.maximum.at(best, table.true_regions, ious)
    return _mean_over_pixels(best[table.true_regions], table)


def _local_error(table: Contingency) -> float:
    errors = 1 - table.counts / np.minimum(table.our_sizes, table.true_sizes)
    return _mean_over_pixels(errors, table)


def _global_error(table: Contingency) -> float:
    if_ours_is_finer = _mean_over_pixels(1 - table.counts / table.our_sizes, table)
    if_truth_is_finer = _mean_over_pixels(1 - table.counts / table.true_sizes, table)
    return min(if_ours_is_finer, if_truth_is_finer)


def _bidirectional_error(tables: list[Contingency]) -> float:
    pixel_errors = []
    for table in tables:
        errors = 1 - table.counts / np.maximum(table.our_sizes, table.true_sizes)
        pixel_errors.append(errors.take(table.cells))
    return float(np.min(pixel_errors, axis=0).mean())
