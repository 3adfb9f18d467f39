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
from segdask.pipelines.outputs.run_record import RunRecord
from segdask.pipelines.sources.locations import require_source
from segdask.store.metadata import FORMAT
from segdask.store.user_store import Store
from segdask.store.work import WorkStore


def info(path: files.Where, split: str | None = None) -> dict[str, Any]:
    require_source(url := files.absolute(path))
    if not files.is_folder(url) and url.rpartition(".")[2].lower() not in SUFFIXES | {
        "tar",
        "parquet",
    }:
        model = load(url)
        facts = {
            "kind": "model",
            "format": FORMAT,
            "method": model.settings.method,
            "bytes": len(model.packed),
        }
        return facts | {"classes": model.classes, "settings": as_table(model.settings)}
    if files.exists(root := WorkStore(url).root):
        stages = sorted(
            {
                item.name.partition("-")[0]
                for item in files.listing(root)
                if item.name != "zarr.json"
            }
        )
        return {"kind": "work store", "bytes": files.tree_size(root), "stages": stages}
    contents = Store(url).contents() if files.is_folder(url) else None
    facts = {"kind": "folder"}
    if contents:
        facts = {
            "kind": f"store of {contents.kind}",
            "format": FORMAT,
            "shards": len(contents.members),
        }
        if contents.kind != "images":
            return facts | _count(Store(url).list(contents))
    elif files.is_folder(url) and (runs := RunRecord.read(url).runs) and not layout(url):
        run = list(runs.values())[-1]
        facts = {
            "kind": f"folder of {' and '.join(runs)}",
            "source": ", ".join(run.sources),
            "finished": run.finished,
        }
        n_results = sum(path.endswith(".png") for path in files.every_file(f"{url}/{run.kind}"))
        facts |= {"images": n_results, "failed": run.n_failed, "classes": run.classes}
        return (
            facts | {"problems": _problems_of_masks(url)}
            if run.kind == "masks" and run.finished
            else facts
        )
    with _warnings() as problems:
        dataset = collection.open(url, split).listing(annotated=True)
    if not contents:
        facts["with tags or boxes"] = len(dataset.with_annotations())
    return facts | _count(dataset) | {"problems": problems + find_problems(dataset)}


def _problems_of_masks(url: str) -> list[str]:
    try:
        with _warnings() as problems:
            dataset = collection.open(url).listing(annotated=True)
    except SegdaskError as error:
        return [str(error).rstrip(".")]
    return problems + find_problems(dataset)


def _count(dataset: Dataset) -> dict[str, Any]:
    facts = {
        "images": len(dataset),
        "with masks": len(dataset.with_masks()),
        "splits": dataset.splits() or None,
    }
    return facts | {"bytes": sum(entry.size for entry in dataset), "classes": dataset.classes}


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Gather the warnings of a block, in place of showing them. Those of a listing tell what it leaves out."""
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
