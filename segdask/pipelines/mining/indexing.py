"""A collection's index: a vector for each image, computed by the dataflow, and kept in the work store.

The vocabularies and the space depend only on what the collection holds, so any work store gives the same neighbours.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple, cast

import msgspec
import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.extras import require
from segdask.core.process.runtime import computing
from segdask.core.settings import as_table
from segdask.core.types import Vocabulary
from segdask.dataflow.job import Job, beside_entries
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage, input_digest
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Reader, Record, sample
from segdask.formats.labels.synonyms import Synonyms, read_synonyms
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.formats.layouts.splits import TRAIN, choose_split, training_split
from segdask.mining.index import SEGMENT_SIZE
from segdask.mining.space import Space, learn_space
from segdask.pipelines.collection import Collection
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.mining.catalogue import Catalogue, Indexed, Volume
from segdask.pipelines.sources.source import Location
from segdask.pipelines.stages.vector_stage import ImageVector, vector_stage
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.store.user_store import Contents, Member, Store, read_rows
from segdask.store.values import pack

_SPACE_IMAGES = 1200
_LAST_LEVEL = 6  # a store's space is learned anew when it passes 4, 16, … and at last 4⁶ images
_SHARDS_PER_SEGMENT = SEGMENT_SIZE // 512  # of a store

log = logging.getLogger("segdask")


class _Part(NamedTuple):
    """Some images that are taken together."""

    mark: str  # a digest of their names and contents
    place: str  # a digest of where they are
    list: Callable[[], Dataset]


class _Learned(NamedTuple):
    vocabularies: list[Vocabulary]
    space: Space
    n_founders: int


class _Source(NamedTuple):
    reader: Reader
    classes: tuple[str, ...] | None
    founders: _Part  # the images that the space is learned from
    parts: list[_Part]


def open_catalogue(
    session: Session, collection: Collection, config: Config, teaches: bool = True
) -> Catalogue:
    """Index what is new. A collection that `teaches` gives only its train split, unless another has been chosen."""
    require("faiss", "mining", load=False)  # now, and not after an hour of indexing
    config = msgspec.structs.replace(config, extractor=config.extractor.pinned())
    synonyms = (
        read_synonyms(files.absolute(config.mining.synonyms))
        if config.mining.synonyms
        else Synonyms({}, {})
    )
    session.work.create()
    source = _open_store(session, collection, teaches) or _open_any(session, collection, teaches)
    shaping = (
        as_table(config.extractor),
        as_table(config.sampling),
        config.mining.cues,
        config.mining.dimensions,
    )
    key = make_key("space", __name__, source.founders.mark, shaping, config.seed)
    vocabularies, space, n_founders = session.work.remember(
        key, _Learned, lambda: _learn_space(session, source.founders.list(), config)
    )
    stage = vector_stage(config, vocabularies, session.has_gpu)
    key = make_key("index", __name__, stage.key, digest(pack(space)))
    volumes = []
    for part in source.parts:
        part_key = make_key("index", __name__, key, part.mark, part.place)
        index = partial(_index, session, stage, space, part.list)
        volumes += session.work.remember(part_key, list[Volume], index)
    contents = digest_of([part.mark for part in source.parts])
    return Catalogue(
        collection.url,
        source.reader,
        source.classes,
        config,
        key,
        contents,
        n_founders,
        vocabularies,
        space,
        volumes,
        synonyms,
    )


def _open_store(session: Session, collection: Collection, teaches: bool) -> _Source | None:
    """A store's list of shards tells what is new, so its images need not be read."""
    store = Store(collection.url)
    is_whole = isinstance(collection.source, Location) and collection.split is None
    is_plain = is_whole and files.is_folder(store.url)
    contents = store.contents() if is_plain else None
    if not (contents and contents.kind == "images" and contents.complete):
        return None
    members = contents.members
    if teaches and len({member.split for member in members}) > 1:
        members = [member for member in members if member.split == TRAIN]
        if not members:
            return None
        log.info(f"{store.url}: taking the split {TRAIN}; see --split.")

    def part(own: list[Member]) -> _Part:
        mark = digest_of([(member.shard, member.replaced, member.split) for member in own])
        return _Part(mark, store.url, partial(store.list, Contents("images", None, own)))

    starts = range(0, len(members), _SHARDS_PER_SEGMENT)
    parts = [part(members[start : start + _SHARDS_PER_SEGMENT]) for start in starts]
    return _Source(
        cast(Reader, read_rows), contents.classes, part(_founders(store, members)), parts
    )


