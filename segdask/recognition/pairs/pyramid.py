"""A grey picture at every octave, from which an object's box is cut at the size of a template."""

import math

from segdask.core.imaging.filters import blur, halve
from segdask.core.types import Doubles, Floats
from segdask.features.hog import CELL, describe_cells
from segdask.recognition.pairs.poses import crop

# Both are chosen by hand.
_SMALLEST_SIDE = 8  # pixels; an octave this small is not halved again
_OCTAVE_ROUNDING = 0.35  # under a half, so the sharper of two octaves is preferred

CellGrid = tuple[int, int]
"""The numbers of rows and of columns of HOG cells."""


class Pyramid:
    def __init__(self, grey: Floats) -> None:
        self.shape = grey.shape
        self.octaves = [blur(grey[None], 0.5)]
        while min(self.octaves[-1].shape[1:]) > _SMALLEST_SIDE:
            self.octaves.append(halve(self.octaves[-1]))

    def crop(self, pose: Doubles, grid: CellGrid, reach: float) -> Floats:
        """Return the pixels for a grid of cells over `reach` times an object's box."""
        height = CELL * grid[0]
        width = CELL * grid[1]
        # These are in octaves: the object's size, and the distance between the crop's samples.
        size = (pose[2] + pose[3]) / math.log(4)
        spacing = math.log2(reach / math.sqrt(height * width)) + size
        octave = int(min(max(spacing + _OCTAVE_ROUNDING, 0), len(self.octaves) - 1))
        return crop(self.octaves[octave][0], pose, (height, width), float(reach), 2.0**octave)

    def hog(self, pose: Doubles, grid: CellGrid, reach: float) -> Floats:
        """Return the HOG cells of that crop, (channels, rows, columns)."""
        return describe_cells(self.crop(pose, grid, reach))
