"""A training set on request, from an indexed collection."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from numbers import Integral

import numpy as np

from segdask.core.errors import LabelError, UsageError
from segdask.core.names import BACKGROUND, unite_names
from segdask.core.process.runtime import computing
from segdask.core.settings import suggest
from segdask.core.types import Bytes, Floats
from segdask.dataflow.job import beside_entries
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record
from segdask.formats.tools.native import Folder
from segdask.pipelines.collection import Collection, Data, dataset_of, images_of
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.datasets.export import write_dataset
from segdask.pipelines.datasets.labelled import about_the_image
from segdask.pipelines.datasets.new_folder import NewFolder
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE, Miner
from segdask.pipelines.mining.search import duplicates_of, indexed_thumbnail, read_thumbnail
from segdask.pipelines.outputs.writing import replace_if_ours
from segdask.pipelines.predict import predict
from segdask.pipelines.sources.source import Location
from segdask.pipelines.training.train import train

# These constants are all chosen by hand.
_LEAST_SUGGESTED = 0.6  # of the best tag's score, for the examples to suggest another tag too
_CANDIDATES_PER_IMAGE = 200  # that are drawn for each image that is wanted
_MOST_MINED_POSITIVES = 1000  # whose neighbours are searched for hard negatives
_NEIGHBOURS_PER_POSITIVE = 200

log = logging.getLogger("segdask")


def collect(
    collection: Data,
    out: files.Where,
    tags: Sequence[str] | str = (),
    like: Data | None = None,
    count: int = 100,
    exclude: Data | None = None,
    masks: bool = False,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: object,
) -> Summary:
    """Write a balanced training set: as many images of each tag, and as many hard negatives.

    No two of its images are near-duplicates. It needs the extra `mining`.

    Parameters
    ----------
    collection : path, URL or collection
        The tagged images to choose from.
    out : path or URL
        The dataset folder to write.
    tags : str or sequence of str, optional
        By default they are inferred from the examples in `like`.
    like : collection, or whatever `segdask.open` takes, optional
        Examples. The images that are most similar to them are taken first.
    count : int
        The most images of each tag.
    exclude : collection, or whatever `segdask.open` takes, optional
        These images, such as a test set, and their near-duplicates are left out.
    masks : bool
        Model-labelled masks are written too.
    config : name or path, optional
    split : str, optional
        One of the collection's splits, of which "train" is otherwise taken.
    **changes
        Settings, as in `mining={"synonyms": "words.csv"}`.

    Returns
    -------
    Summary
        The numbers of images that were written and that failed.

    Examples
    --------
    >>> segdask.collect("tagged", "reds", tags="red", count=4, config="fast")
    8 images done, 0 failed
    """
    is_one_tag = isinstance(tags, str) or not isinstance(tags, Iterable)
    names = [str(tags)] if is_one_tag else list(map(str, tags))
    has_goal = bool(names) or like is not None
    if not has_goal or not isinstance(count, Integral) or count < 1:
        raise UsageError(
            "A training set needs tags, or images that it should be like, and a count from 1."
        )
    settings = make_config(config, changes)
    source = dataset_of(collection, split)
    folder = NewFolder(files.absolute(out), source.url, "collect --masks" if masks else "collect")
    with current_session() as session:
        catalogue = open_catalogue(session, source, settings)
        miner = Miner(catalogue)
        examples = np.array([vector for vector, _ in _described(session, catalogue, like)])
        with computing():
            wanted = _find_tags(catalogue, names) if names else _suggest_tags(miner, examples)
            chooser = _Chooser(catalogue, _excluded(session, catalogue, exclude))
            points = None if like is None else catalogue.space.embed(examples)
            chosen = chooser.choose(wanted, points, count)
        with folder.writing():
            summary = write_dataset(session, _listing(catalogue, chosen, wanted), folder, Folder)
            if masks:
                _write_masks(folder.url, settings)
    return summary


def _described(
    session: Session, catalogue: Catalogue, images: Data | None
) -> Iterator[tuple[Floats, Bytes | None]]:
    """Yield each image's vector and thumbnail."""
    if images is None:
        return
    dataset = images_of(images).listing(labelled=False)
    summary = Summary()
    for entry, done in beside_entries(dataset, catalogue.vectors(session, dataset, summary)):
        if done:
            yield done.value, read_thumbnail(dataset.reader, entry)
    summary.conclude()


def _excluded(session: Session, catalogue: Catalogue, images: Data | None) -> set[int]:
    """Return the collection's near-duplicates of these images."""
    duplicates: set[int] = set()
    for vector, thumbnail in _described(session, catalogue, images):
        duplicates.update(duplicates_of(catalogue, catalogue.space.embed(vector), thumbnail))
    return duplicates


def _find_tags(catalogue: Catalogue, names: list[str]) -> list[int]:
    """Return the numbers of these tags, each once."""
    tags = []
    for name in names:
        tag = catalogue.tag_number(name)
        if tag is None:
            raise UsageError(
                f"No image of {catalogue.url} has the tag {name!r}. "
                f"{suggest(name, catalogue.names)}"
            )
        if tag not in tags:
            tags.append(tag)
    return tags


