"""What some datasets can teach: which images have labels, of which kinds, and what the classes are."""

import logging
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import NamedTuple

from segdask.core.errors import LabelError, SegdaskError, UsageError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.dataflow.session import Session, current_session
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.legend import Legend, Wanted, choose_classes, unite
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.formats.layouts.splits import choose_split, training_split
from segdask.pipelines.collection import Collection
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.datasets.survey import UNNAMED_BINARY, read_legend
from segdask.recognition.weak_labels.constraints import TagsAndBoxes

WORK_PER_IMAGE = 2  # of training, as a multiple of predicting it
FEW_TAGS = 1.5  # tags an image on average, below which they name objects and not all that is there

log = logging.getLogger("segdask")


class Reading(NamedTuple):
    """How the names in tags and boxes are read."""

    numbers: dict[str, int]
    use: tuple[str, ...]

    def marks(self, record: Record) -> TagsAndBoxes:
        tags, boxes, ignored = Named.of(record, self.use)
        if tags is None and boxes and not any(plain_name(box[0]) in self.numbers for box in boxes):
            tags = []  # its objects are all of other classes
        numbers = (
            None
            if tags is None
            else [self.numbers[key] for key in map(plain_name, tags) if key in self.numbers]
        )
        boxed = [
            [self.numbers[key], *box[1:5]]
            for box in boxes
            if (key := plain_name(box[0])) in self.numbers
        ]
        return TagsAndBoxes(
            numbers,
            boxed,
            [[self.numbers.get(plain_name(box[0]), -1), *box[1:5]] for box in ignored],
        )


@dataclass(frozen=True)
class Supervision:
    datasets: list[Dataset]
    legends: list[Legend]
    reading: Reading
    background: int | None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.legends[0].classes

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def select(
    sources: list[Collection], settings: Config, split: str | None = None
) -> tuple[str, list[Dataset]]:
    """Return the method, and the images that it can learn from. Of a dataset with splits, those are one split's."""
    if not sources:
        raise UsageError("Training needs at least one dataset.")
    use = settings.weak.labels
    takes_weak_labels = settings.method == "auto" or settings.recogniser_type().takes_weak_labels
    listings = [source.listing() for source in sources]
    any_has_splits = any(listing.splits() for listing in listings)
    datasets = []
    n_masks = n_weakly_labelled = 0
    for source, everything in zip(sources, listings, strict=True):
        chosen = split if everything.splits() or not any_has_splits else None
        if chosen is None and source.split is None:
            chosen = training_split(everything)
        everything = everything if chosen is None else choose_split(everything, chosen)
        labelled = everything.with_masks()
        if takes_weak_labels and ("masks" not in use or len(labelled) < len(everything)):
            labelled = _list_annotated(use, source, chosen)
        if not len(labelled):
            wanted = "a mask, tags or a box" if takes_weak_labels else "a mask"
            raise SegdaskError(
                f"{source.url}: no image{f' of the split {chosen}' if chosen else ''} has {wanted}. A dataset holds "
                "images/<name>.jpg, with masks/<name>.png, tags.csv or boxes.csv; or else a folder of images for each "
                f"class.{' --split chooses another split.' if chosen else ''}"
            )
        if n_bare := len(everything) - len(labelled):
            log.warning(
                f"{source.url}: {n_bare:,} of {len(everything):,} images have no label, and are not learned from."
            )
        datasets.append(labelled)
        n_masks += len(labelled.with_masks())
        n_weakly_labelled += len(labelled) - len(labelled.with_masks())
    method = (
        ("weak" if n_weakly_labelled else "multiseg")
        if settings.method == "auto"
        else settings.method
    )
    counts = [
        f"{n:,} with {what}"
        for n, what in ((n_masks, "a mask"), (n_weakly_labelled, "only tags or boxes"))
        if n
    ]
    log.info(f"Method: {method}, for {' and '.join(counts).replace(' ', ' images ', 1)}.")
    if n_masks + n_weakly_labelled > (limit := settings.sampling.training_images):
        log.warning(
            f"Learning from {limit:,} of the {n_masks + n_weakly_labelled:,} images; sampling.training_images sets that."
        )
    return method, _sample_masks_first(datasets, limit)


