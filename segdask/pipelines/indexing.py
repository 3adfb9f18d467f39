"""A collection's index: a vector for each image, computed by the dataflow, and kept in the work store."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, cast

import msgspec
import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.filters import wake
from segdask.core.names import plain_name
from segdask.core.runtime import computing
from segdask.core.settings import as_table
from segdask.core.stopwatch import timed
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.sources import list_source, require_source
from segdask.dataflow.stage import Stage, make_key, mark_of
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Failure, Job
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record, sample, to_bytes, to_text
from segdask.formats.synonyms import Synonyms, read_synonyms
from segdask.mining.gist import describe_image
from segdask.mining.index import SEGMENT_SIZE, Index, Segment, build_segment
from segdask.mining.space import Space, learn_space
from segdask.mining.tags import TagLists
from segdask.pipelines.config import Config
from segdask.pipelines.labelled import read_names
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.supervision import tagged_by_folder
from segdask.pipelines.vocabularies import learn_vocabularies
from segdask.recognition.description import Description
from segdask.store.collection import Contents, Store, read_rows
from segdask.store.values import pack, unpack

_SPACE_IMAGES = 1200
_SHARDS_PER_SEGMENT = SEGMENT_SIZE // 512  # of a store

Part = tuple[Any, Callable[[], Dataset]]
"""Some images that are indexed together: what tells whether they have changed, and their listing."""


@dataclass(frozen=True)
class Catalogue:
    """An indexed collection. Images are numbered as the index numbers them."""

    url: str
    reader: Reader
    listed_classes: tuple[str, ...] | None
    config: Config
    key: str  # of all that a vector depends on
    vocabularies: list[Vocabulary]
    space: Space
    segments: list[dict[str, Any]]
    synonyms: Synonyms

    @cached_property
    def index(self) -> Index:
        return Index([Segment(*segment["points"]) for segment in self.segments], self.config.mining.probes)

    @cached_property
    def names(self) -> list[str]:
        """Each tag, as it is most often spelt, in the order of the alphabet."""
        counts: Counter[str] = Counter()
        for segment in self.segments:
            for tag, count in zip(segment["names"], np.bincount(segment["tags"]).tolist(), strict=True):
                counts[self.synonyms.label(tag)] += count
        spellings = [*sorted(counts, key=lambda name: (counts[name], name)), *self.synonyms.labels.values()]
        names = {plain_name(name): name for name in (*spellings, *(self.listed_classes or ()))}
        return [names[key] for key in sorted({plain_name(name) for name in counts})]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {plain_name(name): i for i, name in enumerate(self.names)}

    @cached_property
    def lists(self) -> TagLists:
        codes = []
        for start, segment in zip(self.index.starts, self.segments, strict=False):
            own = np.array([self.numbers[plain_name(self.synonyms.label(tag))] for tag in segment["names"]], np.int64)
            images = start + np.repeat(np.arange(len(segment["counts"])), segment["counts"])
            codes.append(np.unique(images * len(self.names) + own[segment["tags"]]))
        images, tags = np.divmod(np.concatenate(codes), max(1, len(self.names)))
        return TagLists(np.searchsorted(images, np.arange(len(self.index) + 1)), tags)

    @property
    def failures(self) -> list[Failure]:
        return [Failure(*map(to_text, failure)) for segment in self.segments for failure in segment["failures"]]

    def image(self, number: int) -> tuple[Entry, str]:
        """Return where an image is, and its digest."""
        owner = int(np.searchsorted(self.index.starts, number, "right")) - 1
        segment, row = self.segments[owner], number - self.index.starts[owner]
        *cells, mark = unpack(segment["entries"][slice(*segment["offsets"][row : row + 2])].tobytes())
        return Entry._make(to_text(cell) if isinstance(cell, bytes) else cell for cell in cells), mark

    def dataset(self, numbers: Iterable[int]) -> Dataset:
        return Dataset(self.url, self.reader).add(self.image(number)[0] for number in numbers)

    def vectors(self, session: Session, dataset: Dataset, summary: Summary) -> Iterator[tuple[Entry, Floats]]:
        """Yield the vectors of other images."""
        stage = _stage(session, self.config, self.vocabularies)
        return ((entry, vector) for entry, vector, _ in _vectors(session, stage, dataset, "describe", summary))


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
    stage = _stage(session, config, vocabularies)
    key, index = make_key("index", stage.key, digest(pack(space))), partial(_index, session, stage, space)
    if source.contents:
        reader, classes = cast(Reader, read_rows), source.contents.classes
        parts = _parts_of_store(Store(url), source.contents)
    else:
        reader, classes, parts = source.dataset.reader, source.dataset.classes, _parts(session, source.dataset)
    segments = [
        segment
        for mark, listing in parts
        for segment in session.work.remember(make_key("index", key, url, mark), partial(index, listing))
    ]
    return Catalogue(url, reader, classes, config, key, vocabularies, space, segments, synonyms)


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
    described = _vectors(session, _stage(session, config, vocabularies), some, "index", summary)
    vectors = sorted(((mark, vector) for _, vector, mark in described), key=lambda pair: pair[0])
    if not vectors:
        summary.conclude()
    with computing():
        return vocabularies, learn_space(np.array([v for _, v in vectors[:_SPACE_IMAGES]]), config.mining.dimensions)


def _index(session: Session, stage: Stage, space: Space, listing: Callable[[], Dataset]) -> list[dict[str, Any]]:
    dataset, segments = listing(), []
    named = zip(dataset, read_names(session, dataset), strict=True)  # an image's boxes tell its tags too
    tagged = dataset.carrying("labels", (entry._replace(labels=json.dumps(own.names)) for entry, own in named))
    described, n_reported = _vectors(session, stage, tagged, "index", summary := Summary(), space), 0
    while run := list(islice(described, SEGMENT_SIZE)):
        own: list[list[str]] = [json.loads(str(entry.labels)) for entry, _, _ in run]
        points = np.array([point for _, point, _ in run])
        with computing():
            segment = build_segment(points)
        cells = (entry._replace(mask=None, labels=None) for entry, _, _ in run)
        entries = [
            pack([*(to_bytes(c) if isinstance(c, str) else c for c in entry), mark])
            for entry, (_, _, mark) in zip(cells, run, strict=True)
        ]
        names = sorted(set(chain.from_iterable(own)))
        numbers = {name: i for i, name in enumerate(names)}
        failures, n_reported = list(islice(summary.failures(), n_reported, None)), summary.n_failed
        segments.append(
            {
                "points": segment,
                "entries": np.frombuffer(b"".join(entries), np.uint8),
                "offsets": np.cumsum([0, *map(len, entries)]),
                "names": names,
                "tags": np.array([numbers[tag] for tags in own for tag in tags], np.int32),
                "counts": np.array([len(tags) for tags in own], np.int32),
                "failures": [list(map(to_bytes, failure)) for failure in failures],
            }
        )
    return segments


def _stage(session: Session, config: Config, vocabularies: list[Vocabulary]) -> Stage:
    description, cues = config.description, config.mining.cues
    key = make_key("vector", as_table(description), digest(pack(vocabularies)), cues)
    return Stage(key, partial(_describe, description, vocabularies, cues), batched=network_on_gpu(session, description))


def _vectors(
    session: Session, stage: Stage, dataset: Dataset, name: str, summary: Summary, space: Space | None = None
) -> Iterator[tuple[Entry, Floats, str]]:
    """Yield each image's entry, its vector or else its point in a space, and its digest."""
    entries = iter(dataset)
    job = Job(name, ("image",), (stage,), finish=partial(_decode, space))
    for some in session.run(job.over(dataset), name, len(dataset), summary):
        yield from ((entry, found[0], found[1]) for found, entry in zip(some, entries, strict=False) if found)


def _describe(description: Description, vocabularies: list[Vocabulary], cues: Any, record: Record) -> dict[str, bytes]:
    picture = read_picture(record, description)[0]
    with timed("describe"):
        vector = describe_image(picture, description, vocabularies, cues)
    return {"value": vector.astype("<f2").tobytes(), "digest": digest(record.parts["image"]).encode()}


def _decode(space: Space | None, records: list[Record]) -> list[tuple[Floats, str] | None]:
    found: list[tuple[Floats, str] | None] = []
    for record in records:
        if record.error:
            found.append(None)
            continue
        vector = np.frombuffer(record.parts["value"], "<f2").astype(np.float32)
        found.append((space.embed(vector) if space else vector, record.parts["digest"].decode()))
    return found