def _founders(store: Store, members: list[Member]) -> list[Member]:
    """Return the store as it was after the ingest that last took it past a power of four."""
    founders: list[Member] = []
    taken: list[Member] = []
    size = 0
    level = -1
    for _, batch in groupby(members, lambda member: member.batch):
        for member in batch:
            taken.append(member)
            if size < 4**_LAST_LEVEL:
                size += store.count_rows(member)
        if size and (reached := min(int(math.log2(size)) // 2, _LAST_LEVEL)) > level:
            founders = list(taken)
            level = reached
    return founders


def _open_any(session: Session, collection: Collection, teaches: bool) -> _Source:
    """Every image is read, to find out what is new."""
    listing = collection.listing(annotated=True)
    if teaches and collection.split is None and (split := training_split(listing)):
        listing = choose_split(listing, split)
    job = Job("check", listing, ("image", "labels"), _contents_digest, shard_size=512)
    marked = beside_entries(listing, session.map(job))
    parts = []
    while run := list(islice(marked, SEGMENT_SIZE)):
        mark = digest_of([(entry.name, own) for entry, own in run])
        own = listing.relisted(entry for entry, _ in run)
        parts.append(_Part(mark, digest_of([entry for entry, _ in run]), partial(_same, own)))
    everything = _Part(
        digest_of([part.mark for part in parts]), listing.url, partial(_same, listing)
    )
    return _Source(listing.reader, listing.classes, everything, parts)


def _same(dataset: Dataset) -> Dataset:
    return dataset


def _contents_digest(record: Record) -> str:
    return input_digest(record.digests())


def _learn_space(session: Session, dataset: Dataset, config: Config) -> _Learned:
    vocabularies = learn_vocabularies(session, [dataset], config)
    # A collection that is not much larger is described whole, in the shards that the index will then reuse.
    some = dataset if len(dataset) <= 4 * _SPACE_IMAGES else sample([dataset], _SPACE_IMAGES)[0]
    stage = vector_stage(config, vocabularies, session.has_gpu)
    summary = Summary()
    job = Job("index", some, ("image",), ImageVector.of, (stage,))
    vectors = [done.value for done in session.map(job, summary=summary)]
    vectors.sort(key=lambda one: one.image_digest)
    if not vectors:
        summary.conclude()
    with computing():
        space = learn_space(
            np.array([one.vector for one in vectors[:_SPACE_IMAGES]]), config.mining.dimensions
        )
    return _Learned(vocabularies, space, len(dataset))


def _point(space: Space, result: Record) -> ImageVector:
    vector, image_digest = ImageVector.of(result)
    return ImageVector(space.embed(vector), image_digest)


def _index(
    session: Session, stage: Stage[ImageVector], space: Space, listing: Callable[[], Dataset]
) -> list[Volume]:
    dataset = listing()
    by_folder = tagged_by_folder(dataset, strict=False)
    named = zip(
        dataset, read_names(session, by_folder), strict=True
    )  # an image's boxes tell its tags too
    tags = {entry.name: own.names for entry, own in named if own}
    summary = Summary()
    job = Job("index", dataset, ("image",), partial(_point, space), (stage,))
    points = beside_entries(dataset, session.map(job, summary=summary))
    described = (
        Indexed(entry, *point, tags.get(entry.name, [])) for entry, point in points if point
    )
    volumes = []
    n_reported = 0
    while images := list(islice(described, SEGMENT_SIZE)):
        with computing():
            volumes.append(Volume.of(images, islice(summary.failures(), n_reported, None)))
        n_reported = summary.n_failed
    return volumes
