"""A pretrained network's maps of features, pooled into regions."""

import math
import threading
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from segdask.core.errors import SegdaskError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Share, Weight
from segdask.core.types import Bytes, Floats, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.network import carried
from segdask.features.network.carried_transformer import build_carried_graph
from segdask.features.network.checkpoint import ONNX, Checkpoint, find_checkpoint
from segdask.features.network.convolutional import ConvolutionalNetwork
from segdask.features.network.convolutional_graph import build_graph
from segdask.features.network.sessions import cached_graph
from segdask.features.network.transformer import Tokens, Transformer, cut_patches
from segdask.features.pooling import FeatureMap, Membership, Pooled

DINOV2 = "facebook/dinov2-small"
MOBILENET = "timm/mobilenetv3_small_100.lamb_in1k"
# The convolutional networks of the named configs.
SMALL_NETWORKS = (MOBILENET, "timm/mobilenetv3_large_100.ra_in1k")

_INVERSE_TEMPERATURE = 3.3  # of the softmax over cosine similarities; cross-validated on MSRC-21
# No side of the network's input is longer than this, however narrow the image. Chosen by hand.
_LONGEST_SIDE = 1120

_loading = threading.Lock()
_load_transformer = lru_cache(2)(Transformer)
_load_convolutional = lru_cache(4)(ConvolutionalNetwork)


class NetworkFeatures(NamedTuple):
    """What a network makes of one image. Each vector has a length of about 1."""

    maps: list[Floats]  # each (rows, columns, d), the finest first
    last_layer: Floats  # the last map, or the last layer's channels of it
    summary: Floats  # of the whole image


class Backbone(Descriptor, tag="backbone", frozen=True):
    """A pretrained network's features."""

    model: str = DINOV2
    """The network's name on the Hugging Face hub, its folder, or an ONNX file."""
    revision: str = ""
    """The network's revision on the hub. Training fills it in."""
    sha256: str = ""
    """The hash of the weights. Training fills it in, and other weights are then refused."""
    graph: str = ""
    """The hash of the graph that the model file carries, if any. Training fills it in."""
    carry: bool = False
    """Put a transformer in the model file, where all other networks are. It then uses no GPU."""
    side: Annotated[int, Meta(ge=0, le=_LONGEST_SIDE)] = 280
    """The long side of the image that the network sees, in pixels; 0 leaves it to `pixels`."""
    pixels: Annotated[int, Meta(ge=1024, le=_LONGEST_SIDE**2)] = 60_000
    """Without a `side`, the network sees the geometric mean of this and the image's pixels."""
    depths: Annotated[tuple[Share, ...], Meta(min_length=1)] = (0.67, 1.0)
    """The layers of a transformer to read, as shares of its depth."""
    strides: Annotated[tuple[Literal[4, 8, 16, 32], ...], Meta(min_length=1)] = (8, 16, 32)
    """The maps of a MobileNet or an EfficientNet to read. An ONNX file's are all read."""
    precision: Literal["int8", "float32"] = "int8"
    """The precision of a transformer's matrix products on a processor."""
    non_local_smoothing: Weight = field(default=0.0, name="echo")
    """The length of a further block: each point's mean of the image's similar points."""
    weight: Weight = 3.0
    """The length to which a region's block of features is scaled."""
    context: Weight = 0.0
    """The length of the whole image's block, as a multiple of `weight`."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        features = self.features(picture)
        maps = list(features.maps)
        if self.non_local_smoothing:
            smoothed = _smooth_non_locally(features.last_layer)
            maps[-1] = np.dstack([maps[-1], np.float32(self.non_local_smoothing) * smoothed])
        image = [features.summary[None]] if self.context else []
        return Pooled(list(map(FeatureMap, maps)), image, [self.weight] * len(maps), counted=False)

    def features(self, picture: Picture) -> NetworkFeatures:
        """Return the network's output for a picture, running it the first time only."""
        return picture.derive(_run_on_picture, self)

    def input_shape(self, shape: Shape, multiple: int) -> Shape:
        """Return the size at which the network sees an image. Its sides are multiples."""
        long_side: float = self.side
        if not long_side:
            scale = (self.pixels / math.prod(shape)) ** 0.25
            long_side = min(max(shape) * scale, _LONGEST_SIDE)
        n_rows, n_columns = (round(side * long_side / max(shape) / multiple) for side in shape)
        return max(1, n_rows) * multiple, max(1, n_columns) * multiple

    def checkpoint(self) -> Checkpoint:
        return find_checkpoint(self.model, self.revision, self.sha256)

    # A transformer that is not carried runs in three steps. A GPU can take the second.

    def patches(self, picture: Picture) -> Bytes:
        """Return a transformer's input for a picture."""
        patch = self.checkpoint().patch_size
        return cut_patches(picture.rgb(), self.input_shape(picture.frame, patch), patch)

    def run(self, images: list[Bytes], on_gpu: bool = False) -> list[Tokens]:
        """Return the tokens of each image's `patches`."""
        quantised = self.precision == "int8" and not on_gpu
        with _loading:
            network = _load_transformer(self.checkpoint(), self.depths, quantised, on_gpu)
        return network(images)

    def supply(self, picture: Picture, tokens: Tokens) -> None:
        """Give a picture the tokens that `run` has made of it elsewhere."""
        picture.supply(_features_of(tokens), _run_on_picture, self)

    # A network that is carried is one graph, which travels with the model.

    @property
    def is_carried(self) -> bool:
        return bool(self.graph)

    def graph_bytes(self) -> bytes:
        graph = carried.provided(self.graph)
        if graph is None:
            raise SegdaskError(
                f"The backbone {self.model} has not reached this process: the model file or the "
                "work store is damaged. Run the command again."
            )
        return graph

    def pinned(self, like: Descriptor | None = None) -> Self:
        if not isinstance(like, Backbone):
            found = self.checkpoint()
            is_carried = self.carry or not found.is_transformer
            graph = carried.provide(_graph_of(found, self)) if is_carried else ""
            identity = {"model": found.name, "revision": found.revision, "sha256": found.sha256}
            return replace(self, **identity, graph=graph)
        sized = replace(self, side=self.side or like.side, graph=like.graph)
        # A named config's own choice does not count: the model may have had a copy in a folder.
        names_no_network = self.model in (DINOV2, *SMALL_NETWORKS) and not self.sha256
        if names_no_network or self.model == like.model:
            return replace(sized, model=like.model, revision=like.revision, sha256=like.sha256)
        # A config that names another network says where the trained model's weights are now.
        return replace(sized, revision="", sha256=like.sha256).pinned()

    def without_incidentals(self) -> Self:
        return replace(self, model="", revision="")


