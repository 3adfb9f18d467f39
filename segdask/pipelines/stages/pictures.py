"""From a record to the picture that a feature extractor takes, perhaps with a GPU's help."""

from collections.abc import Callable
from functools import partial

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.dataflow.stage import BATCHED, Batched
from segdask.dataflow.workers.gpus import on_gpu
from segdask.features import Backbone
from segdask.features.network.transformer import GPU_BATCH, Tokens
from segdask.features.scans.planes import attach_scan
from segdask.formats.dataset import Record
from segdask.formats.images import decode
from segdask.formats.scans import decode_scan
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import pack, unpack


def read_picture(
    record: Record, extractor: FeatureExtractor, mirrored: bool = False
) -> tuple[Picture, Shape]:
    """Return the picture at its working size, and the image's own size."""
    pixels, shape = decode(record.parts["image"], extractor.max_pixels)
    picture = Picture(pixels[:, ::-1] if mirrored else pixels)
    if extractor.backbone and BATCHED in record.parts:
        extractor.backbone.supply(picture, Tokens(*unpack(record.parts[BATCHED])))
    if "scan" in record.parts:
        attach_scan(picture, decode_scan(record.parts, record.origins), shape, mirrored)
    return picture, shape


def network_on_gpu(
    has_gpu: Callable[[], bool], extractor: FeatureExtractor, mirrored: bool = False
) -> Batched | None:
    """Return what a stage that calls `read_picture` should do first, in batches, if anything."""
    if not extractor.backbone or not has_gpu():
        return None
    run = partial(on_gpu, partial(_run_network, extractor.backbone))
    return Batched(partial(_patches, extractor, mirrored), run, GPU_BATCH)


def _patches(extractor: FeatureExtractor, mirrored: bool, record: Record) -> bytes:
    assert extractor.backbone
    picture, _ = read_picture(record, extractor, mirrored)
    return pack(extractor.backbone.patches(picture))


def _run_network(backbone: Backbone, batch: list[bytes]) -> list[bytes]:
    return [pack(tokens) for tokens in backbone.run(list(map(unpack, batch)), on_gpu=True)]
