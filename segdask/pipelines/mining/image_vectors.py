"""The stage that gives each image one vector, for the index and for queries."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from segdask.core.digests import digest
from segdask.core.settings import as_table
from segdask.core.stopwatch import timed
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.mining.gist import describe_image
from segdask.mining.space import Space
from segdask.pipelines.config import Config
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.store.values import pack


def vector_stage(session: Session, config: Config, vocabularies: list[Vocabulary]) -> Stage:
    extractor, cues = config.extractor, config.mining.cues
    key = make_key("vector", as_table(extractor), digest(pack(vocabularies)), cues)
    return Stage(
        key,
        partial(_describe, extractor, vocabularies, cues),
        batched=network_on_gpu(session, extractor),
    )


def vectors_of(
    session: Session,
    stage: Stage,
    dataset: Dataset,
    name: str,
    summary: Summary,
    space: Space | None = None,
) -> Iterator[tuple[Entry, Floats, str]]:
    """Yield each image's entry, its vector or else its point in a space, and its digest."""
    entries = iter(dataset)
    job = Job(name, ("image",), (stage,), finish=partial(_decode, space))
    for some in session.run(job.over(dataset), name, len(dataset), summary):
        yield from (
            (entry, found[0], found[1])
            for found, entry in zip(some, entries, strict=False)
            if found
        )


def _describe(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], cues: Any, record: Record
) -> dict[str, bytes]:
    picture = read_picture(record, extractor)[0]
    with timed("describe"):
        vector = describe_image(picture, extractor, vocabularies, cues)
    return {
        "value": vector.astype("<f2").tobytes(),
        "digest": digest(record.parts["image"]).encode(),
    }


def _decode(space: Space | None, records: list[Record]) -> list[tuple[Floats, str] | None]:
    found: list[tuple[Floats, str] | None] = []
    for record in records:
        if record.error:
            found.append(None)
            continue
        vector = np.frombuffer(record.parts["value"], "<f2").astype(np.float32)
        found.append((space.embed(vector) if space else vector, record.parts["digest"].decode()))
    return found
