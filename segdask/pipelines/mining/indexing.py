"""A collection's index: a vector for each image, computed by the dataflow and then stored.

The vocabularies and the space depend only on what the collection holds, so any work store gives
the same neighbours.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.extras import require
from segdask.core.process.runtime import computing
from segdask.core.settings import as_table
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.job import Job, beside_entries
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.labels.synonyms import Synonyms, read_synonyms
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.mining.index import SEGMENT_SIZE
from segdask.mining.space import Space, learn_space
from segdask.pipelines.collection import Collection
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.mining.batches import Batch, split_into_batches
from segdask.pipelines.mining.catalogue import Catalogue, CatalogueSegment, IndexedImage
from segdask.pipelines.mining.described import Described
from segdask.pipelines.stages.vector_stage import stored_vector, vector_stage
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.store.values import pack

# The space is learned from so many images; chosen by hand.
_SPACE_IMAGES = 1200
# A collection of up to so many is described whole for it, in the shards that the index will then
# reuse; chosen by hand.
_DESCRIBED_WHOLE_UP_TO = 4 * _SPACE_IMAGES


class _Embedding(NamedTuple):
    """All that is learned in order to turn an image into a point."""

    vocabularies: list[Vocabulary]
    space: Space
    n_training_images: int


def open_catalogue(
    session: Session, collection: Collection, config: Config, for_training: bool = True
) -> Catalogue:
    """Index what is new. `for_training` takes the train split, unless another has been chosen."""
    require("faiss", "mining", load=False)  # now, and not after an hour of indexing
    config = msgspec.structs.replace(config, extractor=config.extractor.pinned())
    synonyms = Synonyms({}, {})
    if config.mining.synonyms:
        synonyms = read_synonyms(files.absolute(config.mining.synonyms))
    session.work.create()
    source = split_into_batches(session, collection, config, for_training)

    settings = (
        as_table(config.extractor),
        as_table(config.sampling),
        config.mining.cues,
        config.mining.dimensions,
    )
    embedding_key = make_key("space", __name__, source.training.contents, settings, config.seed)
    learn = partial(_learn_embedding, session, source.training, source.described, config)
    embedding = session.work.remember(embedding_key, _Embedding, learn)

    stage = vector_stage(config, embedding.vocabularies, session.work, session.has_gpu)
    key = make_key("index", __name__, stage.key, digest(pack(embedding.space)))
    segments = []
    for batch in source.batches:
        batch_key = make_key("index", __name__, key, batch.contents, batch.location)
        index = partial(_index, session, stage, embedding.space, batch, source.described)
        segments += session.work.remember(batch_key, list[CatalogueSegment], index)
    return Catalogue(
        url=collection.url,
        reader=source.reader,
        listed_classes=source.classes,
        config=config,
        key=key,
        contents=digest_of([batch.contents for batch in source.batches]),
        n_training_images=embedding.n_training_images,
        vocabularies=embedding.vocabularies,
        space=embedding.space,
        segments=segments,
        synonyms=synonyms,
    )


def _learn_embedding(
    session: Session, batch: Batch, described: Described | None, config: Config
) -> _Embedding:
    dataset = batch.dataset()
    if described:
        vocabularies = described.vocabularies
    else:
        vocabularies = learn_vocabularies(session, [dataset], config)
    sampled = dataset
    if len(dataset) > _DESCRIBED_WHOLE_UP_TO:
        (sampled,) = sample([dataset], _SPACE_IMAGES)
    stage = vector_stage(config, vocabularies, session.work, session.has_gpu)
    summary = Summary()
    job = _vector_job(sampled, stage, described, stored_vector)
    images = list(session.map(job, summary=summary))
    if not images:
        summary.conclude()  # raises, with the cause
    # The order of the digests is as good as random, and does not depend on the images' names.
    images.sort(key=lambda image: image.image_digest)
    vectors = np.array([image.value for image in images[:_SPACE_IMAGES]])
    with computing():
        space = learn_space(vectors, config.mining.dimensions)
    return _Embedding(vocabularies, space, len(dataset))


def _index(
    session: Session, stage: Stage[Floats], space: Space, batch: Batch, described: Described | None
) -> list[CatalogueSegment]:
    dataset = batch.dataset()
    tags = _read_tags(session, dataset)
    summary = Summary()
    job = _vector_job(dataset, stage, described, partial(_embed, space))
    indexed = (
        IndexedImage(entry, point.value, point.image_digest, tags.get(entry.name, []))
        for entry, point in beside_entries(dataset, session.map(job, summary=summary))
        if point is not None
    )
    segments = []
    n_reported = 0
    while images := list(islice(indexed, SEGMENT_SIZE)):
        new_failures = islice(summary.failures(), n_reported, None)
        with computing():
            segments.append(CatalogueSegment.of(images, new_failures))
        n_reported = summary.n_failed
    return segments


def _vector_job(
    images: Dataset,
    stage: Stage[Floats],
    described: Described | None,
    step: Callable[[Record], Floats],
) -> Job[Floats]:
    """Return a job whose step is given each image's stored vector."""
    if described:
        return Job("index", described.vectors_of(images), (), step)
    return Job("index", images, ("image",), step, (stage,))


def _read_tags(session: Session, dataset: Dataset) -> dict[str, list[str]]:
    """Return the tags of each image, by its name. Its boxes and its folder tell them too."""
    all_named = read_names(session, tagged_by_folder(dataset, strict=False))
    pairs = zip(dataset, all_named, strict=True)
    return {entry.name: named.names for entry, named in pairs if named}


def _embed(space: Space, result: Record) -> Floats:
    return space.embed(stored_vector(result))
