"""For each method, what is kept of a training image, and the graph that fits a model to those."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import LabelError, UsageError
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.runtime import computing
from segdask.core.settings import as_table, suggest
from segdask.core.types import Floats, Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.stage import make_key
from segdask.formats.annotations import plain_name
from segdask.pipelines.examples import Describe, Examples, region_examples
from segdask.pipelines.legend import find_background
from segdask.pipelines.supervision import Supervision
from segdask.pipelines.vocabularies import learn_vocabularies
from segdask.recognition import buildings, ratios, weak
from segdask.recognition.examples import Example
from segdask.recognition.methods import Learning
from segdask.recognition.multiseg import MultisegRecogniser
from segdask.recognition.pairs import recogniser as pairs
from segdask.recognition.pairs.learning import Outlined, learn_finder
from segdask.recognition.recogniser import Arrays, Recogniser, named
from segdask.store.references import Stored
from segdask.vocabulary.steps import step

_TALLIED_AT_ONCE = 64


class Fitter:
    def __init__(self, session: Session, supervision: Supervision, settings: Learning) -> None:
        self.session, self.supervision, self.settings = session, supervision, settings

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return learn_vocabularies(self.session, self.supervision.datasets, self.settings)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.supervision.classes

    def describer(self) -> tuple[str, Describe]:
        return region_examples(self.settings.description, self.vocabularies)

    def fit(self, examples: Examples) -> Arrays:
        marks = [kept.digest for kept in examples.references]
        key = make_key(
            "fit", as_table(self.settings), digest(examples.areas.tobytes()), marks, self.supervision.background
        )
        return self.session.work.remember(key, lambda: self._fit(examples))

    def _fit(self, examples: Examples) -> Arrays:
        stored, areas = Stored(examples.references, Example.from_lists), examples.areas
        return self._on_a_worker(self.settings.fit, stored, examples.groups, areas > 0, areas.sum(0) / areas.sum())

    def _on_a_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.session.compute(step(partial(function, *arguments), "fit")(), "fit")


class WeakFitter(Fitter):
    def _fit(self, examples: Examples) -> Arrays:
        # A class needs no box, or no tag, if no image has one for it.
        tagged, boxed, present = examples.marked(0).any(0), examples.marked(1).any(0), examples.presence
        unmarked = present.any(0) & ~np.array([boxed, boxed | tagged])
        unmarked[1] |= present.all(0) & ~boxed
        if (background := self.supervision.background) is not None:
            unmarked[:, background] = present[:, background] = True
        stored = Stored(examples.references, Example.from_lists)
        return self._on_a_worker(weak.fit, self.settings, stored, examples.groups, present, unmarked)


class RatioFitter(Fitter):
    def _fit(self, examples: Examples) -> Arrays:
        settings, references, present = self.settings.weak.learner, examples.references, examples.presence
        assert isinstance(settings, ratios.Ratios)
        background = np.arange(examples.n_classes) == self.supervision.background
        centres = self._on_a_worker(
            ratios.learn_centres, Stored(references, Example.from_lists), settings, self.settings.seed
        )
        spans = (slice(start, start + _TALLIED_AT_ONCE) for start in range(0, len(references), _TALLIED_AT_ONCE))
        calls = (
            partial(_tally, Stored(references[s], Example.from_lists), present[s], centres, settings) for s in spans
        )
        total = reduce(ratios.Tallies.plus, self.session.stream(calls, "tally"))
        return named({"scorer": ratios.score(total, centres, background)})


class PairFitter(Fitter):
    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return []

    def describer(self) -> tuple[str, Describe]:
        description = self.settings.description
        backbone = description.backbone and as_table(description.backbone)
        return make_key("parts", description.max_pixels, backbone, self.settings.pairs.levels), partial(
            _outlined, self.settings
        )

    def _fit(self, examples: Examples) -> Arrays:
        stored, has, background = (
            Stored(examples.references, Outlined.from_lists),
            examples.presence,
            find_background(self.supervision.classes),
        )
        labels = [label for label in np.flatnonzero(has.any(0)).tolist() if label != background]
        learn = (
            partial(learn_finder, stored, has[:, i], i, self.classes[i], self.settings.pairs, self.settings.seed)
            for i in labels
        )
        finders = self.session.compute(step(list, "finders")([step(one, "fit")() for one in learn]), "fit")
        return pairs.finder_arrays(background, dict(zip(labels, finders, strict=True)))


class BuildingFitter(Fitter):
    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return []

    @cached_property
    def target(self) -> int:
        classes, wanted = self.supervision.classes, self.settings.orientogram.target
        if plain_name(wanted) in (keys := [plain_name(name) for name in classes]):
            return keys.index(plain_name(wanted))
        if len(classes) == 2 and wanted == buildings.Orientogram().target:
            return 1 - find_background(classes)
        raise UsageError(f"orientogram.target: there is no class {wanted!r}. {suggest(wanted, classes)}")

    @property
    def classes(self) -> tuple[str, ...]:
        classes = self.supervision.classes
        return classes[1 - self.target] if len(classes) == 2 else "background", classes[self.target]

    def describer(self) -> tuple[str, Describe]:
        return make_key("blocks", self.settings.description.max_pixels, self.target), partial(_blocks, self.target)

    def _fit(self, examples: Examples) -> Arrays:
        if not examples.presence[:, self.target].any():
            raise LabelError(f"{self.supervision.datasets[0].url}: no mask holds {self.classes[1]}.")
        stored = Stored(examples.references, buildings.Blocks._make)
        return named({"blocks": self._on_a_worker(buildings.learn_blocks, stored, self.settings.seed)})


def _blocks(target: int, picture: Picture, shape: Shape, mask: Any) -> buildings.Blocks:
    return buildings.label_blocks(picture, mask, target)


def _outlined(settings: Learning, picture: Picture, shape: Shape, mask: Any) -> Outlined:
    return pairs.describe(settings, picture, mask)


def _tally(
    examples: Sequence[Example], presence: np.ndarray, centres: Floats, settings: ratios.Ratios, again: bool
) -> ratios.Tallies:
    with computing():
        tallies = (ratios.tally(examples[i], tags, centres, settings) for i, tags in enumerate(presence))
        return reduce(ratios.Tallies.plus, tallies)


FITTERS: dict[type[Recogniser], type[Fitter]] = {
    MultisegRecogniser: Fitter,
    weak.WeakRecogniser: WeakFitter,
    ratios.RatioRecogniser: RatioFitter,
    pairs.PairRecogniser: PairFitter,
    buildings.BuildingRecogniser: BuildingFitter,
}
