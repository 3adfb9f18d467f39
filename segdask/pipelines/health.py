"""What in a dataset would spoil training, or flatter its scores."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.names import BACKGROUNDS, plain_name
from segdask.core.runtime import computing
from segdask.core.types import VOID, Bytes
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.sources import list_source
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.formats import files
from segdask.formats.annotations import Named
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.images import decode
from segdask.formats.masks import count_values
from segdask.formats.tools.format import Top
from segdask.mining.duplicates import are_duplicates, thumbnail
from segdask.pipelines.legend import Legend, plain_legend, read_legend, read_mask, require_same_size
from segdask.store.values import pack, unpack

_SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")
_MOST_IMAGES, _RARE, _N_NAMED = 10_000, 5, 5  # that are looked at; the least to learn a class from; in a message


class _Seen(NamedTuple):
    split: int
    name: str
    classes: list[str]
    thumbnail: Bytes


def list_splits(url: str) -> dict[str, Dataset]:
    """List the folders train, val and test, if there are two such or more."""
    folders = Top.of(url).folders if files.is_folder(url) else {}
    found = {name: folders[name] for name in _SPLITS if name in folders}
    return {name: list_source(folder, annotated=True) for name, folder in found.items()} if len(found) > 1 else {}


def find_problems(*splits: Dataset) -> list[str]:
    problems, seen = list[str](), list[_Seen]()
    if not any(len(split.where("mask IS NOT NULL OR labels IS NOT NULL")) for split in splits) and len(splits) == 1:
        return problems  # photographs to label, not a dataset
    with current_session() as session:
        session.prepare(min(_MOST_IMAGES, sum(map(len, splits))) // 5, [split.url for split in splits])
        for number, (split, some) in enumerate(zip(splits, sample(splits, _MOST_IMAGES), strict=True)):
            summary = Summary()
            own = [_Seen(number, *facts) for facts in _look(session, some, summary)]
            where = f"{split.url.rpartition('/')[2]}: " * (len(splits) > 1)
            problems += [
                where + problem for problem in _faults(split, own, summary, len(some) == len(split), number == 0)
            ]
            seen += own
    with computing():
        pairs = [(seen[i], seen[j]) for i, j in _duplicates(np.array([one.thumbnail for one in seen]))] if seen else []
    for across, what in ((True, "across splits"), (False, "within a split")):
        names = [
            " and ".join(f"{splits[one.split].url.rpartition('/')[2]}/" * across + one.name for one in pair)
            for pair in pairs
            if (pair[0].split != pair[1].split) == across
        ]
        problems += [f"{len(names):,} pairs of near-duplicates {what}: {_some(names, '; ')}"] * bool(names)
    return problems


def _faults(split: Dataset, seen: list[_Seen], summary: Summary, whole: bool, teaches: bool) -> Iterator[str]:
    wanted, bare = (
        ("mask", split.where("mask IS NULL")) if len(split.with_masks()) else ("label", split.where("labels IS NULL"))
    )
    if 0 < len(bare) < len(split):
        examples = [entry.name for entry in islice(bare, _N_NAMED + 1)]
        yield f"{len(bare):,} of {len(split):,} images have no {wanted}: {_some(examples)}"
    if summary.n_failed:
        causes = [f"{failure.image} ({failure.cause})" for failure in islice(summary.failures(), _N_NAMED + 1)]
        yield f"{summary.n_failed:,} images cannot be learned from: {_some(causes, '; ')}"
    names = {plain_name(name): name for name in (*(n for one in seen for n in one.classes), *(split.classes or ()))}
    counts = Counter(key for one in seen for key in set(map(plain_name, one.classes)))
    rare = sorted((counts[key], name) for key, name in names.items() if counts[key] < _RARE and key not in BACKGROUNDS)
    if rare and counts and teaches:
        yield f"{len(rare):,} classes are in fewer than {_RARE} images: {_some([f'{name} ({n})' for n, name in rare])}"
    if not whole:
        yield f"only {len(seen) + summary.n_failed:,} images, drawn by lot, were looked at"


def _some(names: list[str], between: str = ", ") -> str:
    return between.join(names[:_N_NAMED]) + " and more" * (len(names) > _N_NAMED)


def _look(session: Session, dataset: Dataset, summary: Summary) -> Iterator[Any]:
    try:
        legend = read_legend(dataset.with_masks(), session) if len(dataset.with_masks()) else plain_legend(())
    except LabelError:  # each mask at fault is named below
        legend = plain_legend(dataset.classes or tuple(map(str, range(VOID))))
    job = Job("check", ("image", "mask", "labels"), then=partial(_check, legend), finish=_facts)
    return (facts for some in session.run(job.over(dataset), job.name, len(dataset), summary) for facts in some)


def _check(legend: Legend, record: Record) -> dict[str, bytes]:
    (pixels, shape), names = decode(record.parts["image"], 2**15), Named.of(record).names
    try:
        if "mask" in record.parts and not record.origins["mask"].endswith(".mat"):
            mask = legend.translate(read_mask(record), origin := record.origins["mask"])
            require_same_size(mask.shape, origin, shape, "its image")
            names += [legend.classes[value] for value in np.flatnonzero(count_values(mask)[:VOID])]
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None
    return {"value": pack([names, thumbnail(pixels)])}


def _facts(records: list[Record]) -> list[list[Any]]:
    return [[record.name, *unpack(record.parts["value"])] for record in records if not record.error]


def _duplicates(thumbnails: Bytes) -> Iterator[tuple[int, int]]:
    """Each image is compared with the few that are nearest to it at 4 × 4."""
    tiny = (
        thumbnails.reshape(len(thumbnails), 4, 16, 4, 16, 3).mean((2, 4), dtype=np.float32).reshape(len(thumbnails), -1)
    )
    squares, pairs = np.square(tiny).sum(1), set[tuple[int, int]]()
    for i, own in enumerate(tiny):
        gaps = squares - 2 * tiny @ own + squares[i]
        near = np.argpartition(gaps, min(3, len(gaps) - 1))[:4]
        pairs |= {(min(i, j), max(i, j)) for j in near[gaps[near] < tiny.shape[1] * 16**2].tolist() if j != i}
    return (pair for pair in sorted(pairs) if are_duplicates(*thumbnails[list(pair)]))
