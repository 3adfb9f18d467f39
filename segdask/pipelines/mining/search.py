"""An image's neighbours and near-duplicates in an indexed collection."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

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
from segdask.pipelines import collection as collections
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE

_MAYBE_DUPLICATES, _LEAST_LIKENESS = (
    32,
    0.3,
)  # of an image's neighbours, those whose pixels are compared with its own

log = logging.getLogger("segdask")


class Neighbour(NamedTuple):
    name: str
    likeness: float  # from −1 to 1
    tags: list[str]
    duplicate: bool  # the same photograph, but for its size, its compression or a small crop


def search(
    collection: collections.Data,
    image: Any,
    count: int = 10,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: Any,
) -> list[Neighbour]:
    """Return the images of a collection that are most like one image, the likest first."""
    if not isinstance(count, Integral):
        raise UsageError(f"The count is a whole number, not {type(count).__name__}.")
    settings = make_config(config, changes)
    pixels = read_image(image, settings.extractor.max_pixels)[0]
    with current_session() as session:
        catalogue = open_catalogue(
            session, collections.dataset_of(collection, split), settings, teaches=False
        )
    for failure in catalogue.failures[:5]:
        log.warning(f"Not in the index: {failure.file or failure.image}: {failure.cause}.")
    with computing():
        vector = describe_image(
            Picture(pixels),
            catalogue.config.extractor,
            catalogue.vocabularies,
            settings.mining.cues,
        )
        numbers, likeness = catalogue.index.search(
            point := catalogue.space.embed(vector), max(1, count)
        )
        if catalogue.space.familiarity(vector, likeness[0]) < catalogue.space.familiar[0]:
            log.warning(f"The image is {UNLIKE}.")
        copies = set(duplicates_of(catalogue, point, thumbnail(pixels)))
    return [
        Neighbour(
            catalogue.image(i)[0].name,
            min(1, like),
            [catalogue.names[t] for t in catalogue.lists.of(i)],
            i in copies,
        )
        for i, like in zip(numbers.tolist(), likeness.tolist(), strict=True)
    ]


def duplicates_of(
    catalogue: Catalogue, point: Floats, small: Bytes | None, among: set[int] | None = None
) -> Iterator[int]:
    """Yield the near-duplicates of an image, given its point and its thumbnail."""
    for number, likeness in zip(
        *(a.tolist() for a in catalogue.index.search(point, _MAYBE_DUPLICATES)), strict=True
    ):
        if small is not None and likeness > _LEAST_LIKENESS and (among is None or number in among):
            other = read_thumbnail(catalogue.reader, *catalogue.image(number))
            if other is not None and are_duplicates(small, other):
                yield number


@lru_cache(2048)
def read_thumbnail(reader: Reader, entry: Entry, mark: str) -> Bytes | None:
    try:
        return thumbnail(decode(next(reader([entry], ["image"])).parts.get("image", b""), 2**17)[0])
    except ImageError:
        return None
