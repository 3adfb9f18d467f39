"""A collection's values as a Dask bag or a table, and its first few as pictures in a notebook."""

import logging
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from segdask.core import plugins
from segdask.core.errors import ImageError
from segdask.core.extras import require
from segdask.dataflow.job import Done, Job, Task
from segdask.dataflow.keys.fingerprint import state_digest
from segdask.dataflow.workers.guard import Attempt
from segdask.dataflow.workers.user_function import UserFunction
from segdask.formats.images import decode
from segdask.store.work import WorkStore

if TYPE_CHECKING:
    import dask.bag
    import dask.dataframe
    import pandas

_LONGEST_VALUE = 100  # characters, under a picture


def to_bag(job: Job[Any], user_code: Sequence[object], work: WorkStore) -> "dask.bag.Bag":
    from dask.bag import Bag

    if job.stages:
        work.create()
    # The bag may be computed later. This copy has the user's functions as they were for their keys.
    stages, user_code = cloudpickle.loads(cloudpickle.dumps((job.stages, user_code)))
    job = replace(job, stages=stages)
    # One that cannot be pickled is still in its wrapper.
    user_code = [one.function if isinstance(one, UserFunction) else one for one in user_code]
    keyed_state = state_digest(user_code)
    run = uuid.uuid4().hex
    name = f"{job.name}-{run}"
    graph: dict[Any, object] = {}
    for number, task in enumerate(job.tasks(lambda shard: list)):
        call = partial(_partition, task, user_code, keyed_state, work, run)
        graph[name, number] = (plugins.carried(call),)
    return Bag(graph, name, len(graph))


def _partition(
    task: Task[Any, list[Done[Any]]],
    user_code: Sequence[object],
    keyed_state: str,
    work: WorkStore,
    run: str,
) -> list[tuple[str, Any]]:
    """Run a task. If the user's code is not as it was keyed, its results get keys of their own.

    A module travels only by its name, so it is whatever this process now has under that name.
    """
    state = state_digest(user_code)
    if state != keyed_state:
        stages = tuple(replace(stage, key=f"{stage.key}-{state}") for stage in task.stages)
        task = replace(task, stages=stages)
    values, report = task(work, run, Attempt())
    for failure in report.failures:
        logging.getLogger("segdask").warning(f"Failed: {failure}")
    return [(done.name, done.value) for done in values]


def to_pandas(values: Iterable[tuple[str, Any]]) -> "pandas.DataFrame":
    pandas = require("pandas", "tables")
    tables = []
    for name, value in values:
        columns = value if isinstance(value, Mapping) else {"value": value}
        has_rows = columns is value and all(np.ndim(column) == 1 for column in columns.values())
        table = pandas.DataFrame(columns if has_rows else [columns]).assign(image=name)
        tables.append(table[list(dict.fromkeys(["image", *columns]))])
    if not tables:
        return pandas.DataFrame({"image": []})
    return pandas.concat(tables, ignore_index=True)


def to_dask(bag: "dask.bag.Bag") -> "dask.dataframe.DataFrame":
    """Dask needs the columns beforehand, so the first shard that has any rows is computed now."""
    require("pyarrow", "tables", load=False)
    from dask.delayed import delayed

    partitions = bag.to_delayed()
    tables = (to_pandas(partition.compute(scheduler="sync")) for partition in partitions)
    empty = next((table for table in tables if len(table)), to_pandas([]))[:0]
    lazy_tables = [delayed(_table_like)(empty, partition) for partition in partitions]
    dataframe = require("dask.dataframe", "tables")
    return dataframe.from_delayed(lazy_tables, meta=empty, verify_meta=False)


def _table_like(empty: "pandas.DataFrame", values: list[tuple[str, Any]]) -> "pandas.DataFrame":
    table = to_pandas(values)
    return table if len(table) else empty


def gallery(
    title: str,
    kind: str,
    images: dict[str, bytes],
    results: dict[str, Any],
    classes: tuple[str, ...] | None,
) -> str:
    figures = []
    for name, data in images.items():
        with suppress(ImageError):
            figures.append(_figure(name, data, kind, results.get(name), classes))
    row = f'<div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div>'
    return f"<p>{escape(title)}</p>{row}"


def _figure(name: str, data: bytes, kind: str, value: Any, classes: tuple[str, ...] | None) -> str:
    # This is imported here, as it loads Numba.
    from segdask.core.imaging.drawing import THUMBNAIL_PIXELS, chip, data_url, overlay

    pixels, _ = decode(data, THUMBNAIL_PIXELS // 2)
    caption = escape(name)
    if value is not None and kind == "values":
        caption += f": {escape(repr(value)[:_LONGEST_VALUE])}"
    elif value is not None:
        pixels = overlay(pixels, value, coloured=kind == "masks")
        if classes:
            caption += "<br>" + "".join(chip(classes[label], label) for label in np.unique(value))
    picture = f'<img src="{data_url(pixels)}" width="240">'
    return f'<figure style="margin:4px;width:240px">{picture}{caption}</figure>'
