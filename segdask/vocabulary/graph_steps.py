"""Steps of a Dask graph that give the same bytes wherever they run."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import delayed

from segdask.core import plugins
from segdask.core.runtime import computing


def step(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return `function`, delayed, under a name for the dashboard."""
    return lambda *arguments: delayed(_call)(
        plugins.carried(function), *arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}"
    )


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with computing():
        return function(*map(_settled, arguments))


def _settled(value: Any) -> Any:
    """Travel between workers changes an array's layout and alignment, and with them the order of its sums."""
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "A", "W"])
    return type(value)(map(_settled, value)) if type(value) in (list, tuple) else value
