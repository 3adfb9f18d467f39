"""Local descriptors, and descriptions of regions. A new descriptor is added to `AnyDescriptor`."""

from segdask.features.backbone import Backbone
from segdask.features.colours import Colours, Hues
from segdask.features.context import ContextWords
from segdask.features.gradients import Gradients, Surfaces
from segdask.features.textons import TextonModes, Textons

AnyDescriptor = Backbone | Colours | Textons | Gradients | Surfaces | Hues | TextonModes | ContextWords
