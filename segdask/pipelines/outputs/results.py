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


def list_output(url: str, kind: str, mined_tags: bool = False) -> Dataset:
    """List results, ours or another tool's, with their classes if those are known.

    With `mined_tags`, the tags that `mine` wrote in a folder are read as the part "tags".
    """
    run = RunRecord.read(url).runs.get(kind)
    if run and not run.finished:
        raise SegdaskError(
            f"{url}: the run that writes it is unfinished. Run that command again, and it will "
            "resume."
        )
    background = run.background if run else None
    store = Store(url)
    contents = store.contents()
    if contents:
        return replace(store.list(contents), background=background)

    results = replace(_list_folder(url, kind), background=background)
    if kind == "masks" and files.exists(f"{url}/detections.csv"):
        return read_detections(results, f"{url}/detections.csv")
    if mined_tags and run and "tags" in run.tables and files.exists(f"{url}/tags.csv"):
        return read_mined_tags(results, f"{url}/tags.csv")
    return results


def _list_folder(url: str, kind: str) -> Dataset:
    if not files.is_folder(f"{url}/{kind}"):
        raise SegdaskError(f"{url}: there is no folder {kind}/ in it, so it holds no such results.")
    classes = None
    if kind == "masks" and files.exists(f"{url}/classes.txt"):
        classes = read_classes(f"{url}/classes.txt")
    results = list_results(f"{url}/{kind}")
    return replace(results, classes=classes, reader=partial(_read_results, url))


def _read_results(out: str, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read each result as the part "mask", and the files beside it as their folders' parts."""
    wanted = [part for part in _BESIDE_MASKS if part in parts]
    for record in read_files(entries, parts):
        beside = {part: files.read_if_present(f"{out}/{part}/{record.name}.png") for part in wanted}
        yield record.with_parts({part: data for part, data in beside.items() if data})


def result_name(true_name: str, folders: tuple[str, str]) -> str:
    """Return an image's name among the results.

    `folders` are what its names start with: in the truth, and among the results.
    """
    in_truth, in_results = folders
    return in_results + true_name.removeprefix(in_truth)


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
