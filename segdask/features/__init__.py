"""Descriptors of regions. A new one is added to `AnyDescriptor`, so that a config can name it."""

from segdask.features.colours import Colours, Hues, Palette
from segdask.features.context import ContextWords
from segdask.features.gradients import Gradients, Surfaces
from segdask.features.network.backbone import Backbone
from segdask.features.scans.planes import Planes
from segdask.features.textons import TextonModes, Textons
from segdask.features.user_descriptor import PluggedDescriptor

AnyDescriptor = (
    PluggedDescriptor
    | Backbone
    | Planes
    | Colours
    | Palette
    | Textons
    | Gradients
    | Surfaces
    | Hues
    | TextonModes
    | ContextWords
)
