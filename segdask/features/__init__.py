"""Local descriptors, and descriptions of regions. A new kind of word is added to `AnyWords`."""

from segdask.features.colours import Colours
from segdask.features.gradients import Gradients, Surfaces
from segdask.features.textons import Textons

AnyWords = Colours | Textons | Gradients | Surfaces
