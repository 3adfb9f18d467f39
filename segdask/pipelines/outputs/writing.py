"""What a task does to put its shard's results in an output."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.process.stopwatch import timed
from segdask.dataflow.job import Done
from segdask.formats import files
from segdask.formats.dataset import Record
from segdask.formats.labels.legend import Legend
from segdask.formats.labels.masks import is_ours
from segdask.formats.layouts.walking import RESULT_FOLDERS
from segdask.formats.scans import is_our_cloud
from segdask.pipelines.outputs.manifest import Line, line_of, write_lines
from segdask.pipelines.outputs.result_parts import CLASS_CONFIDENCES, RAW_CONFIDENCE
from segdask.pipelines.outputs.tables import TABLES, file_name
from segdask.store.user_store import Store, write_member

# For each kind of result, the part that is the result itself.
MAIN_PARTS = {"masks": "mask", "regions": "regions", "values": "value"}
_IN_THE_MANIFEST = (CLASS_CONFIDENCES, *(table.part for table in TABLES.values()))
_NOT_IN_A_STORE = (CLASS_CONFIDENCES, RAW_CONFIDENCE)

Result = Done[Record]
"""An image's name, its result, and the digest of the image."""


class Written(NamedTuple):
    """What a task tells the client."""

    notices: dict[str, str]  # warnings, by image
    mined: dict[str, object]  # what the report shows of each query
    n_kept: int = 0  # corrected results that it left alone
    shard: str | None = None  # that it wrote in a store
    names: tuple[str, ...] = ()  # of the results in that shard


class Writer(NamedTuple):
    """All that a task knows of the output."""

    url: str
    kind: str
    model: str
    source: int  # an index into the run's `sources`
    generation: int  # of the manifest's files
    overwrite: bool
    legend: Legend | None  # if the output numbers its classes otherwise than the model
    histories: dict[str, list[Line]]  # of this shard's names

    def to_folder(self, results: list[Result]) -> Written:
        """Write each result whose place is free, or holds an unchanged result of ours."""
        with timed("write"):
            results = [self._prepared(result) for result in results]
            main = MAIN_PARTS[self.kind]
            allowed = []
            unchanged = set()
            for result in results:
                old = files.read_if_present(self._url_of(main, result.name))
                if old == result.value.parts[main]:
                    unchanged.add(result.name)
                if old is None or result.name in unchanged or self._may_replace(result.name, old):
                    allowed.append(result)

            self._add_to_manifest(allowed)
            folders = RESULT_FOLDERS[self.kind].items()
            present = {part for part, folder in folders if files.is_folder(f"{self.url}/{folder}")}
            for result in allowed:
                self._write_files(result.value, present, is_new=result.name not in unchanged)
        return _messages(results)._replace(n_kept=len(results) - len(allowed))

    def to_store(self, held: dict[str, dict[str, str]], results: list[Result]) -> Written:
        """Write a shard of the results that the store lacks.

        `held` has, by image and by part, the digests of what the store has.
        """
        results = [self._prepared(result) for result in results]
        self._add_to_manifest(results)
        new = []
        for name, record, _ in results:
            parts = {key: data for key, data in record.parts.items() if key not in _NOT_IN_A_STORE}
            digests = held.get(name, {})
            if any(digest(data) != digests.get(part) for part, data in parts.items()):
                new.append(record._replace(parts=parts))
        shard = write_member(Store(self.url).shards, new)
        return _messages(results)._replace(shard=shard, names=tuple(one.name for one in new))

    def _prepared(self, result: Result) -> Result:
        """Check a result's name, and number its mask by the output's classes."""
        # A store's names may be anyone's text.
        if ".." in result.name.replace("\\", "/").split("/"):
            raise SegdaskError(f"The image name {result.name!r} would lead out of {self.url}.")
        if not self.legend:
            return result
        record = result.value
        mask = self.legend.rewrite(record._replace(origins={"mask": record.name}))
        return result._replace(value=record.with_parts({"mask": mask}))

    def _url_of(self, part: str, name: str) -> str:
        return result_url(self.url, RESULT_FOLDERS[self.kind][part], name)

    def _may_replace(self, name: str, old: bytes) -> bool:
        history = self.histories.get(name)
        if history:
            return line_of(history, digest(old)) is not None
        return self.overwrite and is_ours(old)

    def _write_files(self, record: Record, present: Collection[str], is_new: bool) -> None:
        """Write a result's main file last. `present` are the parts that have a folder already."""
        main = MAIN_PARTS[self.kind]
        for part in RESULT_FOLDERS[self.kind].keys() - {main}:
            # What went with the old result, such as its confidence, is not true of a new one.
            may_be_stale = is_new and part in present
            if part in record.parts or may_be_stale:
                replace_if_ours(self._url_of(part, record.name), record.parts.get(part))
        if is_new:
            files.write(self._url_of(main, record.name), record.parts[main])

    def _add_to_manifest(self, results: Iterable[Result]) -> None:
        lines = []
        for result in results:
            history = self.histories.get(result.name)
            latest = history[-1] if history else None
            line = self._line(result, latest)
            if line != latest:
                lines.append(line)
        write_lines(self.url, self.kind, self.generation, lines)

    def _line(self, result: Result, latest: Line | None) -> Line:
        """Return a result's line in the manifest, given the latest that its name has there."""
        name, record, image = result
        parts = record.parts
        own = digest(parts[MAIN_PARTS[self.kind]])
        facts = {part: parts[part].decode() for part in _IN_THE_MANIFEST if part in parts}
        if latest and (latest.result, latest.image, latest.model) == (own, image, self.model):
            # Earlier facts still hold, such as a confidence that was not asked for this time.
            facts = latest.facts | facts
        needs_file = any(table.part in facts and not table.ranked for table in TABLES.values())
        file = file_name(record) if needs_file else ""
        return Line(name, file, image, own, self.model, self.source, facts)


def _messages(results: Iterable[Result]) -> Written:
    """Gather what the results have to say to the client."""
    notices = {}
    mined = {}
    for name, record, _ in results:
        if "notice" in record.parts:
            notices[name] = record.parts["notice"].decode()
        if "mined" in record.parts:
            mined[name] = json.loads(record.parts["mined"])
    return Written(notices, mined)


def result_url(out: str, folder: str, name: str) -> str:
    suffix = "ply" if folder == "clouds" else "png"
    return f"{out}/{folder}/{name}.{suffix}"


def replace_if_ours(url: str, new: bytes | None) -> None:
    """Write or remove a file that goes with a result, unless someone else wrote or changed it."""
    old = files.read_if_present(url)
    if old == new:
        return
    if old and not (is_ours(old) or is_our_cloud(old)):
        return
    if new:
        files.write(url, new)
    else:
        files.remove(url)
