"""sRGB to CIE L*a*b* and L*u*v*, under the D65 white point."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Bytes, Floats

_STEPS = 16384
_encoded = np.arange(256) / 255
_LINEAR = np.where(
    _encoded > 0.04045, ((_encoded + 0.055) / 1.055) ** 2.4, _encoded / 12.92
).astype(np.float32)
_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_STEPS = (_XYZ / _XYZ.sum(1, keepdims=True) * _STEPS).astype(np.float32)
_ratio = (np.arange(_STEPS + 1) + 0.5) / _STEPS
_CUBE_ROOT = np.where(_ratio > 0.008856, np.cbrt(_ratio), 7.787 * _ratio + 16 / 116).astype(
    np.float32
)


def to_lab(image: Bytes) -> Floats:
    """Return the planes L*, a* and b*, (3, H, W), of an RGB image."""
    pixels = np.require(image, requirements=["C", "W"]).reshape(-1, 3)
    return _to_lab(pixels, _LINEAR, _TO_STEPS, _CUBE_ROOT).reshape(3, *image.shape[:2])


def to_luv(image: Bytes) -> Floats:
    """Return the planes L*, u* and v*, (3, H, W), of an RGB image."""
    x, y, z = _XYZ.astype(np.float32) @ _LINEAR.take(image).reshape(-1, 3).T
    light = np.maximum(116 * _CUBE_ROOT.take((y * _STEPS).astype(np.int32), mode="clip") - 16, 0)
    scale, (white_x, white_y, white_z) = light / (x + 15 * y + 3 * z + 1e-9), _XYZ.sum(1).tolist()
    white = light / (white_x + 15 * white_y + 3 * white_z)
    planes = [light, 52 * (x * scale - white_x * white), 117 * (y * scale - white_y * white)]
    return np.reshape(planes, (3, *image.shape[:2]))


@kernel
def _to_lab(pixels: Bytes, linear: Floats, matrix: Floats, cube_root: Floats) -> Floats:
    lab = np.empty((3, len(pixels)), np.float32)
    for i in range(len(pixels)):
        r, g, b = linear[pixels[i, 0]], linear[pixels[i, 1]], linear[pixels[i, 2]]
        x = cube_root[np.uint32(matrix[0, 0] * r + matrix[0, 1] * g + matrix[0, 2] * b)]
        y = cube_root[np.uint32(matrix[1, 0] * r + matrix[1, 1] * g + matrix[1, 2] * b)]
        z = cube_root[np.uint32(matrix[2, 0] * r + matrix[2, 1] * g + matrix[2, 2] * b)]
        lab[0, i] = np.float32(116) * y - np.float32(16)
        lab[1, i] = np.float32(500) * (x - y)
        lab[2, i] = np.float32(200) * (y - z)
    return lab
