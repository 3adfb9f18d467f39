"""The stage that gives each image one vector, for the index and for queries."""

from collections.abc import Callable, Sequence
from functools import partial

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
from segdask.pipelines.stages.pictures import network_on_gpu, read_picture, with_networks
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import VALUE, pack
from segdask.store.work import WorkStore

_STORED_TYPE = "<f2"


def stored_vector(result: Record) -> Floats:
    return np.frombuffer(result.parts[VALUE], _STORED_TYPE).astype(np.float32)


def vector_stage(
    config: Config, vocabularies: list[Vocabulary], work: WorkStore, has_gpu: Callable[[], bool]
) -> Stage[Floats]:
    extractor = config.extractor
    cues = config.mining.cues
    key = make_key("vector", __name__, as_table(extractor), digest(pack(vocabularies)), cues)
    function = with_networks(work, extractor, partial(_describe, extractor, vocabularies, cues))
    return Stage(key, function, _encode, batched=network_on_gpu(has_gpu, extractor))


def _describe(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], cues: Sequence[Cue], record: Record
) -> Floats:
    picture, _ = read_picture(record, extractor)
    with timed("describe"):
        return describe_image(picture, extractor, vocabularies, cues)


def _encode(vector: Floats) -> Parts:
    return {VALUE: vector.astype(_STORED_TYPE).tobytes()}
