"""The command line: parses, calls a pipeline, prints. Commands import what they need when they run."""

import io
import sys

from segdask.core.process.startup import start_quickly, stopping_at_ctrl_c


def main() -> None:
    with stopping_at_ctrl_c():
        _run()


def _run() -> None:
    start_quickly()
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # a name that the terminal cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    from segdask.cli.commands import segdask
    from segdask.core.errors import SegdaskError, UsageError

    try:
        segdask(prog_name="segdask")
    except SegdaskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        print(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}",
            file=sys.stderr,
        )
        sys.exit(1)
