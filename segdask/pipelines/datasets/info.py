"""What a model, a store, an output or a folder holds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from segdask.core.errors import SegdaskError
from segdask.core.settings import as_table
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.images import SUFFIXES
from segdask.formats.layouts.folder import layout
from segdask.pipelines import collection
from segdask.pipelines.datasets.dataset_check import find_problems
from segdask.pipelines.model import load
from segdask.pipelines.outputs.run_record import Run, RunRecord
from segdask.pipelines.sources.locations import require_source
from segdask.store.metadata import FORMAT
from segdask.store.user_store import Contents, Store
from segdask.store.work import WorkStore

_SOURCE_SUFFIXES = SUFFIXES | {"tar", "parquet"}  # any other file is taken for a model

Facts = dict[str, Any]
"""JSON values, by the names under which they are shown."""


def info(path: files.Where, split: str | None = None) -> Facts:
    url = files.absolute(path)
    require_source(url)
    is_folder = files.is_folder(url)
    if not is_folder and url.rpartition(".")[2].lower() not in _SOURCE_SUFFIXES:
        return _of_model(url)
    work = WorkStore(url)
    if files.exists(work.root):
        return _of_work_store(work)
    contents = Store(url).contents() if is_folder else None
    if contents:
        return _of_store(url, contents, split)
    runs = RunRecord.read(url).runs if is_folder else {}
    if runs and not layout(url):
        return _of_output(url, runs)
    return _of_folder(url, split)


def _of_model(url: str) -> Facts:
    model = load(url)
    return {
        "kind": "model",
        "format": FORMAT,
        "method": model.settings.method,
        "bytes": len(model.packed),
        "classes": model.classes,
        "settings": as_table(model.settings),
    }


def _of_work_store(work: WorkStore) -> Facts:
    keys = [item.name for item in files.listing(work.root) if item.name != "zarr.json"]
    stages = {key.partition("-")[0] for key in keys}
    return {"kind": "work store", "bytes": files.tree_size(work.root), "stages": sorted(stages)}


def _of_store(url: str, contents: Contents, split: str | None) -> Facts:
    facts = {"kind": f"store of {contents.kind}", "format": FORMAT, "shards": len(contents.members)}
    if contents.kind != "images":
        return facts | _counts(Store(url).list(contents))
    dataset, problems = _list_and_check(url, split)
    return facts | _counts(dataset) | {"problems": problems}


def _of_output(url: str, runs: dict[str, Run]) -> Facts:
    run = list(runs.values())[-1]
    facts = {
        "kind": f"folder of {' and '.join(runs)}",
        "source": ", ".join(run.sources),
        "finished": run.finished,
        "images": sum(path.endswith(".png") for path in files.every_file(f"{url}/{run.kind}")),
        "failed": run.n_failed,
        "classes": run.classes,
    }
    if run.kind == "masks" and run.finished:
        facts["problems"] = _problems_of_masks(url)
    return facts


def _of_folder(url: str, split: str | None) -> Facts:
    dataset, problems = _list_and_check(url, split)
    facts = {"kind": "folder", "with tags or boxes": len(dataset.with_annotations())}
    return facts | _counts(dataset) | {"problems": problems}


def _list_and_check(url: str, split: str | None) -> tuple[Dataset, list[str]]:
    with _gathered_warnings() as warnings:
        dataset = collection.open(url, split).listing(annotated=True)
    return dataset, warnings + find_problems(dataset)


def _problems_of_masks(url: str) -> list[str]:
    try:
        with _gathered_warnings() as warnings:
            dataset = collection.open(url).listing(annotated=True)
    except SegdaskError as error:
        return [str(error).rstrip(".")]
    return warnings + find_problems(dataset)


def _counts(dataset: Dataset) -> Facts:
    return {
        "images": len(dataset),
        "with masks": len(dataset.with_masks()),
        "splits": dataset.splits() or None,
        "bytes": sum(entry.size for entry in dataset),
        "classes": dataset.classes,
    }


@contextmanager
def _gathered_warnings() -> Iterator[list[str]]:
    """Gather a block's warnings, and show none. Those of a listing tell what it leaves out."""
    messages: list[str] = []

    def gather(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage().rstrip("."))
        return record.levelno < logging.WARNING

    logger = logging.getLogger("segdask")
    logger.addFilter(gather)
    try:
        yield messages
    finally:
        logger.removeFilter(gather)
