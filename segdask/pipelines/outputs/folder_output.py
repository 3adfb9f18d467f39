"""An output that is a folder of PNG files, any of which someone may have corrected."""

from collections.abc import Callable, Iterable, Iterator

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.names import starts_with, unite_names
from segdask.dataflow.job import Done
from segdask.formats import files
from segdask.formats.dataset import Record
from segdask.formats.images import without_suffix
from segdask.formats.labels.masks import is_ours
from segdask.formats.layouts.walking import RESULT_FOLDERS
from segdask.formats.locks import OUR_FOLDER
from segdask.formats.text import format_lines, read_classes
from segdask.pipelines.outputs.manifest import Line, line_of
from segdask.pipelines.outputs.output import Output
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

    def _check_place(self) -> None:
        for name in RESULT_FOLDERS[self.kind].values():
            folder = f"{self.url}/{name}"
            inside = files.lies_within(folder, self.dataset.url) and files.is_folder(folder)
            has_images = inside and any(
                files.lies_within(str(entry.image), folder) for entry in self.dataset
            )
            if has_images or files.lies_within(self.dataset.url, folder):
                raise SegdaskError(
                    f"{folder} holds source images, and results would go there. Choose another output."
                )
        if (
            self.previous is None
        ):  # whatever is there, and even if a model made it, the user put it there
            for name in filter(self.dataset.find, self._names()):
                raise not_ours(result_url(self.url, self.main_folder, name))
            if self.kind == "masks" and not self._classes() and next(self._names(), None):
                raise SegdaskError(
                    f"{self.url}/masks holds masks with no classes.txt, and ours would change what they mean. Choose "
                    "another output."
                )

    def _names(self) -> Iterator[str]:
        paths = files.every_file(f"{self.url}/{self.main_folder}")
        return (path.removesuffix(".png") for path in paths if path.endswith(".png"))

    def _digest(self, name: str) -> str | None:
        data = files.read_if_present(result_url(self.url, self.main_folder, name))
        return None if data is None else digest(data)

    def _is_ours(self, name: str) -> bool:
        data = files.read(result_url(self.url, self.main_folder, name))
        if history := self.manifest.history(name):
            return line_of(history, digest(data)) is not None
        return is_ours(data) and self.dataset.find(name) is not None

    def _is_there(self, line: Line) -> bool:
        return files.exists(result_url(self.url, self.main_folder, line.name))

    def _keeps_any(self) -> bool:
        """A corrected mask may have been saved in another format."""
        paths = files.every_file(f"{self.url}/{self.main_folder}")
        others = (
            path for path in paths if not path.endswith(".png") and without_suffix(path) != path
        )
        return super()._keeps_any() or next(others, None) is not None

    def _classes(self) -> tuple[str, ...]:
        url = f"{self.url}/classes.txt"
        return (
            read_classes(url)
            if files.exists(url)
            else (self.previous and self.previous.classes) or ()
        )

    def _settle_classes(self, own: tuple[str, ...]) -> tuple[str, ...]:
        self._require_known_classes()
        if self.notes.owns("classes.txt"):
            return super()._settle_classes(own)
        # The user's own list stays, as where the output is a dataset's folder, or a class was added for corrections.
        listed = self._classes()
        earlier = self.previous.classes if self.previous and self.has_results else own
        if unite_names(listed, own) != listed or not starts_with(listed, earlier or ()):
            raise SegdaskError(
                f"{self.url}/classes.txt is not as segdask wrote it, and does not fit the model's classes, so it is "
                "kept. Choose another output."
            )
        return listed

    def _require_known_classes(self) -> None:
        """A stopped replacement has left masks of two lists of classes, and a corrected one may be of either."""
        previous = self.previous
        if (
            previous
            and not previous.finished
            and not starts_with(self._classes(), previous.classes or ())
        ):
            for name in self.staying:
                if self.manifest.history(name) and not self._is_ours(name):
                    raise SegdaskError(
                        f"{result_url(self.url, self.main_folder, name)} was changed while one model's masks were "
                        "replacing another's, so its classes are in doubt. Move it away, and run this again."
                    )

    def _begin(self) -> None:
        if self.previous and not self.previous.finished:
            for folder in (OUR_FOLDER, *RESULT_FOLDERS[self.kind].values()):
                for path in list(files.every_file(f"{self.url}/{folder}")):
                    if path.endswith(files.PARTIAL):  # left by a writer that was killed
                        files.remove(f"{self.url}/{folder}/{path}")
        if self._keeps_any() or not self.replacing:
            self._write_classes()

    def _write_classes(self) -> None:
        if self.run.classes and self.notes.owns("classes.txt"):
            self.notes.write("classes.txt", format_lines(self.run.classes))

    def _write_with(
        self, writer: Writer, names: list[str]
    ) -> Callable[[list[Done[Record]]], Written]:
        return writer.to_folder

    def _commit(self, written: Iterable[Written]) -> None:
        for _ in written:
            continue
        if not self.replacing:
            return
        staying = set(self.staying)
        for name in list(self._names()):
            if name not in staying and not self.dataset.find(name):
                for folder in RESULT_FOLDERS[self.kind].values():
                    replace_if_ours(result_url(self.url, folder, name), None)
        self._write_classes()
