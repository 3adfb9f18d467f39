"""Pixel precision and recall from tags: the thesis's descriptors (chapter 6) and field (chapter 8).

    python graphs/weak_supervision.py ../shared/data/caltech/cars curves.png [WORD...]

With words, such as 8.1, it runs only the variants that have one of them in their names.
"""

import sys
from functools import partial
from pathlib import Path

import dask.bag
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import segdask
from segdask.evaluation import average_precision, precision_recall

# The descriptors. Their sizes were chosen by hand.
TEXTON = {"name": "texton", "size": 200}
TEXTON_MODE = {"name": "texton_mode"}
CONTEXT = {"name": "context", "size": 50}

THESIS = {"config": "thesis-weak"}
NO_FIELD = {**THESIS, "weak.learner.field": 0}

# Each variant's keywords for `segdask.train`.
VARIANTS: dict[str, dict] = {
    "Texton histograms (TR)": {**NO_FIELD, "description.words": [TEXTON]},
    "Texton modes (TM)": {**NO_FIELD, "description.words": [TEXTON_MODE]},
    "Context (RCF)": {**NO_FIELD, "description.words": [CONTEXT]},
    "Both, as joint clusters (6.5)": {**NO_FIELD, "weak.learner.combination": "joint"},
    "Both, as independent (6.3)": NO_FIELD,
    "The same with the random field (8.1)": THESIS,
    "Self-training, with the config classic": {"config": "classic"},
}
RECALLS = np.linspace(0.01, 1, 100)
MIDDLE_RECALLS = slice(9, 90)  # those from 0.1 to 0.9
STRIDE = 4  # between the rows and the columns that are scored; chosen by hand
VOID = 255  # in masks


def score_pixels(model, path):
    """Return the scores, as (classes, pixels), and the true classes, on a grid of pixels."""
    mask = np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png"))
    truth = mask[::STRIDE, ::STRIDE]
    scores = model.predict(path).scores[:, ::STRIDE, ::STRIDE]
    is_labelled = truth != VOID
    return scores[:, is_labelled], truth[is_labelled]


def measure(model, paths):
    """Return the average precision, and the precision at each recall, as means over the classes."""
    bag = dask.bag.from_sequence(paths).map(partial(score_pixels, model))
    images = bag.compute(scheduler="threads")
    scores = np.hstack([own_scores for own_scores, _ in images])
    truth = np.hstack([own_truth for _, own_truth in images])
    averages = []
    precisions = []
    for label in np.unique(truth):
        if model.classes[label] == "background":
            continue
        curve = precision_recall(scores[label], truth == label)
        precisions.append(np.interp(RECALLS, curve.recall, curve.precision))
        averages.append(average_precision(scores[label], truth == label))
    return np.mean(averages), np.mean(precisions, axis=0)


def main(data, picture, *words):
    paths = sorted(Path(data, "test/images").iterdir())
    figure = Figure()
    axes = figure.subplots()
    print("| | Average precision | Precision, over recalls of 0.1 to 0.9 |\n|---|---|---|")
    for name, keywords in VARIANTS.items():
        if words and not any(word in name for word in words):
            continue
        from_tags = {**keywords, "weak.labels": ["tags"]}
        model = segdask.train(f"{data}/train", "weak", **from_tags)
        average, precisions = measure(model, paths)
        print(f"| {name} | {average:.2f} | {precisions[MIDDLE_RECALLS].mean():.3f} |", flush=True)
        axes.plot(RECALLS, precisions, label=name)
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1))
    axes.legend(fontsize="small")
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
