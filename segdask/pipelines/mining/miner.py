"""From a query's vector to its neighbours, its tags and its training set."""

from collections import Counter
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, find_background, number_names, plain_name
from segdask.core.types import Counts, Floats
from segdask.mining import tags
from segdask.mining.segmenting import LabelSet
from segdask.mining.training_sets import MinedSet, mine_set
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.stages.mine_stage import QueryPlan
from segdask.pipelines.training.supervision import FEW_TAGS

UNLIKE = "unlike anything in the collection"
_MOST_LEARNED = 8  # tags, for one query
_SHARPNESS = 3  # the power to which the tags' scores are raised, as priors on the pixels
_MOST_OTHERS, _RARE = (
    12,
    -2,
)  # of the training images' other tags; the rarer are learned together, as this one
_MOST_CLASSES = 254  # of tags, in masks, which then have one byte a pixel
_REST = "clutter"
_N_SHOWN = 8  # neighbours, in the report


class Tagged(NamedTuple):
    """What the neighbours say of one image."""

    point: Floats
    neighbours: Counts  # those with tags, the nearest first
    scores: dict[int, float]  # by tag; none for an image that is unlike all of them


class Miner:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.settings, self.lists = (
            catalogue,
            catalogue.config.mining,
            catalogue.lists,
        )
        self.n_tagged = int(np.count_nonzero(np.diff(self.lists.starts)))
        if not self.n_tagged:
            raise LabelError(
                f"{catalogue.url}: no image has a tag. Give it a tags.csv, or a folder for each class."
            )
        self.frequencies = np.bincount(self.lists.tags) / self.n_tagged

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes of masks: those that the collection lists, or else its commonest tags; and one for the rest."""
        commonest = np.sort(np.argsort(-self.frequencies, kind="stable")[:_MOST_CLASSES])
        names = self.catalogue.listed_classes or tuple(
            self.catalogue.names[tag] for tag in commonest
        )
        if find_background(names) is not None:
            return names
        return (*names[: MAX_CLASSES - 1], BACKGROUND if _REST in number_names(names) else _REST)

    @cached_property
    def rest(self) -> int:
        background = find_background(self.classes)
        return len(self.classes) - 1 if background is None else background

    @cached_property
    def labels(self) -> dict[int, int]:
        """The class of each tag that has one, and under −1 that of the rest."""
        tags = self.catalogue.numbers
        return {
            tags[key]: label for key, label in number_names(self.classes).items() if key in tags
        } | {-1: self.rest}

    def tag(self, vector: Floats) -> Tagged:
        space, index, lists = self.catalogue.space, self.catalogue.index, self.lists
        point, count = space.embed(vector), self.settings.neighbours
        near, likeness = index.search(point, min(count * len(index) // self.n_tagged, 20 * count))
        familiar, near = (
            space.familiarity(vector, likeness[0]) >= space.familiar[0],
            near[lists.starts[near + 1] > lists.starts[near]][:count],
        )
        if not familiar or not len(near):
            return Tagged(point, near, {})
        numbers, table = lists.table(near)
        scores = tags.choose(tags.transfer(point, index.points(near), table), table)
        return Tagged(point, near, dict(zip(numbers.tolist(), scores.tolist(), strict=True)))

    def listed(self, tagged: Tagged) -> list[int]:
        """Return the tags to list, the highest score first."""
        scores, settings = tagged.scores, self.settings
        possible = [
            tag for tag in scores if scores[tag] >= min(settings.least_listed, max(scores.values()))
        ]
        telling = sorted(possible, key=lambda tag: -self._telling(tagged, tag, settings.rarity))
        return sorted(telling[: settings.tags], key=lambda tag: -scores[tag])

    def _telling(self, tagged: Tagged, tag: int, rarity: float) -> float:
        """A score says more of a rare tag, since the neighbours would have a common one anyway."""
        return float(tagged.scores.get(tag, 0) / (self.frequencies[tag] + 1e-3) ** rarity)

    def lessons(self, tagged: Tagged) -> list[MinedSet]:
        scores, catalogue = (
            {tag: score for tag, score in tagged.scores.items() if tag in self.labels},
            self.catalogue,
        )
        least = min(self.settings.least_learned, max(scores.values(), default=0))
        chosen = [
            tag
            for tag in sorted(scores, key=lambda tag: -scores[tag])[:_MOST_LEARNED]
            if scores[tag] >= least
        ]
        sizes, likeness = (
            (self.settings.positives, self.settings.negatives),
            lambda images: catalogue.index.points(images) @ tagged.point,
        )
        return [
            mine_set(tag, self.whole(tag), tagged.neighbours, self.lists, likeness, sizes)
            for tag in chosen
        ]

    def whole(self, tag: int) -> int | None:
        name = self.catalogue.synonyms.wholes.get(plain_name(self.catalogue.names[tag]), "")
        return self.catalogue.numbers.get(plain_name(name))

    def plan(self, tagged: Tagged) -> tuple[QueryPlan, list[int]]:
        """Return all that a worker needs to label one query, and the images that it learns from."""
        lessons, catalogue = self.lessons(tagged), self.catalogue
        images = sorted(
            {i for lesson in lessons for i in lesson.positives + lesson.negatives},
            key=lambda i: catalogue.image(i)[1],
        )
        wholes = [
            (lesson.tag, whole)
            for lesson in lessons
            if (whole := self.whole(lesson.tag)) is not None
        ]
        # An image with a part has its whole, and the training images' other tags are learned too, to set them apart.
        lists = [
            {*own, *(whole for part, whole in wholes if part in own)}
            for own in (self.lists.of(i).tolist() for i in images)
        ]
        taught, counts = (
            {lesson.tag for lesson in lessons} | {whole for _, whole in wholes},
            Counter(chain(*lists)),
        )
        others = sorted(counts.keys() - taught, key=lambda tag: (-counts[tag], tag))[:_MOST_OTHERS]
        known = {tag: i for i, tag in enumerate(sorted(counts.keys() & taught | set(others)))}
        if len(known) < len(counts):
            known[_RARE] = len(known)
        label_set = LabelSet(
            [sorted({known.get(tag, len(known) - 1) for tag in own}) for own in lists],
            len(known),
            sorted(known[lesson.tag] for lesson in lessons if lesson.kind == "scene"),
            sorted((known[part], known[whole]) for part, whole in wholes),
            bool(self.frequencies.sum() < FEW_TAGS),
        )
        telling = {
            tag: self._telling(tagged, tag, self.settings.prior_rarity) + 1e-6 for tag in taught
        }
        sure = self.settings.sure * max(telling.values(), default=1)
        beliefs = [min(1, telling.get(tag, 0) / sure) ** _SHARPNESS for tag in known]
        row, shown = self._told(tagged, lessons)
        plan = QueryPlan(
            images=[catalogue.image(i)[1] for i in images],
            label_set=label_set,
            beliefs=[round(belief, 5) for belief in beliefs],
            labels=[self.labels.get(tag, self.labels[-1]) for tag in (*known, -1)],
            tags=[row],
            shown=shown,
        )
        return plan, images

    def _told(self, tagged: Tagged, lessons: list[MinedSet]) -> tuple[list[str], dict[str, object]]:
        """Return the query's row in tags.csv, and what the report shows of it."""
        names, listed = self.catalogue.names, self.listed(tagged)
        tags, scores = (
            [names[tag] for tag in listed],
            [f"{tagged.scores[tag]:.2f}" for tag in listed],
        )

        def first(images: Any) -> list[str]:
            return [self.catalogue.image(i)[0].name for i in images[:_N_SHOWN]]

        shown: dict[str, object] = {
            "tags": ", ".join(map(" ".join, zip(tags, scores, strict=True))) or UNLIKE,
            "neighbours": first(tagged.neighbours),
            "lessons": [
                [names[one.tag], one.kind, first(one.positives), first(one.negatives)]
                for one in lessons
            ],
        }
        return ["|".join(tags), "|".join(scores), "" if listed else UNLIKE], shown
