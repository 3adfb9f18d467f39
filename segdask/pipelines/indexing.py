"""A collection's index: a vector for each image, computed by the dataflow, and kept in the work store."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, cast

import msgspec
import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.filters import wake
from segdask.core.runtime import computing
from segdask.core.settings import as_table
from segdask.core.types import Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.sources import list_source, require_source
from segdask.dataflow.stage import Stage, make_key, mark_of
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.formats import files
from segdask.formats.dataset import Dataset, Reader, Record, sample
from segdask.formats.synonyms import Synonyms, read_synonyms
from segdask.mining.index import SEGMENT_SIZE
from segdask.mining.space import Space, learn_space
from segdask.pipelines.catalogue import Catalogue, Volume
from segdask.pipelines.config import Config
from segdask.pipelines.image_vectors import vector_stage, vectors_of
from segdask.pipelines.labelled import read_names
from segdask.pipelines.supervision import tagged_by_folder
from segdask.pipelines.vocabularies import learn_vocabularies
from segdask.store.collection import Contents, Store, read_rows
from segdask.store.values import pack

_SPACE_IMAGES = 1200
_SHARDS_PER_SEGMENT = SEGMENT_SIZE // 512  # of a store

Part = tuple[Any, Callable[[], Dataset]]
"""Some images that are indexed together: what tells whether they have changed, and their listing."""


def open_catalogue(session: Session, url: str, config: Config) -> Catalogue:
    """Index what is new. A store's list of shards tells what that is; any other source is read to find out."""
    require_source(url)
    config = msgspec.structs.replace(config, description=config.description.pinned())
    synonyms = read_synonyms(files.absolute(config.mining.synonyms)) if config.mining.synonyms else Synonyms({}, {})
    contents = Store(url).contents() if files.is_folder(url) else None
    source = _Source(url, contents if contents and contents.kind == "images" and contents.complete else None)
    session.work.create()
    wake()
    session.prepare(source.size // 2, [url], [session.work.root])
    # The vocabularies and the space stay while the collection grows, until it has grown past a power of four.
    shaping = as_table(config.description), as_table(config.sampling), config.mining.cues, config.mining.dimensions
    key = make_key("space", url, shaping, config.seed, int(math.log(min(source.size, 4 * _SPACE_IMAGES), 4)))
    words, arrays = session.work.remember(key, lambda: _learn_space(session, source.dataset, config))
    vocabularies, space = [Vocabulary(*own) for own in words], Space(*arrays)
    stage = vector_stage(session, config, vocabularies)
    key, index = make_key("index", stage.key, digest(pack(space))), partial(_index, session, stage, space)
    if source.contents:
        reader, classes = cast(Reader, read_rows), source.contents.classes
        parts = _parts_of_store(Store(url), source.contents)
    else:
        reader, classes, parts = source.dataset.reader, source.dataset.classes, _parts(session, source.dataset)
    volumes = [
        Volume(*fields)
        for mark, listing in parts
        for fields in session.work.remember(make_key("index", key, url, mark), partial(index, listing))
    ]
    return Catalogue(url, reader, classes, config, key, vocabularies, space, volumes, synonyms)


def _parts_of_store(store: Store, contents: Contents) -> Iterator[Part]:
    for start in range(0, len(contents.members), _SHARDS_PER_SEGMENT):
        part = Contents("images", None, contents.members[start : start + _SHARDS_PER_SEGMENT])
        yield msgspec.to_builtins(part), lambda part=part: tagged_by_folder(store.list(part))  # type: ignore[misc]


def _parts(session: Session, dataset: Dataset) -> Iterator[Part]:
    dataset, job = tagged_by_folder(dataset), Job("check", ("image", "labels"), finish=_marks)
    marks = chain.from_iterable(session.run(job.over(dataset, 512), job.name, len(dataset), Summary()))
    marked, parts = zip(dataset, marks, strict=True), list[Part]()
    while run := list(islice(marked, SEGMENT_SIZE)):
        listing = Dataset(dataset.url, dataset.reader).add(entry for entry, _ in run)
        parts.append((digest_of(run), partial(replace, listing)))
    return iter(parts)


def _marks(records: list[Record]) -> list[str]:
    return [record.error or mark_of(record) for record in records]


class _Source:
    def __init__(self, url: str, contents: Contents | None) -> None:
        self.url, self.contents = url, contents

    @cached_property
    def dataset(self) -> Dataset:
        return list_source(self.url, annotated=True)

    @cached_property
    def size(self) -> int:
        """The number of images; of a large store, a fair guess that does not take reading its every shard."""
        many = self.contents and len(self.contents.members) > 64
        return 256 * len(self.contents.members) if self.contents and many else len(self.dataset)


def _learn_space(session: Session, dataset: Dataset, config: Config) -> tuple[list[Vocabulary], Space]:
    vocabularies, summary = learn_vocabularies(session, [dataset], config), Summary()
    # A collection that is not much larger is described whole, in the shards that the index will then reuse.
    some = dataset if len(dataset) <= 4 * _SPACE_IMAGES else sample([dataset], _SPACE_IMAGES)[0]
    described = vectors_of(session, vector_stage(session, config, vocabularies), some, "index", summary)
    vectors = sorted(((mark, vector) for _, vector, mark in described), key=lambda pair: pair[0])
    if not vectors:
        summary.conclude()
    with computing():
        return vocabularies, learn_space(np.array([v for _, v in vectors[:_SPACE_IMAGES]]), config.mining.dimensions)


def _index(session: Session, stage: Stage, space: Space, listing: Callable[[], Dataset]) -> list[Volume]:
    dataset, volumes = listing(), []
    named = zip(dataset, read_names(session, dataset), strict=True)  # an image's boxes tell its tags too
    tagged = dataset.carrying("labels", (entry._replace(labels=json.dumps(own.names)) for entry, own in named))
    described, n_reported = vectors_of(session, stage, tagged, "index", summary := Summary(), space), 0
    while images := list(islice(described, SEGMENT_SIZE)):
        with computing():
            volumes.append(Volume.of(images, islice(summary.failures(), n_reported, None)))
        n_reported = summary.n_failed
    return volumes
