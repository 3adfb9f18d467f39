"""The Berkeley Segmentation Data Set's ground truth: several people's segmentations of an image, in a MATLAB file."""

import io

import numpy as np

from segdask.core.errors import ImageError


def is_bsds(data: bytes) -> bool:
    return data.startswith(b"MATLAB")


def decode_truths(data: bytes, origin: str) -> list[np.ndarray]:
    """Return each person's map of regions."""
    from scipy.io import loadmat

    try:
        return [
            np.asarray(cell["Segmentation"][0, 0])
            for cell in loadmat(io.BytesIO(data))["groundTruth"].ravel()
        ]
    except Exception as error:  # the reader raises many types
        raise ImageError(f"{origin} is not BSDS ground truth: {error!r}") from None
