"""From a path or URL to its listing, whatever the format."""

import math
import posixpath
from functools import partial

from segdask.core.errors import SegdaskError
from segdask.dataflow.session import current_session
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.layouts.folder import list_folder
from segdask.formats.layouts.recognise import list_dataset
from segdask.formats.layouts.side_tables import with_side_tables
from segdask.formats.layouts.splits import settle_splits, splits_of_files
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.url_list import is_url_list
from segdask.formats.layouts.walking import UNFINISHED, walk
from segdask.formats.layouts.webdataset import list_archive, read_members, with_class_names
from segdask.formats.text import read_classes
from segdask.formats.tools.parquet import holds_images, list_tables
from segdask.store.user_store import Store


def require_source(url: str) -> None:
    if not files.exists(url):
        raise SegdaskError(f"{url}: there is no such file or folder.")


def require_finished(url: str) -> None:
    """Refuse an export that was stopped, and any of its own folders."""
    for folder in (url, posixpath.dirname(url)):
        if files.exists(f"{folder}/{UNFINISHED}"):
            raise SegdaskError(
                f"{folder} is unfinished. Run the command that writes it again, and it will resume."
            )


def list_source(url: str, annotated: bool = False, labelled: bool = True) -> Dataset:
    """List the images at `url` as they are now.

    A folder's tags and boxes are read only if `annotated`. Another tool's labels, and the splits,
    are read only if `labelled`.
    """
    require_source(url)
    dataset = _list_folder(url, annotated, labelled) if files.is_folder(url) else _list_file(url)
    if not len(dataset):
        raise SegdaskError(f"{url}: there are no images in it.")
    return settle_splits(dataset) if labelled else dataset


def _list_file(url: str) -> Dataset:
    if url.lower().endswith(".parquet") and holds_images(url):
        return list_tables(url, [url])
    if is_url_list(url):
        raise SegdaskError(
            f"{url}: a list of URLs is fetched once, with `segdask ingest`. "
            "Then give its store here."
        )
    if url.lower().endswith(".tar"):
        return _list_archives(url, {posixpath.basename(url): url})
    if url.lower().endswith((".json", ".xml", ".yaml", ".yml")):
        raise SegdaskError(
            f"{url} holds no image. Give the dataset's folder, and choose a split with --split."
        )
    return list_folder(url)


def _list_folder(url: str, annotated: bool, labelled: bool) -> Dataset:
    contents = Store(url).contents()
    if contents:
        if contents.kind != "images":
            raise SegdaskError(f"{url} is a store of {contents.kind}; it holds no images.")
        return Store(url).list(contents)
    top = Top.of(url)
    dataset = list_dataset(top, annotated, labelled)
    if dataset is None:
        dataset = list_folder(url, annotated, top)
        if labelled and len(dataset):
            dataset = with_side_tables(dataset, top, annotated)
    if len(dataset):
        return dataset
    paths = sorted(path for path, _ in walk(url, frozenset(["tar"]), top=top))
    return _list_archives(url, {path: f"{url}/{path}" for path in paths})


def _list_archives(url: str, archives: dict[str, str]) -> Dataset:
    """List tar files, given by their paths within the source and their addresses.

    A tar file has no index, so listing it means reading it. The workers do that.
    """
    classes = None
    if files.is_folder(url) and files.exists(f"{url}/classes.txt"):
        classes = read_classes(f"{url}/classes.txt")
    dataset = Dataset(url, read_members, classes)
    if not archives:
        return dataset
    calls = (partial(_list_archive, address, path) for path, address in archives.items())
    splits = splits_of_files(list(archives))
    with current_session() as session:
        # How many images they hold is what we are finding out. One archive cannot be shared out.
        session.workers_for(math.inf if len(archives) > 1 else 1, read=[url])
        for entries, split in zip(session.call(calls, "list"), splits, strict=True):
            dataset.add(with_class_names(one, classes)._replace(split=split) for one in entries)
    return dataset.tell_apart()


def _list_archive(url: str, path: str) -> list[Entry]:
    return files.patiently(url, lambda: list_archive(url, path))
