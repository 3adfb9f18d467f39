"""A collection's values as pandas and Dask tables, and its first few as pictures in a notebook."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from html import escape
from typing import Any

import numpy as np

from segdask.core import plugins
from segdask.core.errors import ImageError
from segdask.core.extras import require
from segdask.dataflow.task import Task
from segdask.formats.images import decode
from segdask.store.work import WorkStore


def to_pandas(values: Iterable[tuple[str, Any]]) -> Any:
    pandas, tables = require("pandas", "tables"), []
    for name, value in values:
        row = value if isinstance(value, Mapping) else {"value": value}
        is_table = isinstance(value, Mapping) and all(
            np.ndim(column) == 1 for column in value.values()
        )
        tables.append(
            pandas.DataFrame(row if is_table else [row]).assign(image=name)[
                list(dict.fromkeys(["image", *row]))
            ]
        )
    return pandas.concat(tables, ignore_index=True) if tables else pandas.DataFrame({"image": []})


def to_dask(tasks: list[Task], work: WorkStore) -> Any:
    require("pandas", "tables")
    partition = plugins.carried(partial(_partition, work))
    meta = next((table for table in map(partition, tasks) if len(table)), to_pandas([]))[:0]
    return require("dask.dataframe", "tables").from_map(
        partial(_like, meta, partition), tasks, meta=meta
    )


def _partition(work: WorkStore, task: Task) -> Any:
    outcome = task(work, None, False)
    for failure in outcome.failures:
        logging.getLogger("segdask").warning(
            f"Failed: {failure.file or failure.image}: {failure.cause}."
        )
    return to_pandas(outcome.value)


def _like(meta: Any, partition: Any, task: Task) -> Any:
    return table if len(table := partition(task)) else meta


def gallery(
    title: str,
    kind: str,
    images: dict[str, bytes],
    results: dict[str, Any],
    classes: tuple[str, ...] | None,
) -> str:
    from segdask.core.drawing import (  # here, as it wakes Numba
        THUMBNAIL_PIXELS,
        chip,
        data_url,
        overlay,
    )

    figures = []
    for name, data in images.items():
        with suppress(ImageError):
            pixels, value, caption = (
                decode(data, THUMBNAIL_PIXELS // 2)[0],
                results.get(name),
                escape(name),
            )
            if value is not None and kind == "values":
                caption += f": {escape(repr(value)[:100])}"
            elif value is not None:
                pixels = overlay(pixels, value, coloured=kind == "masks")
                caption += (
                    "<br>" + "".join(chip(classes[label], label) for label in np.unique(value))
                    if classes
                    else ""
                )
            figures.append(
                f'<figure style="margin:4px;width:240px"><img src="{data_url(pixels)}" width="240">{caption}</figure>'
            )
    return (
        f'<p>{escape(title)}</p><div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div>'
    )
