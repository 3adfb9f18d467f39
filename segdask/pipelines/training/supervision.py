"""The classes that some datasets hold, and how their masks, tags and boxes are read."""

import logging
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from segdask.core.errors import LabelError, UsageError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.dataflow.session import Session
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Legend, Wanted, choose_classes, unite
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.datasets.survey import UNNAMED_BINARY, read_legend
from segdask.pipelines.stages.describe_stage import LabelReader

FEW_TAGS = 1.5  # tags an image on average, below which they name objects and not all that is there

log = logging.getLogger("segdask")


@dataclass(frozen=True)
class Supervision:
    datasets: list[Dataset]
    legends: list[Legend]
    label_reader: LabelReader
    background: int | None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.legends[0].classes

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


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
    return Supervision(datasets, legends, LabelReader(numbers, use), background)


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
            own for dataset in datasets for own in read_names(session, dataset.lacking_masks(), use)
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
