"""The kinds of source. Each can list its images, as they are when it is asked."""

import glob
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any, Protocol

from segdask.core.errors import SegdaskError, UsageError
from segdask.dataflow.session import HANDFUL, current_session
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.download import Download
from segdask.formats.images import without_suffix
from segdask.formats.layouts.walking import result_folders, why_passed_over
from segdask.pipelines.datasets.labelled import list_labelled
from segdask.pipelines.sources.given_images import (
    Given,
    common_folder,
    is_on_the_web,
    located,
    make_entries,
    read_given,
    with_names,
)
from segdask.pipelines.sources.locations import list_source, require_finished, require_source
from segdask.store.work import WorkStore

if TYPE_CHECKING:
    from dask.bag import Bag

_PARTITIONS_AT_ONCE = 256  # of a bag, whose entries the client then holds; chosen by hand

log = logging.getLogger("segdask")


class Source(Protocol):
    @property
    def url(self) -> str:
        """Where its images lie, or else a label in angle brackets, for messages."""

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        """List its images. `list_source` tells what the options mean."""


@dataclass(frozen=True)
class Location:
    """A folder, a store or a file."""

    url: str
    may_be_unfinished: bool = False  # it is an export that this very run is writing

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        if not self.may_be_unfinished:
            require_finished(self.url)
        if labelled:
            return list_labelled(self.url, annotated)
        return list_source(self.url, labelled=False)


@dataclass(frozen=True)
class Glob:
    """The images that match a pattern. They are named from the last folder before any wildcard."""

    pattern: str

    @property
    def url(self) -> str:
        steps = takewhile(lambda step: not glob.has_magic(step), self.pattern.split("/"))
        return "/".join(steps) or "/"

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        folder = f"{self.url.rstrip('/')}/"
        system, pattern = files.filesystem(self.pattern)
        own_folder = f"{files.filesystem(self.url)[1].rstrip('/')}/"
        matches = files.patiently(self.url, partial(system.glob, pattern, detail=True))
        is_passed_over = _PassedOver(folder)
        entries = []
        n_others = 0
        for match, facts in sorted(matches.items()):
            path = match.removeprefix(own_folder)
            if facts["type"] == "directory" or is_passed_over(path):
                continue
            if without_suffix(path) == path:
                n_others += 1
            else:
                entries.append(Entry("", facts["size"] or 0, folder + path, None))
        if not entries:
            raise SegdaskError(f"{self.pattern}: there is no such file, and no image matches it.")
        if n_others:
            log.info(f"{self.pattern}: {n_others:,} files that match it are no images.")
        return with_names(Dataset(self.url, partial(read_given, Download())).add(entries), folder)


