"""A layout for tests of classifiers, which read only its regions and their areas."""

import numpy as np

from segdask.recognition.feature_extraction import Layout


def equal_regions(n_regions):
    """Return the layout of one partition, whose regions are superpixels of equal area."""
    return Layout(
        graph=None,
        regions=np.arange(n_regions, dtype=np.int32)[None],
        places=np.ones((n_regions, 3), np.float32),
        colours=None,
        colour_bins=None,
        histograms=None,
    )