def list_weakly_labelled(use: tuple[str, ...], source: Collection) -> Dataset:
    """List the images that have tags or boxes, and no mask."""
    if not len(weakly_labelled := _list_annotated(use, source).where("mask IS NULL")):
        raise SegdaskError(f"{source.url}: no image has tags or boxes and lacks a mask.")
    return weakly_labelled


def _list_annotated(use: tuple[str, ...], source: Collection, split: str | None = None) -> Dataset:
    """List the images that have a mask, tags or boxes. A caption alone is no label."""
    dataset = source.listing(annotated=True)
    dataset = dataset if split is None else choose_split(dataset, split)
    dataset = tagged_by_folder(dataset if "masks" in use else dataset.without_masks())
    weakly_labelled = dataset.where("mask IS NULL AND labels IS NOT NULL")
    if not len(weakly_labelled):
        return dataset.with_masks()
    with current_session() as session:
        session.prepare(WORK_PER_IMAGE * len(dataset), [dataset.url])
        names = read_names(session, weakly_labelled, use)
        # Labels that cannot be read stay, so that their image is listed as failed.
        useful = [own is None or own.is_labelled for own in names]
    is_useful = iter(useful)
    return dataset.relisted(
        entry for entry in dataset if entry.mask or (entry.labels and next(is_useful))
    )


def _sample_masks_first(datasets: list[Dataset], limit: int) -> list[Dataset]:
    masked = sample([dataset.with_masks() for dataset in datasets], limit)
    room = limit - sum(map(len, masked))
    weakly_labelled = (
        sample([dataset.where("mask IS NULL") for dataset in datasets], room)
        if room > 0
        else masked
    )
    return [
        replace(a, condition=f"(({a.condition}) OR ({b.condition}))")
        for a, b in zip(masked, weakly_labelled, strict=True)
    ]


def supervise(
    session: Session, datasets: list[Dataset], settings: Config, wanted: Wanted = None
) -> Supervision:
    """Settle the classes, from the lists of classes, the masks, and the names in tags and boxes.

    If only some are `wanted`, the others become background.
    """
    use = settings.weak.labels
    legends = unite([read_legend(dataset, session, only_present=True) for dataset in datasets])
    census = _Census(session, datasets, use)
    if (
        legends[0].classes == UNNAMED_BINARY
        and not any(d.classes for d in datasets)
        and len(census.names) == 1
    ):
        renamed = (
            BACKGROUND,
            *census.names.values(),
        )  # masks of white on black, beside tags that name the object
        legends = [legend._replace(classes=renamed) for legend in legends]
    listed = unite_names(*(dataset.classes or () for dataset in datasets))
    classes = _with_tags(
        legends[0].classes, listed, census, all(dataset.classes for dataset in datasets)
    )
    if wanted is not None:
        classes = list(choose_classes(unite_names(classes, listed), wanted))
        census.keep_only(number_names(classes))
    background = _background(classes, census, settings.weak.background, bool(listed))
    if len(classes) > MAX_CLASSES:
        raise LabelError(
            f"{datasets[0].url}: there are {len(classes):,} tags, and masks can hold {MAX_CLASSES:,} classes. Choose "
            "some with --classes."
        )
    numbers = {key: i for key, i in number_names(classes).items() if i != background}
    legends = [legend.within(classes, rest=find_background(classes)) for legend in legends]
    if not census.has_masks:
        renamed = _settle_unlearnable(classes, numbers, census, datasets[0].url)
        legends = [legend._replace(classes=renamed) for legend in legends]
    return Supervision(datasets, legends, Reading(numbers, use), background)


