"""The region-pair paper's comparison with and without topology, and the default beside it.

python graphs/region_pairs.py ../shared/data/caltech/cars OUT
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import segdask

# Each variant's changes to the settings `pairs`.
VARIANTS = {
    "Without topology": {"texture": False, "topology": False},
    "With topology": {"texture": False},
    "With the object's texture too, the default": {},
}
MEASURES = ("pixel_error_with_object", "equal_error_rate", "box_average_precision", "roc_area")
MEAN_MASK_SIZE = (300, 200)  # chosen by hand


def masks_with_the_object(dataset):
    masks = map(Image.open, Path(dataset, "masks").iterdir())
    return [mask for mask in masks if np.asarray(mask).any()]


def mean_mask_error(data):
    """Return the pixel error of laying the mean training mask on each test image of the object."""
    training_masks = masks_with_the_object(f"{data}/train")
    resized = [np.asarray(mask.resize(MEAN_MASK_SIZE)) for mask in training_masks]
    mean_mask = Image.fromarray(np.mean(resized, axis=0, dtype=np.float32))
    errors = []
    for truth in masks_with_the_object(f"{data}/test"):
        guess = np.asarray(mean_mask.resize(truth.size)) > 0.5
        errors.append(np.mean(guess != np.asarray(truth)))
    return 100 * np.mean(errors)


def main(data, out):
    print(f"| | {' | '.join(MEASURES)} |")
    print(f"| The mean mask, laid blindly | {mean_mask_error(data):.1f} |")
    for number, (name, settings) in enumerate(VARIANTS.items()):
        folder = f"{out}/{number}"
        model = segdask.train(f"{data}/train", "pairs", pairs=settings)
        segdask.predict(model, f"{data}/test").write(folder)
        scores = segdask.evaluate(folder, f"{data}/test").as_dict()
        cells = [f"{scores[measure]:.3g}" for measure in MEASURES]
        print(f"| {name} | {' | '.join(cells)} |")
        segdask.write_report(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
