"""The rules for adding to an output, be it a folder or a store.

An output holds the results of one model, and each run adds to it. A result is replaced by another model's, or by
another image's, only with `overwrite`. One that someone has corrected is never replaced.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.names import starts_with, unite_names
from segdask.dataflow.job import IMAGE_DIGEST, Done, ForEachShard, Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats.dataset import Dataset, Record, Shard, name_hash, to_bytes
from segdask.formats.images import verify, without_suffix
from segdask.formats.labels.legend import plain_legend
from segdask.pipelines.outputs.manifest import Line, Manifest, line_of, origin_of
from segdask.pipelines.outputs.run_record import Run, RunRecord
from segdask.pipelines.outputs.tables import TABLES
from segdask.pipelines.outputs.writing import Writer, Written

_N_MINED = 500  # queries whose neighbours and training sets are noted for the report
_N_NOTICES = 20
_N_FAILURES_NOTED = 200

log = logging.getLogger("segdask")


class Output:
    """A run calls `check`, `check_images`, `begin` and `finish`, in this order. Only the last two write."""

    def __init__(self, url: str, kind: str, overwrite: bool) -> None:
        self.url = url
        self.kind = kind
        self.overwrite = overwrite
        self.notes = RunRecord.read(url)
        self.previous = self.notes.runs.get(kind)
        self.manifest = Manifest(url, kind)

    def check(self, run: Run, dataset: Dataset) -> None:
        """Refuse if another model's results, or anything of the user's, is in the way."""
        self.run = run
        self.dataset = dataset
        for name in ("failed", *run.tables):
            self.notes.require_writable(f"{name}.csv")
        self._check_place()
        self._check_twins()
        self.has_results = next(self._names(), None) is not None
        self.replacing = bool(
            self.previous and self.previous.model != run.model and self.has_results
        )
        if self.replacing and not self.overwrite:
            raise SegdaskError(
                f"{self.url} holds {self._describe_earlier()}. Choose another output, or give --overwrite to replace "
                "what it holds."
            )

    def _describe_earlier(self) -> str:
        if not self.manifest:
            return f"{self.kind} with no record of what made them, as earlier versions of segdask wrote them"
        made_by = {
            "masks": "another model",
            "regions": "another segmenter",
            "values": "another function",
        }
        return f"the {self.kind} of {made_by[self.kind]}, or of other settings"

    def _check_twins(self) -> None:
        """Once `a.jpg` has joined `a.png`, both keep their suffixes, and the result named `a` would be neither's."""
        for entry in self.dataset if self.manifest else ():
            stem = without_suffix(entry.name)
            history = (
                self.manifest.history(stem)
                if stem != entry.name and not self.dataset.find(stem)
                else []
            )
            is_twin = (
                history
                and self.previous
                and self.previous.sources[history[-1].source] == self.run.source
            )
            if is_twin and self._digest(stem) and not self.manifest.history(entry.name):
                raise SegdaskError(
                    f"{self.url} holds a result of the name {stem}, which two images now share. Rename the newer "
                    "image, or choose another output."
                )

    def changed_images(self, session: Session) -> Iterator[tuple[str, str]]:
        """Yield the name and the digest of each image that is not the one that its name was used for."""
        used = self.dataset.relisted(
            entry for entry in self.dataset if self.manifest.history(entry.name)
        )

        def compare(shard: Shard) -> Callable[[Record], str | None]:
            return partial(_digest_if_changed, self.manifest.histories(shard.names))

        for done in session.map(Job("check", used, ("image",), ForEachShard(compare))):
            if done.value:
                yield done.name, done.value

    def check_images(self, images: Iterable[tuple[str, str]]) -> None:
        """Refuse if any of these images, each a name and a digest, would take the place of another one's result."""
        for name, image in images:
            history = self.manifest.history(name)
            result = self._digest(name)
            origin = origin_of(history, result) if result else None
            if not (result and origin) or origin.image == image:
                continue
            if not line_of(history, result):
                raise SegdaskError(
                    f"{self.url} holds a corrected result for another image of the name {name}, and that is kept. "
                    "Move it away, rename the new image, or choose another output."
                )
            if not self.overwrite:
                raise SegdaskError(
                    f"{self.url} holds the result of another image of the name {name}, or of an earlier version of "
                    "it. Choose another output, or give --overwrite to replace it."
                )

    def begin(self, failed: Iterable[str] = ()) -> None:
        """Settle the classes, and note the run as begun. When replacing, `failed` will get no new result."""
        run = self.run
        self.failed = set(failed)
        self.staying = (
            [name for name in self._names() if self._stays(name)] if self.replacing else []
        )
        self.model = run.model
        own_classes = run.classes
        run.classes = own_classes and self._settle_classes(own_classes)
        is_renumbered = own_classes and run.classes and not starts_with(run.classes, own_classes)
        self.legend = plain_legend(own_classes).within(run.classes) if is_renumbered else None  # type: ignore[arg-type]
        self._continue(self.previous or Run(self.kind, run.source))
        if self.replacing:
            run.model = ""
        self.notes.runs.pop(self.kind, None)
        self.notes.runs[self.kind] = run
        self.notes.scored = None
        self.notes.save()
        self._begin()

    def writer(self, names: list[str]) -> Callable[[list[Done[Record]]], Written]:
        """Return the function with which a task writes the results of these images."""
        source = self.run.sources.index(self.run.source)
        histories = self.manifest.histories(names)
        writer = Writer(
            self.url,
            self.kind,
            self.model,
            source,
            self.run.generation,
            self.overwrite,
            self.legend,
            histories,
        )
        return self._write_with(writer, names)

    def finish(self, written: Iterable[Written], summary: Summary) -> None:
        """Wait for the tasks, remove what they have superseded, and note the run as finished."""
        run = self.run
        self._commit(self._heard(written, summary))
        if self.replacing:
            self.manifest.keep_only(self.staying)
            self.notes.remove("report.html")
            if n_old := len(self.failed.intersection(self.staying)):
                log.warning(f"{n_old:,} images failed, and keep the results that they had before.")
        self._write_tables()
        self.notes.list_failures(
            summary, () if self.replacing else self.notes.earlier_failures(self.dataset)
        )
        run.n_done = summary.n_done
        run.n_reused = summary.n_reused
        run.n_failed = summary.n_failed
        run.failures = list(islice(summary.failures(), _N_FAILURES_NOTED))
        run.seconds = dict(summary.seconds)
        run.model = self.model
        run.finished = True
        self.notes.save()

    def _continue(self, previous: Run) -> None:
        run = self.run
        if (
            previous.sources
            and not (previous.finished or self.replacing)
            and previous.source != run.source
        ):
            log.warning(
                f"{self.url}: the run on {previous.source} was stopped. Run it again for the rest of its results."
            )
        run.sources = list(dict.fromkeys([*previous.sources, run.source]))
        is_resumed = (
            not previous.finished and previous.source == run.source and previous.model == run.model
        )
        run.generation = previous.generation + (0 if is_resumed else 1)
        if not self.replacing:
            run.tables = tuple(dict.fromkeys(run.tables + previous.tables))

    def _stays(self, name: str) -> bool:
        """Tell whether a result outlasts the replacement of its model's."""
        return name in self.failed or not self._is_ours(name)

    def _settle_classes(self, own: tuple[str, ...]) -> tuple[str, ...]:
        """Return the output's classes from now on. No value in a mask that stays may change its meaning."""
        return unite_names(self._classes() if self._keeps_any() else (), own)

    def _keeps_any(self) -> bool:
        return bool(self.staying) if self.replacing else self.has_results

    def _heard(self, written: Iterable[Written], summary: Summary) -> Iterator[Written]:
        """Pass on what the tasks tell, and take note of it."""
        mined: dict[str, object] = {}
        n_notices = 0
        for one in written:
            summary.n_kept += one.n_kept
            for name, notice in islice(one.notices.items(), max(0, _N_NOTICES - n_notices)):
                log.warning(f"{name}: {notice}.")
            n_notices += len(one.notices)
            if one.mined:
                drawn = sorted(
                    (mined | one.mined).items(), key=lambda pair: name_hash(to_bytes(pair[0]))
                )
                mined = dict(drawn[:_N_MINED])
            yield one
        if mined:
            self.run.details = self.run.details | {"mined": mined}

    def _write_tables(self) -> None:
        manifest = Manifest(self.url, self.kind) if self.run.tables else self.manifest
        for name, table in TABLES.items():
            if name in self.run.tables and self.notes.owns(f"{name}.csv"):
                self.notes.write(
                    f"{name}.csv", table.format(x for x in manifest.latest() if self._is_there(x))
                )
            elif name not in self.run.tables and self.replacing and self.kind == "masks":
                self.notes.remove(f"{name}.csv")

    def _check_place(self) -> None:
        """Refuse if the results would land on something that is not ours."""
        raise NotImplementedError

    def _names(self) -> Iterator[str]:
        """Yield the name of each result that is there."""
        raise NotImplementedError

    def _digest(self, name: str) -> str | None:
        """Return the digest of a result, if it is there."""
        raise NotImplementedError

    def _is_there(self, line: Line) -> bool:
        """Tell whether a line's result is still there, after the run."""
        return True

    def _is_ours(self, name: str) -> bool:
        """Tell whether a result is as we wrote it."""
        raise NotImplementedError

    def _classes(self) -> tuple[str, ...]:
        """Return the classes of the results that are there."""
        raise NotImplementedError

    def _begin(self) -> None:
        raise NotImplementedError

    def _write_with(
        self, writer: Writer, names: list[str]
    ) -> Callable[[list[Done[Record]]], Written]:
        raise NotImplementedError

    def _commit(self, written: Iterable[Written]) -> None:
        raise NotImplementedError


def _digest_if_changed(histories: dict[str, list[Line]], record: Record) -> str | None:
    is_whole = "image" in record.parts
    image = digest(record.parts["image"]) if is_whole else record.parts[IMAGE_DIGEST].decode()
    if all(line.image == image for line in histories[record.name]):
        return None
    if is_whole:
        # A broken image replaces nothing: it will fail, and the run goes on.
        verify(record.parts["image"])
    return image
