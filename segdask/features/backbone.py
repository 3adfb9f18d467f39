"""A pretrained vision transformer's patch features, pooled into regions. It needs the extra `deep`."""

import threading
from functools import lru_cache
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from segdask.core.picture import Picture
from segdask.core.settings import Share, Weight
from segdask.core.stopwatch import timed
from segdask.core.types import Bytes, Vocabulary
from segdask.features.checkpoint import Checkpoint, find_checkpoint
from segdask.features.descriptor import Descriptor, pool_map
from segdask.features.pooling import Membership, Pooled
from segdask.features.transformer import Tokens, Transformer, cut_patches

_loading = threading.Lock()


class Backbone(Descriptor, tag="backbone", frozen=True):
    model: str = "facebook/dinov2-small"  # a name on the Hugging Face hub, or a folder
    revision: str = ""  # on the hub; training fills it in
    sha256: str = ""  # of the weights; training fills it in, and other weights are then refused
    side: Annotated[int, Meta(ge=28, le=1120)] = 280  # the image's long side, as the network sees it
    depths: Annotated[tuple[Share, ...], Meta(min_length=1)] = (0.67, 1.0)  # the layers to read, as shares of all
    precision: Literal["int8", "float32"] = "int8"  # of the products on a processor
    weight: Weight = 3.0
    context: Weight = 0.0

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        tokens = self.tokens(picture)
        whole = [tokens.summary[None]] if self.context else []
        return Pooled([pool_map(tokens.patches, members)], whole, [self.weight], None, counted=False)

    def tokens(self, picture: Picture) -> Tokens:
        return picture.derive(_tokens, self)

    def supply(self, picture: Picture, tokens: Tokens) -> None:
        """Give a picture the tokens that `run` has made of it elsewhere."""
        picture.supply(tokens, _tokens, self)

    def patches(self, picture: Picture) -> Bytes:
        return cut_patches(picture.rgb(), self.side, self.checkpoint().patch_size)

    def run(self, images: list[Bytes], on_gpu: bool = False) -> list[Tokens]:
        """Return the tokens of each image's `patches`."""
        with _loading:
            network = _load(self.checkpoint(), self.depths, self.precision == "int8" and not on_gpu, on_gpu)
        return network(images)

    def checkpoint(self) -> Checkpoint:
        return find_checkpoint(self.model, self.revision, self.sha256)

    def pinned(self, like: Descriptor | None = None) -> Self:
        if not isinstance(like, Backbone):
            found = self.checkpoint()
            return replace(self, model=found.name, revision=found.revision, sha256=found.sha256)
        # A config that names no model means the model's own, and one that names another says where it is now.
        if self.model == like.model or (self.model == Backbone().model and not self.sha256):
            return replace(self, model=like.model, revision=like.revision, sha256=like.sha256)
        return replace(self, revision="", sha256=like.sha256).pinned()

    def essence(self) -> Self:
        return replace(self, model="", revision="")


def _tokens(picture: Picture, backbone: Backbone) -> Tokens:
    with timed("network"):
        return backbone.run([backbone.patches(picture)])[0]


_load = lru_cache(2)(Transformer)
