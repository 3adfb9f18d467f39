"""From a record to the picture that a feature extractor takes, perhaps with a GPU's help."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.dataflow.stage import BATCHED, Batched
from segdask.dataflow.workers.gpus import on_gpu
from segdask.features import Backbone
from segdask.features.network import carried
from segdask.features.network.transformer import GPU_BATCH, Tokens
from segdask.features.scans.planes import attach_scan
from segdask.formats.dataset import Record
from segdask.formats.images import decode
from segdask.formats.scans import decode_scan
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import pack, unpack
from segdask.store.work import WorkStore

Value = TypeVar("Value")


# A crop's sides are between these shares of its image's. Cross-validated on PASCAL VOC.
_CROP_SHARES = (0.5, 0.8)


class View(NamedTuple):
    """One way to show an image in training."""

    mirrored: bool = False
    crop: int = 0  # the number of a random crop, or 0 for the whole image

    def of(self, array: np.ndarray, checksum: int) -> np.ndarray:
        """Return the view of an image or its mask, at any size. The checksum is the image's."""
        if self.crop:
            rng = np.random.default_rng([self.crop, checksum])
            share = rng.uniform(*_CROP_SHARES)
            top, left = rng.uniform(0, 1 - share, size=2)
            height, width = array.shape[:2]
            array = array[_span(top, share, height), _span(left, share, width)]
        return array[:, ::-1] if self.mirrored else array


WHOLE = View()


def _span(start: float, share: float, length: int) -> slice:
    first = min(round(start * length), length - 1)
    return slice(first, max(first + 1, round((start + share) * length)))


def read_picture(record: Record, extractor: FeatureExtractor) -> tuple[Picture, Shape]:
    """Return the picture at its working size, and the image's own size."""
    pixels, shape = decode(record.parts["image"], extractor.max_pixels)
    picture = Picture(pixels)
    _supply_other_parts(picture, shape, record, extractor, mirrored=False)
    return picture, shape


def read_view(
    record: Record, extractor: FeatureExtractor, view: View
) -> tuple[Picture, Shape, int]:
    """Return a view of that picture, the image's own size, and the whole picture's checksum."""
    pixels, shape = decode(record.parts["image"], extractor.max_pixels)
    checksum = Picture(pixels).checksum()
    picture = Picture(view.of(pixels, checksum), frame=pixels.shape[:2])
    _supply_other_parts(picture, shape, record, extractor, view.mirrored)
    return picture, shape, checksum


def read_picture_to_label(record: Record, extractor: FeatureExtractor) -> tuple[Picture, Shape]:
    """Do as `read_picture` does, and keep the image at its own size if the labels follow edges."""
    picture, shape = extractor.picture(partial(decode, record.parts["image"]))
    _supply_other_parts(picture, shape, record, extractor, mirrored=False)
    return picture, shape


def with_networks(
    work: WorkStore, extractor: FeatureExtractor, function: Callable[[Record], Value]
) -> Callable[[Record], Value]:
    """Return a function that finds the extractor's small networks in the work store.

    They are put there now, so a worker needs neither the hub nor their files.
    """
    keys = []
    for backbone in extractor.backbones:
        if backbone.is_carried:
            work.remember(f"networks/{backbone.graph}", bytes, backbone.graph_bytes)
            keys.append(backbone.graph)
    return partial(_call_with_networks, work, keys, function)


def _call_with_networks(
    work: WorkStore, keys: list[str], function: Callable[[Record], Value], record: Record
) -> Value:
    for key in keys:
        if not carried.provided(key):
            graph = work.recall(f"networks/{key}", bytes)
            if graph:
                carried.provide(graph)
    return function(record)


def _supply_other_parts(
    picture: Picture, shape: Shape, record: Record, extractor: FeatureExtractor, mirrored: bool
) -> None:
    if extractor.transformer and BATCHED in record.parts:
        extractor.transformer.supply(picture, Tokens(*unpack(record.parts[BATCHED])))
    if "scan" in record.parts:
        attach_scan(picture, decode_scan(record.parts, record.origins), shape, mirrored)


def network_on_gpu(
    has_gpu: Callable[[], bool], extractor: FeatureExtractor, view: View = WHOLE
) -> Batched | None:
    """Return what a stage that calls `read_picture` should do first, in batches, if anything."""
    if not extractor.transformer or not has_gpu():
        return None
    run = partial(on_gpu, partial(_run_network, extractor.transformer))
    return Batched(partial(_patches, extractor, view), run, GPU_BATCH)


def _patches(extractor: FeatureExtractor, view: View, record: Record) -> bytes:
    assert extractor.transformer
    picture, _, _ = read_view(record, extractor, view)
    return pack(extractor.transformer.patches(picture))


def _run_network(backbone: Backbone, batch: list[bytes]) -> list[bytes]:
    return [pack(tokens) for tokens in backbone.run(list(map(unpack, batch)), on_gpu=True)]
