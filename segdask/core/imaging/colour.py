"""sRGB to CIE L*a*b* and L*u*v*, under the D65 white point.

Every image passes through here, so the two non-linear steps are looked up in tables. The formulas
and their numbers are those of IEC 61966-2-1 (sRGB) and CIE 1976, as scikit-image has them.
"""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Bytes, Floats

# Chosen by hand; the tests hold the error that it causes below 0.2 of a unit.
_TABLE_STEPS = 16384

_RGB_TO_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ]
)
_WHITE = _RGB_TO_XYZ.sum(1)


def _linear_table() -> Floats:
    """Return the linear intensity of each of the 256 values of a channel."""
    encoded = np.arange(256) / 255
    linear = np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)
    return linear.astype(np.float32)


def _cube_root_table() -> Floats:
    """Return CIE's cube root, which is straight near black, at each step from black to white."""
    ratio = (np.arange(_TABLE_STEPS + 1) + 0.5) / _TABLE_STEPS
    return np.where(ratio > 0.008856, np.cbrt(ratio), 7.787 * ratio + 16 / 116).astype(np.float32)


_LINEAR = _linear_table()
_CUBE_ROOT = _cube_root_table()
_RGB_TO_TABLE_STEPS = (_RGB_TO_XYZ / _WHITE[:, None] * _TABLE_STEPS).astype(np.float32)


def to_lab(image: Bytes) -> Floats:
    """Return the planes L*, a* and b*, (3, H, W), of an RGB image."""
    pixels = np.require(image, requirements=["C", "W"]).reshape(-1, 3)
    return _to_lab(pixels, _LINEAR, _RGB_TO_TABLE_STEPS, _CUBE_ROOT).reshape(3, *image.shape[:2])


def to_luv(image: Bytes) -> Floats:
    """Return the planes L*, u* and v*, (3, H, W), of an RGB image."""
    x, y, z = _RGB_TO_XYZ.astype(np.float32) @ _LINEAR.take(image).reshape(-1, 3).T
    cube_roots = _CUBE_ROOT.take((y * _TABLE_STEPS).astype(np.int32), mode="clip")
    lightness = np.maximum(116 * cube_roots - 16, 0)

    white_x, white_y, white_z = _WHITE.tolist()
    scale = lightness / (x + 15 * y + 3 * z + 1e-9)
    white_scale = lightness / (white_x + 15 * white_y + 3 * white_z)
    u = 13 * 4 * (x * scale - white_x * white_scale)
    v = 13 * 9 * (y * scale - white_y * white_scale)
    return np.reshape([lightness, u, v], (3, *image.shape[:2]))


@kernel
def _to_lab(pixels: Bytes, linear: Floats, matrix: Floats, cube_root: Floats) -> Floats:
    lab = np.empty((3, len(pixels)), np.float32)
    for i in range(len(pixels)):
        r = linear[pixels[i, 0]]
        g = linear[pixels[i, 1]]
        b = linear[pixels[i, 2]]
        x = cube_root[np.uint32(matrix[0, 0] * r + matrix[0, 1] * g + matrix[0, 2] * b)]
        y = cube_root[np.uint32(matrix[1, 0] * r + matrix[1, 1] * g + matrix[1, 2] * b)]
        z = cube_root[np.uint32(matrix[2, 0] * r + matrix[2, 1] * g + matrix[2, 2] * b)]
        lab[0, i] = np.float32(116) * y - np.float32(16)
        lab[1, i] = np.float32(500) * (x - y)
        lab[2, i] = np.float32(200) * (y - z)
    return lab
