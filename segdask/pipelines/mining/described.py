"""A new collection's vectors, made in the one reading of its images that also gives their digests.

An index is found by its images' digests. Where there can be none yet, reading the images only for
those would be a pass wasted.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segdask.core.types import Vocabulary
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.pipelines.config import Config
from segdask.pipelines.stages.vector_stage import vector_stage
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.store.references import Reference
from segdask.store.user_store import read_rows
from segdask.store.values import VALUE


class Described(NamedTuple):
    vocabularies: list[Vocabulary]
    # For each image, its vector's place and in `extra` its digest; or else its file and its error.
    places: Dataset

    def image_digest(self, name: str) -> str | None:
        """Return an image's digest, unless it has failed."""
        return self._place(name).extra

    def vectors_of(self, images: Dataset) -> Dataset:
        """Return a listing whose records are what the stage gave for these images."""
        return self.places.relisted(self._place(entry.name) for entry in images)

    def _place(self, name: str) -> Entry:
        place = self.places.find(name)
        assert place is not None
        return place


def describe_all(session: Session, listing: Dataset, config: Config) -> Described:
    vocabularies = learn_vocabularies(session, [listing], config)
    stage = vector_stage(config, vocabularies, session.work, session.has_gpu)
    job = Job("describe", listing, ("image",), Reference.to, (stage,))
    summary = Summary()
    places = Dataset(session.work.root, _read_vectors)
    places.add(
        Entry(name, 0, vector.shard, None, vector.row, extra=image_digest)
        for name, vector, image_digest in session.map(job, summary=summary)
    )
    places.add(Entry(one.image, 0, one.file, None, error=one.cause) for one in summary.failures())
    return Described(vocabularies, places)


def _read_vectors(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    stored = read_rows([entry for entry in entries if not entry.error], [VALUE])
    for entry in entries:
        if entry.error:
            yield Record(entry.name, {}, {"image": entry.image or ""}, entry.error)
        else:
            yield next(stored)._replace(image_digest=str(entry.extra))
