"""The stage that draws local descriptors from an image, to learn vocabularies from."""

from functools import partial

from segdask.core.imaging.picture import Picture
from segdask.core.settings import as_table
from segdask.core.types import Floats
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Record
from segdask.formats.images import decode
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import pack_as_parts

Sample = list[Floats]  # for each kind of descriptor that needs a vocabulary


def sample_stage(extractor: FeatureExtractor, count: int, seed: int) -> Stage[Sample]:
    kinds = [as_table(kind) for kind in extractor.learned]
    key = make_key("sample", __name__, kinds, extractor.max_pixels, count, seed)
    return Stage(key, partial(_sample, extractor, count, seed), pack_as_parts)


def _sample(extractor: FeatureExtractor, count: int, seed: int, record: Record) -> Sample:
    pixels, _ = decode(record.parts["image"], extractor.max_pixels)
    return extractor.sample(Picture(pixels), count, seed)
