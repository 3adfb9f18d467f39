"""From a record to the picture that a description takes, with the network's part done on a GPU if there is one."""

from functools import partial

from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.dataflow.gpus import on_gpu
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Batched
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
    if extractor.backbone and "batched" in record.parts:
        extractor.backbone.supply(picture, Tokens(*unpack(record.parts["batched"])))
    if "scan" in record.parts:
        attach_scan(picture, decode_scan(record.parts, record.origins), shape, mirrored)
    return picture, shape


def network_on_gpu(
    session: Session, extractor: FeatureExtractor, mirrored: bool = False
) -> Batched | None:
    """Return what a stage that calls `read_picture` should do first, in batches."""
    if not (backbone := extractor.backbone) or not session.executor.has_gpu():
        return None
    return Batched(
        partial(_patches, extractor, mirrored),
        partial(on_gpu, partial(_run, backbone)),
        GPU_BATCH,
    )


def _patches(extractor: FeatureExtractor, mirrored: bool, record: Record) -> dict[str, bytes]:
    assert extractor.backbone
    return {
        "batched": pack(extractor.backbone.patches(read_picture(record, extractor, mirrored)[0]))
    }


def _run(backbone: Backbone, batch: list[bytes]) -> list[bytes]:
    return [pack(tokens) for tokens in backbone.run(list(map(unpack, batch)), on_gpu=True)]
