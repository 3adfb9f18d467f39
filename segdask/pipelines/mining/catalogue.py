"""An indexed collection: its points, its tags, and where its images are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from segdask.core.names import plain_name
from segdask.core.types import Bytes, Counts, Floats, Labels, Vocabulary
from segdask.dataflow.job import Done, Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Failure, Summary
from segdask.formats.dataset import Dataset, Entry, Reader, to_bytes, to_text
from segdask.formats.labels.synonyms import Synonyms
from segdask.mining.index import Index, Segment, build_segment
from segdask.mining.space import Space
from segdask.mining.tags import TagLists
from segdask.pipelines.config import Config
from segdask.pipelines.stages.vector_stage import stored_vector, vector_stage
from segdask.store.values import pack, unpack


class IndexedImage(NamedTuple):
    entry: Entry
    point: Floats
    digest: str
    tags: list[str]


class Located(NamedTuple):
    """Where an image of the collection is, and what it held when it was indexed."""

    entry: Entry
    digest: str


class CatalogueSegment(NamedTuple):
    """All that is kept of the images in one segment of the index."""

    points: Segment
    entries: Bytes  # of each image in turn, its packed entry and digest
    offsets: Counts  # where each of those starts
    tag_names: list[str]  # as they are spelt
    tags: Labels  # of each image in turn, as positions in `tag_names`
    tag_counts: Labels  # of each image
    failures: list[list[bytes]]

    @classmethod
    def of(cls, images: list[IndexedImage], failures: Iterable[Failure]) -> "CatalogueSegment":
        tags = list(chain.from_iterable(image.tags for image in images))
        tag_names = sorted(set(tags))
        numbers = {name: i for i, name in enumerate(tag_names)}
        entries = [_pack_entry(image.entry, image.digest) for image in images]
        return cls(
            points=build_segment(np.array([image.point for image in images])),
            entries=np.frombuffer(b"".join(entries), np.uint8),
            offsets=np.cumsum([0, *map(len, entries)]),
            tag_names=tag_names,
            tags=np.array([numbers[tag] for tag in tags], np.int32),
            tag_counts=np.array([len(image.tags) for image in images], np.int32),
            failures=[list(map(to_bytes, failure)) for failure in failures],
        )

    def image(self, row: int) -> Located:
        packed = self.entries[self.offsets[row] : self.offsets[row + 1]]
        return _unpack_entry(packed.tobytes())


def _pack_entry(entry: Entry, digest: str) -> bytes:
    """Pack a digest, and as much of an entry as a reader of its image and its caption needs."""
    entry = entry._replace(mask=None)
    if entry.labels == entry.image:
        entry = entry._replace(labels=None)
    # Text is kept as bytes, because a file's name need not be valid Unicode.
    fields = [*entry, digest]
    return pack([to_bytes(field) if isinstance(field, str) else field for field in fields])


def _unpack_entry(data: bytes) -> Located:
    fields = [to_text(field) if isinstance(field, bytes) else field for field in unpack(data)]
    return Located(Entry._make(fields[:-1]), fields[-1])


@dataclass(frozen=True)
class Catalogue:
    """An indexed collection. Images are numbered as the index numbers them."""

    url: str
    reader: Reader
    listed_classes: tuple[str, ...] | None
    config: Config
    key: str  # of all that a vector depends on
    contents: str  # a digest of its images and their labels, wherever they lie
    n_training_images: int  # the first images, which the space was learned from
    vocabularies: list[Vocabulary]
    space: Space
    segments: list[CatalogueSegment]
    synonyms: Synonyms

    @cached_property
    def index(self) -> Index:
        return Index([segment.points for segment in self.segments], self.config.mining.probes)

    @cached_property
    def names(self) -> list[str]:
        """Each tag, as it is most often spelt, in the order of the alphabet."""
        counts: Counter[str] = Counter()
        for segment in self.segments:
            own_counts = np.bincount(segment.tags).tolist()
            for tag, count in zip(segment.tag_names, own_counts, strict=True):
                counts[self.synonyms.label(tag)] += count
        # Of a tag's spellings, the last in this list wins.
        spellings = sorted(counts, key=lambda name: (counts[name], name))
        spellings += self.synonyms.labels.values()
        spellings += self.listed_classes or ()
        spelling_of = {plain_name(name): name for name in spellings}
        return [spelling_of[key] for key in sorted(set(map(plain_name, counts)))]

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each tag's position in `names`, by its plain form."""
        return {plain_name(name): i for i, name in enumerate(self.names)}

    def tag_number(self, tag: str) -> int | None:
        """Return the number of a tag, given any spelling or synonym, or None if no image has it."""
        return self.numbers.get(plain_name(self.synonyms.label(tag)))

    @cached_property
    def lists(self) -> TagLists:
        """Each image's tags, in order, and each of them once."""
        n_tags = max(1, len(self.names))
        pair_codes = []
        for start, segment in zip(self.index.starts[:-1], self.segments, strict=True):
            numbers = np.array([self.tag_number(tag) for tag in segment.tag_names], np.int64)
            rows = np.repeat(np.arange(len(segment.tag_counts)), segment.tag_counts)
            pair_codes.append(np.unique((start + rows) * n_tags + numbers[segment.tags]))
        images, tags = np.divmod(np.concatenate(pair_codes), n_tags)
        starts = np.searchsorted(images, np.arange(len(self.index) + 1))
        return TagLists(starts, tags)

    @property
    def failures(self) -> list[Failure]:
        packed = chain.from_iterable(segment.failures for segment in self.segments)
        return [Failure(*map(to_text, failure)) for failure in packed]

    def image(self, number: int) -> Located:
        owner = int(np.searchsorted(self.index.starts, number, "right")) - 1
        return self.segments[owner].image(number - self.index.starts[owner])

    def dataset(self, numbers: Iterable[int]) -> Dataset:
        return Dataset(self.url, self.reader).add(self.image(number).entry for number in numbers)

    def vectors(
        self, session: Session, dataset: Dataset, summary: Summary | None = None
    ) -> Iterator[Done[Floats]]:
        """Yield the vectors of other images."""
        stage = vector_stage(self.config, self.vocabularies, session.work, session.has_gpu)
        job = Job("describe", dataset, ("image",), stored_vector, (stage,))
        return session.map(job, summary=summary)
