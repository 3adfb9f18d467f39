"""Vocabularies: descriptors sampled from a bounded number of images, then K-means as a Dask graph."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from segdask.core.digests import digest
from segdask.core.picture import Picture
from segdask.core.settings import as_table
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.features.words import Words
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.images import decode
from segdask.pipelines.config import Config
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.references import Kept, Stored
from segdask.store.values import pack

_SHARD_SIZE = 16
_EMPTY = Vocabulary(np.zeros(0, np.float32), *[np.zeros((0, 0), np.float32)] * 3)


def learn_vocabularies(
    session: Session, datasets: list[Dataset], settings: Config
) -> list[Vocabulary]:
    """Return one for each descriptor; it is empty for those that need none."""
    extractor = settings.extractor
    learned = iter(_learn(session, datasets, settings) if extractor.learned else ())
    return [next(learned) if isinstance(kind, Words) else _EMPTY for kind in extractor.descriptors]


def _learn(session: Session, datasets: list[Dataset], settings: Config) -> list[Vocabulary]:
    extractor, seed = settings.extractor, settings.seed
    datasets = sample(datasets, settings.sampling.vocabulary_images)
    n_images = sum(map(len, datasets))
    count = max(
        -(-settings.sampling.descriptors // n_images), *(kind.size for kind in extractor.learned)
    )
    words = [as_table(kind) for kind in extractor.learned]
    stage = Stage(
        make_key("sample", words, extractor.max_pixels, count, seed),
        partial(_sample, extractor, count, seed),
    )
    job, summary = Job("sample", ("image",), (stage,), finish=_references), Summary()
    tasks = chain.from_iterable(job.over(dataset, _SHARD_SIZE) for dataset in datasets)
    samples = sorted(chain.from_iterable(session.run(tasks, job.name, n_images, summary)))
    if not samples:
        summary.conclude()

    def learn() -> Any:
        from segdask.vocabulary.graph_steps import step
        from segdask.vocabulary.learning import vocabulary_graph  # here, as Dask is slow to import

        stacks = step(partial(_stack, samples), "vocabulary-load")()
        graphs = [
            vocabulary_graph(stacks[i], count * len(samples), kind.size, kind.dimensions, seed)
            for i, kind in enumerate(extractor.learned)
        ]
        return session.compute(step(list, "vocabularies")(graphs), "vocabularies")

    key = make_key("vocabularies", stage.key, [kept.digest for kept in samples])
    return [Vocabulary(*arrays) for arrays in session.work.remember(key, learn)]


def _sample(extractor: FeatureExtractor, count: int, seed: int, record: Record) -> dict[str, bytes]:
    picture = Picture(decode(record.parts["image"], extractor.max_pixels)[0])
    return {"value": pack(extractor.sample(picture, count, seed))}


def _stack(samples: list[Kept]) -> list[Floats]:
    return [np.concatenate(kind) for kind in zip(*Stored(samples, list), strict=True)]


def _references(records: list[Record]) -> list[Kept]:
    return [
        Kept(digest(record.parts["value"]), *record.place)
        for record in records
        if record.place and not record.error
    ]
