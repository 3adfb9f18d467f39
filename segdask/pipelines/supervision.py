"""What some datasets can teach: which images have labels, of which kinds, and what the classes are."""

import json
import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from segdask.core.errors import LabelError, SegdaskError, UsageError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUNDS, plain_name
from segdask.core.settings import suggest
from segdask.dataflow.session import Session
from segdask.formats.annotations import Named
from segdask.formats.dataset import Dataset, Entry, Record, sample
from segdask.pipelines.labelled import list_labelled, read_names
from segdask.pipelines.legend import Legend, plain_legend, read_legend, unite
from segdask.recognition.hints import Marks
from segdask.recognition.methods import Learning

FEW_TAGS = 1.5  # tags an image on average, below which they name objects and not all that is there

log = logging.getLogger("segdask")


class Reading(NamedTuple):
    """How the names in tags and boxes are read."""

    numbers: dict[str, int]
    use: tuple[str, ...]

    def marks(self, record: Record) -> Marks:
        tags, boxes = Named.of(record, self.use)
        numbers = (
            None if tags is None else [self.numbers[key] for tag in tags if (key := plain_name(tag)) in self.numbers]
        )
        return Marks(
            numbers, [[self.numbers[k], *box[1:5]] for box in boxes if (k := plain_name(box[0])) in self.numbers]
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


def select(urls: list[str], settings: Learning) -> tuple[str, list[Dataset]]:
    """Return the method, and the images that it can learn from."""
    if not urls:
        raise UsageError("Training needs at least one dataset.")
    use, datasets, n_masks, n_hinted = settings.weak.labels, [], 0, 0
    takes_hints = settings.method == "auto" or settings.recogniser().takes_hints
    for url in dict.fromkeys(urls):
        everything = list_labelled(url)
        labelled = everything.with_masks()
        if takes_hints and ("masks" not in use or len(labelled) < len(everything)):
            labelled = _list_annotated(use, url).where("mask IS NOT NULL OR labels IS NOT NULL")
        if not len(labelled):
            wanted = "a mask, tags or a box" if takes_hints else "a mask"
            raise SegdaskError(
                f"{url}: no image has {wanted}. A dataset holds images/<name>.jpg, with masks/<name>.png, tags.csv "
                "or boxes.csv; or else a folder of images for each class."
            )
        if n_bare := len(everything) - len(labelled):
            log.warning(f"{url}: {n_bare:,} of {len(everything):,} images have no label, and are not learned from.")
        datasets.append(labelled)
        n_masks += (count := len(labelled.with_masks()))
        n_hinted += len(labelled) - count
    method = ("weak" if n_hinted else "multiseg") if settings.method == "auto" else settings.method
    counts = [f"{n:,} with {what}" for n, what in ((n_masks, "a mask"), (n_hinted, "only tags or boxes")) if n]
    log.info(f"Method: {method}, for {' and '.join(counts).replace(' ', ' images ', 1)}.")
    if n_masks + n_hinted > (limit := settings.sampling.training_images):
        log.warning(
            f"Learning from {limit:,} of the {n_masks + n_hinted:,} images; sampling.training_images sets that."
        )
    return method, _sample_masks_first(datasets, limit)


def list_hinted(use: tuple[str, ...], url: str) -> Dataset:
    """List the images that have tags or boxes, and no mask."""
    if not len(hinted := _list_annotated(use, url).where("mask IS NULL AND labels IS NOT NULL")):
        raise SegdaskError(f"{url}: no image has tags or boxes and lacks a mask.")
    return hinted


def _list_annotated(use: tuple[str, ...], url: str) -> Dataset:
    dataset = list_labelled(url, annotated=True)
    return tagged_by_folder(dataset if "masks" in use else dataset.without_masks())


def _sample_masks_first(datasets: list[Dataset], limit: int) -> list[Dataset]:
    masked = sample([dataset.with_masks() for dataset in datasets], limit)
    room = limit - sum(map(len, masked))
    hinted = sample([dataset.where("mask IS NULL") for dataset in datasets], room) if room > 0 else masked
    return [replace(a, condition=f"(({a.condition}) OR ({b.condition}))") for a, b in zip(masked, hinted, strict=True)]


def supervise(session: Session, datasets: list[Dataset], settings: Learning) -> Supervision:
    """Settle the classes, from the lists of classes, the masks, and the names in tags and boxes."""
    legends = [
        read_legend(d.with_masks(), session) if len(d.with_masks()) else plain_legend(d.classes or ()) for d in datasets
    ]
    legends, use = unite(legends), settings.weak.labels
    census = _Census(session, [dataset.where("mask IS NULL") for dataset in datasets], use)
    classes = list(legends[0].classes)
    if classes == ["background", "object"] and not any(d.classes for d in datasets) and len(census.names) == 1:
        classes[1:] = census.names.values()  # masks of white on black, beside tags that name the object
        legends = [legend._replace(classes=tuple(classes)) for legend in legends]
    listed = {plain_name(name) for name in classes}
    unknown = sorted(key for key in census.names if key not in listed and key not in BACKGROUNDS)
    if all(dataset.classes for dataset in datasets) and unknown:
        names = ", ".join(census.names[key] for key in unknown[:10])
        log.warning(f"classes.txt lacks {names}, so those tags and boxes are not used. {suggest(unknown[0], classes)}")
    else:
        classes += [census.names[key] for key in unknown]
    background = _background(classes, census, settings.weak.background, any(d.classes for d in datasets))
    if len(classes) > MAX_CLASSES:
        raise LabelError(
            f"{datasets[0].url}: there are {len(classes)} tags, and masks can hold {MAX_CLASSES} classes. List those "
            "that you want in classes.txt."
        )
    numbers = {plain_name(name): i for i, name in enumerate(classes) if i != background}
    legends = [legend.within(classes) for legend in legends]
    if not any(len(dataset.with_masks()) for dataset in datasets):
        renamed = _settle_unlearnable(classes, numbers, census, datasets[0].url)
        legends = [legend._replace(classes=renamed) for legend in legends]
    return Supervision(datasets, legends, Reading(numbers, use), background)


class _Census:
    """Which names the tags and boxes use, and on which images."""

    def __init__(self, session: Session, datasets: list[Dataset], use: tuple[str, ...]) -> None:
        self.names: dict[str, str] = {}  # the first spelling of each
        self.sets: Counter[tuple[bool, frozenset[str]]] = Counter()  # of images, by whether they have tags, and names
        self.boxed: set[str] = set()
        for own in (own for dataset in datasets for own in read_names(session, dataset, use) if own != (None, [])):
            self.names |= {plain_name(n): min(n, self.names.get(plain_name(n), n), key=str.swapcase) for n in own.names}
            self.boxed |= {plain_name(box[0]) for box in own.boxes}
            self.sets[own.tags is not None, frozenset(map(plain_name, own.names)).difference(BACKGROUNDS)] += 1


def _background(classes: list[str], census: _Census, wanted: str, listed: bool) -> int | None:
    """Return the class of all that no tag or box names, adding it to `classes` if need be."""
    keys, n_images = [plain_name(name) for name in classes], census.sets.total()
    if wanted == "no" or not n_images:
        return None
    if named := [i for i, key in enumerate(keys) if key in BACKGROUNDS]:
        return named[0]
    few = sum(len(names) * count for (_, names), count in census.sets.items()) < FEW_TAGS * n_images
    empty = sum(count for (_, names), count in census.sets.items() if not names) > 0.02 * n_images
    only_boxes = any(not tagged for tagged, _ in census.sets)
    unnamed = [i for i, key in enumerate(keys) if key not in census.names]
    if not (wanted == "yes" or few or empty or only_boxes):
        return None
    if unnamed[:1] == [0]:
        return 0
    classes.insert(place := len(classes) if listed else 0, "background")
    return place


def _settle_unlearnable(classes: list[str], numbers: dict[str, int], census: _Census, url: str) -> tuple[str, ...]:
    """Name the tags that nothing can tell apart, and make one class of those that always go together."""
    sets = [names for _, names in census.sets]
    groups: dict[tuple[bool, ...], list[str]] = {}
    for key in (key for key in numbers if key in census.names and key not in census.boxed):
        groups.setdefault(tuple(key in names for names in sets), []).append(key)
    renamed, problems, everywhere = list(classes), [], (True,) * len(sets)
    for pattern, keys in groups.items():
        names = " and ".join(classes[numbers[key]] for key in keys)
        if pattern == everywhere:
            problems.append(f"Every image has the tag {names}, so nothing shows what it looks like.")
        elif len(keys) > 1:
            renamed[numbers[keys[0]]] = names.replace(" and ", " + ")
            problems.append(f"The tags {names} always go together, so they are learned as one class.")
        numbers |= dict.fromkeys(keys, numbers[keys[0]])
    if groups.keys() <= {everywhere} and not census.boxed and problems:
        raise LabelError(f"{url}: {problems[0]} Add images without it, or boxes.")
    for problem in problems:
        log.warning(problem)
    return tuple(renamed)


def tagged_by_folder(dataset: Dataset) -> Dataset:
    """Where nothing has a label, the name of an image's top folder is its tag."""
    if len(dataset.where("mask IS NOT NULL OR labels IS NOT NULL")):
        return dataset

    def tagged(entry: Entry) -> Entry:
        *folders, _ = entry.name.split("/")
        if "masks" in map(str.lower, folders[1:]) or "images" in map(str.lower, folders[1:2]):
            raise SegdaskError(f"{dataset.url} holds whole datasets, such as {folders[0]}. Give those to learn from.")
        return entry._replace(labels=json.dumps({"tags": folders[:1]}) if folders else None)

    return dataset.carrying("labels", map(tagged, dataset))
