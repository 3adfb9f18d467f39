"""Chapter 6's comparison of descriptions and chapter 8's random field, from tags, as pixel precision and recall.

python graphs/weak_supervision.py ../shared/data/caltech/cars curves.png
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

TEXTON, MODE, CONTEXT = (
    {"name": "texton", "size": 200},
    {"name": "texton_mode"},
    {"name": "context", "size": 50},
)
NO_FIELD = {"weak.learner.field": 0}
WAYS = {
    "Texton histograms (TR)": NO_FIELD | {"description.words": [TEXTON]},
    "Texton modes (TM)": NO_FIELD | {"description.words": [MODE]},
    "Context (RCF)": NO_FIELD | {"description.words": [CONTEXT]},
    "Both, as joint clusters (6.5)": NO_FIELD | {"weak.learner.combination": "joint"},
    "Both, as independent (6.3)": NO_FIELD,
    "The same with the random field (8.1)": {},
    "Alternation, the default": None,
}
RECALLS = np.linspace(0.01, 1, 100)


def scored(model, path):
    truth = np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png"))[::4, ::4]
    return model.predict(path).scores[:, ::4, ::4][:, truth != 255], truth[truth != 255]


def main(data, picture, *chosen):
    """Measures are means over the classes. `chosen` are words, such as 8.1, that pick some of the ways."""
    paths, axes = (
        dask.bag.from_sequence(sorted(Path(data, "test/images").iterdir())),
        Figure().subplots(),
    )
    print("| | Average precision | Precision, over recalls of 0.1 to 0.9 |\n|---|---|---|")
    for name, changes in WAYS.items():
        if chosen and not any(word in name for word in chosen):
            continue
        settings = {"weak.labels": ["tags"]} | (changes or {})
        model = segdask.train(
            f"{data}/train", "weak", None if changes is None else "thesis-weak", **settings
        )
        scores, truth = map(
            np.hstack,
            zip(*paths.map(partial(scored, model)).compute(scheduler="threads"), strict=True),
        )
        labels = [label for label in np.unique(truth) if model.classes[label] != "background"]
        curves = (precision_recall(scores[label], truth == label) for label in labels)
        precisions = np.mean(
            [np.interp(RECALLS, curve.recall, curve.precision) for curve in curves], axis=0
        )
        average = np.mean([average_precision(scores[label], truth == label) for label in labels])
        print(f"| {name} | {average:.2f} | {precisions[9:90].mean():.3f} |", flush=True)
        axes.plot(RECALLS, precisions, label=name)
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1))
    axes.legend(fontsize="small")
    axes.figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
