"""The comparison of the thesis's chapters 7 and 8: each segmentation alone, all together, weighted, and smoothed.

python graphs/multiple_segmentations.py ../shared/data/msrc21 [WORKERS]
"""

import sys
from pathlib import Path

import dask
import numpy as np
from distributed import Client
from PIL import Image

import segdask
from segdask.core.imaging.picture import Picture
from segdask.evaluation import Scores, confusion

WAYS = {
    "All 18, equation 7.1": {
        "combination": "mean",
        "smoothing": {"name": "contrast", "strength": 0},
    },
    "Homogeneity weights, equation 7.2": {"smoothing.strength": 0},
    "The same with the random field, equation 8.5": {},
}


def compare(model, path):
    """Return one image's confusion matrix under each single segmentation, then under each way of combining them."""
    picture = Picture(np.asarray(Image.open(path).convert("RGB")))
    truth = np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png"))
    superpixels, layout, table = described = model.settings.extractor(
        picture, model.recogniser.vocabularies
    )
    maps = [
        labels[superpixels.labels]
        for labels in model.recogniser.classifier(table).argmax(1).astype(np.uint8)[layout.regions]
    ]
    maps += [
        model.adjusted(model.config(way)).recogniser.label(described, picture.shape).labels
        for way in WAYS.values()
    ]
    return np.array(
        [confusion(truth, labels) for labels in maps]
    )  # of counters, which add up one by one


def main(data, n_workers=None):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=n_workers and int(n_workers), **options) as client:
        print("Dashboard:", client.dashboard_link)
        model = segdask.train(
            [f"{data}/train", f"{data}/val"],
            config="thesis",
            combination="homogeneity",
            smoothing="learned",
        )
        shared = client.scatter(model, broadcast=True)
        paths = sorted(Path(data).resolve().glob("test/images/*"))
        totals = dask.delayed(np.sum)(
            [dask.delayed(compare)(shared, path) for path in paths], 0
        ).compute()
    names = [
        f"`{s.__struct_config__.tag}` {i + 1}, at scale {s.image_scale}"
        for i, s in enumerate(model.settings.extractor.segmenters)
    ]
    for name, counts in zip([*names, *WAYS], totals, strict=True):
        scores = Scores(model.classes, counts)
        print(f"| {name} | {scores.global_accuracy:.1f} / {scores.class_accuracy:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