def _suggest_tags(miner: Miner, examples: Floats) -> list[int]:
    """Return the tags with the highest scores, summed over the examples' vectors."""
    names = miner.catalogue.names
    totals = np.zeros(len(names))
    for vector in examples:
        for tag, score in miner.tag(vector).scores.items():
            totals[tag] += score
    if not totals.any():
        raise LabelError(f"The examples are {UNLIKE}, so they tell no tags. Name the tags.")
    tags = np.flatnonzero(totals >= _LEAST_SUGGESTED * totals.max()).tolist()
    log.info(f"The examples suggest the tags {', '.join(names[tag] for tag in tags)}.")
    return tags


class _Chooser:
    """Chooses images of a collection, of which no two are near-duplicates."""

    def __init__(self, catalogue: Catalogue, excluded: set[int]) -> None:
        self.catalogue = catalogue
        self.excluded = excluded
        self.taken: set[int] = set()

    def choose(self, tags: list[int], examples: Floats | None, count: int) -> list[int]:
        """Return up to `count` images of each tag, and as many negatives. `examples` are points."""
        candidates = [self._positives(tag, examples, count) for tag in tags]
        # Each tag takes an image in every round, the rarest tag first, until one has none left.
        candidates.sort(key=len)
        rounds = zip(*map(self._take, candidates), strict=False)
        positives = list(chain.from_iterable(islice(rounds, count)))
        n_each = len(positives) // len(tags)
        if not n_each:
            raise LabelError(
                f"{self.catalogue.url}: one of the tags has no image left, "
                "once duplicates and exclusions are out."
            )
        negatives = list(islice(self._take(self._negatives(tags, positives)), n_each))
        log.info(f"Chose {n_each:,} images for each tag, and {len(negatives):,} negatives.")
        return sorted(positives + negatives)

    def _positives(self, tag: int, examples: Floats | None, count: int) -> list[int]:
        """Return images with a tag: those most like an example first, or else in random order."""
        with_tag = np.flatnonzero(self.catalogue.lists.shared([tag]))
        images = np.random.default_rng(0).permutation(with_tag)[: _CANDIDATES_PER_IMAGE * count]
        if examples is not None:
            similarities = self.catalogue.index.points(images) @ examples.T
            images = images[np.argsort(-similarities.max(1))]
        return images.tolist()

    def _negatives(self, tags: list[int], positives: list[int]) -> Iterator[int]:
        """Yield images that have tags, but none of these. Those like a positive come first."""
        lists = self.catalogue.lists
        index = self.catalogue.index
        has_tags = np.diff(lists.starts) > 0
        is_negative = has_tags & (lists.shared(tags) == 0)
        rankings = []
        for point in index.points(np.array(positives[:_MOST_MINED_POSITIVES])):
            neighbours, _ = index.search(point, _NEIGHBOURS_PER_POSITIVE)
            rankings.append(neighbours[is_negative[neighbours]].tolist())
        # Every positive's nearest negative comes before any positive's second nearest.
        for of_one_rank in zip_longest(*rankings):
            yield from (image for image in of_one_rank if image is not None)
        yield from map(int, np.flatnonzero(is_negative))

    def _take(self, images: Iterable[int]) -> Iterator[int]:
        """Yield the images that may still be chosen, and count each as taken."""
        for image in images:
            if self._is_available(image):
                self.taken.add(image)
                yield image

    def _is_available(self, image: int) -> bool:
        if image in self.taken or image in self.excluded:
            return False
        thumbnail = indexed_thumbnail(self.catalogue, image)
        if thumbnail is None:
            return False
        (point,) = self.catalogue.index.points(np.array([image]))
        duplicates = duplicates_of(self.catalogue, point, thumbnail, among=self.taken)
        return next(duplicates, None) is None


def _listing(catalogue: Catalogue, chosen: list[int], tags: list[int]) -> Dataset:
    """List the chosen images with their captions and URLs, and with only these tags for labels."""
    entries = []
    tags_by_image = {}
    for image in chosen:
        entry = catalogue.image(image).entry._replace(split=None)
        entries.append(entry)
        own = catalogue.lists.of(image)
        tags_by_image[entry.name] = [catalogue.names[tag] for tag in tags if tag in own]
    classes = unite_names([BACKGROUND], (catalogue.names[tag] for tag in tags))
    dataset = Dataset(catalogue.url, catalogue.reader, classes).add(entries)
    return dataset.amended(_with_tags, lambda entry: tags_by_image[entry.name])


def _with_tags(record: Record, tags: list[str]) -> Record:
    labels = json.loads(about_the_image(record.parts).get("labels", b"{}"))
    labels["tags"] = tags
    parts = {"image": record.parts.get("image", b""), "labels": json.dumps(labels).encode()}
    return record._replace(parts=parts)


def _write_masks(url: str, settings: Config) -> None:
    """Train a weak model on a dataset folder's tags, and label the folder's own images with it."""
    # A run that was stopped may have left masks of its own, which the model must not learn from.
    for path in list(files.every_file(f"{url}/masks")):
        replace_if_ours(f"{url}/masks/{path}", None)
    written = Collection(Location(url, may_be_unfinished=True))
    model = train(written, "weak", settings)
    predict(model, written, own_labels=True).write(url)
