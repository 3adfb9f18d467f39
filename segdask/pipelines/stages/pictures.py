"""From a record to the picture that a feature extractor takes, perhaps with a GPU's help."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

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


def read_picture(
    record: Record, extractor: FeatureExtractor, mirrored: bool = False
) -> tuple[Picture, Shape]:
    """Return the picture at its working size, and the image's own size."""
    pixels, shape = decode(record.parts["image"], extractor.max_pixels)
    picture = Picture(pixels[:, ::-1] if mirrored else pixels)
    return _with_other_parts(picture, shape, record, extractor, mirrored)


def read_picture_to_label(record: Record, extractor: FeatureExtractor) -> tuple[Picture, Shape]:
    """The same, with the image at its own size too, if the labels are to follow its edges."""
    picture, shape = extractor.picture(partial(decode, record.parts["image"]))
    return _with_other_parts(picture, shape, record, extractor, mirrored=False)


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


def _with_other_parts(
    picture: Picture, shape: Shape, record: Record, extractor: FeatureExtractor, mirrored: bool
) -> tuple[Picture, Shape]:
    if extractor.transformer and BATCHED in record.parts:
        extractor.transformer.supply(picture, Tokens(*unpack(record.parts[BATCHED])))
    if "scan" in record.parts:
        attach_scan(picture, decode_scan(record.parts, record.origins), shape, mirrored)
    return picture, shape


def network_on_gpu(
    has_gpu: Callable[[], bool], extractor: FeatureExtractor, mirrored: bool = False
) -> Batched | None:
    """Return what a stage that calls `read_picture` should do first, in batches, if anything."""
    if not extractor.transformer or not has_gpu():
        return None
    run = partial(on_gpu, partial(_run_network, extractor.transformer))
    return Batched(partial(_patches, extractor, mirrored), run, GPU_BATCH)


def _patches(extractor: FeatureExtractor, mirrored: bool, record: Record) -> bytes:
    assert extractor.transformer
    picture, _ = read_picture(record, extractor, mirrored)
    return pack(extractor.transformer.patches(picture))


def _run_network(backbone: Backbone, batch: list[bytes]) -> list[bytes]:
    return [pack(tokens) for tokens in backbone.run(list(map(unpack, batch)), on_gpu=True)]
