"""Measures of a partition against several people's (thesis, section 3.2). Each is a mean over the truths."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from segdask.core.errors import takes_arrays
from segdask.core.types import Doubles
from segdask.evaluation.contingency import Contingency, Truths, contingencies

_N_PAIRS = 2**17  # the expected index is then good to about 0.001


@takes_arrays
def probabilistic_rand(labels: np.ndarray, truths: Truths) -> float:
    """Return the share of pairs of pixels that are joined, or parted, in both (equations 3.2 and 3.3)."""
    return _mean(_rand, contingencies(labels, truths))


@takes_arrays
def normalized_probabilistic_rand(labels: np.ndarray, truths: Truths, prior: Doubles) -> float:
    """Return NPR (equation 3.4): 1 at best, and 0 for another image's truth. `prior` is from `pair_prior`."""
    return _normalized(probabilistic_rand(labels, truths), truths, prior)


@takes_arrays
def pair_prior(data_set: Iterable[Truths]) -> Doubles:
    """Return how often people join each of some fixed pairs of places, given each image's truths (equation 3.6)."""
    total, count = np.zeros(_N_PAIRS), 0
    for truths in data_set:
        total, count = total + joined_shares(truths), count + 1
    return total / count


def joined_shares(truths: Truths) -> Doubles:
    """The places are fractions of the frame, so images of any shape take part."""
    maps = np.reshape(truths, (-1, *np.shape(truths)[-2:]))
    ys, xs = (
        (fractions * size).astype(np.intp)
        for fractions, size in zip(_places(), maps.shape[1:], strict=True)
    )
    return np.mean(maps[:, ys[0], xs[0]] == maps[:, ys[1], xs[1]], axis=0)


@takes_arrays
def variation_of_information(labels: np.ndarray, truths: Truths) -> float:
    """Return the bits that each partition leaves unsaid about the other, added (Meilă, 2005)."""
    return _mean(_variation, contingencies(labels, truths))


@takes_arrays
def covering(labels: np.ndarray, truths: Truths) -> float:
    """Return each true region's best overlap with one of ours (equation 3.7), weighted by its area."""
    return _mean(_covering, contingencies(labels, truths))


@takes_arrays
def local_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return LCE, which forgives refinement in either direction at each pixel. LCI is one less this."""
    return _mean(_local_error, contingencies(labels, truths))


@takes_arrays
def global_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return GCE, which forgives refinement in one direction for the whole image."""
    return _mean(_global_error, contingencies(labels, truths))


@takes_arrays
def bidirectional_consistency_error(labels: np.ndarray, truths: Truths) -> float:
    """Return BCE*, which forgives none, but lets each pixel choose its truth. BCI* is one less this."""
    return _bidirectional_error(contingencies(labels, truths))


def region_measures(labels: np.ndarray, truths: Truths, prior: Doubles) -> dict[str, float]:
    """Return all of them, from one set of tables."""
    tables = contingencies(labels, truths)
    rand, lce, bce = _mean(_rand, tables), _mean(_local_error, tables), _bidirectional_error(tables)
    return {
        "probabilistic_rand": rand,
        "normalized_probabilistic_rand": _normalized(rand, truths, prior),
        "variation_of_information": _mean(_variation, tables),
        "covering": _mean(_covering, tables),
        **{
            "lce": lce,
            "gce": _mean(_global_error, tables),
            "lci": 1 - lce,
            "bce": bce,
            "bci": 1 - bce,
        },
    }


@cache
def _places() -> Doubles:
    return np.random.default_rng(0).random((2, 2, _N_PAIRS))


def _normalized(index: float, truths: Truths, prior: Doubles) -> float:
    joined = joined_shares(truths)
    expected = float(np.mean(prior * joined + (1 - prior) * (1 - joined)))
    return (index - expected) / (1 - expected) if expected < 1 else float(index == 1)


def _mean(measure: Callable[[Contingency], float], tables: list[Contingency]) -> float:
    return float(np.mean([measure(table) for table in tables]))


def _over_pixels(values: np.ndarray, table: Contingency) -> float:
    return float(np.average(values, weights=table.counts))


def _rand(table: Contingency) -> float:
    # A pixel disagrees with each one that is in just one of its two regions.
    return 1 - _over_pixels(table.ours + table.theirs - 2.0 * table.counts, table) / max(
        1, len(table.cells) - 1
    )


def _variation(table: Contingency) -> float:
    return _over_pixels(
        np.log2(table.ours / table.counts) + np.log2(table.theirs / table.counts), table
    )


def _covering(table: Contingency) -> float:
    best = np.zeros(table.their_regions.max() + 1)
    np.maximum.at(
        best, table.their_regions, table.counts / (table.ours + table.theirs - table.counts)
    )
    return _over_pixels(best[table.their_regions], table)


def _local_error(table: Contingency) -> float:
    return _over_pixels(1 - table.counts / np.minimum(table.ours, table.theirs), table)


def _global_error(table: Contingency) -> float:
    return min(
        _over_pixels(1 - table.counts / sizes, table) for sizes in (table.ours, table.theirs)
    )


def _bidirectional_error(tables: list[Contingency]) -> float:
    return float(
        np.min(
            [(1 - t.counts / np.maximum(t.ours, t.theirs)).take(t.cells) for t in tables], axis=0
        ).mean()
    )
