"""The stage that gives each image one vector, for the index and for queries."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.process.stopwatch import timed
from segdask.core.settings import as_table
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Parts, Record
from segdask.mining.gist import Cue, describe_image
from segdask.pipelines.config import Config
from segdask.pipelines.stages.pictures import network_on_gpu, read_picture
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import VALUE, pack

_STORED_TYPE = "<f2"


class ImageVector(NamedTuple):
    vector: Floats
    image_digest: str

    @classmethod
    def of(cls, result: Record) -> "ImageVector":
        vector = np.frombuffer(result.parts[VALUE], _STORED_TYPE).astype(np.float32)
        return cls(vector, result.parts["digest"].decode())


def vector_stage(
    config: Config, vocabularies: list[Vocabulary], has_gpu: Callable[[], bool]
) -> Stage[ImageVector]:
    extractor = config.extractor
    cues = config.mining.cues
    key = make_key("vector", __name__, as_table(extractor), digest(pack(vocabularies)), cues)
    function = partial(_describe, extractor, vocabularies, cues)
    return Stage(key, function, _encode, batched=network_on_gpu(has_gpu, extractor))


def _describe(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], cues: Sequence[Cue], record: Record
) -> ImageVector:
    picture, _ = read_picture(record, extractor)
    with timed("describe"):
        vector = describe_image(picture, extractor, vocabularies, cues)
    return ImageVector(vector, digest(record.parts["image"]))


def _encode(value: ImageVector) -> Parts:
    vector = value.vector.astype(_STORED_TYPE)
    return {VALUE: vector.tobytes(), "digest": value.image_digest.encode()}
