"""Lazy collections: a source of images, and the operations on them. Nothing is read until asked."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from segdask.core.errors import UsageError
from segdask.core.settings import from_table
from segdask.dataflow.session import Session, current_session, in_own_context
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Parts, Record
from segdask.formats.download import Download
from segdask.formats.images import verify
from segdask.formats.layouts.splits import choose_split
from segdask.pipelines import frames
from segdask.pipelines.datasets.labelled import with_new_images, with_new_masks
from segdask.pipelines.operations import Kind, Map, Operation, Plan, Segment
from segdask.pipelines.outputs.opening import open_output
from segdask.pipelines.outputs.write_plan import write_plan
from segdask.pipelines.sources.source import Source, source_of
from segdask.pipelines.stages.map_stage import images_stage, masks_stage, value_of
from segdask.store.user_store import read_rows

if TYPE_CHECKING:
    import dask.bag
    import dask.dataframe
    import pandas

_N_SHOWN = 6  # images, in a notebook


@dataclass
class _LastRun:
    """What a collection has learned by running. It is no part of what the collection is."""

    summary: Summary | None = None
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Collection:
    """A source of images, and the operations that are to be done on them.

    `segdask.open` makes one. Iterating gives each image's name and value, and afterwards `summary`
    tells which images failed.

    Examples
    --------
    >>> heights = segdask.open("photos").map(len)
    >>> [name for name, height in heights]
    ['100', '101', '102', '103', '104', '105']
    >>> heights.summary.n_failed
    0
    """

    source: Source
    split: str | None = None
    operations: tuple[Operation, ...] = field(default=(), repr=False)
    _last_run: _LastRun = field(default_factory=_LastRun, init=False, repr=False, compare=False)

    @property
    def url(self) -> str:
        return self.source.url

    @property
    def kind(self) -> Kind:
        """What its values are."""
        return self.operations[-1].kind if self.operations else "images"

    @property
    def holds(self) -> Kind:
        """What a job takes its values for: what `map` makes of masks is taken as masks."""
        kinds = [operation.kind for operation in self.operations if operation.kind != "values"]
        return kinds[-1] if kinds else "images"

    @property
    def tables(self) -> tuple[str, ...]:
        return self.operations[-1].tables if self.operations else ()

    @property
    def classes(self) -> tuple[str, ...] | None:
        if not self.operations:
            return self.listing().classes
        if self.kind != "masks":
            return None
        return self.operations[-1].classes or self._last_run.classes

    @property
    def summary(self) -> Summary | None:
        """What became of the images when it last ran."""
        return self._last_run.summary

    def __len__(self) -> int:
        if isinstance(self.source, ResultsOf):
            return len(self.source.collection)
        return len(self._list_inputs())

    def map(self, function: Callable[[Any], object], version: object = None) -> "Collection":
        """Apply a function to each value: to each image as an RGB array, or to each earlier result.

        Results are kept until the image, the function or anything that it refers to changes.

        Parameters
        ----------
        function : callable
            It may return numbers, text, arrays, and lists and dicts of them.
        version : object, optional
            Change this when something changes that the function does not hold, such as a web page
            that it reads.

        Returns
        -------
        Collection

        Examples
        --------
        >>> segdask.open([np.full((4, 4), 7, np.uint8)]).map(np.max).compute()
        {'0': 7}
        """
        if not callable(function):
            raise UsageError(f"`map` takes a function, not {type(function).__name__}.")
        return self.then(Map(function, version))

    def segment(self, segmenter: object = None, **settings: object) -> "Collection":
        """Cut each image into regions. It takes what `segdask.segment` takes.

        Returns
        -------
        Collection

        Examples
        --------
        >>> segdask.open("photos").segment("felzenszwalb", scale=300).write("regions")
        6 images done, 0 failed
        """
        # This is imported here, so that `map` does not wait for Numba to load.
        from segdask.pipelines.segment import choose_segmenter

        choose = partial(choose_segmenter, segmenter, settings)
        choose()  # so that a wrong setting is an error now
        return images_of(self).then(Segment(choose))

    def then(self, operation: Operation) -> "Collection":
        return replace(self, operations=(*self.operations, operation))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        def values() -> Generator[tuple[str, Any], None, None]:
            with current_session() as session:
                yield from self._values(session, self._plan(session))

        return in_own_context(values())

    def compute(self) -> dict[str, Any]:
        """Return every value, by its image's name.

        Examples
        --------
        >>> segdask.open({"dark": np.zeros((4, 6), np.uint8)}).map(np.shape).compute()
        {'dark': [4, 6, 3]}
        """
        return dict(iter(self))

    def write(self, out: files.Where, overwrite: bool = False) -> Summary:
        """Add the results to a folder, or to a store if `out` ends in .zarr.

        Parameters
        ----------
        out : path or URL
        overwrite : bool
            Replace the results of another model, or of another image of the same name.

        Returns
        -------
        Summary

        Examples
        --------
        >>> segdask.open("photos").map(np.median).write("medians.zarr")
        6 images done, 0 failed
        """
        opening = open_output(files.absolute(out), self.kind, overwrite)
        with opening as output, current_session() as session:
            summary = write_plan(session, self._plan(session), output, self.url, self.tables)
        self._last_run.summary = summary
        summary.conclude()
        return summary

    def to_bag(self) -> "dask.bag.Bag":
        """Return the lazy Dask bag of each image's name and value, with a partition for each shard.

        Its results are kept and reused as any job's are. An image that fails is logged by the
        process that computes it, and is not in the bag.

        Examples
        --------
        >>> bag = segdask.open("photos").map(np.ndim).to_bag()
        >>> bag.pluck(1).sum().compute(scheduler="sync")
        18
        """
        with current_session() as session:
            plan, _ = self._plan(session).start()
            return frames.to_bag(plan.job(_decoded), plan.user_code, session.work)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the values as one table. A dict of columns gives many rows, and all else one.

        Examples
        --------
        >>> table = segdask.open("photos").map(lambda image: {"top": image.max()}).to_pandas()
        >>> list(table.columns), len(table)
        (['image', 'top'], 6)
        """
        return frames.to_pandas(self)

    def to_dask(self) -> "dask.dataframe.DataFrame":
        """Return the table of `to_pandas` as a lazy Dask DataFrame.

        Examples
        --------
        >>> len(segdask.open("photos").map(np.mean).to_dask())
        6
        """
        return frames.to_dask(self.to_bag())

    def _repr_html_(self) -> str:
        """Show the first few images, and their results."""
        with current_session() as session:
            inputs = self._list_inputs()
            shown = inputs.first(_N_SHOWN)
            records = inputs.reader(list(shown), ["image"])
            images = {record.name: record.parts.get("image", b"") for record in records}
            results = {}
            if self.operations:
                plan = self._plan(session, shown)
                results = dict(replace(self)._values(session, plan))
        title = f"{len(inputs):,} {self.kind} of {self.url}"
        classes = self.classes if self.operations else None
        return frames.gallery(title, self.kind, images, results, classes)

    def listing(self, annotated: bool = False, labelled: bool = True) -> Dataset:
        """List the images as they are before its operations. See `list_source` for the options."""
        if self.split is None:
            return self.source.listing(annotated, labelled)
        return choose_split(self.source.listing(annotated, labelled=True), self.split)

    def results(self) -> Dataset:
        """Run the stages, and list their results where they lie in the work store."""
        with current_session() as session:
            plan, summary = self._plan(session).start()
            if self.kind == "values":
                encoding = images_stage() if self.holds == "images" else masks_stage()
                plan = replace(plan, stages=(*plan.stages, encoding))
            self._last_run.summary = summary
            places = session.map(plan.job(_entry_of), summary=summary)
            results = Dataset(self.url, read_rows, plan.classes, background=plan.background)
            results.add(done.value for done in places)
        if not summary.n_done:
            summary.conclude()
        # The failures of other images that it draws on come first, and have no place here.
        failures = list(summary.failures())[len(plan.failures) :]
        return results.add(Entry(one.image, 0, None, None, error=one.cause) for one in failures)

    def _list_inputs(self) -> Dataset:
        if self.operations:
            return self.operations[0].list_inputs(self.listing)
        return self.listing(labelled=False)

    def _plan(self, session: Session, inputs: Dataset | None = None) -> Plan:
        plan = Plan(self._list_inputs() if inputs is None else inputs)
        for operation in self.operations:
            plan = operation.plan(session, plan)
        self._last_run.classes = plan.classes
        return plan

    def _values(self, session: Session, plan: Plan) -> Iterator[tuple[str, Any]]:
        """Values travel as they are stored, which for images and masks is far smaller."""
        plan, summary = plan.start()
        self._last_run.summary = summary
        job = plan.job(_parts_of if self.operations else _verified_image)
        for name, parts, _ in session.map(job, summary=summary):
            yield name, value_of(parts)
        summary.conclude()


