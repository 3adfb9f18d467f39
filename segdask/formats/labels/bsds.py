"""The ground truth of the Berkeley Segmentation Data Set (BSDS).

An image has one MATLAB file, which holds the segmentations that several people drew of it.
"""

import io

import numpy as np

from segdask.core.errors import ImageError


def is_bsds(data: bytes) -> bool:
    return data.startswith(b"MATLAB")


def decode_truths(data: bytes, origin: str) -> list[np.ndarray]:
    """Return each person's map of regions."""
    from scipy.io import loadmat

    try:
        people = loadmat(io.BytesIO(data))["groundTruth"].ravel()
        return [np.asarray(person["Segmentation"][0, 0]) for person in people]
    except Exception as error:  # SciPy's reader raises many types
        raise ImageError(f"{origin} is not BSDS ground truth: {error!r}") from None
