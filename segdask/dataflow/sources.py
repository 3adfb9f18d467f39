"""From a path or URL to its listing, whatever the format."""

from functools import partial

from segdask.core.errors import SegdaskError
from segdask.dataflow.session import current_session
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.folder import RECORD, list_folder, walk
from segdask.formats.text import read_classes
from segdask.formats.tools import FORMATS
from segdask.formats.tools.format import Top
from segdask.formats.tools.parquet import holds_images, list_tables
from segdask.formats.url_list import is_url_list
from segdask.formats.webdataset import list_archive, read_members
from segdask.store.collection import Store

_WORK_PER_ARCHIVE = 200  # in images labelled


def require_source(url: str) -> None:
    if not files.exists(url):
        raise SegdaskError(f"{url}: there is no such file or folder.")


def list_source(url: str, annotated: bool = False, labelled: bool = True) -> Dataset:
    """List the images at `url` as they are now.

    A folder's tags and boxes are read only if `annotated`, and another tool's labels only if `labelled`.
    """
    require_source(url)
    is_folder = files.is_folder(url)
    if is_folder and (contents := Store(url).contents()):
        if contents.kind != "images":
            raise SegdaskError(f"{url} is a store of {contents.kind}; it holds no images.")
        dataset = Store(url).list(contents)
    elif not is_folder and url.lower().endswith(".parquet") and holds_images(url):
        dataset = list_tables(url, [url])
    elif is_folder and (foreign := _list_foreign(url, labelled)) is not None:
        dataset = foreign
    elif is_url_list(url):
        raise SegdaskError(f"{url}: a list of URLs is fetched once, with `segdask ingest`. Then give its store here.")
    elif not is_folder and url.lower().endswith(".tar"):
        dataset = _list_archives(url, [(url, url.rpartition("/")[2])])
    elif not len(dataset := list_folder(url, annotated)):
        dataset = _list_archives(url, [(f"{url}/{path}", path) for path, _ in sorted(walk(url, frozenset(["tar"])))])
    if not len(dataset):
        raise SegdaskError(f"{url}: there are no images in it.")
    return dataset


def _list_foreign(url: str, labelled: bool) -> Dataset | None:
    """Our own layout comes first, so a folder that has several kinds of label is read by ours."""
    top = Top.of(url)
    if ("masks" in top.folders and not files.exists(f"{url}/{RECORD}")) or top.find("tags.csv", "boxes.csv"):
        return None
    readers = (kind.read for kind in FORMATS.values() if "read" in vars(kind))
    return next((dataset for read in readers if (dataset := read(top, labelled)) is not None), None)


def _list_archives(url: str, archives: list[tuple[str, str]]) -> Dataset:
    """A tar file has no index, so listing it means reading it. The workers do that."""
    listed = files.is_folder(url) and files.exists(f"{url}/classes.txt")
    dataset = Dataset(url, read_members, read_classes(f"{url}/classes.txt") if listed else None)
    if archives:
        with current_session() as session:
            session.prepare(_WORK_PER_ARCHIVE * len(archives), [url])
            for entries in session.map((partial(_list_archive, *archive) for archive in archives), "list"):
                dataset.add(entries)
    return dataset


def _list_archive(url: str, path: str) -> list[Entry]:
    return files.patiently(url, lambda: list_archive(url, path))
