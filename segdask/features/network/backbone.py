"""A pretrained vision transformer's patch features, pooled into regions. It needs the extra `deep`."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from segdask.core.picture import Picture
from segdask.core.settings import Share, Weight
from segdask.core.stopwatch import timed
from segdask.core.types import Bytes, Floats, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.network.checkpoint import Checkpoint, find_checkpoint
from segdask.features.network.transformer import Tokens, Transformer, cut_patches
from segdask.features.pooling import Membership, Pooled, Unpooled

# Where the side goes by the masks, a typical object should be this many patches thick, within these two sides.
_PATCHES_ACROSS, _COARSE_SIDE, _FINE_SIDE = 3.5, 238, 280
_FOCUS = 3.3  # a patch echoes in another by exp(focus · cosine)
_loading = threading.Lock()


class Backbone(Descriptor, tag="backbone", frozen=True):
    model: str = "facebook/dinov2-small"
    """A name on the Hugging Face hub, or a folder."""
    revision: str = ""
    """On the hub; training fills it in."""
    sha256: str = ""
    """Of the weights; training fills it in, and other weights are then refused."""
    side: Annotated[int, Meta(ge=0, le=1120)] = 280
    """The long side that the network sees; 0 to go by the masks."""
    depths: Annotated[tuple[Share, ...], Meta(min_length=1)] = (0.67, 1.0)
    """The layers to read, as shares of all."""
    precision: Literal["int8", "float32"] = "int8"
    """Of the products on a processor."""
    echo: Weight = 0.0
    """The length of a further block: the mean of the image's other patches that are like each."""
    weight: Weight = 3.0
    context: Weight = 0.0

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        tokens = self.tokens(picture)
        whole = [tokens.summary[None]] if self.context else []
        last = tokens.patches[..., -len(tokens.summary) // 2 :]
        patches = (
            np.dstack([tokens.patches, np.float32(self.echo) * _echo(last)])
            if self.echo
            else tokens.patches
        )
        return Pooled([Unpooled(patches)], whole, [self.weight], None, counted=False)

    def tokens(self, picture: Picture) -> Tokens:
        return picture.derive(_tokens, self)

    def supply(self, picture: Picture, tokens: Tokens) -> None:
        """Give a picture the tokens that `run` has made of it elsewhere."""
        picture.supply(tokens, _tokens, self)

    def patches(self, picture: Picture) -> Bytes:
        return cut_patches(picture.rgb(), self.side or _FINE_SIDE, self.checkpoint().patch_size)

    def run(self, images: list[Bytes], on_gpu: bool = False) -> list[Tokens]:
        """Return the tokens of each image's `patches`."""
        with _loading:
            network = _load(
                self.checkpoint(), self.depths, self.precision == "int8" and not on_gpu, on_gpu
            )
        return network(images)

    def checkpoint(self) -> Checkpoint:
        return find_checkpoint(self.model, self.revision, self.sha256)

    def suited(self, thickness: Callable[[], float]) -> Self:
        side = self.side or _PATCHES_ACROSS * self.checkpoint().patch_size / thickness()
        return (
            self
            if self.side
            else replace(self, side=round(min(max(side, _COARSE_SIDE), _FINE_SIDE)))
        )

    def pinned(self, like: Descriptor | None = None) -> Self:
        if not isinstance(like, Backbone):
            found = self.checkpoint()
            return replace(self, model=found.name, revision=found.revision, sha256=found.sha256)
        self = replace(self, side=self.side or like.side)
        # A config that names no model means the model's own, and one that names another says where it is now.
        if self.model == like.model or (self.model == Backbone().model and not self.sha256):
            return replace(self, model=like.model, revision=like.revision, sha256=like.sha256)
        return replace(self, revision="", sha256=like.sha256).pinned()

    def essence(self) -> Self:
        return replace(self, model="", revision="")


def _echo(patches: Floats) -> Floats:
    """A patch on an object's edge is mixed, and the patches like it say what it mostly shows."""
    rows = patches.reshape(-1, patches.shape[2])
    likeness = rows @ rows.T
    weights = np.exp(likeness * np.float32(_FOCUS / (likeness.diagonal().mean() + 1e-9)))
    np.fill_diagonal(weights, 1e-9)
    return (weights @ rows / weights.sum(1, keepdims=True)).reshape(patches.shape)


def _tokens(picture: Picture, backbone: Backbone) -> Tokens:
    with timed("network"):
        return backbone.run([backbone.patches(picture)])[0]


_load = lru_cache(2)(Transformer)
