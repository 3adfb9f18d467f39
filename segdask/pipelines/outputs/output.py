"""The rules for adding to an output, be it a folder or a store.

An output holds the results of one model, and each run adds to it. A result is replaced by another
model's, or by another image's, only with `overwrite`. One that someone has corrected is never
replaced.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.names import starts_with, unite_names
from segdask.dataflow.job import ForEachShard, Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats.dataset import Dataset, Record, Shard, name_hash, to_bytes
from segdask.formats.images import verify, without_suffix
from segdask.formats.labels.legend import Legend, plain_legend
from segdask.pipelines.outputs.manifest import Line, Manifest, line_of, origin_of
from segdask.pipelines.outputs.run_record import Run, RunRecord
from segdask.pipelines.outputs.tables import TABLES
from segdask.pipelines.outputs.writing import Result, Writer, Written

# These three limits are chosen by hand.
_N_MINED = 500  # queries whose neighbours and training sets are recorded for the report
_N_NOTICES = 20  # warnings about single images that are shown
_N_FAILURES_RECORDED = 200  # in the run record

_MAKERS = {"masks": "model", "regions": "segmenter", "values": "function"}

Write = Callable[[list[Result]], Written]
"""What a task calls to write its shard's results."""

log = logging.getLogger("segdask")


class Output(ABC):
    """A run calls `check`, `check_images`, `begin` and `finish`, in this order.

    Only the last two write. Between them, the tasks call what `writer` gives.
    """

    # These are set by `check`.
    run: Run
    dataset: Dataset
    has_results: bool
    replacing: bool  # this model's results are to take the place of another's

    # These are set by `begin`.
    model: str
    legend: Legend | None  # if the output numbers its classes otherwise than the model
    failed: set[str]  # when replacing, the images that get no new result
    staying: list[str]  # when replacing, the earlier results that outlast it

    def __init__(self, url: str, kind: str, overwrite: bool) -> None:
        self.url = url
        self.kind = kind
        self.overwrite = overwrite
        self.run_record = RunRecord.read(url)
        self.previous = self.run_record.runs.get(kind)
        self.manifest = Manifest(url, kind)

    def check(self, run: Run, dataset: Dataset) -> None:
        """Refuse if another model's results, or anything of the user's, is in the way."""
        self.run = run
        self.dataset = dataset
        for name in ("failed", *run.tables):
            self.run_record.require_writable(f"{name}.csv")
        self._check_place()
        self._check_twins()
        self.has_results = next(self._names(), None) is not None
        is_other_model = self.previous is not None and self.previous.model != run.model
        self.replacing = is_other_model and self.has_results
        if self.replacing and not self.overwrite:
            raise SegdaskError(
                f"{self.url} holds {self._describe_earlier()}. Choose another output, or give "
                "--overwrite to replace what it holds."
            )

    def _describe_earlier(self) -> str:
        if self.manifest:
            return f"the {self.kind} of another {_MAKERS[self.kind]}, or of other settings"
        return (
            f"{self.kind} with no record of what made them, as earlier versions of segdask "
            "wrote them"
        )

    def _check_twins(self) -> None:
        """Refuse to leave a result with no image.

        Once `a.jpg` has joined `a.png`, both keep their suffixes, and the result named `a` would be
        neither's.
        """
        if not self.manifest or not self.previous:
            return
        for entry in self.dataset:
            stem = without_suffix(entry.name)
            if stem == entry.name or self.dataset.find(stem):
                continue
            history = self.manifest.history(stem)
            if not history or self.previous.sources[history[-1].source] != self.run.source:
                continue
            if self._digest(stem) and not self.manifest.history(entry.name):
                raise SegdaskError(
                    f"{self.url} holds a result of the name {stem}, which two images now share. "
                    "Rename the newer image, or choose another output."
                )

    def changed_images(self, session: Session) -> Iterator[tuple[str, str]]:
        """Yield the name and digest of each image whose name was used for another image."""
        if not self.manifest:
            return
        entries = (entry for entry in self.dataset if self.manifest.history(entry.name))

        def compare(shard: Shard) -> Callable[[Record], str | None]:
            return partial(_digest_if_changed, self.manifest.histories(shard.names))

        job = Job("check", self.dataset.relisted(entries), ("image",), ForEachShard(compare))
        for done in session.map(job):
            if done.value:
                yield done.name, done.value

    def check_images(self, images: Iterable[tuple[str, str]]) -> None:
        """Refuse if one of these images, each a name and a digest, would take another's result."""
        for name, image in images:
            result = self._digest(name)
            if not result:
                continue
            history = self.manifest.history(name)
            origin = origin_of(history, result)
            if not origin or origin.image == image:
                continue
            if not line_of(history, result):
                raise SegdaskError(
                    f"{self.url} holds a corrected result for another image of the name {name}, "
                    "and that is kept. Move it away, rename the new image, or choose another "
                    "output."
                )
            if not self.overwrite:
                raise SegdaskError(
                    f"{self.url} holds the result of another image of the name {name}, or of an "
                    "earlier version of it. Choose another output, or give --overwrite to "
                    "replace it."
                )

    def begin(self, failed: Iterable[str] = ()) -> None:
        """Settle the classes, and record the run as begun.

        When replacing, `failed` names the images that will get no new result.
        """
        run = self.run
        self.model = run.model
        self.failed = set(failed)
        self.staying = []
        if self.replacing:
            self.staying = [name for name in self._names() if self._stays(name)]

        self.legend = None
        own_classes = run.classes
        if own_classes:
            run.classes = self._settle_classes(own_classes)
            if not starts_with(run.classes, own_classes):
                self.legend = plain_legend(own_classes).within(run.classes)

        self._follow_on(self.previous or Run(self.kind, run.source))
        if self.replacing:
            run.model = ""  # until `finish`, the output holds no one model's results
        self.run_record.runs.pop(self.kind, None)  # so that the latest run comes last
        self.run_record.runs[self.kind] = run
        self.run_record.scored = None
        self.run_record.save()
        self._begin()

    def _stays(self, name: str) -> bool:
        """Tell whether a result outlasts the replacement of its model's."""
        return name in self.failed or not self._is_ours(name)

    def _settle_classes(self, own: tuple[str, ...]) -> tuple[str, ...]:
        """Return the output's classes from now on. No value in a mask that stays may change."""
        earlier = self._classes() if self._keeps_any() else ()
        return unite_names(earlier, own)

    def _keeps_any(self) -> bool:
        """Tell whether some earlier result will still be there after this run."""
        return bool(self.staying) if self.replacing else self.has_results

    def _follow_on(self, previous: Run) -> None:
        """Take over the previous run's sources and tables, and count on from its generation."""
        run = self.run
        was_stopped = not previous.finished
        is_same_source = previous.source == run.source
        if previous.sources and was_stopped and not is_same_source and not self.replacing:
            log.warning(
                f"{self.url}: the run on {previous.source} was stopped. Run it again for the rest "
                "of its results."
            )
        run.sources = list(dict.fromkeys([*previous.sources, run.source]))
        is_resumed = was_stopped and is_same_source and previous.model == run.model
        run.generation = previous.generation if is_resumed else previous.generation + 1
        if not self.replacing:
            run.tables = tuple(dict.fromkeys(run.tables + previous.tables))

    def writer(self, names: list[str]) -> Write:
        """Return the function with which a task writes the results of these images."""
        writer = Writer(
            url=self.url,
            kind=self.kind,
            model=self.model,
            source=self.run.sources.index(self.run.source),
            generation=self.run.generation,
            overwrite=self.overwrite,
            legend=self.legend,
            histories=self.manifest.histories(names),
        )
        return self._write_with(writer, names)

    def finish(self, written: Iterable[Written], summary: Summary) -> None:
        """Wait for the tasks, remove what they have superseded, and record the run as finished."""
        self._commit(self._logged(written, summary))
        if self.replacing:
            self.manifest.keep_only(self.staying)
            self.run_record.remove("report.html")
            n_old = len(self.failed.intersection(self.staying))
            if n_old:
                log.warning(f"{n_old:,} images failed, and keep the results that they had before.")
        self._write_tables()
        earlier = [] if self.replacing else self.run_record.earlier_failures(self.dataset)
        self.run_record.list_failures(summary, earlier)

        run = self.run
        run.n_done = summary.n_done
        run.n_reused = summary.n_reused
        run.n_failed = summary.n_failed
        run.failures = list(islice(summary.failures(), _N_FAILURES_RECORDED))
        run.seconds = dict(summary.seconds)
        run.model = self.model
        run.finished = True
        self.run_record.save()

    def _logged(self, written: Iterable[Written], summary: Summary) -> Iterator[Written]:
        """Pass on what the tasks tell, show their notices, and keep a sample of what they mined."""
        mined: dict[str, object] = {}
        n_notices = 0
        for one in written:
            summary.n_kept += one.n_kept
            n_to_show = max(0, _N_NOTICES - n_notices)
            for name, notice in islice(one.notices.items(), n_to_show):
                log.warning(f"{name}: {notice}.")
            n_notices += len(one.notices)
            if one.mined:
                mined = _sample_by_hash(mined | one.mined, _N_MINED)
            yield one
        if mined:
            self.run.details = self.run.details | {"mined": mined}

    def _write_tables(self) -> None:
        # The tables need the lines that the tasks have added.
        manifest = Manifest(self.url, self.kind) if self.run.tables else self.manifest
        for name, table in TABLES.items():
            file = f"{name}.csv"
            if name in self.run.tables:
                if self.run_record.owns(file):
                    lines = filter(self._is_there, manifest.latest())
                    self.run_record.write(file, table.format(lines))
            elif self.replacing and self.kind == "masks":
                self.run_record.remove(file)

    def _is_there(self, line: Line) -> bool:
        """Tell whether a line's result is still there, after the run."""
        return True

    @abstractmethod
    def _check_place(self) -> None:
        """Refuse if the results would land on something that is not ours."""

    @abstractmethod
    def _names(self) -> Iterator[str]:
        """Yield the name of each result that is there."""

    @abstractmethod
    def _digest(self, name: str) -> str | None:
        """Return the digest of a result, if it is there."""

    @abstractmethod
    def _is_ours(self, name: str) -> bool:
        """Tell whether a result is as we wrote it."""

    @abstractmethod
    def _classes(self) -> tuple[str, ...]:
        """Return the classes of the results that are there."""

    @abstractmethod
    def _begin(self) -> None:
        """Make the place ready for the tasks."""

    @abstractmethod
    def _write_with(self, writer: Writer, names: list[str]) -> Write:
        """Return the writer's method for this kind of place."""

    @abstractmethod
    def _commit(self, written: Iterable[Written]) -> None:
        """Wait for all the tasks, and then remove the results that they have superseded."""


def _sample_by_hash(by_name: dict[str, object], count: int) -> dict[str, object]:
    """Keep the names that hash lowest, which are the same in whatever order they come."""
    names = sorted(by_name, key=lambda name: name_hash(to_bytes(name)))
    return {name: by_name[name] for name in names[:count]}


def _digest_if_changed(histories: dict[str, list[Line]], record: Record) -> str | None:
    is_whole = "image" in record.parts
    image = digest(record.parts["image"]) if is_whole else record.image_digest
    if all(line.image == image for line in histories[record.name]):
        return None
    if is_whole:
        # A broken image replaces nothing: it will fail, and the run goes on.
        verify(record.parts["image"])
    return image
