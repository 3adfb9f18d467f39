"""Steps of a Dask graph that give the same bytes wherever they run."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import Delayed, delayed

from segdask.core import plugins
from segdask.core.process.runtime import computing


# The result is not typed as `Delayed`, whose indexing type checkers cannot see.
def step(function: Callable[..., object], name: str) -> Callable[..., Any]:
    """Return `function`, delayed, under a name for the dashboard."""

    def add_task(*arguments: object) -> Delayed:
        key = f"{name}-{uuid.uuid4().hex}"
        return delayed(_call)(plugins.carried(function), *arguments, dask_key_name=key)

    return add_task


def _call(function: Callable[..., object], *arguments: object) -> object:
    with computing():
        return function(*map(_with_standard_layout, arguments))


def _with_standard_layout(value: object) -> object:
    """Make arrays contiguous and aligned.

    Travel between workers changes an array's layout, and with it the order of its sums.
    """
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "A", "W"])
    if type(value) is list:
        return [_with_standard_layout(entry) for entry in value]
    if type(value) is tuple:
        return tuple(_with_standard_layout(entry) for entry in value)
    return value
