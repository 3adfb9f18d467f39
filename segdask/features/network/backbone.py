"""A pretrained vision transformer's patch features, pooled into regions."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from segdask.core.imaging.picture import Picture
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Share, Weight
from segdask.core.types import Bytes, Floats, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.network.checkpoint import Checkpoint, find_checkpoint
from segdask.features.network.transformer import Tokens, Transformer, cut_patches
from segdask.features.pooling import FeatureMap, Membership, Pooled

# Where the masks choose the side, a typical object should be this many patches thick, as far as
# the two sides allow. All three are chosen by hand.
_PATCHES_ACROSS = 3.5
_COARSE_SIDE = 238
_FINE_SIDE = 280
_INVERSE_TEMPERATURE = 3.3  # of the softmax over cosine similarities; cross-validated on MSRC-21

_loading = threading.Lock()
_load_transformer = lru_cache(2)(Transformer)


class Backbone(Descriptor, tag="backbone", frozen=True):
    """A pretrained network's features. It needs the extra `deep`."""

    model: str = "facebook/dinov2-small"
    """The network's name on the Hugging Face hub, or its folder."""
    revision: str = ""
    """The network's revision on the hub. Training fills it in."""
    sha256: str = ""
    """The hash of the weights. Training fills it in, and other weights are then refused."""
    side: Annotated[int, Meta(ge=0, le=1120)] = 280
    """The long side of the image that the network sees, in pixels; 0 lets the masks choose it."""
    depths: Annotated[tuple[Share, ...], Meta(min_length=1)] = (0.67, 1.0)
    """The layers to read, as shares of the network's depth."""
    precision: Literal["int8", "float32"] = "int8"
    """The precision of the matrix products on a processor."""
    non_local_smoothing: Weight = field(default=0.0, name="echo")
    """The length of a further block: each patch's mean of the image's similar patches."""
    weight: Weight = 3.0
    """The length to which a region's block of features is scaled."""
    context: Weight = 0.0
    """The length of the whole image's block, as a multiple of `weight`."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        tokens = self.tokens(picture)
        patches = tokens.patches
        if self.non_local_smoothing:
            layer_width = len(tokens.summary) // 2
            smoothed = _smooth_non_locally(patches[..., -layer_width:])
            patches = np.dstack([patches, np.float32(self.non_local_smoothing) * smoothed])
        image = [tokens.summary[None]] if self.context else []
        return Pooled([FeatureMap(patches)], image, [self.weight], counted=False)

    def tokens(self, picture: Picture) -> Tokens:
        """Return the network's output for a picture, running it the first time only."""
        return picture.derive(_run_on_picture, self)

    def supply(self, picture: Picture, tokens: Tokens) -> None:
        """Give a picture the tokens that `run` has made of it elsewhere."""
        picture.supply(tokens, _run_on_picture, self)

    def patches(self, picture: Picture) -> Bytes:
        """Return the network's input for a picture."""
        return cut_patches(picture.rgb(), self.side or _FINE_SIDE, self.checkpoint().patch_size)

    def run(self, images: list[Bytes], on_gpu: bool = False) -> list[Tokens]:
        """Return the tokens of each image's `patches`."""
        quantised = self.precision == "int8" and not on_gpu
        with _loading:
            network = _load_transformer(self.checkpoint(), self.depths, quantised, on_gpu)
        return network(images)

    def checkpoint(self) -> Checkpoint:
        return find_checkpoint(self.model, self.revision, self.sha256)

    def for_thickness(self, thickness: Callable[[], float]) -> Self:
        if self.side:
            return self
        side = _PATCHES_ACROSS * self.checkpoint().patch_size / thickness()
        return replace(self, side=round(min(max(side, _COARSE_SIDE), _FINE_SIDE)))

    def pinned(self, like: Descriptor | None = None) -> Self:
        if not isinstance(like, Backbone):
            found = self.checkpoint()
            return replace(self, model=found.name, revision=found.revision, sha256=found.sha256)
        sized = replace(self, side=self.side or like.side)
        names_no_network = self.model == Backbone().model and not self.sha256
        if names_no_network or self.model == like.model:
            return replace(sized, model=like.model, revision=like.revision, sha256=like.sha256)
        # A config that names another network says where the trained model's weights are now.
        return replace(sized, revision="", sha256=like.sha256).pinned()

    def without_incidentals(self) -> Self:
        return replace(self, model="", revision="")


def _smooth_non_locally(patches: Floats) -> Floats:
    """Return each patch's mean of the other patches, weighted by a softmax of their similarity.

    A patch on an object's edge is mixed, and the patches like it say what it mostly shows.
    """
    rows = patches.reshape(-1, patches.shape[2])
    products = rows @ rows.T
    # The rows are of about one length, so dividing by its square gives cosines.
    squared_length = products.diagonal().mean() + 1e-9
    weights = np.exp(products * np.float32(_INVERSE_TEMPERATURE / squared_length))
    np.fill_diagonal(weights, 1e-9)
    means = weights @ rows / weights.sum(1, keepdims=True)
    return means.reshape(patches.shape)


def _run_on_picture(picture: Picture, backbone: Backbone) -> Tokens:
    with timed("network"):
        return backbone.run([backbone.patches(picture)])[0]
