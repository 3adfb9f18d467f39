"""From a query's vector to its neighbours, its tags and its training set."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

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

# These five constants are chosen by hand.
_MOST_LEARNED = 8  # tags, for one query
_MOST_OTHERS = 12  # of the training images' other tags; the rarer ones are learned as one
_PRIOR_EXPONENT = 3  # the power to which the tags' scores are raised, as priors on the pixels
_MOST_OVERSAMPLING = 20  # times the wanted neighbours are retrieved, where few images have tags
_N_SHOWN = 8  # images in each row of the report

_MOST_CLASSES = 254  # with the rest and void, a mask then has one byte a pixel
_REST = "clutter"
_RARE_TAGS = -2  # stands for all the rarer tags together, and is no tag's number


class Tagged(NamedTuple):
    """What the neighbours say of one image."""

    point: Floats
    neighbours: Counts  # those with tags, the nearest first
    scores: dict[int, float]  # by tag; none for an image that is unlike all of them


class Miner:
    """Tags queries, and chooses their training sets. Tags go by their numbers in the catalogue."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.settings = catalogue.config.mining
        self.lists = catalogue.lists
        self.n_tagged = int(np.count_nonzero(np.diff(self.lists.starts)))
        if not self.n_tagged:
            raise LabelError(
                f"{catalogue.url}: no image has a tag. "
                "Give it a tags.csv, or a folder for each class."
            )
        self.frequencies = np.bincount(self.lists.tags) / self.n_tagged

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes of masks: those listed, or else the commonest tags; and one for the rest."""
        names = self.catalogue.listed_classes
        if not names:
            commonest = np.argsort(-self.frequencies, kind="stable")[:_MOST_CLASSES]
            names = tuple(self.catalogue.names[tag] for tag in np.sort(commonest))
        if find_background(names) is not None:
            return names
        rest = BACKGROUND if _REST in number_names(names) else _REST
        return (*names[: MAX_CLASSES - 1], rest)

    @cached_property
    def rest(self) -> int:
        """The class of all that no tag names."""
        background = find_background(self.classes)
        return len(self.classes) - 1 if background is None else background

    @cached_property
    def class_of_tag(self) -> dict[int, int]:
        """The class of each tag that has one."""
        numbers = self.catalogue.numbers
        labels = number_names(self.classes)
        return {numbers[name]: label for name, label in labels.items() if name in numbers}

    def tag(self, vector: Floats) -> Tagged:
        """Find an image's nearest tagged images, and score their tags."""
        space = self.catalogue.space
        index = self.catalogue.index
        point = space.embed(vector)
        n_wanted = self.settings.neighbours
        # Some images have no tags, so more are retrieved than are wanted.
        n_retrieved = min(n_wanted * len(index) // self.n_tagged, _MOST_OVERSAMPLING * n_wanted)
        retrieved, similarities = index.search(point, n_retrieved)
        has_tags = self.lists.starts[retrieved + 1] > self.lists.starts[retrieved]
        neighbours = retrieved[has_tags][:n_wanted]
        is_familiar = space.familiarity(vector, similarities[0]) >= space.familiar[0]
        if not is_familiar or not len(neighbours):
            return Tagged(point, neighbours, {})
        numbers, table = self.lists.table(neighbours)
        transferred = tags.transfer(point, index.points(neighbours), table)
        scores = tags.choose(transferred, table)
        return Tagged(point, neighbours, dict(zip(numbers.tolist(), scores.tolist(), strict=True)))

    def listed(self, tagged: Tagged) -> list[int]:
        """Return the tags to list, the highest score first."""
        likely = _likely_tags(tagged.scores, self.settings.least_listed)
        likely.sort(key=lambda tag: -self._weighted_score(tagged, tag, self.settings.rarity))
        return sorted(likely[: self.settings.tags], key=lambda tag: -tagged.scores[tag])

    def plan(self, tagged: Tagged) -> tuple[QueryPlan, list[int]]:
        """Return all that a worker needs to label one query, and the images that it learns from."""
        training_sets = self._training_sets(tagged)
        members = chain.from_iterable(mined.positives + mined.negatives for mined in training_sets)
        images = sorted(set(members), key=lambda image: self.catalogue.image(image).digest)
        wholes = {}
        for mined in training_sets:
            whole = self._whole_of(mined.tag)
            if whole is not None:
                wholes[mined.tag] = whole
        sought = {mined.tag for mined in training_sets} | set(wholes.values())

        image_tags = [self._tags_and_wholes(image, wholes) for image in images]
        columns = _number_learned_tags(image_tags, sought)
        # A tag with no column of its own is one of the rare ones, which share the last.
        last = len(columns) - 1
        label_set = LabelSet(
            tags=[sorted({columns.get(tag, last) for tag in own}) for own in image_tags],
            n_tags=len(columns),
            large=sorted(columns[mined.tag] for mined in training_sets if mined.kind == "scene"),
            wholes=sorted((columns[part], columns[whole]) for part, whole in wholes.items()),
            objects=bool(self.frequencies.sum() < FEW_TAGS),
        )
        priors = self._priors(tagged, sought)
        labels = [self.class_of_tag.get(tag, self.rest) for tag in columns]
        row, shown = self._describe(tagged, training_sets)
        plan = QueryPlan(
            images=[self.catalogue.image(image).digest for image in images],
            label_set=label_set,
            beliefs=[round(priors.get(tag, 0.0), 5) for tag in columns],
            labels=[*labels, self.rest],
            tags=[row],
            shown=shown,
        )
        return plan, images

    def _weighted_score(self, tagged: Tagged, tag: int, rarity: float) -> float:
        """Weight a score by inverse frequency: the neighbours would have a common tag anyway."""
        return float(tagged.scores.get(tag, 0) / (self.frequencies[tag] + 1e-3) ** rarity)

    def _training_sets(self, tagged: Tagged) -> list[MinedSet]:
        """Return the positives and negatives of each tag that is looked for, the best tag first."""
        scores = {tag: score for tag, score in tagged.scores.items() if tag in self.class_of_tag}
        likely = _likely_tags(scores, self.settings.least_learned)
        likely.sort(key=lambda tag: -scores[tag])
        sizes = (self.settings.positives, self.settings.negatives)

        def similarity(images: Counts) -> Floats:
            return self.catalogue.index.points(images) @ tagged.point

        return [
            mine_set(tag, self._whole_of(tag), tagged.neighbours, self.lists, similarity, sizes)
            for tag in likely[:_MOST_LEARNED]
        ]

    def _whole_of(self, tag: int) -> int | None:
        """Return the tag that this one is a part of, if any."""
        name = plain_name(self.catalogue.names[tag])
        whole = self.catalogue.synonyms.wholes.get(name, "")
        return self.catalogue.numbers.get(plain_name(whole))

    def _tags_and_wholes(self, image: int, wholes: dict[int, int]) -> set[int]:
        """Return an image's tags. With a part, it has its whole too."""
        own = self.lists.of(image).tolist()
        return {*own, *(wholes[tag] for tag in own if tag in wholes)}

    def _priors(self, tagged: Tagged, sought: set[int]) -> dict[int, float]:
        """Return each tag's prior on the pixels, from 0 to 1."""
        rarity = self.settings.prior_rarity
        scores = {tag: self._weighted_score(tagged, tag, rarity) + 1e-6 for tag in sought}
        full = self.settings.saturation * max(scores.values(), default=1)
        return {tag: min(1, score / full) ** _PRIOR_EXPONENT for tag, score in scores.items()}

    def _describe(
        self, tagged: Tagged, training_sets: list[MinedSet]
    ) -> tuple[list[str], dict[str, object]]:
        """Return the query's row in tags.csv, and what the report shows of it."""
        listed = self.listed(tagged)
        names = [self.catalogue.names[tag] for tag in listed]
        scores = [f"{tagged.scores[tag]:.2f}" for tag in listed]
        status = "" if listed else UNLIKE
        row = ["|".join(names), "|".join(scores), status]

        scored = [f"{name} {score}" for name, score in zip(names, scores, strict=True)]
        shown_sets = []
        for mined in training_sets:
            positives = self._first_names(mined.positives)
            negatives = self._first_names(mined.negatives)
            shown_sets.append([self.catalogue.names[mined.tag], mined.kind, positives, negatives])
        # The run record stores these keys, and the report reads them.
        shown: dict[str, object] = {
            "tags": ", ".join(scored) or UNLIKE,
            "neighbours": self._first_names(tagged.neighbours),
            "lessons": shown_sets,
        }
        return row, shown

    def _first_names(self, images: Sequence[int] | Counts) -> list[str]:
        return [self.catalogue.image(image).entry.name for image in images[:_N_SHOWN]]


def _likely_tags(scores: dict[int, float], least: float) -> list[int]:
    """Return the tags that score at least so much, or else the best."""
    threshold = min(least, max(scores.values(), default=0))
    return [tag for tag, score in scores.items() if score >= threshold]


def _number_learned_tags(image_tags: list[set[int]], sought: set[int]) -> dict[int, int]:
    """Return the column, in a query's model, of each tag that it learns.

    The training images' other tags are learned too, to set them apart from those that are sought.
    """
    counts = Counter(chain.from_iterable(image_tags))
    others = sorted(counts.keys() - sought, key=lambda tag: (-counts[tag], tag))
    learned = sorted([*(counts.keys() & sought), *others[:_MOST_OTHERS]])
    if len(others) > _MOST_OTHERS:
        learned.append(_RARE_TAGS)
    return {tag: column for column, tag in enumerate(learned)}
