"""A grey picture at every octave, from which an object's box is cut at the size of a template."""

import math

from segdask.core.filters import blur, halve
from segdask.core.types import Doubles, Floats
from segdask.features.hog import CELL
from segdask.recognition.pairs.poses import crop


class Pyramid:
    def __init__(self, grey: Floats) -> None:
        self.shape, self.octaves = grey.shape, [blur(grey[None], 0.5)]
        while min(self.octaves[-1].shape[1:]) > 8:
            self.octaves.append(halve(self.octaves[-1]))

    def crop(self, pose: Doubles, grid: tuple[int, int], reach: float) -> Floats:
        """Return the pixels for a grid of cells over `reach` times an object's box."""
        shape = CELL * grid[0], CELL * grid[1]
        step = math.log2(reach / math.sqrt(shape[0] * shape[1])) + (pose[2] + pose[3]) / math.log(
            4
        )  # in octaves
        octave = int(min(max(step + 0.35, 0), len(self.octaves) - 1))
        return crop(self.octaves[octave][0], pose, shape, float(reach), 2.0**octave)
