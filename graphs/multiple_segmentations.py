"""Each segmentation alone, then all together, weighted, and smoothed (thesis, chapters 7 and 8).

python graphs/multiple_segmentations.py ../shared/data/msrc21 [WORKERS]
"""

import sys
from collections import Counter
from pathlib import Path

import dask
import numpy as np
from distributed import Client
from PIL import Image

import segdask
from segdask.core.imaging.picture import Picture
from segdask.evaluation import Scores, confusion

# The ways to combine the segmentations, each as its changes to the model's settings.
COMBINATIONS = {
    "All 18, equation 7.1": {
        "combination": "mean",
        "smoothing": {"name": "contrast", "strength": 0},
    },
    "Homogeneity weights, equation 7.2": {"smoothing.strength": 0},
    "The same with the random field, equation 8.5": {},
}


def compare(model, path):
    """Return one image's confusion under each single segmentation, then under each combination."""
    picture = Picture(np.asarray(Image.open(path).convert("RGB")))
    truth = np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png"))
    features = model.settings.extractor(picture, model.recogniser.vocabularies)
    region_classes = model.recogniser.classifier(features.table).argmax(1).astype(np.uint8)
    masks = []
    for region_of_superpixel in features.layout.regions:
        superpixel_classes = region_classes[region_of_superpixel]
        masks.append(superpixel_classes[features.superpixels.labels])
    for changes in COMBINATIONS.values():
        recogniser = model.adjusted(model.config(changes)).recogniser
        masks.append(recogniser.label(features, picture.shape).labels)
    return [confusion(truth, mask) for mask in masks]


def add_up(images):
    """Return the total over all the images of each of the confusions that `compare` gives."""
    return [sum(confusions, Counter()) for confusions in zip(*images, strict=True)]


def main(data, workers=None):
    client = Client(
        n_workers=int(workers) if workers else None,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with client:
        print("Dashboard:", client.dashboard_link)
        model = segdask.train(
            [f"{data}/train", f"{data}/val"],
            config="thesis",
            combination="homogeneity",
            smoothing="learned",
        )
        model_on_workers = client.scatter(model, broadcast=True)
        paths = sorted(Path(data).resolve().glob("test/images/*"))
        images = [dask.delayed(compare)(model_on_workers, path) for path in paths]
        totals = dask.delayed(add_up)(images).compute()
    names = []
    for number, segmenter in enumerate(model.settings.extractor.segmenters, start=1):
        kind = segmenter.__struct_config__.tag
        names.append(f"`{kind}` {number}, at scale {segmenter.image_scale}")
    for name, counts in zip([*names, *COMBINATIONS], totals, strict=True):
        scores = Scores(model.classes, counts)
        print(f"| {name} | {scores.global_accuracy:.1f} / {scores.class_accuracy:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
