"""Libraries that come with an extra, and so may be absent."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from segdask.core.errors import SegdaskError


def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def require(module: str, extra: str, load: bool = True) -> Any:
    """Import a module, or say how to install it. Without `load`, only make sure that it is there."""
    if not is_installed(package := module.partition(".")[0]):
        raise SegdaskError(
            f'This needs {package}, from the extra segdask[{extra}]. In the checkout, run: pip install ".[{extra}]"'
        )
    return import_module(module) if load else None
