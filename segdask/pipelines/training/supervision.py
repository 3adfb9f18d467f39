"""The classes that some datasets hold, and how their masks, tags and boxes are read."""

import logging
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from segdask.core.errors import LabelError, UsageError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.dataflow.session import Session
from segdask.formats.dataset import Dataset
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.legend import Legend, Wanted, choose_classes, unite
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.datasets.survey import UNNAMED_BINARY, read_legend
from segdask.pipelines.stages.describe_stage import LabelReader

# These constants are all chosen by hand.
# With fewer tags an image than this on average, they name objects and not all that is there.
FEW_TAGS = 1.5
# If more than this share of the images have an empty list of tags, there is a background.
_MOST_EMPTY_SHARE = 0.02
_N_NAMES_SHOWN = 10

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
    url = datasets[0].url
    kinds = settings.weak.labels
    legends = unite([read_legend(dataset, session, only_present=True) for dataset in datasets])
    weak_labels = _WeakLabelCounts(session, datasets, kinds)
    has_masks = any(len(dataset.with_masks()) for dataset in datasets)
    listed = unite_names(*(dataset.classes or () for dataset in datasets))

    if legends[0].classes == UNNAMED_BINARY and not listed and len(weak_labels.names) == 1:
        # The masks are white on black, and the other images' one tag names the object.
        renamed = (BACKGROUND, *weak_labels.names.values())
        legends = [legend._replace(classes=renamed) for legend in legends]
    is_closed = all(dataset.classes for dataset in datasets)
    classes = _with_tags(legends[0].classes, listed, weak_labels, is_closed)
    if wanted is not None:
        classes = list(choose_classes(unite_names(classes, listed), wanted))
        weak_labels.keep_only(number_names(classes))

    background = _find_background(classes, weak_labels, settings.weak.background)
    if background is None and _needs_background(weak_labels, settings.weak.background):
        if has_masks and classes and plain_name(classes[0]) not in weak_labels.names:
            # Only masks show this class, and they give it the value 0.
            background = 0
        else:
            # Listed classes keep their values.
            background = len(classes) if listed else 0
            classes.insert(background, BACKGROUND)
    if len(classes) > MAX_CLASSES:
        raise LabelError(
            f"{url}: there are {len(classes):,} tags, and masks can hold {MAX_CLASSES:,} classes. "
            "Choose some with --classes."
        )

    numbers = {key: i for key, i in number_names(classes).items() if i != background}
    legends = [legend.within(classes, rest=find_background(classes)) for legend in legends]
    if not has_masks:
        renamed, numbers = _merge_inseparable_tags(classes, numbers, weak_labels, url)
        legends = [legend._replace(classes=renamed) for legend in legends]
    return Supervision(datasets, legends, LabelReader(numbers, kinds), background)


class _LabelSet(NamedTuple):
    """The names in one image's tags and boxes."""

    names: frozenset[str]
    is_tagged: bool  # and not only boxed


class _WeakLabelCounts:
    """The names in the tags and boxes of the images that have no mask, by their plain forms."""

    def __init__(self, session: Session, datasets: list[Dataset], kinds: tuple[str, ...]) -> None:
        self.names: dict[str, str] = {}  # one spelling of each
        self.boxed: set[str] = set()
        self.label_sets: Counter[_LabelSet] = Counter()  # the number of images that have each
        for dataset in datasets:
            for image in read_names(session, dataset.lacking_masks(), kinds):
                if image and image.is_labelled:
                    self._add(image)

    def _add(self, image: Named) -> None:
        for name in image.names:
            key = plain_name(name)
            # Lower case is preferred, whichever spelling comes first.
            self.names[key] = min(name, self.names.get(key, name), key=str.swapcase)
        self.boxed.update(plain_name(box[0]) for box in image.boxes)
        keys = frozenset(map(plain_name, image.names)) - {BACKGROUND}
        self.label_sets[_LabelSet(keys, is_tagged=image.tags is not None)] += 1

    def keep_only(self, keys: Container[str]) -> None:
        self.names = {key: name for key, name in self.names.items() if key in keys}
        self.boxed &= self.names.keys()
        narrowed: Counter[_LabelSet] = Counter()
        for (names, is_tagged), count in self.label_sets.items():
            narrowed[_LabelSet(names.intersection(self.names), is_tagged)] += count
        self.label_sets = narrowed


