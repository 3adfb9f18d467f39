"""The thesis's study of correctness and stability (section 3.3), as one Dask graph. It needs Matplotlib.

python graphs/segmenter_study.py ../shared/data/bsds/val study.png [NUMBER OF IMAGES]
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

BANDWIDTHS, SCALES = (3, 7, 11, 15, 19, 23), (5, 25, 50, 75, 100, 125)
GRID = list(itertools.product(BANDWIDTHS, SCALES))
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
    return np.array(
        decode_truths((image.parents[1] / f"groundTruth/{image.stem}.mat").read_bytes(), image.stem)
    )


def score(image, truths, prior, name):
    return [
        normalized_probabilistic_rand(segdask.segment(image, name, **s), truths, prior)
        for s in SETTINGS[name]
    ]


def draw(indices, out):
    figure = Figure((13, 8), layout="constrained")
    best, mean, spread, by_bandwidth = figure.subplots(2, 2).ravel()
    for name, table in indices.items():
        best.plot(np.sort(table.max(1)), label=name)
        mean.plot(np.sort(table.mean(1)))
        spread.hist(table.std(1), np.linspace(0, 0.6, 25), histtype="step", linewidth=1.5)
        if name != "contours":
            at_k = table.reshape(len(table), len(BANDWIDTHS), -1)[
                ..., min(1, table.shape[1] // len(BANDWIDTHS) - 1)
            ]
            by_bandwidth.errorbar(BANDWIDTHS, at_k.mean(0), at_k.std(0), capsize=3)
    best.set(
        title="Correctness: each image's best setting", xlabel="images, in order", ylabel="NPR"
    )
    mean.set(title="Each image's mean over the settings", xlabel="images, in order", ylabel="NPR")
    spread.set(title="Stability to settings", xlabel="deviation of NPR", ylabel="images")
    by_bandwidth.set(title="Stability to images, at k = 25", xlabel="range bandwidth", ylabel="NPR")
    best.legend()
    figure.savefig(out, dpi=80)


def main(data, out, n_images=None):
    images = sorted(Path(data).resolve().glob("images/*.jpg"))[: n_images and int(n_images)]
    truths = [dask.delayed(read_truths)(image) for image in images]
    prior = dask.delayed(pair_prior)(truths)
    graph = {
        name: [dask.delayed(score)(*pair, prior, name) for pair in zip(images, truths, strict=True)]
        for name in SETTINGS
    }
    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        print("Dashboard:", client.dashboard_link)
        indices = {name: np.array(rows) for name, rows in dask.compute(graph)[0].items()}
    print(
        "| Segmenter | Best setting for each image | Best one setting | Mean | Deviation over settings |"
    )
    for name, table in indices.items():
        figures = table.max(1).mean(), table.mean(0).max(), table.mean(), table.std(1).mean()
        print(f"| `{name}` | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")
    draw(indices, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
