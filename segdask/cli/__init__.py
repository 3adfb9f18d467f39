"""The command line: parses, calls a pipeline, prints. Commands import what they need when they run."""

import gc
import io
import os
import sys


def main() -> None:
    # Before NumPy loads: a pool of BLAS threads takes time to start, and no task would use it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # collecting while modules load finds nothing, and takes a sixth of the time
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    from segdask.cli.commands import segdask
    from segdask.core.errors import SegdaskError, UsageError

    try:
        segdask(prog_name="segdask")
    except SegdaskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        print(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}", file=sys.stderr)
        sys.exit(1)
