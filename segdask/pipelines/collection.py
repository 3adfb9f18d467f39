"""Lazy collections: images, and the results of stages over them. Nothing is read until a result is asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from segdask.core.digests import digest_of
from segdask.core.errors import ImageError, LabelError, UsageError
from segdask.core.pixels import as_rgb
from segdask.core.stopwatch import timed
from segdask.dataflow.fingerprint import fingerprint
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.sources import list_source, require_finished, require_source
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Failure, Job, Outcome, Task
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import decode, encode_png, verify
from segdask.formats.labels.masks import as_values, decode_mask, decode_regions, encode_mask
from segdask.formats.layouts.splits import choose_split
from segdask.pipelines import frames
from segdask.pipelines.datasets.labelled import list_labelled, with_new_images, with_new_masks
from segdask.pipelines.outputs.opening import open_output
from segdask.pipelines.outputs.run_record import Run
from segdask.store.user_store import read_rows
from segdask.store.values import pack, unpack

_N_SHOWN = 6


def _list_images(collection: "Collection") -> Dataset:
    return collection.listing(labelled=False)


@dataclass
class Collection:
    """Iterating gives (name, value) for each image; afterwards `summary` tells which images failed."""

    url: str
    kind: str = "images"  # of its values; also "masks", "regions" and "values"
    split: str | None = None
    steps: tuple[tuple[str, Callable[[Session], Stage]], ...] = field(default=(), repr=False)
    upstream: "Collection | None" = field(
        default=None, repr=False
    )  # whose results are this one's images or masks
    mapped: str = field(default="images", repr=False)  # the kind that `map` was applied to
    classes_out: tuple[str, ...] | None = field(default=None, repr=False)
    background: str | None = field(
        default=None, repr=False
    )  # the class that is no object, if it has another name
    tables: tuple[str, ...] = field(default=(), repr=False)  # that are written beside its results
    details: dict[str, Any] = field(default_factory=dict, repr=False)  # for the report
    more_failures: list[Failure] = field(
        default_factory=list, repr=False
    )  # of other images that it draws on
    lister: Callable[["Collection"], Dataset] = field(
        default=_list_images, repr=False
    )  # of its first stage's input
    parts: tuple[str, ...] = field(default=("image",), repr=False)  # that the first stage reads
    may_be_unfinished: bool = field(
        default=False, repr=False
    )  # it is an export that this very run is writing
    summary: Summary | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.upstream) if self.upstream is not None else len(_list_images(self))

    @property
    def classes(self) -> tuple[str, ...] | None:
        if not self.steps:
            return self.listing().classes
        return self.classes_out if self.kind == "masks" else None

    def listing(self, annotated: bool = False, labelled: bool = True) -> Dataset:
        """List the images as they are before its own stages. `list_source` tells what the options mean."""
        if self.upstream is not None:
            dataset = self.upstream.with_results(annotated, labelled or self.split is not None)
        else:
            if not self.may_be_unfinished:
                require_finished(self.url)
            wants_labels = labelled or self.split is not None
            dataset = (
                list_labelled(self.url, annotated)
                if wants_labels
                else list_source(self.url, labelled=False)
            )
        return dataset if self.split is None else choose_split(dataset, self.split)

    def map(self, function: Callable[[Any], Any], version: object = None) -> "Collection":
        """Apply a function to each value: to each image as an RGB array, or to each earlier result.

        It may return numbers, text, arrays, and lists and dicts of them. Results are kept until the image,
        the function or anything that it refers to changes. Change `version` when something that cannot be
        seen from here does, such as a web page that it reads.
        """
        if not callable(function):
            raise UsageError(f"`map` takes a function, not {type(function).__name__}.")
        name = getattr(function, "__name__", "map").strip("<>").replace("lambda", "map")

        def stage(session: Session) -> Stage:
            recipe = fingerprint([function, version])
            return Stage(make_key("map", recipe), partial(_apply, function), recipe=recipe)

        return self.then("values", name, stage)

    def segment(self, segmenter: Any = None, **settings: Any) -> "Collection":
        """Cut each image into regions, as `segdask.segment` does."""
        from segdask.pipelines.segment import (
            segmenting,  # here, so that `map` does not wait for Numba to load
        )

        stage = segmenting(segmenter, **settings)
        return images_of(self).then("regions", "segment", lambda session: stage)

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
        dataset, first = _list_images(self), f"rowid <= {_N_SHOWN}"
        records = (
            record
            for shard in dataset.where(first).shards(_N_SHOWN)
            for record in shard.read("image")
        )
        images = {record.name: record.parts.get("image", b"") for record in records}
        results = (
            replace(self, lister=lambda own: self.lister(own).where(first)).compute()
            if self.steps
            else {}
        )
        return frames.gallery(
            f"{len(dataset):,} {self.kind} of {self.url}",
            self.kind,
            images,
            results,
            self.classes if self.steps else None,
        )

    def write(self, out: files.Where, overwrite: bool = False) -> Summary:
        """Add the results to a folder, or to a store if `out` ends in .zarr.

        The results of another model, or of another image of the same name, are replaced only with `overwrite`.
        """
        with (
            open_output(files.absolute(out), self.kind, overwrite) as output,
            current_session() as session,
        ):
            dataset, job = self._plan(session, len)
            model = digest_of([stage.recipe or stage.key for stage in job.stages])
            output.check(
                Run(
                    self.kind,
                    self.url,
                    model,
                    self.classes,
                    self.tables,
                    self.details,
                    self.background,
                ),
                dataset,
            )
            session.prepare(len(dataset), written=[output.url])
            output.check_images(output.changed_images(session))
            rehearsal = Summary()
            if output.replacing:  # old results go only once the new ones exist, in the work store
                for _ in session.run(job.over(dataset), job.name, len(dataset), rehearsal):
                    continue
                if not rehearsal.n_done:
                    rehearsal.conclude()
            output.begin(failure.image for failure in rehearsal.failures())

            def writing(task: Task) -> Task:
                writer = output.writer([entry.name for entry in task.shard.entries])
                return replace(task, job=replace(job, finish=writer, traced=True))

            self.summary = self._new_summary()
            name = "write" if output.replacing else job.name
            output.finish(
                session.run(map(writing, job.over(dataset)), name, len(dataset), self.summary),
                self.summary,
            )
        if output.replacing:
            self.summary.n_reused = rehearsal.n_reused
        self.summary.conclude()
        return self.summary

    def then(self, kind: str, name: str, make: Callable[[Session], Stage]) -> "Collection":
        """Return the collection after one more stage, which is made when a job starts."""
        mapped = self.mapped if self.kind == "values" else self.kind
        return replace(
            self,
            kind=kind,
            steps=(*self.steps, (name, make)),
            mapped=mapped,
            tables=(),
            summary=None,
        )

    def results(self) -> Dataset:
        """Run the stages, and list their results where they lie in the work store. Values become what was mapped."""
        final = self
        if self.kind == "values":
            stage = Stage(
                make_key("encode", self.mapped), _as_image if self.mapped == "images" else _as_mask
            )
            final = self.then(self.mapped, "encode", lambda session: stage)
        with current_session() as session:
            dataset, job = final._plan(session, _places)
            self.summary = self._new_summary()
            places = chain.from_iterable(
                session.run(job.over(dataset), job.name, len(dataset), self.summary)
            )
            results = Dataset(
                self.url, read_rows, final.classes_out, background=final.background
            ).add(places)
        if not self.summary.n_done:
            self.summary.conclude()
        return results

    def with_results(self, annotated: bool, labelled: bool) -> Dataset:
        """Run the stages, and list the images with the results in the place of their pixels or of their labels."""
        join = with_new_masks if self.holds == "masks" else with_new_images
        return join(self.listing(annotated, labelled), self.results())

    @property
    def holds(self) -> str:
        """What its values are taken for by a job that is given it: images, masks or regions."""
        return self.mapped if self.kind == "values" else self.kind

    def _new_summary(self) -> Summary:
        summary = Summary()
        summary.add(Outcome(None, 0, 0, self.more_failures, {}))
        return summary

    def _plan(self, session: Session, finish: Callable[[list[Record]], Any]) -> tuple[Dataset, Job]:
        dataset = self.lister(self)
        if not self.steps:
            session.prepare(len(dataset), [self.url])
            return dataset, Job("read", ("image",), then=_checked, finish=finish)
        session.work.create()
        session.prepare(len(dataset), [self.url], [session.work.root])
        stages = tuple(make(session) for _, make in self.steps)
        return dataset, Job(self.steps[-1][0], self.parts, stages, finish=finish)


Data = Collection | files.Where


def open(source: Data, split: str | None = None) -> Collection:
    """Return the lazy collection of the images in a folder, a store or a file, given by path or URL.

    `split` picks one of a dataset's splits, or several joined by commas.
    """
    if isinstance(source, Collection):
        return source if split is None else replace(source, split=split)
    require_source(url := files.absolute(source))
    return Collection(url, split=split)


def dataset_of(source: Data, split: str | None = None) -> Collection:
    """Return a collection with no stages of its own, whose images and masks are what the source's stages give."""
    collection = open(source, split)
    if collection.holds == "regions":
        raise UsageError("This takes images or masks, and was given a collection of regions.")
    return Collection(collection.url, upstream=collection) if collection.steps else collection


def images_of(source: Data, split: str | None = None) -> Collection:
    """The same, for a job that takes only images."""
    if (holds := open(source).holds) != "images":
        raise UsageError(f"This takes images, and was given a collection of {holds}.")
    return dataset_of(source, split)


def _places(records: list[Record]) -> list[Entry]:
    entries = []
    for record in records:
        shard, row = record.place if record.place and not record.error else (None, None)
        size = sum(map(len, record.parts.values()))
        entries.append(
            Entry(
                record.name,
                size,
                shard,
                shard if "mask" in record.parts else None,
                row,
                None,
                record.error,
            )
        )
    return entries


def _as_image(record: Record) -> dict[str, bytes]:
    try:
        return {"image": encode_png(as_rgb(_value(record.parts)))}
    except ImageError as error:
        raise ImageError(f"`map` gave no image for it. {str(error).rstrip('.')}") from None


def _as_mask(record: Record) -> dict[str, bytes]:
    values = _value(record.parts)
    if not isinstance(values, np.ndarray) or values.ndim != 2:
        raise ImageError("`map` gave no mask for it, which is an array of shape (H, W)")
    try:
        return {"mask": encode_mask(as_values(values, "what `map` gave"))}
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None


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
