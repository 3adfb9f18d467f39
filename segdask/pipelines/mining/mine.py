"""Mining: index → each query's neighbours, tags and training set → describe those images → learn → label."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from segdask.core.digests import digest_of
from segdask.core.errors import UsageError
from segdask.core.runtime import computing
from segdask.core.settings import as_table
from segdask.core.stopwatch import timed
from segdask.core.types import Floats, mask_type
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record
from segdask.inference.smoothing import Smoothing
from segdask.mining import segmenting
from segdask.mining.segmenting import LabelSet
from segdask.pipelines import collection as collections
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE, Miner
from segdask.pipelines.mining.sampled_features import (
    FeatureSampler,
    load_sampled_features,
    sample_all,
)
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.predict import encode_prediction
from segdask.recognition.prediction import Prediction

log = logging.getLogger("segdask")


@dataclass
class _Run:
    """The steps that come before the last stage. They start when its images are listed."""

    collection: collections.Collection
    config: Config

    def list(self, masks: collections.Collection) -> Dataset:
        with current_session() as session:
            queries = masks.listing(labelled=False)
            catalogue = open_catalogue(session, self.collection, self.config)
            session.prepare(10 * len(queries), [masks.url])
            self.miner, needed, unlike = Miner(catalogue), set[int](), 0
            masks.classes_out = self.miner.classes
            masks.background = self.miner.classes[self.miner.rest]
            masks.more_failures = catalogue.failures
            masks.details = {"collection": self.collection.url}

            def planned() -> Iterator[Any]:
                nonlocal unlike
                done = catalogue.vectors(session, queries, Summary())
                ahead = next(done, None)
                for entry in queries:
                    if (
                        not ahead or ahead[0].name != entry.name
                    ):  # it fails again in the last stage, and is listed then
                        yield entry._replace(labels="{}")
                        continue
                    plan, images = self.miner.plan(tagged := self.miner.tag(ahead[1]))
                    needed.update(images)
                    unlike, ahead = unlike + (not tagged.scores), next(done, None)
                    yield entry._replace(labels=json.dumps(plan))

            with computing():
                dataset = queries.carrying("plan", planned())
            if unlike:
                log.warning(f"{unlike:,} of {len(queries):,} images are {UNLIKE}, and get no tags.")
            self.sampler = sample_all(session, catalogue, sorted(needed))
        return dataset

    def stage(self, session: Session) -> Stage:
        config, classes = self.miner.catalogue.config, self.miner.classes
        key = make_key(
            "mine", self.sampler.key, as_table(config.mining), as_table(config.smoothing), classes
        )
        settings = config.methods_table() | {
            "mining": as_table(config.mining) | {"synonyms": self.miner.catalogue.synonyms}
        }
        recipe = digest_of(self.miner.catalogue.contents, settings)
        label = partial(_label, self.sampler, config, classes)
        return Stage(key, label, batched=network_on_gpu(session, config.extractor), recipe=recipe)


def mine(
    collection: collections.Data,
    images: collections.Data,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: Any,
) -> collections.Collection:
    """Return the lazy masks of the images, each by a model learned from the images like it in a tagged collection.

    Writing them also writes their tags. `split` picks one of the images' splits, or if they have none, one of the
    collection's, of which `train` is otherwise taken. Other keywords override settings:
    `mining={"synonyms": "words.csv"}`.
    """
    settings = make_config(config, changes)
    if not isinstance(settings.smoothing, Smoothing):
        raise UsageError("Mining takes the smoothing `contrast`.")
    of_images = split is not None and bool(collections.open(images).listing().splits())
    run = _Run(collections.dataset_of(collection, None if of_images else split), settings)
    masks = collections.images_of(images, split if of_images else None).then(
        "masks", "mine", run.stage
    )
    masks.lister, masks.parts, masks.tables = run.list, ("image", "plan"), ("tags",)
    return masks


def _label(
    sampler: FeatureSampler, config: Config, classes: tuple[str, ...], record: Record
) -> dict[str, bytes]:
    (picture, shape), plan = (
        read_picture(record, sampler.extractor),
        json.loads(record.parts["plan"]),
    )
    described, label_set, work = (
        sampler.extractor(picture, sampler.vocabularies),
        LabelSet(*plan["syllabus"]),
        sampler.work,
    )
    (superpixels, layout, _), own = (
        described,
        np.ones((described.superpixels.n_regions, 1), np.float32),
    )
    if plan["images"]:

        def learn() -> Floats:
            samples_of_images = [
                load_sampled_features(work, f"{sampler.key}/{mark}") for mark in plan["images"]
            ]
            with timed("learn"):
                return segmenting.learn(samples_of_images, label_set, config.mining)

        learning = as_table(config.mining.learner), config.mining.clutter, plan["images"], label_set
        weights = work.remember(f"{sampler.key}/{make_key('model', learning)}", learn)
        own = segmenting.label(
            described, sampler.axes, weights, np.array(plan["beliefs"]), label_set, config.mining
        )
    scores = own @ np.equal.outer(plan["labels"], np.arange(len(classes))).astype(np.float32)
    assert isinstance(config.smoothing, Smoothing)
    with timed("cut"):
        labels = config.smoothing(scores, layout.places[:, 0], layout.graph).astype(
            mask_type(len(classes))
        )
    parts = encode_prediction(
        Prediction(classes, shape, superpixels, labels, scores), confidence=False
    )
    return parts | {
        "tags": json.dumps(plan["tags"]).encode(),
        "mined": json.dumps(plan["shown"]).encode(),
    }
