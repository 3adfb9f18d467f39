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
from segdask.dataflow.session import current_session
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
_MOST_IMAGES = 10_000  # that are looked at
_RARE = 5  # images, the least to learn a class from
_N_NAMED = 5  # in a message


class _Seen(NamedTuple):
    split: str | None
    name: str
    classes: list[str]
    thumbnail: Bytes


def find_problems(dataset: Dataset) -> list[str]:
    problems = []
    seen = []
    names: list[str | None] = list(dataset.splits()) if len(dataset.splits()) > 1 else []
    splits = {
        name: dataset.in_splits(name) for name in sorted(names, key=lambda name: name != TRAIN)
    } or {None: dataset}
    with current_session() as session:
        drawn = sample([dataset], _MOST_IMAGES)[0]
        try:
            legend = read_legend(drawn, session)
        except LabelError as error:
            if not any(
                str(entry.mask).lower().endswith(".mat") for entry in islice(drawn.with_masks(), 1)
            ):
                problems.append(str(error).rstrip("."))
            legend = plain_legend(dataset.classes or tuple(map(str, range(VOID))))
        for name, split in splits.items():
            summary = Summary()
            job = Job("check", split & drawn, _PARTS, partial(_look, legend, name))
            own = [done.value for done in session.map(job, summary=summary)]
            faults = _faults(split, own, summary, teaches=name in (None, TRAIN))
            problems += [f"{name}: {fault}" if name else fault for fault in faults]
            seen += own
    if len(drawn) < len(dataset):
        problems.append(f"only {len(drawn):,} images, drawn by lot, were looked at")
    has_labels = len(dataset.with_masks() | dataset.with_annotations())
    return problems + list(_near_duplicates(seen) if seen and (names or has_labels) else ())


def _near_duplicates(seen: list[_Seen]) -> Iterator[str]:
    with computing():
        pairs = [
            (seen[i], seen[j]) for i, j in _duplicates(np.array([one.thumbnail for one in seen]))
        ]
    for across, what in ((True, "across splits"), (False, "within a split")):
        own = [pair for pair in pairs if (pair[0].split != pair[1].split) == across]
        if own:
            names = [
                " and ".join(_with_split(one) if across else one.name for one in pair)
                for pair in own
            ]
            yield f"{len(names):,} pairs of near-duplicates {what}: {_some(names, '; ')}"


def _with_split(one: _Seen) -> str:
    return f"{one.split}/{without_split_folder(Entry(one.name, 0, None, None, split=one.split))}"


def _faults(split: Dataset, seen: list[_Seen], summary: Summary, teaches: bool) -> Iterator[str]:
    wanted, bare = (
        ("mask", split.lacking_masks())
        if len(split.with_masks())
        else ("label", split - split.with_annotations())
    )
    if 0 < len(bare) < len(split):
        examples = [without_split_folder(entry) for entry in islice(bare, _N_NAMED + 1)]
        yield f"{len(bare):,} of {len(split):,} images have no {wanted}: {_some(examples)}"
    if summary.n_failed:
        causes = [
            f"{failure.image} ({failure.cause})"
            for failure in islice(summary.failures(), _N_NAMED + 1)
        ]
        yield f"{summary.n_failed:,} images cannot be used: {_some(causes, '; ')}"
    names = {
        plain_name(name): name
        for name in (*(n for one in seen for n in one.classes), *(split.classes or ()))
    }
    counts = Counter(key for one in seen for key in set(map(plain_name, one.classes)))
    rare = sorted(
        (counts[key], name)
        for key, name in names.items()
        if counts[key] < _RARE and key != BACKGROUND
    )
    if rare and counts and teaches:
        yield f"{len(rare):,} classes are in fewer than {_RARE} images: {_some([f'{name} ({n})' for n, name in rare])}"


def _some(names: list[str], between: str = ", ") -> str:
    return between.join(names[:_N_NAMED]) + " and more" * (len(names) > _N_NAMED)


def _look(legend: Legend, split: str | None, record: Record) -> _Seen:
    (pixels, shape), names = decode(record.parts["image"], 2**15), Named.of(record).names
    try:
        if "mask" in record.parts and not is_bsds(record.parts["mask"]):
            mask = legend.read(record)
            require_same_size(mask.shape, record.origins["mask"], shape, "its image")
            names += [legend.classes[label] for label in count_classes(mask)]
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None
    return _Seen(split, record.name, names, thumbnail(pixels))


def _duplicates(thumbnails: Bytes) -> Iterator[tuple[int, int]]:
    """Each image is compared with the few that are nearest to it at 4 × 4."""
    tiny = (
        thumbnails.reshape(len(thumbnails), 4, 16, 4, 16, 3)
        .mean((2, 4), dtype=np.float32)
        .reshape(len(thumbnails), -1)
    )
    squares, pairs = np.square(tiny).sum(1), set[tuple[int, int]]()
    for i, own in enumerate(tiny):
        gaps = squares - 2 * tiny @ own + squares[i]
        near = np.argpartition(gaps, min(3, len(gaps) - 1))[:4]
        pairs |= {
            (min(i, j), max(i, j))
            for j in near[gaps[near] < tiny.shape[1] * 16**2].tolist()
            if j != i
        }
    return (pair for pair in sorted(pairs) if are_duplicates(*thumbnails[list(pair)]))
