"""An image's neighbours and near-duplicates in an indexed collection."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

from segdask.core.errors import ImageError, UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.process.runtime import computing
from segdask.core.types import Bytes, Floats
from segdask.dataflow.session import current_session
from segdask.formats import files
from segdask.formats.dataset import Entry, Reader
from segdask.formats.images import decode, read_image
from segdask.mining.duplicates import are_duplicates, thumbnail
from segdask.mining.gist import describe_image
from segdask.pipelines.collection import Data, dataset_of
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.mining.catalogue import Catalogue, Located
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE

# These constants are all chosen by hand.
_N_CANDIDATES = 32  # of an image's neighbours, so many may be its near-duplicates
_LEAST_SIMILARITY = 0.3  # of a candidate whose pixels are compared with the image's
_MAX_DECODED_PIXELS = 2**17  # of an image that is read for its thumbnail
_N_CACHED_THUMBNAILS = 2048
_N_FAILURES_SHOWN = 5

log = logging.getLogger("segdask")


class Neighbour(NamedTuple):
    name: str
    likeness: float  # the cosine similarity, from −1 to 1
    tags: list[str]
    duplicate: bool  # the same photograph, but for its size, its compression or a small crop


def search(
    collection: Data,
    image: object,
    count: int = 10,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: object,
) -> list[Neighbour]:
    """Return the images of a collection that are most similar to one image.

    The first call indexes the collection, and later ones reuse the index. It needs the extra
    `mining`.

    Parameters
    ----------
    collection : path, URL or collection
    image : array, Pillow image or path
    count : int
        The most images to return.
    config : name or path, optional
    split : str, optional
        One of the collection's splits. By default all are searched.
    **changes
        Settings, as in `mining={"synonyms": "words.csv"}`.

    Returns
    -------
    list of Neighbour
        The most similar first. Each has a `name`, a `likeness` (the cosine similarity), its `tags`,
        and `duplicate`, which says that it is a near-duplicate of the image.

    Examples
    --------
    >>> neighbours = segdask.search("tagged", "tagged/images/003.png", count=3, config="fast")
    >>> neighbours[0].name, neighbours[0].duplicate
    ('003', True)
    """
    if not isinstance(count, Integral):
        raise UsageError(f"The count is a whole number, not {type(count).__name__}.")
    settings = make_config(config, changes)
    pixels, _ = read_image(image, settings.extractor.max_pixels)
    with current_session() as session:
        source = dataset_of(collection, split)
        catalogue = open_catalogue(session, source, settings, for_training=False)
    for failure in catalogue.failures[:_N_FAILURES_SHOWN]:
        log.warning(f"Not in the index: {failure.file or failure.image}: {failure.cause}.")

    space = catalogue.space
    extractor = catalogue.config.extractor
    cues = settings.mining.cues
    with computing():
        vector = describe_image(Picture(pixels), extractor, catalogue.vocabularies, cues)
        point = space.embed(vector)
        numbers, similarities = catalogue.index.search(point, max(1, count))
        if space.familiarity(vector, similarities[0]) < space.familiar[0]:
            log.warning(f"The image is {UNLIKE}.")
        duplicates = set(duplicates_of(catalogue, point, thumbnail(pixels)))

    neighbours = []
    for number, similarity in zip(numbers.tolist(), similarities.tolist(), strict=True):
        name = catalogue.image(number).entry.name
        tags = [catalogue.names[tag] for tag in catalogue.lists.of(number)]
        # The index's rounding can take a similarity just past 1.
        neighbours.append(Neighbour(name, min(1, similarity), tags, number in duplicates))
    return neighbours


def duplicates_of(
    catalogue: Catalogue, point: Floats, small: Bytes | None, among: set[int] | None = None
) -> Iterator[int]:
    """Yield the near-duplicates of an image, given its point and `small`, its thumbnail."""
    if small is None:
        return
    numbers, similarities = catalogue.index.search(point, _N_CANDIDATES)
    for number, similarity in zip(numbers.tolist(), similarities.tolist(), strict=True):
        is_wanted = among is None or number in among
        if is_wanted and similarity > _LEAST_SIMILARITY:
            other = indexed_thumbnail(catalogue, number)
            if other is not None and are_duplicates(small, other):
                yield number


def read_thumbnail(reader: Reader, entry: Entry) -> Bytes | None:
    """Return an image's thumbnail, or None if it cannot be read."""
    try:
        record = next(reader([entry], ["image"]))
        pixels, _ = decode(record.parts.get("image", b""), _MAX_DECODED_PIXELS)
    except ImageError:
        return None
    return thumbnail(pixels)


def indexed_thumbnail(catalogue: Catalogue, number: int) -> Bytes | None:
    """Do the same for one of the collection's images, whose thumbnails are cached."""
    return _cached_thumbnail(catalogue.reader, catalogue.image(number))


@lru_cache(_N_CACHED_THUMBNAILS)
def _cached_thumbnail(reader: Reader, image: Located) -> Bytes | None:
    # The image's digest is in the cache's key, so a file that has changed is read again.
    return read_thumbnail(reader, image.entry)
