"""What a model, a store, an output or a folder holds."""

from typing import Any

from segdask.dataflow.sources import list_source, require_source
from segdask.formats import files
from segdask.formats.images import SUFFIXES
from segdask.pipelines.health import find_problems, list_splits
from segdask.pipelines.model import load
from segdask.pipelines.notes import Notes
from segdask.store.collection import Store
from segdask.store.metadata import FORMAT
from segdask.store.work import WorkStore


def info(path: files.Where) -> dict[str, Any]:
    require_source(url := files.absolute(path))
    if not files.is_folder(url) and url.rpartition(".")[2].lower() not in SUFFIXES | {"tar", "parquet"}:
        model = load(url)
        facts = {"kind": "model", "format": FORMAT, "method": model.settings.method, "bytes": len(model.packed)}
        return facts | {"classes": model.classes, "settings": model.settings.kept()}
    if files.exists(root := WorkStore(url).root):
        stages = sorted({item.name.partition("-")[0] for item in files.listing(root) if item.name != "zarr.json"})
        return {"kind": "work store", "bytes": files.tree_size(root), "stages": stages}
    if contents := Store(url).contents():
        facts = {"kind": f"store of {contents.kind}", "format": FORMAT, "shards": len(contents.members)}
        dataset = Store(url).list(contents)
    elif runs := Notes.read(url).runs:
        run = list(runs.values())[-1]
        facts = {"kind": f"folder of {' and '.join(runs)}", "source": run.source, "finished": run.finished}
        return facts | {"images": run.n_done, "failed": run.n_failed, "classes": run.classes}
    elif splits := list_splits(url):
        sizes = {name: len(split) for name, split in splits.items()}
        return {"kind": "splits", "images": sizes, "problems": find_problems(*splits.values())}
    else:
        facts, dataset = {"kind": "folder"}, list_source(url, annotated=True)
        facts["with tags or boxes"] = sum(entry.labels is not None for entry in dataset)
    counts = {"images": len(dataset), "with masks": len(dataset.with_masks()), "bytes": sum(e.size for e in dataset)}
    problems = {"problems": find_problems(dataset)} if facts["kind"] in ("folder", "store of images") else {}
    return facts | counts | {"classes": dataset.classes} | problems
