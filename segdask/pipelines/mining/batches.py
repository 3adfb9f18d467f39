"""A collection in batches, each with a digest, so that only new or changed ones are indexed."""

import logging
import math
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple, cast

from segdask.core.digests import digest_of
from segdask.dataflow.job import Job, beside_entries
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session
from segdask.dataflow.stage import input_digest
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.layouts.splits import TRAIN, choose_split, training_split
from segdask.mining.index import SEGMENT_SIZE
from segdask.pipelines.collection import Collection
from segdask.pipelines.config import Config
from segdask.pipelines.mining.described import Described, describe_all
from segdask.pipelines.sources.source import Location
from segdask.store.user_store import Contents, Member, Store, read_rows

# A store's space is learned anew when it passes 4, 16, … and at last 4⁶ images; chosen by hand.
_LAST_POWER_OF_FOUR = 6
# This is the size of the dataflow's largest shards.
_SHARD_SIZE = 512
_SHARDS_PER_SEGMENT = SEGMENT_SIZE // _SHARD_SIZE

log = logging.getLogger("segdask")


class Batch(NamedTuple):
    """Some images that are indexed together."""

    contents: str  # a digest of their names and contents
    location: str  # a URL, or a digest of where each is
    images: Dataset | list[Member]  # listed already, or else shards of the store at `location`

    def dataset(self) -> Dataset:
        if isinstance(self.images, Dataset):
            return self.images
        return Store(self.location).list(Contents("images", None, self.images))


class BatchedSource(NamedTuple):
    reader: Reader
    classes: tuple[str, ...] | None
    training: Batch  # the images that the space is learned from
    batches: list[Batch]
    described: Described | None = None  # if the images were described as they were read


def split_into_batches(
    session: Session, collection: Collection, config: Config, for_training: bool
) -> BatchedSource:
    """With `for_training`, only the train split is taken, unless another has been chosen."""
    source = _from_store(collection, for_training)
    if source is None:
        source = _from_listing(session, collection, config, for_training)
    return source


def _from_store(collection: Collection, for_training: bool) -> BatchedSource | None:
    """Go by a store's list of shards, and read no image. Return None for any other collection."""
    store = Store(collection.url)
    is_whole = isinstance(collection.source, Location) and collection.split is None
    if not is_whole or not files.is_folder(store.url):
        return None
    contents = store.contents()
    if not contents or contents.kind != "images" or not contents.complete:
        return None
    shards = contents.members
    if for_training and len({shard.split for shard in shards}) > 1:
        shards = [shard for shard in shards if shard.split == TRAIN]
        if not shards:
            return None
        log.info(f"{store.url}: taking the split {TRAIN}; see --split.")
    starts = range(0, len(shards), _SHARDS_PER_SEGMENT)
    batches = [_batch_of(store, shards[start : start + _SHARDS_PER_SEGMENT]) for start in starts]
    training = _batch_of(store, _training_shards(store, shards))
    return BatchedSource(cast(Reader, read_rows), contents.classes, training, batches)


def _batch_of(store: Store, shards: list[Member]) -> Batch:
    contents = digest_of([(shard.shard, shard.replaced, shard.split) for shard in shards])
    return Batch(contents, store.url, shards)


def _training_shards(store: Store, shards: list[Member]) -> list[Member]:
    """Return the store as it was after the ingest that last took it past a power of four."""
    n_training_shards = 0
    n_shards = 0
    n_images = 0
    highest_power = -1
    for _, ingested in groupby(shards, lambda shard: shard.batch):
        for shard in ingested:
            n_shards += 1
            if n_images < 4**_LAST_POWER_OF_FOUR:
                n_images += store.count_rows(shard)
        if not n_images:
            continue
        power = min(int(math.log2(n_images)) // 2, _LAST_POWER_OF_FOUR)
        if power > highest_power:
            highest_power = power
            n_training_shards = n_shards
    return shards[:n_training_shards]


def _from_listing(
    session: Session, collection: Collection, config: Config, for_training: bool
) -> BatchedSource:
    """Read every image, to find out what is new."""
    listing = collection.listing(annotated=True)
    if for_training and collection.split is None:
        split = training_split(listing)
        if split:
            listing = choose_split(listing, split)
    seen_key = make_key("seen", __name__, listing.url, collection.split)
    described = None
    if session.work.has(seen_key):
        with_digests = _read_digests(session, listing, ("image", "labels"))
    else:
        described = describe_all(session, listing, config)
        with_digests = _complete_digests(session, listing, described)
        session.work.keep(seen_key, True)
    batches = []
    while pairs := list(islice(with_digests, SEGMENT_SIZE)):
        entries = [entry for entry, _ in pairs]
        contents = digest_of([(entry.name, input_digest(digests)) for entry, digests in pairs])
        batches.append(Batch(contents, digest_of(entries), listing.relisted(entries)))
    everything = Batch(digest_of([batch.contents for batch in batches]), listing.url, listing)
    return BatchedSource(listing.reader, listing.classes, everything, batches, described)


def _read_digests(
    session: Session, images: Dataset, parts: tuple[str, ...]
) -> Iterator[tuple[Entry, dict[str, str]]]:
    """Yield each entry with the digests of its parts, or with none if it cannot be read."""
    job = Job("check", images, parts, Record.digests, shard_size=_SHARD_SIZE)
    for entry, done in beside_entries(images, session.map(job)):
        yield entry, done.value if done else {}


def _complete_digests(
    session: Session, images: Dataset, described: Described
) -> Iterator[tuple[Entry, dict[str, str]]]:
    """Yield the digests of images and labels, reading only the images that have failed."""
    failed = images.relisted(entry for entry in images if not described.image_digest(entry.name))
    pairs = _read_digests(session, failed, ("image", "labels"))
    of_failed = {entry.name: digests for entry, digests in pairs}
    for entry, digests in _read_digests(session, images, ("labels",)):
        image_digest = described.image_digest(entry.name)
        yield entry, digests | {"image": image_digest} if image_digest else of_failed[entry.name]
