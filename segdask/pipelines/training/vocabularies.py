"""Vocabularies: descriptors sampled from a bounded number of images, then K-means as a graph."""

import math
from functools import partial
from typing import Any

import numpy as np

from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.job import Job
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.features.words import Words
from segdask.formats.dataset import Dataset, sample
from segdask.pipelines.config import Config
from segdask.pipelines.stages.sample_stage import Sample, sample_stage
from segdask.store.references import Reference, Stored
from segdask.store.values import unpack_as

_SHARD_SIZE = 16
_NO_ROWS = np.zeros((0, 0), np.float32)
_EMPTY = Vocabulary(np.zeros(0, np.float32), _NO_ROWS, _NO_ROWS, _NO_ROWS)


def learn_vocabularies(
    session: Session, datasets: list[Dataset], config: Config
) -> list[Vocabulary]:
    """Return one for each descriptor; it is empty for those that need none."""
    extractor = config.extractor
    learned = iter(_learn(session, datasets, config) if extractor.learned else ())
    return [next(learned) if isinstance(kind, Words) else _EMPTY for kind in extractor.descriptors]


def _learn(session: Session, datasets: list[Dataset], config: Config) -> list[Vocabulary]:
    kinds = config.extractor.learned
    datasets = sample(datasets, config.sampling.vocabulary_images)
    share = math.ceil(config.sampling.descriptors / sum(map(len, datasets)))
    count = max(share, *(kind.size for kind in kinds))  # so that one image is enough
    # More are drawn, up to a power of 2, so that one more image seldom changes the others' samples.
    stage = sample_stage(config.extractor, 2 ** math.ceil(math.log2(count)), config.seed)
    jobs = [Job("sample", one, ("image",), Reference.to, (stage,), _SHARD_SIZE) for one in datasets]
    summary = Summary()
    samples = sorted(done.value for done in session.map(*jobs, summary=summary))
    if not samples:
        summary.conclude()

    def cluster() -> list[Vocabulary]:
        # These are imported here, as Dask is slow to import.
        from segdask.vocabulary.graph_steps import step
        from segdask.vocabulary.learning import vocabulary_graph

        stacks: Any = step(partial(_stack, samples, count), "vocabulary-load")()
        n_rows = count * len(samples)
        graphs = [
            vocabulary_graph(stacks[i], n_rows, kind.size, kind.dimensions, config.seed)
            for i, kind in enumerate(kinds)
        ]
        return session.compute(step(list, "vocabularies")(graphs), "vocabularies")

    key = make_key("vocabularies", __name__, stage.key, count, [one.digest for one in samples])
    return session.work.remember(key, list[Vocabulary], cluster)


def _stack(references: list[Reference], count: int) -> list[Floats]:
    """Return each kind's first `count` descriptors of every image."""
    samples = Stored(references, partial(unpack_as, Sample))
    return [np.concatenate([rows[:count] for rows in kind]) for kind in zip(*samples, strict=True)]
