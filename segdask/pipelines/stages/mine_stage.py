"""The stage that labels each query by a model that is learned from the images like it."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec
import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import ImageError
from segdask.core.process.stopwatch import timed
from segdask.core.settings import as_table
from segdask.core.types import Floats, Vocabulary, mask_type
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Parts, Record
from segdask.inference.smoothing import Smoothing
from segdask.mining import segmenting
from segdask.mining.segmenting import LabelSet, SampledFeatures
from segdask.pipelines.config import Config
from segdask.pipelines.stages.pictures import (
    network_on_gpu,
    read_picture,
    read_picture_to_label,
    with_networks,
)
from segdask.pipelines.stages.predict_stage import encode_labels
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.prediction import Prediction
from segdask.recognition.weak_labels.self_training import Axes
from segdask.store.work import WorkStore

QUERY_PLAN = "plan"  # the part that holds a `QueryPlan`, as JSON


class QueryPlan(msgspec.Struct):
    """All that a worker needs to label one query."""

    images: list[str]  # the digests of those that it learns from
    label_set: LabelSet
    beliefs: list[float]  # how likely the query is to have each tag
    labels: list[int]  # the class of each tag, and then that of the rest
    tags: list[list[str]]  # its row in tags.csv
    shown: dict[str, object]  # in the report


class Mined(NamedTuple):
    prediction: Prediction
    plan: QueryPlan


class FeatureSampler(NamedTuple):
    """Keeps a sample of the features of the collection's images, each under its digest."""

    key: str
    work: WorkStore
    extractor: FeatureExtractor
    vocabularies: list[Vocabulary]
    axes: Axes

    def keep(self, record: Record) -> None:
        picture, _ = read_picture(record, self.extractor)
        features = self.extractor(picture, self.vocabularies)
        sampled = segmenting.sample_features(features, self.axes, picture.random())
        self.work.keep(f"{self.key}/{digest(record.parts['image'])}", sampled)

    def has(self, image_digest: str) -> bool:
        return self.work.has(f"{self.key}/{image_digest}")

    def load(self, image_digest: str) -> SampledFeatures:
        return _load_features(self.work, f"{self.key}/{image_digest}")


def mine_stage(
    sampler: FeatureSampler, config: Config, classes: tuple[str, ...], has_gpu: Callable[[], bool]
) -> Stage[Mined]:
    settings = (as_table(config.mining), as_table(config.smoothing))
    key = make_key("mine", __name__, sampler.key, settings, classes)
    batched = network_on_gpu(has_gpu, config.extractor)
    label = with_networks(
        sampler.work, sampler.extractor, partial(_label, sampler, config, classes)
    )
    return Stage(key, label, _encode, batched=batched)


@lru_cache(4096)
def _load_features(work: WorkStore, key: str) -> SampledFeatures:
    features = work.recall(key, SampledFeatures)
    if features is None:
        raise ImageError(
            "an image that it learns from has changed, or cannot be read; run the command again"
        )
    return features


def _label(
    sampler: FeatureSampler, config: Config, classes: tuple[str, ...], record: Record
) -> Mined:
    picture, shape = read_picture_to_label(record, sampler.extractor)
    plan = msgspec.json.decode(record.parts[QUERY_PLAN], type=QueryPlan)
    features = sampler.extractor(picture, sampler.vocabularies)
    if plan.images:
        weights = _weights(sampler, config, plan)
        beliefs = np.array(plan.beliefs)
        of_tags = segmenting.label(
            features, sampler.axes, weights, beliefs, plan.label_set, config.mining
        )
    else:
        of_tags = np.ones((features.superpixels.n_regions, 1), np.float32)
    is_class_of_tag = np.equal.outer(plan.labels, np.arange(len(classes)))
    scores = of_tags @ is_class_of_tag.astype(np.float32)
    assert isinstance(config.smoothing, Smoothing)
    with timed("cut"):
        labels = config.smoothing(scores, features.layout.places[:, 0], features.layout.graph)
    mask = labels.astype(mask_type(len(classes)))
    prediction = Prediction(classes, shape, features.superpixels, mask, scores)
    return Mined(prediction.of(picture), plan)


def _weights(sampler: FeatureSampler, config: Config, plan: QueryPlan) -> Floats:
    """Queries that learn the same tags from the same images share one model."""

    def learn() -> Floats:
        images = [sampler.load(image) for image in plan.images]
        with timed("learn"):
            return segmenting.learn(images, plan.label_set, config.mining)

    settings = (as_table(config.mining.learner), config.mining.clutter, config.mining.omissions)
    key = make_key("model", __name__, settings, plan.images, plan.label_set)
    return sampler.work.remember(f"{sampler.key}/{key}", np.ndarray, learn)


def _encode(mined: Mined) -> Parts:
    with timed("encode"):
        parts = encode_labels(mined.prediction, mined.prediction.labels)
    parts["tags"] = json.dumps(mined.plan.tags).encode()
    parts["mined"] = json.dumps(mined.plan.shown).encode()
    return parts
