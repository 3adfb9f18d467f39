"""Each measure as its definition reads, pixel by pixel or pair by pair."""

import itertools

import numpy as np


def joined(labels):
    return labels.reshape(-1, 1) == labels.reshape(1, -1)


def probabilistic_rand(labels, truths):
    ours, theirs = joined(labels), np.mean([joined(truth) for truth in truths], 0)
    return np.mean(
        [
            theirs[pair] if ours[pair] else 1 - theirs[pair]
            for pair in itertools.combinations(range(labels.size), 2)
        ]
    )


def normalized_probabilistic_rand(labels, truths, data_set):
    expected = np.mean(
        [np.mean([probabilistic_rand(other, truths) for other in others]) for others in data_set]
    )
    return (probabilistic_rand(labels, truths) - expected) / (1 - expected)


def refinement_errors(first, second):
    return (joined(first) & ~joined(second)).sum(1) / joined(first).sum(1)


def local_consistency_error(labels, truths):
    return np.mean(
        [np.minimum(refinement_errors(labels, t), refinement_errors(t, labels)) for t in truths]
    )


def global_consistency_error(labels, truths):
    return np.mean(
        [
            min(refinement_errors(labels, t).mean(), refinement_errors(t, labels).mean())
            for t in truths
        ]
    )


def bidirectional_consistency_error(labels, truths):
    return np.min(
        [np.maximum(refinement_errors(labels, t), refinement_errors(t, labels)) for t in truths], 0
    ).mean()


def variation_of_information(labels, truths):
    def entropy(*maps):
        shares = (
            np.unique(np.column_stack([m.ravel() for m in maps]), axis=0, return_counts=True)[1]
            / labels.size
        )
        return -(shares * np.log2(shares)).sum()

    return np.mean(
        [2 * entropy(labels, truth) - entropy(labels) - entropy(truth) for truth in truths]
    )


def covering(labels, truths):
    def best(region):
        return max(
            (region & (labels == r)).sum() / (region | (labels == r)).sum()
            for r in np.unique(labels)
        )

    return np.mean([sum((t == r).mean() * best(t == r) for r in np.unique(t)) for t in truths])


def boundary_f(labels, truth, reach):
    def pixels(regions):
        height, width = regions.shape
        later = lambda y, x: {regions[min(y + 1, height - 1), x], regions[y, min(x + 1, width - 1)]}  # noqa: E731
        return [(y, x) for y, x in np.ndindex(height, width) if later(y, x) != {regions[y, x]}]

    def most_matches(ours, theirs):
        if not ours:
            return 0
        close = [pixel for pixel in theirs if np.hypot(*np.subtract(pixel, ours[0])) <= reach]
        return max(
            [
                most_matches(ours[1:], theirs),
                *(1 + most_matches(ours[1:], theirs - {pixel}) for pixel in close),
            ]
        )

    ours, theirs = pixels(labels), set(pixels(truth))
    return 2 * most_matches(ours, theirs) / (len(ours) + len(theirs)) if ours or theirs else 1
