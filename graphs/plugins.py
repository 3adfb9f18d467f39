"""A user's own segmenter, descriptor and classifier, trained and used on a local cluster.

python graphs/plugins.py TRAIN TEST OUT
"""

import sys

import numpy as np
from scipy import ndimage
from skimage.segmentation import slic
from sklearn.ensemble import ExtraTreesClassifier

import segdask


def superpixels(image, count=150):
    """A segmenter takes an RGB array, and gives each pixel's region."""
    return slic(image, n_segments=count)


def roughness(image):
    """A descriptor takes an RGB array, and gives a map of features: here colour and detail."""
    grey = image.mean(2)
    details = []
    # The blurs go across, down, and both ways. They and the divisor were chosen by hand.
    for sigma in ((0, 2), (2, 0), 4):
        blurred = ndimage.gaussian_filter(grey, sigma)
        details.append(abs(grey - blurred) / 20)
    return np.dstack([image / 255, *details])


def main(train, test, out):
    with segdask.Session(workers=2):
        model = segdask.train(
            train,
            description={"segmenters": [superpixels], "words": [roughness, {"name": "colour"}]},
            classifier=ExtraTreesClassifier(40, min_samples_leaf=3),
        )
        model.save(f"{out}/plugged.model")
        # A model file holds no code, so whoever loads it gives the functions again.
        model = segdask.load(f"{out}/plugged.model", plugins=[superpixels, roughness])
        segdask.predict(model, test).write(out)
        print(repr(segdask.evaluate(out, test)))


if __name__ == "__main__":
    main(*sys.argv[1:])
