"""Reading what a run wrote, or what another tool did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from segdask.core.errors import SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, Shard
from segdask.formats.labels.detections import read_detections, read_mined_tags
from segdask.formats.layouts.folder import list_results, read_files
from segdask.formats.text import read_classes
from segdask.pipelines.outputs.run_record import RunRecord
from segdask.store.user_store import Store

_BESIDE_MASKS = ("confidence", "instances", "voters", "workings")


def list_output(url: str, kind: str) -> Dataset:
    """List results, ours or another tool's, with their classes if those are known."""
    run = RunRecord.read(url).runs.get(kind)
    if run and not run.finished:
        raise SegdaskError(
            f"{url}: the run that writes it is unfinished. Run that command again, and it will resume."
        )
    background = run.background if run else None
    if contents := Store(url).contents():
        return replace(Store(url).list(contents), background=background)
    if not files.is_folder(f"{url}/{kind}"):
        raise SegdaskError(f"{url}: there is no folder {kind}/ in it, so it holds no such results.")
    classes = (
        read_classes(f"{url}/classes.txt")
        if kind == "masks" and files.exists(f"{url}/classes.txt")
        else None
    )
    results = list_results(f"{url}/{kind}")
    results = replace(
        results, classes=classes, background=background, reader=partial(_read_results, url)
    )
    if kind == "masks" and files.exists(f"{url}/detections.csv"):
        return read_detections(results, f"{url}/detections.csv")
    mined = run and "tags" in run.tables and files.exists(f"{url}/tags.csv")
    return read_mined_tags(results, f"{url}/tags.csv") if mined else results


def _read_results(out: str, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read each result as the part "mask", and those in the folders beside it as the parts that they are in a store."""
    for record in read_files(entries, parts):
        wanted = (part for part in _BESIDE_MASKS if part in parts)
        beside = {part: files.read_if_present(f"{out}/{part}/{record.name}.png") for part in wanted}
        yield record._replace(
            parts=record.parts | {part: data for part, data in beside.items() if data}
        )


def result_name(true_name: str, folders: tuple[str, str]) -> str:
    """Return an image's name among the results. `folders` start its names: in the truth, and in the results."""
    return folders[1] + true_name.removeprefix(folders[0])


class Counterparts:
    """The results that belong to the images of one shard, read when the first is asked for."""

    def __init__(
        self,
        results: Dataset,
        shard: Shard,
        folders: tuple[str, str],
        parts: tuple[str, ...] = ("mask", "regions"),
    ) -> None:
        self.shard = results.select(result_name(entry.name, folders) for entry in shard.entries)
        self.folders = folders
        self.parts = parts

    @cached_property
    def _by_name(self) -> dict[str, Record]:
        return {record.name: record for record in self.shard.read(*self.parts)}

    def get(self, true_name: str) -> Record | None:
        return self._by_name.get(result_name(true_name, self.folders))