@dataclass(frozen=True)
class ResultsOf:
    """A source whose images, or whose masks, are the results of another collection."""

    collection: Collection

    @property
    def url(self) -> str:
        return self.collection.url

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        join = with_new_masks if self.collection.holds == "masks" else with_new_images
        return join(self.collection.listing(annotated, labelled), self.collection.results())


Data = Collection | files.Where | Iterable[Any]


def open(
    source: Data,
    split: str | None = None,
    *,
    masks: Iterable[Any] | None = None,
    classes: Sequence[str] | None = None,
    download: Mapping[str, Any] | None = None,
) -> Collection:
    """Return a lazy collection of images.

    Parameters
    ----------
    source : path, URL, pattern, list, dict, Dask bag or column of a DataFrame
        A folder, a store or a file; a pattern such as "photos/**/*.jpg"; or any number of paths,
        URLs or arrays. A dict, or pairs of a name and an image, give the images their names.
    split : str, optional
        One of a dataset's splits, or several joined by commas.
    masks : list, optional
        For a list of images, a mask for each, as an array or a path.
    classes : list of str, optional
        The names of those masks' values.
    download : dict, optional
        The settings `download`, for URLs on the web.

    Returns
    -------
    Collection

    Examples
    --------
    >>> len(segdask.open("photos"))
    6
    >>> list(segdask.open("photos/10[01].*").compute())
    ['100', '101']
    """
    if isinstance(source, Collection):
        return source if split is None else replace(source, split=split)
    return Collection(
        source_of(source, masks, classes, from_table(download or {}, Download)), split
    )


def dataset_of(source: Data, split: str | None = None) -> Collection:
    """Return a collection with no operations, whose images and masks are what the source gives."""
    collection = open(source, split)
    if collection.holds == "regions":
        raise UsageError("This takes images or masks, and was given a collection of regions.")
    return Collection(ResultsOf(collection)) if collection.operations else collection


def images_of(source: Data, split: str | None = None) -> Collection:
    """The same, for a job that takes only images."""
    collection = open(source, split)
    if collection.holds != "images":
        raise UsageError(f"This takes images, and was given a collection of {collection.holds}.")
    return dataset_of(collection)


def _entry_of(result: Record) -> Entry:
    assert result.place is not None
    shard = result.place.shard
    size = sum(map(len, result.parts.values()))
    return Entry(
        result.name, size, shard, shard if "mask" in result.parts else None, result.place.row
    )


def _parts_of(result: Record) -> Parts:
    return result.only(["mask"]).parts or result.parts


def _verified_image(record: Record) -> Parts:
    verify(record.parts["image"])
    return record.parts


def _decoded(record: Record) -> Any:
    return value_of(record.parts)
