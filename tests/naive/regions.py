"""Region graphs, segmenters and Potts models, pixel by pixel or by trying everything."""

import itertools
from collections import defaultdict

import numpy as np

SIDES = ((0, 1), (1, 0))
CORNERS = ((1, 1), (1, -1))


def neighbours(shape, steps=SIDES):
    """Yield each pair of neighbouring pixels once."""
    for y, x in np.ndindex(shape):
        for dy, dx in steps:
            if y + dy < shape[0] and 0 <= x + dx < shape[1]:
                yield (y, x), (y + dy, x + dx)


def borders(labels, boundaries):
    """Return the length and summed strength of the border of each pair of regions."""
    found = defaultdict(lambda: np.zeros(2))
    for a, b in neighbours(labels.shape):
        if labels[a] != labels[b]:
            pair = tuple(sorted([labels[a], labels[b]]))
            found[pair] += (1, max(boundaries[a], boundaries[b]))
    return dict(found)


def sum_planes(planes, labels):
    masks = [labels == region for region in range(labels.max() + 1)]
    return np.array([[mask.sum(), *planes[:, mask].sum(1)] for mask in masks])


def intersect(label_maps):
    stacked = np.stack(label_maps, -1).reshape(-1, len(label_maps))
    return np.unique(stacked, axis=0, return_inverse=True)[1].reshape(label_maps[0].shape)


def watershed(relief):
    """Follow the steepest descent from each pixel of a relief without ties."""
    height, width = relief.shape

    def bottom(y, x):
        near = [(y, x), (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]
        inside = [(v, u) for v, u in near if 0 <= v < height and 0 <= u < width]
        lowest = min(inside, key=relief.item)
        return y * width + x if lowest == (y, x) else bottom(*lowest)

    return np.reshape([bottom(*pixel) for pixel in np.ndindex(relief.shape)], relief.shape)


def felzenszwalb(planes, scale, min_size, n_neighbours):
    labels = np.arange(planes[0].size).reshape(planes.shape[1:])
    pairs = neighbours(labels.shape, SIDES if n_neighbours == 4 else SIDES + CORNERS)
    edges = sorted((np.linalg.norm(planes[:, *a] - planes[:, *b]), a, b) for a, b in pairs)
    internal_difference = defaultdict(float)

    def area(pixel):
        return (labels == labels[pixel]).sum()

    def threshold(pixel):
        return internal_difference[labels[pixel]] + scale / area(pixel)

    for cost, a, b in edges:
        if labels[a] != labels[b] and cost < min(threshold(a), threshold(b)):
            labels[labels == labels[b]] = labels[a]
            internal_difference[labels[a]] = cost
    for _, a, b in edges:
        if min(area(a), area(b)) < min_size:
            labels[labels == labels[b]] = labels[a]
    return labels


def greedy_matching(pairs):
    taken = []
    for pair in map(set, pairs):
        if not any(pair & other for other in taken):
            taken.append(pair)
    return taken


def potts_energy(labels, costs, pairs, weights):
    energy = sum(costs[node, label] for node, label in enumerate(labels))
    for (a, b), weight in zip(pairs, weights, strict=True):
        if labels[a] != labels[b]:
            energy += weight
    return energy


def least_energy(choices, costs, pairs, weights):
    """Try every labelling that takes one of each node's choices."""
    labellings = itertools.product(*choices)
    return min(potts_energy(labels, costs, pairs, weights) for labels in labellings)


def mean_shift(planes, spatial_bandwidth, range_bandwidth):
    """Climb from every pixel of whole-numbered values, keeping to whole pixels and half units."""
    places = np.indices(planes.shape[1:]).reshape(2, -1).T
    values = planes.reshape(len(planes), -1).T
    lowest = values.min(0)
    modes = []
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


def most_similar_neighbour(labels, planes, region):
    touching = set()
    for a, b in neighbours(labels.shape):
        if region in (labels[a], labels[b]):
            touching |= {labels[a], labels[b]}
    mean = planes[:, labels == region].mean(1)

    def distance(other):
        return np.linalg.norm(planes[:, labels == other].mean(1) - mean)

    return min(touching - {region}, key=distance)


def absorb_small(labels, planes, min_size):
    """In rounds, every small region joins the neighbour whose mean is nearest."""
    while True:
        regions, areas = np.unique(labels, return_counts=True)
        small = regions[areas < min(min_size, labels.size)]
        if not small.size:
            return labels
        before = labels
        for region in small:
            neighbour = most_similar_neighbour(before, planes, region)
            # Either may have joined another region in this round.
            source = labels[before == region][0]
            target = labels[before == neighbour][0]
            labels = np.where(labels == source, target, labels)
