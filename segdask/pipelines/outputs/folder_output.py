"""An output that is a folder of PNG files, any of which someone may have corrected."""

from collections.abc import Iterable, Iterator

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.names import starts_with, unite_names
from segdask.formats import files
from segdask.formats.images import without_suffix
from segdask.formats.labels.masks import is_ours
from segdask.formats.layouts.walking import RESULT_FOLDERS
from segdask.formats.locks import OUR_FOLDER
from segdask.formats.text import format_lines, read_classes
from segdask.pipelines.outputs.manifest import Line, line_of
from segdask.pipelines.outputs.output import Output, Write
from segdask.pipelines.outputs.run_record import not_ours
from segdask.pipelines.outputs.writing import (
    MAIN_PARTS,
    Writer,
    Written,
    replace_if_ours,
    result_url,
)


class FolderOutput(Output):
    @property
    def main_folder(self) -> str:
        return RESULT_FOLDERS[self.kind][MAIN_PARTS[self.kind]]

    def _url_of(self, name: str) -> str:
        return result_url(self.url, self.main_folder, name)

    def _check_place(self) -> None:
        for name in RESULT_FOLDERS[self.kind].values():
            folder = f"{self.url}/{name}"
            if self._holds_source_images(folder):
                raise SegdaskError(
                    f"{folder} holds source images, and results would go there. "
                    "Choose another output."
                )
        if self.previous is not None:
            return
        # No run has written here, so the user put whatever is there, even if a model made it.
        for name in self._names():
            if self.dataset.find(name):
                raise not_ours(self._url_of(name))
        if self.kind == "masks" and not self._classes() and next(self._names(), None):
            raise SegdaskError(
                f"{self.url}/masks holds masks with no classes.txt, and ours would change what "
                "they mean. Choose another output."
            )

    def _holds_source_images(self, folder: str) -> bool:
        if files.lies_within(self.dataset.url, folder):
            return True
        if not files.lies_within(folder, self.dataset.url) or not files.is_folder(folder):
            return False
        return any(files.lies_within(str(entry.image), folder) for entry in self.dataset)

    def _names(self) -> Iterator[str]:
        paths = files.every_file(f"{self.url}/{self.main_folder}")
        return (path.removesuffix(".png") for path in paths if path.endswith(".png"))

    def _digest(self, name: str) -> str | None:
        data = files.read_if_present(self._url_of(name))
        return None if data is None else digest(data)

    def _is_ours(self, name: str) -> bool:
        data = files.read(self._url_of(name))
        history = self.manifest.history(name)
        if history:
            return line_of(history, digest(data)) is not None
        return is_ours(data) and self.dataset.find(name) is not None

    def _is_there(self, line: Line) -> bool:
        return files.exists(self._url_of(line.name))

    def _keeps_any(self) -> bool:
        if super()._keeps_any():
            return True
        # A corrected mask may have been saved in another format.
        paths = files.every_file(f"{self.url}/{self.main_folder}")
        return any(not path.endswith(".png") and without_suffix(path) != path for path in paths)

    def _classes(self) -> tuple[str, ...]:
        url = f"{self.url}/classes.txt"
        if files.exists(url):
            return read_classes(url)
        if self.previous and self.previous.classes:
            return self.previous.classes
        return ()

    def _settle_classes(self, own: tuple[str, ...]) -> tuple[str, ...]:
        self._require_known_classes()
        if self.run_record.owns("classes.txt"):
            return super()._settle_classes(own)
        # The user's own list stays: the output may be a dataset's folder, or a class may have been
        # added for corrections.
        listed = self._classes()
        earlier = self.previous.classes if self.previous and self.has_results else own
        has_all_ours = unite_names(listed, own) == listed
        keeps_meanings = starts_with(listed, earlier or ())
        if not (has_all_ours and keeps_meanings):
            raise SegdaskError(
                f"{self.url}/classes.txt is not as segdask wrote it, and does not fit the model's "
                "classes, so it is kept. Choose another output."
            )
        return listed

    def _require_known_classes(self) -> None:
        """Refuse a mask that was corrected after a replacement was stopped.

        The folder then has masks of two lists of classes, and the corrected one may be of either.
        """
        previous = self.previous
        if not previous or previous.finished:
            return
        if starts_with(self._classes(), previous.classes or ()):
            return
        for name in self.staying:
            if self.manifest.history(name) and not self._is_ours(name):
                raise SegdaskError(
                    f"{self._url_of(name)} was changed while one model's masks were replacing "
                    "another's, so its classes are unknown. Move it away, and run this again."
                )

    def _begin(self) -> None:
        if self.previous and not self.previous.finished:
            self._remove_partial_files()
        # If nothing stays, the old list is true of the old masks until `_commit` removes them.
        if self._keeps_any() or not self.replacing:
            self._write_classes()

    def _remove_partial_files(self) -> None:
        """Remove what writers left when they were killed."""
        for folder in (OUR_FOLDER, *RESULT_FOLDERS[self.kind].values()):
            for path in list(files.every_file(f"{self.url}/{folder}")):
                if path.endswith(files.PARTIAL):
                    files.remove(f"{self.url}/{folder}/{path}")

    def _write_classes(self) -> None:
        if self.run.classes and self.run_record.owns("classes.txt"):
            self.run_record.write("classes.txt", format_lines(self.run.classes))

    def _write_with(self, writer: Writer, names: list[str]) -> Write:
        return writer.to_folder

    def _commit(self, written: Iterable[Written]) -> None:
        for _ in written:
            pass  # each task has put its own files in place
        if not self.replacing:
            return
        staying = set(self.staying)
        for name in list(self._names()):
            if name not in staying and not self.dataset.find(name):
                for folder in RESULT_FOLDERS[self.kind].values():
                    replace_if_ours(result_url(self.url, folder, name), None)
        self._write_classes()
