"""Opening an output: a folder or a store, which no other run may write to meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager

from segdask.core.errors import SegdaskError, UsageError
from segdask.formats import files
from segdask.formats.layouts.walking import RESULT_FOLDERS
from segdask.formats.locks import locked
from segdask.pipelines.outputs.folder_output import FolderOutput
from segdask.pipelines.outputs.output import Output
from segdask.pipelines.outputs.store_output import StoreOutput


@contextmanager
def open_output(url: str, kind: str, overwrite: bool) -> Iterator[Output]:
    """Give an output that no other run can write to for the length of the block."""
    if kind == "images":
        raise UsageError("These are the images themselves: `segdask.ingest` puts them in a store.")
    if files.exists(url) and not files.is_folder(url):
        raise SegdaskError(f"{url} is a file, and the output must be a folder.")
    is_store = url.lower().endswith(".zarr")
    if kind not in RESULT_FOLDERS and not is_store:
        raise UsageError(
            f"The results of `map` go in a store: give a path that ends in .zarr, not {url}."
        )
    with locked(url):
        if is_store:
            yield StoreOutput(url, kind, overwrite)
        else:
            yield FolderOutput(url, kind, overwrite)
