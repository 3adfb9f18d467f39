"""A new folder that a job fills.

It is marked as unfinished until the job ends, and only that job may go on with it.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from segdask.core.errors import SegdaskError
from segdask.formats import files
from segdask.formats.layouts.walking import INNER_COPY, UNFINISHED
from segdask.formats.locks import OUR_FOLDER, locked
from segdask.formats.text import safe_name
from segdask.pipelines.outputs.run_record import RunRecord

_JOURNAL = f"{OUR_FOLDER}/written"  # lists of the files that have been written so far


class NewFolder:
    def __init__(self, url: str, source: str, job: str) -> None:
        self.url = url
        self.source = source
        # This is what the mark of an unfinished folder says, and how its job knows it again.
        self.job = json.dumps([job, _seen_from(url, source)]).encode()
        self._require_free()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """An error inside the block leaves the folder unfinished."""
        with locked(self.url, "export-lock"):
            self._require_free()
            files.write(f"{self.url}/{UNFINISHED}", self.job, durable=True)
            self._remove_earlier_attempt()
            if self._lies_in_its_source():
                files.write(f"{self.url}/{INNER_COPY}", b"")
            yield
            files.remove_tree(f"{self.url}/{_JOURNAL}")
            files.remove(f"{self.url}/{UNFINISHED}")

    def write(self, batch: str, contents: Sequence[tuple[str, bytes]]) -> None:
        """Write some files, each a path and its bytes. No two tasks may share a batch's name."""
        paths = [path for path, _ in contents]
        files.write(f"{self.url}/{_JOURNAL}/{batch}.json", json.dumps(paths).encode())
        for path, data in contents:
            files.write(f"{self.url}/{path}", data)

    def _require_free(self) -> None:
        if not files.exists(self.url):
            return
        if files.is_folder(self.url):
            is_resumed = files.read_if_present(f"{self.url}/{UNFINISHED}") == self.job
            if is_resumed or all(item.name == OUR_FOLDER for item in files.listing(self.url)):
                return
        raise SegdaskError(f"{self.url} is not empty, so it is kept. Choose a new folder.")

    def _remove_earlier_attempt(self) -> None:
        """Remove the copies that a stopped run made, as the source may have changed since."""
        for item in list(files.listing(f"{self.url}/{_JOURNAL}")):
            journal = f"{self.url}/{_JOURNAL}/{item.name}"
            paths = json.loads(files.read(journal)) if item.name.endswith(".json") else []
            for path in paths:
                url = f"{self.url}/{safe_name(path)}"
                if files.exists(url):
                    files.remove(url)
            files.remove(journal)
        for path in list(files.every_file(self.url)):
            if path.endswith(files.PARTIAL):
                files.remove(f"{self.url}/{path}")

    def _lies_in_its_source(self) -> bool:
        sources = [self.source]
        if files.is_folder(self.source):  # if it is an output, its images lie in other places
            for run in RunRecord.read(self.source).runs.values():
                sources += run.sources
        return any(files.lies_within(self.url, source) for source in sources)


def _seen_from(folder: str, source: str) -> str:
    """Return a source's address, in a form that stays true if it moves along with the folder."""
    # A URL is no absolute path, and nor is a label such as "<list of images>".
    if os.path.isabs(source) and not files.is_remote(folder):
        return os.path.relpath(source, folder)
    return source
