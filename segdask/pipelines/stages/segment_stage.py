"""The stage that cuts each image into regions."""

from functools import partial

from segdask.core.imaging.picture import Picture
from segdask.core.limits import MAX_PIXELS
from segdask.core.process.stopwatch import timed
from segdask.core.settings import as_table
from segdask.core.types import Partition
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Parts, Record
from segdask.formats.images import decode
from segdask.formats.labels.masks import encode_regions
from segdask.segmentation import Segmenter


def segment_stage(segmenter: Segmenter) -> Stage[Partition]:
    key = make_key("segment", __name__, as_table(segmenter))
    return Stage(key, partial(_segment, segmenter), _encode)


def _segment(segmenter: Segmenter, record: Record) -> Partition:
    pixels, _ = decode(record.parts["image"], MAX_PIXELS)
    with timed("segment"):
        return segmenter.segment(Picture(pixels))


def _encode(partition: Partition) -> Parts:
    with timed("encode"):
        return {"regions": encode_regions(partition)}
