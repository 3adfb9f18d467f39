"""A new folder that a job fills. It is marked as unfinished until the job ends, and only that job may go on with it."""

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
        is_local = not (files.is_remote(url) or files.is_remote(source))
        self.job = json.dumps([job, os.path.relpath(source, url) if is_local else source]).encode()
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
        """Write some files, each a path and its bytes. Each task has its own name for its batch."""
        files.write(
            f"{self.url}/{_JOURNAL}/{batch}.json",
            json.dumps([path for path, _ in contents]).encode(),
        )
        for path, data in contents:
            files.write(f"{self.url}/{path}", data)

    def _require_free(self) -> None:
        if not files.exists(self.url):
            return
        if files.is_folder(self.url):
            job = files.read_if_present(f"{self.url}/{UNFINISHED}")
            if job == self.job or all(item.name == OUR_FOLDER for item in files.listing(self.url)):
                return
        raise SegdaskError(f"{self.url} is not empty, so it is kept. Choose a new folder.")

    def _remove_earlier_attempt(self) -> None:
        """The source may have changed since, so the copies that a stopped run made are not trusted."""
        for item in list(files.listing(f"{self.url}/{_JOURNAL}")):
            journal = f"{self.url}/{_JOURNAL}/{item.name}"
            for path in json.loads(files.read(journal)) if item.name.endswith(".json") else ():
                if files.exists(url := f"{self.url}/{safe_name(path)}"):
                    files.remove(url)
            files.remove(journal)
        for path in list(files.every_file(self.url)):
            if path.endswith(files.PARTIAL):
                files.remove(f"{self.url}/{path}")

    def _lies_in_its_source(self) -> bool:
        runs = RunRecord.read(self.source).runs.values() if files.is_folder(self.source) else ()
        sources = [self.source, *(source for run in runs for source in run.sources)]
        return any(files.lies_within(self.url, source) for source in sources)
