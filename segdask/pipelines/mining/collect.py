"""A training set on request, from an indexed collection."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from numbers import Integral
from typing import Any

import numpy as np

from segdask.core.errors import LabelError, UsageError
from segdask.core.names import BACKGROUND, plain_name, unite_names
from segdask.core.process.runtime import computing
from segdask.core.settings import suggest
from segdask.core.types import Floats
from segdask.dataflow.job import beside_entries
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record
from segdask.formats.tools.native import Folder
from segdask.pipelines import collection as collections
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.datasets.export import write_dataset
from segdask.pipelines.datasets.labelled import about_the_image
from segdask.pipelines.datasets.new_folder import NewFolder
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE, Miner
from segdask.pipelines.mining.search import duplicates_of, read_thumbnail
from segdask.pipelines.outputs.writing import replace_if_ours
from segdask.pipelines.predict import predict
from segdask.pipelines.sources.source import Location
from segdask.pipelines.training.train import train

log = logging.getLogger("segdask")


def collect(
    collection: collections.Data,
    out: files.Where,
    tags: Sequence[str] | str = (),
    like: collections.Data | None = None,
    count: int = 100,
    exclude: collections.Data | None = None,
    masks: bool = False,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: Any,
) -> Summary:
    """Write a dataset folder with up to `count` images of each tag, as many of each, and as many hard negatives.

    Images `like` some examples come first, and without `tags` the examples tell those. No two are near-duplicates,
    and none is one of an image in `exclude`. With `masks`, model-labelled masks are written too. Of a collection
    with splits, `train` is taken unless `split` names others.
    """
    names = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else list(tags)
    if not (names or like is not None) or not (isinstance(count, Integral) and count >= 1):
        raise UsageError(
            "A training set needs tags, or images that it should be like, and a count from 1."
        )
    settings = make_config(config, changes)
    source = collections.dataset_of(collection, split)
    folder = NewFolder(files.absolute(out), source.url, "collect --masks" if masks else "collect")
    with current_session() as session:
        catalogue = open_catalogue(session, source, settings)
        miner = Miner(catalogue)
        examples = np.array([vector for _, vector in _described(session, catalogue, like)])
        with computing():
            wanted = _wanted(miner, map(str, names), examples)
            banned = {
                i
                for one, vector in _described(session, catalogue, exclude)
                for i in duplicates_of(catalogue, catalogue.space.embed(vector), one)
            }
            points = None if like is None else catalogue.space.embed(examples)
            chosen = _choose(catalogue, wanted, points, count, banned)
        with folder.writing():
            summary = write_dataset(session, _listing(catalogue, chosen, wanted), folder, Folder)
            if masks:
                written = collections.Collection(Location(folder.url, may_be_unfinished=True))
                _remove_earlier_masks(folder.url)
                predict(train(written, "weak", settings), written, own_labels=True).write(
                    folder.url
                )
    return summary


def _remove_earlier_masks(url: str) -> None:
    """A run that was stopped may have left masks of its own, which the next model must not learn from."""
    for path in list(files.every_file(f"{url}/masks")):
        replace_if_ours(f"{url}/masks/{path}", None)


def _listing(catalogue: Catalogue, chosen: list[int], tags: list[int]) -> Dataset:
    """List the chosen images with their captions and URLs, and with only these tags for labels."""

    entries = {number: catalogue.image(number)[0]._replace(split=None) for number in chosen}
    names = {
        entry.name: [catalogue.names[tag] for tag in tags if tag in catalogue.lists.of(number)]
        for number, entry in entries.items()
    }
    classes = unite_names([BACKGROUND], (catalogue.names[tag] for tag in tags))
    return (
        Dataset(catalogue.url, catalogue.reader, classes)
        .add(entries.values())
        .amended(_tagged, lambda e: names[e.name])
    )


def _tagged(record: Record, tags: list[str]) -> Record:
    labels = json.loads(about_the_image(record.parts).get("labels", b"{}")) | {"tags": tags}
    return record._replace(
        parts={"image": record.parts.get("image", b""), "labels": json.dumps(labels).encode()}
    )


def _described(
    session: Session, catalogue: Catalogue, images: collections.Data | None
) -> Iterator[tuple[Any, Floats]]:
    """Yield each image's thumbnail and vector."""
    if images is not None:
        dataset = collections.images_of(images).listing(labelled=False)
        summary = Summary()
        for entry, vector in beside_entries(dataset, catalogue.vectors(session, dataset, summary)):
            if vector is not None:
                yield read_thumbnail.__wrapped__(dataset.reader, entry, ""), vector
        summary.conclude()


def _wanted(miner: Miner, tags: Iterable[str], examples: Floats) -> list[int]:
    catalogue, wanted = miner.catalogue, []
    for tag in tags:
        if (key := plain_name(catalogue.synonyms.label(tag))) not in catalogue.numbers:
            raise UsageError(
                f"No image of {catalogue.url} has the tag {tag!r}. {suggest(tag, catalogue.names)}"
            )
        wanted.append(catalogue.numbers[key])
    if not wanted:
        scores = np.zeros(len(catalogue.names))
        for own in (miner.tag(vector).scores for vector in examples):
            scores[list(own)] += list(own.values())
        if not scores.any():
            raise LabelError(f"The examples are {UNLIKE}, so they tell no tags. Name the tags.")
        wanted = np.flatnonzero(scores >= 0.6 * scores.max()).tolist()
        log.info(
            f"The examples suggest the tags {', '.join(catalogue.names[tag] for tag in wanted)}."
        )
    return list(dict.fromkeys(wanted))


def _choose(
    catalogue: Catalogue, tags: list[int], examples: Floats | None, count: int, banned: set[int]
) -> list[int]:
    lists, index, taken = catalogue.lists, catalogue.index, set[int]()

    def fresh(images: Iterable[int]) -> Iterator[int]:
        for i in images:
            if i not in taken and i not in banned:
                point, small = (
                    index.points(np.array([i]))[0],
                    read_thumbnail(catalogue.reader, *catalogue.image(i)),
                )
                if (
                    small is not None
                    and next(duplicates_of(catalogue, point, small, taken), None) is None
                ):
                    taken.add(i)
                    yield i

    def candidates(tag: int) -> list[int]:
        images = np.random.default_rng(0).permutation(np.flatnonzero(lists.shared([tag])))[
            : 200 * count
        ]
        return (
            images
            if examples is None
            else images[np.argsort(-(index.points(images) @ examples.T).max(1))]
        ).tolist()

    # Each tag takes an image in turn, the rarest first, until one has none left.
    turns = zip(*map(fresh, sorted(map(candidates, tags), key=len)), strict=False)
    positives = list(chain.from_iterable(islice(turns, count)))
    if not (each := len(positives) // len(tags)):
        raise LabelError(
            f"{catalogue.url}: one of the tags has no image left, once duplicates and exclusions are out."
        )
    # A hard negative looks like a positive, and has tags, but none of these.
    negative = (lists.shared(tags) == 0) & (np.diff(lists.starts) > 0)
    near = (index.search(point, 200)[0] for point in index.points(np.array(positives[:1000])))
    ranked = chain.from_iterable(
        zip_longest(*(numbers[negative[numbers]].tolist() for numbers in near), fillvalue=-1)
    )
    negatives = list(
        islice(fresh(i for i in chain(ranked, map(int, np.flatnonzero(negative))) if i >= 0), each)
    )
    log.info(f"Chose {each:,} images for each tag, and {len(negatives):,} negatives.")
    return sorted(positives + negatives)
