"""Users' own functions, by name: those given in this process, and those of entry points.

Settings hold only a plug-in's name, so a model file can never bring in code.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from segdask.core.errors import SegdaskError
from segdask.core.settings import suggest

GROUP = "segdask.plugins"
given: dict[str, Any] = {}
# The latest fingerprint of each that a job has used. Workers that are older than one lack its code.
versions: dict[str, str] = {}


def find(name: str) -> Any:
    if name in given:
        return given[name]
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    if name not in installed.names:
        known = [*given, *installed.names]
        others = suggest(name, known) if known else ""
        raise SegdaskError(
            f"The plug-in {name!r} is not here. Install the package that has it, or give the "
            f"function to segdask.load(path, plugins=[…]). {others}".strip()
        )
    given[name] = installed[name].load()
    return given[name]


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function such that, sent to another process, it takes the plug-ins along."""
    return partial(_call_with, dict(given), function) if given else function


def _call_with(plugins: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    given.update(plugins)
    return function(*arguments)
