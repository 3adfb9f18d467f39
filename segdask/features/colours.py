"""Colour words."""

from segdask.core.filters import gains
from segdask.core.picture import Picture
from segdask.features.words import Grid, Words, interleave

_WEIGHTS = gains(0.5, 1, 1)  # lightness changes with the light, so it counts less


class Colours(Words, tag="colour", frozen=True):
    def grid(self, picture: Picture) -> Grid:
        return Grid(interleave(picture.lab(1) * _WEIGHTS), 2)
