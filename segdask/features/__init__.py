"""Local descriptors, and descriptions of regions. A new kind of word is added to `AnyWords`."""

from segdask.features.colours import Colours, Hues
from segdask.features.context import ContextWords
from segdask.features.gradients import Gradients, Surfaces
from segdask.features.textons import TextonModes, Textons

AnyWords = Colours | Textons | Gradients | Surfaces | Hues | TextonModes | ContextWords