def _graph_of(checkpoint: Checkpoint, backbone: Backbone) -> bytes:
    if checkpoint.architecture == ONNX:
        return checkpoint.file.read_bytes()
    try:
        if checkpoint.is_transformer:
            quantised = backbone.precision == "int8"
            return cached_graph(build_carried_graph, checkpoint, backbone.depths, quantised)
        return cached_graph(build_graph, checkpoint, backbone.strides)
    except Exception as error:  # safetensors raises types of its own
        raise SegdaskError(f"The backbone {checkpoint.name} cannot be loaded: {error!r}") from None


def _smooth_non_locally(points: Floats) -> Floats:
    """Return each point's mean of the other points, weighted by a softmax of their similarity.

    A point on an object's edge is mixed, and the points like it say what it mostly shows.
    """
    rows = points.reshape(-1, points.shape[2])
    products = rows @ rows.T
    # The rows are of about one length, so dividing by its square gives cosines.
    squared_length = products.diagonal().mean() + 1e-9
    weights = np.exp(products * np.float32(_INVERSE_TEMPERATURE / squared_length))
    np.fill_diagonal(weights, 1e-9)
    means = weights @ rows / weights.sum(1, keepdims=True)
    return means.reshape(points.shape)


def _run_on_picture(picture: Picture, backbone: Backbone) -> NetworkFeatures:
    with timed("network"):
        if not backbone.is_carried:
            return _features_of(backbone.run([backbone.patches(picture)])[0])
        with _loading:
            network = _load_convolutional(backbone.graph_bytes(), backbone.model)
        shape = backbone.input_shape(picture.frame, network.multiple)
        maps, summary = network(picture.rgb(), shape)
        return NetworkFeatures(maps, maps[-1], summary)


def _features_of(tokens: Tokens) -> NetworkFeatures:
    layer_width = len(tokens.summary) // 2
    return NetworkFeatures([tokens.patches], tokens.patches[..., -layer_width:], tokens.summary)
