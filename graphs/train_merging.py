"""Train the model that merges regions in `segdask.segmentation.contours`, and score its thresholds on other images.

python graphs/train_merging.py ../shared/data/bsds segdask/segmentation/weights/merging.npz

The model learns from the borders that its own merging meets: the first round merges by the boundary map alone.
"""

import sys
from pathlib import Path

import dask
import numpy as np
from PIL import Image
from sklearn.neural_network import MLPClassifier

from segdask.core.picture import Picture
from segdask.evaluation import covering, probabilistic_rand, variation_of_information
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation.agglomeration import agglomerate, cut_at
from segdask.segmentation.contours import (
    N_SUPERPIXELS,
    chance_of_parting,
    describe_borders,
    find_superpixels,
)

THRESHOLDS = np.arange(0.4, 0.81, 0.05)


def load(path):
    truths = decode_truths(
        (path.parents[1] / f"groundTruth/{path.stem}.mat").read_bytes(), path.stem
    )
    return *find_superpixels(
        Picture(np.asarray(Image.open(path).convert("RGB"))), N_SUPERPIXELS
    ), truths


def borders_met(weights, superpixels, graph, sums, truths):
    """Return rows of features, then the share of people who part the two regions, then the smaller one's area."""
    sizes = [int(truth.max()) + 1 for truth in truths]
    tables = [
        np.bincount(
            (superpixels.labels * size + truth).ravel(), minlength=superpixels.n_regions * size
        ).reshape(-1, size)
        for truth, size in zip(truths, sizes, strict=True)
    ]
    rows, width = [], sums.shape[1]

    def price(graph, all_sums):
        own = np.ascontiguousarray(all_sums[:, :width])
        owners = np.array(
            [t.argmax(1) for t in np.split(all_sums[:, width:], np.cumsum(sizes)[:-1], axis=1)]
        )
        parted = (owners[:, graph.pairs[:, 0]] != owners[:, graph.pairs[:, 1]]).mean(0)
        rows.append(
            np.column_stack([describe_borders(graph, own).T, parted, own[graph.pairs, 0].min(1)])
        )
        return chance_of_parting(weights, graph, own) if weights else graph.strength / graph.length

    agglomerate(superpixels, graph, np.hstack([sums, *tables], dtype=np.float32), price, pace=0.015)
    return np.unique(np.vstack(rows).astype(np.float32), axis=0)


def fit(rows):
    """Large regions are few and decide the scores, so rows are drawn by area."""
    rng, weights = np.random.default_rng(0), rows[:, -1].astype(float) ** 0.7
    rows = rows[rng.choice(len(rows), 600_000, p=weights / weights.sum())]
    network = MLPClassifier((32, 16), alpha=0.02, batch_size=500, random_state=0)
    for _ in range(6):
        network.partial_fit(
            rows[:, :-2], rng.random(len(rows)) < rows[:, -2], classes=[False, True]
        )
    layers = zip(network.coefs_, network.intercepts_, strict=True)
    return {
        f"layer{i}": np.column_stack([matrix.T, bias]).astype(np.float32)
        for i, (matrix, bias) in enumerate(layers)
    }


def score(weights, superpixels, graph, sums, truths):
    tree = agglomerate(
        superpixels, graph, sums, lambda *state: chance_of_parting(weights, *state), pace=0.015
    )
    measures = probabilistic_rand, variation_of_information, covering
    return [
        [
            measure(cut_at(tree, t).labels[::2, ::2], np.array(truths)[:, ::2, ::2])
            for measure in measures
        ]
        for t in THRESHOLDS
    ]


def each(function, arguments):
    return dask.compute(
        *(dask.delayed(lambda values=values: function(*values))() for values in arguments)
    )


def main(data, out):
    train, val = (
        each(load, zip(sorted(Path(data, split).glob("images/*.jpg"))))
        for split in ("train", "val")
    )
    weights = None
    for _ in range(2):
        weights = fit(np.vstack(each(borders_met, [(weights, *image) for image in train])))
    np.savez(out, **weights)
    for threshold, means in zip(
        THRESHOLDS, np.mean(each(score, [(weights, *image) for image in val]), 0), strict=True
    ):
        print("threshold {:.2f}: PRI {:.3f}, VOI {:.3f}, covering {:.3f}".format(threshold, *means))


if __name__ == "__main__":
    main(*sys.argv[1:])