class _Census:
    """Which names the tags and boxes use, and on which images. Names go by their plain forms."""

    def __init__(self, session: Session, datasets: list[Dataset], use: tuple[str, ...]) -> None:
        self.names: dict[str, str] = {}  # the first spelling of each
        self.sets: Counter[tuple[bool, frozenset[str]]] = (
            Counter()
        )  # of images, by whether they have tags, and names
        self.boxed: set[str] = set()
        self.has_masks = any(len(dataset.with_masks()) for dataset in datasets)
        named = (
            own
            for dataset in datasets
            for own in read_names(session, dataset.where("mask IS NULL"), use)
        )
        for own in (own for own in named if own and own.is_labelled):
            self.names |= {
                plain_name(n): min(n, self.names.get(plain_name(n), n), key=str.swapcase)
                for n in own.names
            }
            self.boxed |= {plain_name(box[0]) for box in own.boxes}
            self.sets[
                own.tags is not None, frozenset(map(plain_name, own.names)) - {BACKGROUND}
            ] += 1

    def keep_only(self, keys: Container[str]) -> None:
        self.names = {key: name for key, name in self.names.items() if key in keys}
        self.boxed &= self.names.keys()
        everything, self.sets = self.sets, Counter()
        for (is_tagged, names), count in everything.items():
            self.sets[is_tagged, names.intersection(self.names)] += count


def _with_tags(
    classes: tuple[str, ...], listed: tuple[str, ...], census: _Census, is_closed: bool
) -> list[str]:
    """Return the masks' classes, then those of tags and boxes. If the lists are closed, only listed ones count."""
    classes = unite_names(classes, (name for name in listed if plain_name(name) in census.names))
    known = number_names(classes)
    unknown = [
        census.names[key] for key in sorted(census.names) if key not in known and key != BACKGROUND
    ]
    if is_closed and unknown:
        names = ", ".join(unknown[:10])
        log.warning(
            f"classes.txt lacks {names}, so those tags and boxes are not used. {suggest(unknown[0], listed)}"
        )
        return list(classes)
    return [*classes, *unknown]


def _background(classes: list[str], census: _Census, wanted: str, listed: bool) -> int | None:
    """Return the class of all that no tag or box names, adding it to `classes` if need be."""
    keys = [plain_name(name) for name in classes]
    n_images = census.sets.total()
    if wanted not in ("auto", "yes", "no"):
        if plain_name(wanted) not in keys:
            raise UsageError(
                f"weak.background: there is no class {wanted!r}. {suggest(wanted, [*classes, 'yes', 'no'])}"
            )
        return keys.index(plain_name(wanted))
    if wanted == "no" or not n_images:
        return None
    if (named := find_background(classes)) is not None:
        return named
    few = sum(len(names) * count for (_, names), count in census.sets.items()) < FEW_TAGS * n_images
    empty = sum(count for (_, names), count in census.sets.items() if not names) > 0.02 * n_images
    only_boxes = any(not tagged for tagged, _ in census.sets)
    if not (wanted == "yes" or few or empty or only_boxes):
        return None
    if (
        keys and keys[0] not in census.names and census.has_masks
    ):  # only masks show it, and they give it the value 0
        return 0
    place = len(classes) if listed else 0
    classes.insert(place, BACKGROUND)
    return place


def _settle_unlearnable(
    classes: list[str], numbers: dict[str, int], census: _Census, url: str
) -> tuple[str, ...]:
    """Name the tags that nothing can tell apart, and make one class of those that always go together."""
    sets = [names for _, names in census.sets]
    groups: dict[tuple[bool, ...], list[str]] = {}
    for key in (key for key in numbers if key in census.names and key not in census.boxed):
        groups.setdefault(tuple(key in names for names in sets), []).append(key)
    renamed, problems, everywhere = list(classes), [], (True,) * len(sets)
    for pattern, keys in groups.items():
        names = " and ".join(classes[numbers[key]] for key in keys)
        if pattern == everywhere:
            problems.append(
                f"Every image has the tag {names}, so nothing shows what it looks like."
            )
        elif len(keys) > 1:
            renamed[numbers[keys[0]]] = names.replace(" and ", " + ")
            problems.append(
                f"The tags {names} always go together, so they are learned as one class."
            )
        numbers |= dict.fromkeys(keys, numbers[keys[0]])
    if groups.keys() <= {everywhere} and not census.boxed and problems:
        raise LabelError(f"{url}: {problems[0]} Add images without it, or boxes.")
    for problem in problems:
        log.warning(problem)
    return tuple(renamed)