def _with_tags(
    classes: tuple[str, ...],
    listed: tuple[str, ...],
    weak_labels: _WeakLabelCounts,
    is_closed: bool,
) -> list[str]:
    """Return the masks' classes, then those of tags and boxes: only listed ones, if `is_closed`."""
    used = [name for name in listed if plain_name(name) in weak_labels.names]
    classes = unite_names(classes, used)
    unknown_keys = weak_labels.names.keys() - {*number_names(classes), BACKGROUND}
    unknown = [weak_labels.names[key] for key in sorted(unknown_keys)]
    if is_closed and unknown:
        names = ", ".join(unknown[:_N_NAMES_SHOWN])
        log.warning(
            f"classes.txt lacks {names}, so those tags and boxes are not used. "
            f"{suggest(unknown[0], listed)}"
        )
        return list(classes)
    return [*classes, *unknown]


def _find_background(classes: list[str], weak_labels: _WeakLabelCounts, setting: str) -> int | None:
    """Return the class of all that no tag or box names, if its name or the setting tells it."""
    if setting not in ("auto", "yes", "no"):
        keys = [plain_name(name) for name in classes]
        if plain_name(setting) not in keys:
            advice = suggest(setting, [*classes, "yes", "no"])
            raise UsageError(f"weak.background: there is no class {setting!r}. {advice}")
        return keys.index(plain_name(setting))
    if setting == "no" or not weak_labels.label_sets:
        return None
    return find_background(classes)


def _needs_background(weak_labels: _WeakLabelCounts, setting: str) -> bool:
    """Tell whether the tags and boxes leave much of the images unnamed."""
    counts = weak_labels.label_sets
    if setting == "no" or not counts:
        return False
    if setting == "yes" or not all(label_set.is_tagged for label_set in counts):
        return True
    n_images = counts.total()
    n_tags = sum(len(label_set.names) * count for label_set, count in counts.items())
    n_empty = sum(count for label_set, count in counts.items() if not label_set.names)
    return n_tags < FEW_TAGS * n_images or n_empty > _MOST_EMPTY_SHARE * n_images


def _merge_inseparable_tags(
    classes: list[str], numbers: dict[str, int], weak_labels: _WeakLabelCounts, url: str
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Make one class of the tags that always go together, and warn of those on every image.

    Return the new names of the classes, and the new class of each tag.
    """
    # The tags are grouped by which of the label sets they are in.
    groups: dict[tuple[bool, ...], list[str]] = {}
    for key in numbers:
        if key in weak_labels.names and key not in weak_labels.boxed:
            occurrences = tuple(key in label_set.names for label_set in weak_labels.label_sets)
            groups.setdefault(occurrences, []).append(key)

    renamed = list(classes)
    renumbered = dict(numbers)
    problems = []
    for occurrences, keys in groups.items():
        merged = numbers[keys[0]]
        renumbered |= dict.fromkeys(keys, merged)
        names = " and ".join(classes[numbers[key]] for key in keys)
        if all(occurrences):
            problems.append(
                f"Every image has the tag {names}, so nothing shows what it looks like."
            )
        elif len(keys) > 1:
            renamed[merged] = names.replace(" and ", " + ")
            problems.append(
                f"The tags {names} always go together, so they are learned as one class."
            )

    some_tag_varies = any(not all(occurrences) for occurrences in groups)
    if problems and not some_tag_varies and not weak_labels.boxed:
        raise LabelError(f"{url}: {problems[0]} Add images without it, or boxes.")
    for problem in problems:
        log.warning(problem)
    return tuple(renamed), renumbered
