"""The region-pair paper's comparison with and without topology, and the default beside it.

python graphs/region_pairs.py ../shared/data/caltech/cars OUT
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import segdask

WAYS = {
    "Without topology": {"texture": False, "topology": False},
    "With topology": {"texture": False},
    "With the object's texture too, the default": {},
}
MEASURES = ("pixel_error_with_object", "equal_error_rate", "box_average_precision", "roc_area")


def blind_error(data):
    """Return the error of laying the mean training mask on every test image that has the object."""
    train, test = (
        [m for p in Path(data, s, "masks").iterdir() if np.any(m := Image.open(p))]
        for s in ("train", "test")
    )
    mean = Image.fromarray(
        np.mean([np.asarray(mask.resize((300, 200))) for mask in train], 0, np.float32)
    )
    return 100 * np.mean(
        [np.mean((np.asarray(mean.resize(mask.size)) > 0.5) != np.asarray(mask)) for mask in test]
    )


def main(data, out):
    print(
        f"| | {' | '.join(MEASURES)} |\n| The mean mask, laid blindly | {blind_error(data):.1f} |"
    )
    for i, (name, settings) in enumerate(WAYS.items()):
        model = segdask.train(f"{data}/train", "pairs", pairs=settings)
        segdask.predict(model, f"{data}/test").write(f"{out}/{i}")
        measures = segdask.evaluate(f"{out}/{i}", f"{data}/test").measures
        print(f"| {name} | {' | '.join(f'{measures[key]:.3g}' for key in MEASURES)} |")
        segdask.write_report(f"{out}/{i}")


if __name__ == "__main__":
    main(*sys.argv[1:])
