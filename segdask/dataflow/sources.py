"""From a path or URL to its listing, whatever the format."""

from segdask.core.errors import SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.folder import list_folder
from segdask.store.collection import Store


def require_source(url: str) -> None:
    if not files.exists(url):
        raise SegdaskError(f"{url}: there is no such file or folder.")


def list_source(url: str, annotated: bool = False) -> Dataset:
    """List the images at `url` as they are now. A folder's tags and boxes are read only if `annotated`."""
    require_source(url)
    if contents := Store(url).contents():
        if contents.kind != "images":
            raise SegdaskError(f"{url} is a store of {contents.kind}; it holds no images.")
        dataset = Store(url).list(contents)
    else:
        dataset = list_folder(url, annotated)
    if not len(dataset):
        raise SegdaskError(f"{url}: there are no images in it.")
    return dataset
