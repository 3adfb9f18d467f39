"""Lazy collections: images, and the results of stages over them. Nothing is read until a result is asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from segdask.core.stopwatch import timed
from segdask.dataflow.fingerprint import fingerprint
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.sources import list_source, require_source
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Failure, Job, Outcome
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record
from segdask.formats.images import decode, verify
from segdask.formats.masks import decode_mask, decode_regions
from segdask.pipelines import frames
from segdask.pipelines.output import Run, open_output
from segdask.store.values import pack, unpack

_N_SHOWN = 6


def _list_images(url: str) -> Dataset:
    return list_source(url, labelled=False)


@dataclass
class Collection:
    """Iterating gives (name, value) for each image; afterwards `summary` tells which images failed."""

    url: str
    kind: str = "images"  # of its values; also "masks", "regions" and "values"
    steps: tuple[tuple[str, Callable[[Session], Stage]], ...] = field(default=(), repr=False)
    classes_out: tuple[str, ...] | None = field(default=None, repr=False)
    tables: tuple[str, ...] = field(default=(), repr=False)  # that are written beside its results
    details: dict[str, Any] = field(default_factory=dict, repr=False)  # for the report
    more_failures: list[Failure] = field(default_factory=list, repr=False)  # of other images that it draws on
    lister: Callable[[str], Dataset] = field(default=_list_images, repr=False)
    parts: tuple[str, ...] = field(default=("image",), repr=False)  # that the first stage reads
    summary: Summary | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(_list_images(self.url))

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.classes_out if self.steps else list_source(self.url).classes

    def map(self, function: Callable[[Any], Any], version: object = None) -> "Collection":
        """Apply a function to each value: to each image as an RGB array, or to each earlier result.

        It may return numbers, text, arrays, and lists and dicts of them. Results are kept until the image,
        the function or anything that it refers to changes. Change `version` when something that cannot be
        seen from here does, such as a file that it reads.
        """
        name = getattr(function, "__name__", "map").strip("<>").replace("lambda", "map")
        apply = partial(_apply, function)
        return self.then(
            "values", name, lambda session: Stage(make_key("map", fingerprint([function, version])), apply)
        )

    def segment(self, segmenter: Any = None, **settings: Any) -> "Collection":
        """Cut each image into regions, as `segdask.segment` does."""
        from segdask.pipelines.segment import segmenting  # here, so that `map` does not wait for Numba to load

        stage = segmenting(segmenter, **settings)
        return self.then("regions", "segment", lambda session: stage)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        with current_session() as session:
            dataset, job = self._plan(session, _successes)
            self.summary = self._new_summary()
            for results in session.run(job.over(dataset), job.name, len(dataset), self.summary):
                yield from ((name, _value(parts)) for name, parts in results)
        self.summary.conclude()

    def compute(self) -> dict[str, Any]:
        """Return every value by its image's name."""
        return dict(iter(self))

    def to_pandas(self) -> Any:
        """Return the values as one table with a column `image`. A dict of columns gives many rows, and all else one."""
        return frames.to_pandas(self)

    def to_dask(self) -> Any:
        """The same as a lazy Dask DataFrame, with a partition for each shard."""
        with current_session() as session:
            dataset, job = self._plan(session, _values)
            return frames.to_dask(list(job.over(dataset)), session.work)

    def _repr_html_(self) -> str:
        """Show the first few images, and their results."""
        dataset, first = _list_images(self.url), f"rowid <= {_N_SHOWN}"
        records = (record for shard in dataset.where(first).shards(_N_SHOWN) for record in shard.read("image"))
        images = {record.name: record.parts.get("image", b"") for record in records}
        results = replace(self, lister=lambda url: self.lister(url).where(first)).compute() if self.steps else {}
        return frames.gallery(
            f"{len(dataset):,} {self.kind} of {self.url}", self.kind, images, results, self.classes_out
        )

    def write(self, out: files.Where) -> Summary:
        """Write the results to a folder, or to a store if `out` ends in .zarr."""
        output = open_output(files.absolute(out), self.kind)
        with current_session() as session:
            dataset, job = self._plan(session, output.writer())
            run = Run(
                self.kind, self.url, [stage.key for stage in job.stages], self.classes_out, self.tables, self.details
            )
            output.begin(run, dataset)
            session.prepare(len(dataset), written=[output.url])
            self.summary = self._new_summary()
            output.finish(session.run(job.over(dataset), job.name, len(dataset), self.summary), run, self.summary)
        self.summary.conclude()
        return self.summary

    def then(self, kind: str, name: str, make: Callable[[Session], Stage]) -> "Collection":
        """Return the collection after one more stage, which is made when a job starts."""
        return Collection(self.url, kind, (*self.steps, (name, make)), lister=self.lister, parts=self.parts)

    def _new_summary(self) -> Summary:
        summary = Summary()
        summary.add(Outcome(None, 0, 0, self.more_failures, {}))
        return summary

    def _plan(self, session: Session, finish: Callable[[list[Record]], Any]) -> tuple[Dataset, Job]:
        dataset = self.lister(self.url)
        if not self.steps:
            session.prepare(len(dataset), [self.url])
            return dataset, Job("read", ("image",), then=_checked, finish=finish)
        session.work.create()
        session.prepare(len(dataset), [self.url], [session.work.root])
        stages = tuple(make(session) for _, make in self.steps)
        return dataset, Job(self.steps[-1][0], self.parts, stages, finish=finish)


Data = Collection | files.Where


def open(source: Data) -> Collection:
    """Return the lazy collection of the images in a folder, a store or a file, given by path or URL."""
    if isinstance(source, Collection):
        return source
    require_source(url := files.absolute(source))
    return Collection(url)


def _value(parts: dict[str, bytes]) -> Any:
    part, data = ("mask", parts["mask"]) if "mask" in parts else next(iter(parts.items()))
    if part == "image":
        pixels = decode(data)[0]
        return pixels if pixels.flags.writeable else pixels.copy()
    if part == "mask":
        return decode_mask(data, "a result")
    return decode_regions(data) if part == "regions" else unpack(data)


def _apply(function: Callable[[Any], Any], record: Record) -> dict[str, bytes]:
    value = _value(record.parts)
    with timed("map"):
        return {"value": pack(function(value))}


def _checked(record: Record) -> dict[str, bytes]:
    verify(record.parts["image"])
    return record.parts


def _values(records: list[Record]) -> list[tuple[str, Any]]:
    return [(name, _value(parts)) for name, parts in _successes(records)]


def _successes(records: list[Record]) -> list[tuple[str, dict[str, bytes]]]:
    return [(record.name, record.parts) for record in records if record.error is None]
