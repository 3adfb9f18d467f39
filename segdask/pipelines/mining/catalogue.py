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
from segdask.formats.dataset import Dataset, Entry, Reader, Record, to_bytes, to_text
from segdask.formats.labels.synonyms import Synonyms
from segdask.mining.index import Index, Segment, build_segment
from segdask.mining.space import Space
from segdask.mining.tags import TagLists
from segdask.pipelines.config import Config
from segdask.pipelines.stages.vector_stage import ImageVector, vector_stage
from segdask.store.values import pack, unpack


class Indexed(NamedTuple):
    entry: Entry
    point: Floats
    digest: str
    tags: list[str]


def _for_reading(entry: Entry) -> Entry:
    """Return an entry without what a reader of its image and its caption does not need."""
    return entry._replace(mask=None, labels=None if entry.labels == entry.image else entry.labels)


class Volume(NamedTuple):
    """All that is kept of the images in one segment of the index."""

    points: Segment
    entries: Bytes  # of each image in turn, its packed entry and digest
    offsets: Counts  # where each of those starts
    names: list[str]  # of the tags, as they are spelt
    tags: Labels  # of each image in turn
    counts: Labels  # of each image's tags
    failures: list[list[bytes]]

    @classmethod
    def of(cls, images: list[Indexed], failures: Iterable[Failure]) -> "Volume":
        lists = [image.tags for image in images]
        numbers = {name: i for i, name in enumerate(sorted(set(chain.from_iterable(lists))))}
        cells = ([*_for_reading(image.entry), image.digest] for image in images)
        entries = [
            pack([to_bytes(cell) if isinstance(cell, str) else cell for cell in own])
            for own in cells
        ]
        return cls(
            build_segment(np.array([image.point for image in images])),
            np.frombuffer(b"".join(entries), np.uint8),
            np.cumsum([0, *map(len, entries)]),
            list(numbers),
            np.array([numbers[tag] for tags in lists for tag in tags], np.int32),
            np.array(list(map(len, lists)), np.int32),
            [list(map(to_bytes, failure)) for failure in failures],
        )

    def image(self, row: int) -> tuple[Entry, str]:
        cells = unpack(self.entries[slice(*self.offsets[row : row + 2])].tobytes())
        *own, mark = (to_text(cell) if isinstance(cell, bytes) else cell for cell in cells)
        return Entry._make(own), mark


@dataclass(frozen=True)
class Catalogue:
    """An indexed collection. Images are numbered as the index numbers them."""

    url: str
    reader: Reader
    listed_classes: tuple[str, ...] | None
    config: Config
    key: str  # of all that a vector depends on
    contents: str  # a digest of its images and their labels, wherever they lie
    n_founders: int  # the first images, which the space was learned from
    vocabularies: list[Vocabulary]
    space: Space
    volumes: list[Volume]
    synonyms: Synonyms

    @cached_property
    def index(self) -> Index:
        return Index([volume.points for volume in self.volumes], self.config.mining.probes)

    @cached_property
    def names(self) -> list[str]:
        """Each tag, as it is most often spelt, in the order of the alphabet."""
        counts: Counter[str] = Counter()
        for volume in self.volumes:
            for tag, count in zip(volume.names, np.bincount(volume.tags).tolist(), strict=True):
                counts[self.synonyms.label(tag)] += count
        spellings = [
            *sorted(counts, key=lambda name: (counts[name], name)),
            *self.synonyms.labels.values(),
        ]
        names = {plain_name(name): name for name in (*spellings, *(self.listed_classes or ()))}
        return [names[key] for key in sorted({plain_name(name) for name in counts})]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {plain_name(name): i for i, name in enumerate(self.names)}

    @cached_property
    def lists(self) -> TagLists:
        codes = []
        for start, volume in zip(self.index.starts, self.volumes, strict=False):
            own = np.array(
                [self.numbers[plain_name(self.synonyms.label(tag))] for tag in volume.names],
                np.int64,
            )
            images = start + np.repeat(np.arange(len(volume.counts)), volume.counts)
            codes.append(np.unique(images * len(self.names) + own[volume.tags]))
        images, tags = np.divmod(np.concatenate(codes), max(1, len(self.names)))
        return TagLists(np.searchsorted(images, np.arange(len(self.index) + 1)), tags)

    @property
    def failures(self) -> list[Failure]:
        return [
            Failure(*map(to_text, failure))
            for volume in self.volumes
            for failure in volume.failures
        ]

    def image(self, number: int) -> tuple[Entry, str]:
        """Return where an image is, and its digest."""
        owner = int(np.searchsorted(self.index.starts, number, "right")) - 1
        return self.volumes[owner].image(number - self.index.starts[owner])

    def dataset(self, numbers: Iterable[int]) -> Dataset:
        return Dataset(self.url, self.reader).add(self.image(number)[0] for number in numbers)

    def vectors(
        self, session: Session, dataset: Dataset, summary: Summary | None = None
    ) -> Iterator[Done[Floats]]:
        """Yield the vectors of other images."""
        stage = vector_stage(self.config, self.vocabularies, session.has_gpu)
        return session.map(Job("describe", dataset, ("image",), _vector, (stage,)), summary=summary)


def _vector(result: Record) -> Floats:
    return ImageVector.of(result).vector
