"""What in a dataset would spoil training, or flatter its scores."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.names import BACKGROUND, plain_name
from segdask.core.process.runtime import computing
from segdask.core.types import VOID, Bytes
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats.dataset import Dataset, Entry, Record, sample
from segdask.formats.images import decode
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.bsds import is_bsds
from segdask.formats.labels.legend import Legend, plain_legend, require_same_size
from segdask.formats.labels.masks import count_classes
from segdask.formats.layouts.splits import TRAIN, without_split_folder
from segdask.mining.duplicates import are_duplicates, thumbnail
from segdask.pipelines.datasets.survey import read_legend

_PARTS = ("image", "mask", "labels")

# These constants are all chosen by hand.
_MOST_IMAGES = 10_000  # that are looked at
_DECODED_PIXELS = 2**15  # are enough for a thumbnail
_RARE = 5  # images, the least to learn a class from
_N_NAMED = 5  # in a message
_GRID_SIDE = 4  # near-duplicates are first sought among thumbnails shrunk to this
_N_NEIGHBOURS = 4  # of each image on that grid, itself included
_MOST_DIFFERENCE = 16  # on that grid, as the root mean square in 8-bit levels


class _Seen(NamedTuple):
    """An image that could be read."""

    split: str | None
    name: str
    classes: list[str]  # in its mask, tags and boxes
    thumbnail: Bytes


def find_problems(dataset: Dataset) -> list[str]:
    """Return a line for each kind of problem."""
    seen: list[_Seen] = []
    splits = _by_split(dataset)
    with current_session() as session:
        drawn = sample([dataset], _MOST_IMAGES)[0]
        legend, problems = _legend_and_problems(drawn, session)
        for name, split in splits.items():
            summary = Summary()
            job = Job("check", split & drawn, _PARTS, partial(_inspect, legend, name))
            own = [done.value for done in session.map(job, summary=summary)]
            faults = [*_missing_labels(split), *_unusable_images(summary)]
            if name in (None, TRAIN):
                faults += _rare_classes(split, own)
            problems += [f"{name}: {fault}" if name else fault for fault in faults]
            seen += own
    if len(drawn) < len(dataset):
        problems.append(f"only a sample of {len(drawn):,} images was looked at")
    has_labels = len(dataset.with_masks() | dataset.with_annotations()) > 0
    if seen and (len(splits) > 1 or has_labels):
        problems += _near_duplicates(seen)
    return problems


def _by_split(dataset: Dataset) -> dict[str | None, Dataset]:
    """Return the splits, with the one for training first; or the whole, if it has not several."""
    names = sorted(dataset.splits(), key=lambda name: name != TRAIN)
    if len(names) < 2:
        return {None: dataset}
    return {name: dataset.in_splits(name) for name in names}


def _legend_and_problems(dataset: Dataset, session: Session) -> tuple[Legend, list[str]]:
    """Return the masks' legend. If that is ambiguous, return the plain one and the reason."""
    try:
        return read_legend(dataset, session), []
    except LabelError as error:
        legend = plain_legend(dataset.classes or tuple(map(str, range(VOID))))
        first = next(iter(dataset.with_masks()), None)
        if first and str(first.mask).lower().endswith(".mat"):  # BSDS has regions, and no classes
            return legend, []
        return legend, [str(error).rstrip(".")]


def _inspect(legend: Legend, split: str | None, record: Record) -> _Seen:
    pixels, shape = decode(record.parts["image"], _DECODED_PIXELS)
    classes = Named.of(record).names
    if "mask" in record.parts and not is_bsds(record.parts["mask"]):
        try:
            mask = legend.read(record)
            require_same_size(mask.shape, record.origins["mask"], shape, "its image")
        except LabelError as error:
            raise ImageError(str(error).rstrip(".")) from None
        classes += [legend.classes[label] for label in count_classes(mask)]
    return _Seen(split, record.name, classes, thumbnail(pixels))


def _missing_labels(split: Dataset) -> Iterator[str]:
    if len(split.with_masks()):
        what = "mask"
        bare = split.lacking_masks()
    else:
        what = "label"
        bare = split - split.with_annotations()
    if 0 < len(bare) < len(split):
        examples = [without_split_folder(entry) for entry in islice(bare, _N_NAMED + 1)]
        yield f"{len(bare):,} of {len(split):,} images have no {what}: {_first_few(examples)}"


def _unusable_images(summary: Summary) -> Iterator[str]:
    if summary.n_failed:
        failures = islice(summary.failures(), _N_NAMED + 1)
        causes = [f"{failure.image} ({failure.cause})" for failure in failures]
        yield f"{summary.n_failed:,} images cannot be used: {_first_few(causes, '; ')}"


def _rare_classes(split: Dataset, seen: list[_Seen]) -> Iterator[str]:
    spellings: dict[str, str] = {}  # by plain name; that in the list of classes prevails
    n_images: Counter[str] = Counter()
    for image in seen:
        own = {plain_name(name): name for name in image.classes}
        spellings |= own
        n_images.update(own.keys())
    if not n_images:
        return
    spellings |= {plain_name(name): name for name in split.classes or ()}
    counts = sorted((n_images[key], name) for key, name in spellings.items() if key != BACKGROUND)
    rare = [f"{name} ({count})" for count, name in counts if count < _RARE]
    if rare:
        yield f"{len(rare):,} classes are in fewer than {_RARE} images: {_first_few(rare)}"


def _near_duplicates(seen: list[_Seen]) -> Iterator[str]:
    with computing():
        pairs = _duplicate_pairs(np.array([image.thumbnail for image in seen]))
    across = []
    within = []
    for i, j in pairs:
        if seen[i].split == seen[j].split:
            within.append(f"{seen[i].name} and {seen[j].name}")
        else:
            across.append(f"{_with_split(seen[i])} and {_with_split(seen[j])}")
    for where, names in (("across splits", across), ("within a split", within)):
        if names:
            yield f"{len(names):,} pairs of near-duplicates {where}: {_first_few(names, '; ')}"


def _duplicate_pairs(thumbnails: Bytes) -> list[tuple[int, int]]:
    """Compare each image with the few that are nearest to it on a coarse grid of colours."""
    from scipy.spatial import KDTree

    n_images, side = thumbnails.shape[:2]
    block = side // _GRID_SIDE
    blocks = thumbnails.reshape(n_images, _GRID_SIDE, block, _GRID_SIDE, block, 3)
    points = blocks.mean((2, 4), dtype=np.float32).reshape(n_images, -1)
    radius = _MOST_DIFFERENCE * np.sqrt(points.shape[1])
    _, neighbours = KDTree(points).query(points, _N_NEIGHBOURS, distance_upper_bound=radius)
    candidates = set()
    for i, nearest in enumerate(neighbours.tolist()):
        for j in nearest:
            if j not in (i, n_images):  # the second stands for a neighbour that is missing
                candidates.add((min(i, j), max(i, j)))
    return [(i, j) for i, j in sorted(candidates) if are_duplicates(thumbnails[i], thumbnails[j])]


def _with_split(image: _Seen) -> str:
    entry = Entry(image.name, 0, None, None, split=image.split)
    return f"{image.split}/{without_split_folder(entry)}"


def _first_few(names: list[str], separator: str = ", ") -> str:
    text = separator.join(names[:_N_NAMED])
    return f"{text} and more" if len(names) > _N_NAMED else text
