"""Each measure as its definition reads, pixel by pixel or pair by pair."""

import itertools

import numpy as np


def joined(labels):
    """Return whether each two pixels are in one region."""
    return labels.reshape(-1, 1) == labels.reshape(1, -1)


def probabilistic_rand(labels, truths):
    ours = joined(labels)
    theirs = np.mean([joined(truth) for truth in truths], 0)
    agreement = np.where(ours, theirs, 1 - theirs)
    return np.mean([agreement[pair] for pair in itertools.combinations(range(labels.size), 2)])


def normalized_probabilistic_rand(labels, truths, data_set):
    by_image = []
    for others in data_set:
        by_image.append(np.mean([probabilistic_rand(other, truths) for other in others]))
    expected = np.mean(by_image)
    return (probabilistic_rand(labels, truths) - expected) / (1 - expected)


def refinement_error(first, second):
    """Return the share of each pixel's region in `first` that is outside its one in `second`."""
    return (joined(first) & ~joined(second)).sum(1) / joined(first).sum(1)


def refinement_errors(labels, truths):
    """Return the errors as (truths, directions, pixels)."""
    return np.array([[refinement_error(labels, t), refinement_error(t, labels)] for t in truths])


def local_consistency_error(labels, truths):
    return refinement_errors(labels, truths).min(axis=1).mean()


def global_consistency_error(labels, truths):
    return refinement_errors(labels, truths).mean(axis=2).min(axis=1).mean()


def bidirectional_consistency_error(labels, truths):
    return refinement_errors(labels, truths).max(axis=1).min(axis=0).mean()


def entropy(*label_maps):
    """Return the joint entropy, in bits."""
    rows = np.column_stack([labels.ravel() for labels in label_maps])
    _, counts = np.unique(rows, axis=0, return_counts=True)
    shares = counts / len(rows)
    return -(shares * np.log2(shares)).sum()


def variation_of_information(labels, truths):
    return np.mean([2 * entropy(labels, t) - entropy(labels) - entropy(t) for t in truths])


def region_masks(labels):
    return [labels == region for region in np.unique(labels)]


def covering(labels, truths):
    total = 0
    for truth in truths:
        for true in region_masks(truth):
            best = max((true & ours).sum() / (true | ours).sum() for ours in region_masks(labels))
            total += true.mean() * best
    return total / len(truths)


def boundary_pixels(labels):
    height, width = labels.shape
    found = []
    for y, x in np.ndindex(height, width):
        below = labels[min(y + 1, height - 1), x]
        right = labels[y, min(x + 1, width - 1)]
        if below != labels[y, x] or right != labels[y, x]:
            found.append((y, x))
    return found


def most_matches(ours, theirs, max_distance):
    """Try every way to match our first pixel, or to leave it out."""
    if not ours:
        return 0
    first, *rest = ours
    best = most_matches(rest, theirs, max_distance)
    for pixel in theirs:
        if np.hypot(*np.subtract(pixel, first)) <= max_distance:
            best = max(best, 1 + most_matches(rest, theirs - {pixel}, max_distance))
    return best


def boundary_f(labels, truth, max_distance):
    ours = boundary_pixels(labels)
    theirs = set(boundary_pixels(truth))
    if not ours and not theirs:
        return 1
    return 2 * most_matches(ours, theirs, max_distance) / (len(ours) + len(theirs))
