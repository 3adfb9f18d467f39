"""The command line: it parses, calls a pipeline, and prints.

A command imports what it needs only when it runs, so that `--help` is quick.
"""

import io
import sys
from typing import NoReturn

from segdask.core.process.startup import start_quickly, stopping_at_ctrl_c

# The exit statuses that `segdask --help` lists.
_COULD_NOT_BE_DONE = 1
_WRONG_USAGE = 2


def main() -> None:
    with stopping_at_ctrl_c():
        _run()


def _run() -> None:
    start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    from segdask.cli.commands import segdask
    from segdask.core.errors import SegdaskError, UsageError

    try:
        segdask(prog_name="segdask")
    except UsageError as error:
        _fail(str(error), _WRONG_USAGE)
    except SegdaskError as error:
        _fail(str(error), _COULD_NOT_BE_DONE)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _fail(message, _COULD_NOT_BE_DONE)


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
