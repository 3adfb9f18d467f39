import itertools
from collections import defaultdict

import numpy as np


def neighbours(shape, steps=((0, 1), (1, 0))):
    """Yield each pair of neighbouring pixels once."""
    for y, x in np.ndindex(shape):
        for down, along in steps:
            if y + down < shape[0] and 0 <= x + along < shape[1]:
                yield (y, x), (y + down, x + along)


def borders(labels, boundaries):
    """Return the length and summed strength of the border of each pair of regions."""
    found = defaultdict(lambda: np.zeros(2))
    for a, b in neighbours(labels.shape):
        if labels[a] != labels[b]:
            found[min(labels[a], labels[b]), max(labels[a], labels[b])] += (
                1,
                max(boundaries[a], boundaries[b]),
            )
    return found


def sum_planes(planes, labels):
    return np.array(
        [[(labels == r).sum(), *planes[:, labels == r].sum(1)] for r in range(labels.max() + 1)]
    )


def intersect(label_maps):
    stacked = np.stack(label_maps, -1).reshape(-1, len(label_maps))
    return np.unique(stacked, axis=0, return_inverse=True)[1].reshape(label_maps[0].shape)


def watershed(relief):
    """Follow the steepest descent from each pixel of a relief without ties."""

    def bottom(y, x):
        near = [(y, x), (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]
        lowest = min(
            (p for p in near if 0 <= p[0] < relief.shape[0] and 0 <= p[1] < relief.shape[1]),
            key=relief.item,
        )
        return y * relief.shape[1] + x if lowest == (y, x) else bottom(*lowest)

    return np.reshape([bottom(*pixel) for pixel in np.ndindex(relief.shape)], relief.shape)


def felzenszwalb(planes, scale, min_size, n_neighbours):
    labels = np.arange(planes[0].size).reshape(planes.shape[1:])
    pairs = neighbours(labels.shape, ((0, 1), (1, 0), (1, 1), (1, -1))[: n_neighbours // 2])
    edges = sorted((np.linalg.norm(planes[:, *a] - planes[:, *b]), a, b) for a, b in pairs)
    longest = defaultdict(float)
    for cost, a, b in edges:
        limit = min(longest[labels[p]] + scale / (labels == labels[p]).sum() for p in (a, b))
        if labels[a] != labels[b] and cost < limit:
            labels[labels == labels[b]] = labels[a]
            longest[labels[a]] = cost
    for _, a, b in edges:
        if min((labels == labels[p]).sum() for p in (a, b)) < min_size:
            labels[labels == labels[b]] = labels[a]
    return labels


def greedy_matching(pairs):
    taken = []
    for pair in map(set, pairs):
        if not any(pair & other for other in taken):
            taken.append(pair)
    return taken


def potts_energy(labels, costs, pairs, weights):
    unary = sum(costs[node, label] for node, label in enumerate(labels))
    return unary + sum(
        weight for (a, b), weight in zip(pairs, weights, strict=True) if labels[a] != labels[b]
    )


def least_energy(choices, costs, pairs, weights):
    """Try every labelling that takes one of each node's choices."""
    return min(
        potts_energy(labels, costs, pairs, weights) for labels in itertools.product(*choices)
    )


def mean_shift(planes, spatial_bandwidth, range_bandwidth):
    """Climb from every pixel of whole-numbered values, keeping to whole pixels and half units."""
    places, values = (
        np.indices(planes.shape[1:]).reshape(2, -1).T,
        planes.reshape(len(planes), -1).T,
    )
    lowest, modes = values.min(0), []
    for place, value in zip(places, values, strict=True):
        for _ in range(30):
            near = np.linalg.norm(places - place, axis=1) <= spatial_bandwidth
            inside = near & (np.linalg.norm(values - value, axis=1) <= range_bandwidth)
            if inside.any():
                share = 1 / inside.sum()
                place = place + np.rint((places[inside] - place).sum(0) * share)
                value = lowest + np.rint(2 * (values[inside] - lowest).sum(0) * share) / 2
        modes.append(value)
    return np.transpose(modes).reshape(planes.shape)


def connect(planes, tolerance):
    labels = np.arange(planes[0].size).reshape(planes.shape[1:])
    for a, b in neighbours(labels.shape):
        if np.linalg.norm(planes[:, *a] - planes[:, *b]) <= tolerance:
            labels[labels == labels[b]] = labels[a]
    return labels


def absorb_small(labels, planes, min_size):
    """In rounds, every small region joins the neighbour whose mean is nearest."""
    while small := [
        r for r in np.unique(labels) if (labels == r).sum() < min(min_size, labels.size)
    ]:
        means = {region: planes[:, labels == region].mean(1) for region in np.unique(labels)}
        pairs, before = borders(labels, labels), labels.copy()
        for region in small:
            nearest = min(
                (sum(p) - region for p in pairs if region in p),
                key=lambda r: np.linalg.norm(means[r] - means[region]),
            )
            labels = np.where(
                labels == labels[before == region][0], labels[before == nearest][0], labels
            )
    return labels
