"""Libraries that come with an extra, and so may be absent."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from segdask.core.errors import SegdaskError


def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def require(module: str, extra: str, load: bool = True) -> Any:
    """Import a module, or say how to install it. Without `load`, only see that it is there."""
    package = module.partition(".")[0]
    if not is_installed(package):
        raise SegdaskError(
            f"This needs {package}, from the extra segdask[{extra}]. "
            f'In the checkout, run: pip install ".[{extra}]"'
        )
    return import_module(module) if load else None
