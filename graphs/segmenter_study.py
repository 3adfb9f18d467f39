"""The thesis's study of correctness and stability (section 3.3), as one Dask graph.

    python graphs/segmenter_study.py BSDS/val study.png [NUMBER OF IMAGES]

It needs Matplotlib.
"""

import itertools
import sys
from pathlib import Path

import dask
import numpy as np
from distributed import Client
from matplotlib.figure import Figure

import segdask
from segdask.evaluation import normalized_probabilistic_rand, pair_prior
from segdask.formats.labels.bsds import decode_truths

# The thesis's grid (chapter 3): range bandwidths, and Felzenszwalb and Huttenlocher's k.
BANDWIDTHS = (3, 7, 11, 15, 19, 23)
SCALES = (5, 25, 50, 75, 100, 125)
GRID = list(itertools.product(BANDWIDTHS, SCALES))
PLOTTED_SCALE = 25

SETTINGS = {
    "mean_shift": [{"range_bandwidth": h} for h in BANDWIDTHS],
    "hybrid": [{"range_bandwidth": h, "scale": k} for h, k in GRID],
    # Dividing colours by the bandwidth is the same as multiplying k by it.
    "felzenszwalb": [
        {"colour": "luv", "scale": h * k, "sigma": 0, "min_size": 20} for h, k in GRID
    ],
    "em": [{"range_bandwidth": h} for h in BANDWIDTHS],
    "contours": [{"threshold": t} for t in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)],
}


def read_truths(image):
    path = image.parents[1] / f"groundTruth/{image.stem}.mat"
    return np.array(decode_truths(path.read_bytes(), image.stem))


def score(image, truths, prior, segmenter):
    """Return one image's NPR under each of a segmenter's settings."""
    indices = []
    for settings in SETTINGS[segmenter]:
        labels = segdask.segment(image, segmenter, **settings)
        indices.append(normalized_probabilistic_rand(labels, truths, prior))
    return indices


def by_bandwidth(table):
    """Return the columns of a table, (images, settings), that differ in the bandwidth alone."""
    if table.shape[1] == len(GRID):
        return table[:, [GRID.index((h, PLOTTED_SCALE)) for h in BANDWIDTHS]]
    return table


def draw(tables, out):
    figure = Figure((13, 8), layout="constrained")
    best, mean, to_settings, to_images = figure.subplots(2, 2).ravel()
    for segmenter, table in tables.items():
        best.plot(np.sort(table.max(1)), label=segmenter)
        mean.plot(np.sort(table.mean(1)))
        to_settings.hist(table.std(1), np.linspace(0, 0.6, 25), histtype="step", linewidth=1.5)
        if segmenter != "contours":
            columns = by_bandwidth(table)
            to_images.errorbar(BANDWIDTHS, columns.mean(0), columns.std(0), capsize=3)

    in_order = {"xlabel": "images, in order", "ylabel": "NPR"}
    best.set(title="Correctness: each image's best setting", **in_order)
    mean.set(title="Each image's mean over the settings", **in_order)
    to_settings.set(title="Stability to settings", xlabel="deviation of NPR", ylabel="images")
    to_images.set_title(f"Stability to images, at k = {PLOTTED_SCALE}")
    to_images.set(xlabel="range bandwidth", ylabel="NPR")
    best.legend()
    figure.savefig(out, dpi=80)


def print_summary(tables):
    print(
        "| Segmenter | Best setting for each image | Best one setting | Mean "
        "| Deviation over settings |"
    )
    for segmenter, table in tables.items():
        figures = (table.max(1).mean(), table.mean(0).max(), table.mean(), table.std(1).mean())
        cells = " | ".join(f"{figure:.2f}" for figure in figures)
        print(f"| `{segmenter}` | {cells} |")


def main(data, out, n_images=None):
    images = sorted(Path(data).resolve().glob("images/*.jpg"))
    if n_images is not None:
        images = images[: int(n_images)]
    truths = {image: dask.delayed(read_truths)(image) for image in images}
    prior = dask.delayed(pair_prior)(list(truths.values()))
    graph = {}
    for segmenter in SETTINGS:
        graph[segmenter] = [
            dask.delayed(score)(image, truths[image], prior, segmenter) for image in images
        ]

    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        print("Dashboard:", client.dashboard_link)
        (rows,) = dask.compute(graph)
    tables = {segmenter: np.array(rows[segmenter]) for segmenter in SETTINGS}
    print_summary(tables)
    draw(tables, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