class _PassedOver:
    """Tells whether a path under a folder is hidden, or lies in a store or among our results."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.verdicts = {"": False}

    def __call__(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        return name.startswith(".") or self._holds_no_source(parent)

    def _holds_no_source(self, path: str) -> bool:
        if path not in self.verdicts:
            parent, _, name = path.rpartition("/")
            self.verdicts[path] = (
                self(path)
                or name in result_folders(f"{self.folder}{parent}".removesuffix("/"))
                or why_passed_over(self.folder + path) is not None
            )
        return self.verdicts[path]


@dataclass(frozen=True, eq=False)
class Listed:
    """A list of paths, URLs or arrays, perhaps with a mask for each."""

    images: tuple[Given, ...] = field(repr=False)
    classes: tuple[str, ...] | None = None
    download: Download = field(default_factory=Download, repr=False)

    @cached_property
    def url(self) -> str:
        if all(given.is_in_files and not given.name for given in self.images):
            folder = common_folder(str(given.image) for given in self.images).rstrip("/")
            if folder and not folder.endswith(":") and not folder.startswith("http"):
                return folder
        return "<list of images>"

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        dataset = Dataset(self.url, partial(read_given, self.download), self.classes)
        n_arrays = sum(not given.is_in_files for given in self.images)
        with current_session() as session:
            if not n_arrays:
                return with_names(dataset.add(make_entries(session.work, self.images)))
            session.work.create()
            session.workers_for(n_arrays, written=[session.work.root])
            starts = range(0, len(self.images), HANDFUL)
            runs = (self.images[start : start + HANDFUL] for start in starts)
            calls = (partial(make_entries, session.work, run) for run in runs)
            return with_names(dataset.add(chain.from_iterable(session.call(calls, "store"))))


@dataclass(frozen=True, eq=False)
class DaskBag:
    """A bag of paths, URLs or arrays. Its arrays never come to the client."""

    bag: "Bag"
    folder: str  # that relative paths start from
    download: Download = field(default_factory=Download, repr=False)
    url: str = "<Dask collection>"

    def listing(self, annotated: bool, labelled: bool) -> Dataset:
        dataset = Dataset(self.url, partial(read_given, self.download)).add(self._entries())
        if not len(dataset):
            raise SegdaskError(f"{self.url}: there are no images in it.")
        return with_names(dataset)

    def _entries(self) -> Iterator[Entry]:
        from dask.delayed import delayed

        partitions = self.bag.to_delayed()
        with current_session() as session:
            session.work.create()
            session.renew_workers()  # the bag's graph is the user's code
            session.workers_for(math.inf, written=[session.work.root])
            list_partition = delayed(partial(_list_partition, session.work, self.folder), "list")
            for start in range(0, len(partitions), _PARTITIONS_AT_ONCE):
                some = partitions[start : start + _PARTITIONS_AT_ONCE]
                listings = session.compute(delayed(list)(list(map(list_partition, some))), "list")
                yield from chain.from_iterable(listings)


def _list_partition(work: WorkStore, folder: str, items: Iterable[object]) -> list[Entry]:
    images = [Given.of(item, folder) for item in items]
    starts = range(0, len(images), HANDFUL)
    return [one for start in starts for one in make_entries(work, images[start : start + HANDFUL])]


def source_of(
    images: object,
    masks: Iterable[object] | None = None,
    classes: Sequence[str] | None = None,
    download: Download | None = None,
) -> Source:
    """Return the source for whatever `segdask.open` was given."""
    download = download or Download()
    is_one_place = isinstance(images, str | os.PathLike)
    is_lazy = _is_instance(images, "dask.bag", "Bag") or _is_dask_column(images)
    if (is_one_place or is_lazy) and (masks is not None or classes is not None):
        raise UsageError("`masks` and `classes` go only with a list of images.")
    if isinstance(images, str | os.PathLike):
        return _location_or_glob(files.absolute(images))
    if is_lazy:
        lazy: Any = images
        return DaskBag(lazy.to_bag() if _is_dask_column(lazy) else lazy, os.getcwd(), download)
    given = _given_one_by_one(images)
    if masks is not None:
        given = _with_masks(given, masks)
    return Listed(tuple(given), None if classes is None else tuple(map(str, classes)), download)


def _location_or_glob(url: str) -> Source:
    if glob.has_magic(url) and not url.startswith("http") and not files.exists(url):
        return Glob(url)
    require_source(url)
    return Location(url)


def _given_one_by_one(images: object) -> list[Given]:
    folder = os.getcwd()
    if hasattr(images, "columns"):
        raise UsageError('Of a DataFrame, give the column that holds the images: table["path"].')
    is_one_array = getattr(images, "ndim", 1) not in (1, 4)  # a column, or a stack of images
    if is_one_array or isinstance(images, bytes) or not isinstance(images, Iterable):
        raise UsageError(
            "Images are given as a path, a URL or a pattern; as a list of paths, URLs or arrays; "
            f"or as a Dask bag or a DataFrame's column. This is one {type(images).__name__}."
        )
    if isinstance(images, Mapping):
        given = [Given(located(image, folder), str(name)) for name, image in images.items()]
    else:
        given = [Given.of(item, folder) for item in images]
    if not given:
        raise UsageError("The list of images is empty.")
    return given


def _with_masks(images: list[Given], masks: Iterable[object]) -> list[Given]:
    if isinstance(masks, Mapping):
        masks = [masks.get(given.name) for given in images]
    if isinstance(masks, str | os.PathLike) or not isinstance(masks, Iterable):
        raise UsageError("The masks are given as a list, with one for each image.")
    own = [located(mask, os.getcwd()) for mask in masks]
    if len(own) != len(images):
        raise UsageError(f"There are {len(images)} images and {len(own)} masks.")
    masked = [given._replace(mask=mask) for given, mask in zip(images, own, strict=True)]
    for given in masked:
        if is_on_the_web(given.mask) or (is_on_the_web(given.image) and not given.is_in_files):
            raise UsageError(
                "Masks are not fetched from the web, and an image on the web needs its mask in a "
                "file. Download them first."
            )
    return masked


def _is_dask_column(value: object) -> bool:
    return _is_instance(value, "dask.dataframe", "Series")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Tell without importing the module: if it has not been imported, nothing is its instance."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
