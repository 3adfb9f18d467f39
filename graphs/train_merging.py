"""Train the model that merges regions in the `contours` segmenter, and score its thresholds.

    python graphs/train_merging.py BSDS segdask/segmentation/weights/merging.npz

The model learns from the borders that its own merging meets. The first round, which has no model
yet, merges by the boundary map alone.
"""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
from PIL import Image
from sklearn.neural_network import MLPClassifier

from segdask.core.imaging.picture import Picture
from segdask.evaluation import covering, probabilistic_rand, variation_of_information
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation.learned.border_classifier import border_features, boundary_probabilities
from segdask.segmentation.learned.boundary_segmenter import Superpixels, find_superpixels
from segdask.segmentation.learned.contours import N_SUPERPIXELS
from segdask.segmentation.steps.agglomeration import CAREFUL_PACE, agglomerate, cut_at

# These were all chosen by hand.
N_ROUNDS = 2
N_SAMPLED_BORDERS = 600_000
AREA_EXPONENT = 0.7
HIDDEN_LAYERS = (32, 16)
N_EPOCHS = 6
THRESHOLDS = np.arange(0.4, 0.81, 0.05)


class Example(NamedTuple):
    superpixels: Superpixels
    truths: list[np.ndarray]


def load(path):
    truth_file = path.parents[1] / f"groundTruth/{path.stem}.mat"
    picture = Picture(np.asarray(Image.open(path).convert("RGB")))
    superpixels = find_superpixels(picture, N_SUPERPIXELS)
    return Example(superpixels, decode_truths(truth_file.read_bytes(), path.stem))


def overlap_table(partition, truth):
    """Return the pixels that each superpixel shares with each true region."""
    n_true = int(truth.max()) + 1
    codes = (partition.labels * n_true + truth).ravel()
    return np.bincount(codes, minlength=partition.n_regions * n_true).reshape(-1, n_true)


def borders_met(weights, example):
    """Return a row for each border that merging meets.

    It has the features, the share of people who part the two regions, and the smaller one's area.
    """
    partition, graph, sums = example.superpixels
    # The overlaps are further columns of the sums, so merging keeps them up to date.
    tables = [sums, *(overlap_table(partition, truth) for truth in example.truths)]
    table_ends = np.cumsum([table.shape[1] for table in tables])
    rows = []

    def merge_cost(graph, all_sums):
        sums, *overlaps = np.split(all_sums, table_ends[:-1], axis=1)
        sums = np.ascontiguousarray(sums)
        true_regions = np.array([table.argmax(1) for table in overlaps])
        first, second = graph.pairs.T
        parted = (true_regions[:, first] != true_regions[:, second]).mean(0)
        smaller_areas = np.minimum(sums[first, 0], sums[second, 0])
        rows.append(np.column_stack([border_features(graph, sums).T, parted, smaller_areas]))
        if weights is None:
            return graph.strength / graph.length
        return boundary_probabilities(weights, graph, sums)

    agglomerate(partition, graph, np.hstack(tables, dtype=np.float32), merge_cost, CAREFUL_PACE)
    return np.unique(np.vstack(rows).astype(np.float32), axis=0)


def fit(rows):
    """Return a matrix for each layer, given rows from `borders_met`."""
    rng = np.random.default_rng(0)
    # Large regions are few and decide the scores, so rows are drawn by area.
    importance = rows[:, -1].astype(float) ** AREA_EXPONENT
    sample = rows[rng.choice(len(rows), N_SAMPLED_BORDERS, p=importance / importance.sum())]
    features = sample[:, :-2]
    parted = sample[:, -2]

    network = MLPClassifier(HIDDEN_LAYERS, alpha=0.02, batch_size=500, random_state=0)
    for _ in range(N_EPOCHS):
        # The classifier takes no soft labels, so each epoch draws hard ones.
        network.partial_fit(features, rng.random(len(parted)) < parted, classes=[False, True])

    weights = {}
    for layer, (matrix, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        weights[f"layer{layer}"] = np.column_stack([matrix.T, bias]).astype(np.float32)
    return weights


def score(weights, example):
    """Return PRI, VOI and covering at each threshold, on every second row and column."""
    tree = agglomerate(*example.superpixels, partial(boundary_probabilities, weights), CAREFUL_PACE)
    truths = np.array(example.truths)[:, ::2, ::2]
    measures = (probabilistic_rand, variation_of_information, covering)
    scores = []
    for threshold in THRESHOLDS:
        labels = cut_at(tree, threshold).labels[::2, ::2]
        scores.append([measure(labels, truths) for measure in measures])
    return scores


def parallel_map(function, items):
    # Inside a partial, an item is not taken apart by Dask.
    return dask.compute(*(dask.delayed(partial(function, item))() for item in items))


def main(data, out):
    train = parallel_map(load, sorted(Path(data).glob("train/images/*.jpg")))
    validation = parallel_map(load, sorted(Path(data).glob("val/images/*.jpg")))
    weights = None
    for _ in range(N_ROUNDS):
        weights = fit(np.vstack(parallel_map(partial(borders_met, weights), train)))
    np.savez(out, **weights)

    means = np.mean(parallel_map(partial(score, weights), validation), 0)
    for threshold, (pri, voi, covered) in zip(THRESHOLDS, means, strict=True):
        print(f"threshold {threshold:.2f}: PRI {pri:.3f}, VOI {voi:.3f}, covering {covered:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
