"""The errors that users see.

Each message names the file or setting, the cause and, if it can, the remedy.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class SegdaskError(Exception):
    """The job cannot be done."""


class UsageError(SegdaskError, ValueError):
    """A setting or an argument is wrong."""


class LabelError(SegdaskError):
    """A mask or a list of classes is wrong. It stops the job, which would give a wrong model."""


class ImageError(SegdaskError):
    """One image cannot be processed. In a collection it is listed as failed; the others go on."""


class DamageError(SegdaskError):
    """Stored bytes are missing, or are not those that were written."""


def takes_arrays(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Make a public function of arrays refuse in one line whatever NumPy cannot work with."""

    @wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        try:
            return function(*arguments, **options)
        except SegdaskError:
            raise
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            given = ", ".join(type(value).__name__ for value in (*arguments, *options.values()))
            cause = str(error).partition("\n")[0]
            raise UsageError(f"{function.__name__} cannot take these ({given}): {cause}") from error

    return checked
