"""What a task does to put its shard's results in an output."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.process.stopwatch import timed
from segdask.dataflow.job import IMAGE_DIGEST, Done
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

MAIN_PARTS = {"masks": "mask", "regions": "regions", "values": "value"}
_FACTS = (CLASS_CONFIDENCES, *(table.part for table in TABLES.values()))


class Written(NamedTuple):
    """What a task tells the client."""

    n_kept: int  # corrected results that it left alone
    shard: str | None  # that it wrote in a store
    names: list[str]  # of the results in that shard
    notices: dict[str, str]
    mined: dict[str, Any]  # what the report shows of each query


class Writer(NamedTuple):
    url: str
    kind: str
    model: str
    source: int
    generation: int
    overwrite: bool
    legend: Legend | None  # if the output numbers its classes otherwise than the model
    histories: dict[str, list[Line]]  # of this shard's names

    def to_folder(self, results: list[Done[Record]]) -> Written:
        """Write each result whose place is free, or holds an unchanged result of ours."""
        with timed("write"):
            done = list(self._ready(results))
            folders = RESULT_FOLDERS[self.kind]
            main = MAIN_PARTS[self.kind]
            olds = [
                files.read_if_present(result_url(self.url, folders[main], record.name))
                for record in done
            ]
            free = [
                (record, old)
                for record, old in zip(done, olds, strict=True)
                if self._may_replace(record, old)
            ]
            self._note([record for record, _ in free], results)
            present = {
                part for part, folder in folders.items() if files.is_folder(f"{self.url}/{folder}")
            }
            for record, old in free:
                is_new = old != record.parts[main]
                for part in folders.keys() - {main}:
                    if part in record.parts or (is_new and part in present):
                        replace_if_ours(
                            result_url(self.url, folders[part], record.name), record.parts.get(part)
                        )
                if is_new:
                    files.write(
                        result_url(self.url, folders[main], record.name), record.parts[main]
                    )
        return _written(done, len(done) - len(free), None, [])

    def to_store(self, held: dict[str, dict[str, str]], results: list[Done[Record]]) -> Written:
        """Write a shard of the results that the store lacks. `held` has the digests of the parts that it has."""
        done = list(self._ready(results))
        self._note(done, results)
        new = []
        for record in done:
            parts = {
                part: data
                for part, data in record.parts.items()
                if part not in (IMAGE_DIGEST, CLASS_CONFIDENCES, RAW_CONFIDENCE)
            }
            if any(
                digest(data) != held.get(record.name, {}).get(part) for part, data in parts.items()
            ):
                new.append(record._replace(parts=parts))
        return _written(
            done, 0, write_member(Store(self.url).shards, new), [record.name for record in new]
        )

    def _ready(self, results: list[Done[Record]]) -> Iterator[Record]:
        for _, record, _ in results:
            if ".." in record.name.replace("\\", "/").split(
                "/"
            ):  # a store's names may be anyone's text
                raise SegdaskError(f"The image name {record.name!r} would lead out of {self.url}.")
            if self.legend:
                mask = self.legend.rewrite(record._replace(origins={"mask": record.name}))
                record = record._replace(parts=record.parts | {"mask": mask})
            yield record

    def _may_replace(self, record: Record, old: bytes | None) -> bool:
        if old is None or old == record.parts[MAIN_PARTS[self.kind]]:
            return True
        if history := self.histories.get(record.name):
            return line_of(history, digest(old)) is not None
        return self.overwrite and is_ours(old)

    def _note(self, records: list[Record], results: list[Done[Record]]) -> None:
        images = {done.name: done.image_digest for done in results}
        lines = []
        for record in records:
            history = self.histories.get(record.name, [])
            result = digest(record.parts[MAIN_PARTS[self.kind]])
            image = images[record.name]
            facts = {part: record.parts[part].decode() for part in _FACTS if part in record.parts}
            if history and (history[-1].result, history[-1].image, history[-1].model) == (
                result,
                image,
                self.model,
            ):
                facts = (
                    history[-1].facts | facts
                )  # such as a confidence that was not asked for this time
            file = (
                file_name(record)
                if any(t.part in facts and not t.ranked for t in TABLES.values())
                else ""
            )
            line = Line(record.name, file, image, result, self.model, self.source, facts)
            if history[-1:] != [line]:
                lines.append(line)
        write_lines(self.url, self.kind, self.generation, lines)


def _written(done: list[Record], n_kept: int, shard: str | None, names: list[str]) -> Written:
    notices = {
        record.name: record.parts["notice"].decode() for record in done if "notice" in record.parts
    }
    mined = {
        record.name: json.loads(record.parts["mined"]) for record in done if "mined" in record.parts
    }
    return Written(n_kept, shard, names, notices, mined)


def result_url(out: str, folder: str, name: str) -> str:
    return f"{out}/{folder}/{name}.{'ply' if folder == 'clouds' else 'png'}"


def replace_if_ours(url: str, new: bytes | None) -> None:
    """Write or remove a file that goes with a result, unless someone else has written or changed it."""
    old = files.read_if_present(url)
    if old == new or (old and not (is_ours(old) or is_our_cloud(old))):
        return
    if new:
        files.write(url, new)
    else:
        files.remove(url)
