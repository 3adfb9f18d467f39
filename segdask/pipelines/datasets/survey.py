"""A look at a dataset's masks, where its list of classes leaves open what their values mean."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.names import BACKGROUND
from segdask.core.types import VOID, Mask, void_of
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.labels.legend import Legend, plain_legend, read_mask
from segdask.formats.labels.masks import count_values, declares_void

UNNAMED_BINARY = (BACKGROUND, "object")
_REMEDY = "give each value's class in classes.csv, with the header value,class"

# These constants are all chosen by hand.
_N_NAMED = 3  # masks of each kind, in a message
_N_SAMPLED = 64  # masks, where a list of three classes or more leaves little open
_LEAST_GREY = 32  # a lower value looks black, so it was not chosen as a shade of grey
_MOST_SHADES = 8  # that someone would give to classes
_LEAST_SOFT_LEVELS = 3  # between black and white, along a soft edge
_MOST_FLAT_SHARE = 0.25  # of a soft edge's pixels, that have the level of their neighbours

log = logging.getLogger("segdask")


@dataclass
class _Survey:
    """What some masks hold. Each mask is of one kind:

    soft   it has a blurred edge
    white  it has only black and white
    mixed  it has white and another value
    plain  it has another value, and no white
    sure   it has only black, or we wrote it
    """

    values: set[int] = field(default_factory=set)  # less the highest of the type
    counts: Counter[str] = field(default_factory=Counter)  # of the masks of each kind
    examples: dict[str, list[str]] = field(default_factory=dict)  # the first files of each kind

    @classmethod
    def total(cls, surveys: Sequence["_Survey"]) -> "_Survey":
        total = cls()
        for survey in surveys:
            total.values |= survey.values
            total.counts.update(survey.counts)
            for kind, files in survey.examples.items():
                total.examples[kind] = [*total.examples.get(kind, ()), *files][:_N_NAMED]
        return total

    @property
    def is_mostly_white(self) -> bool:
        return self.counts["white"] > self.counts["mixed"] + self.counts["plain"]

    def name(self, *kinds: str) -> str:
        """Return the first few masks of these kinds."""
        files = [file for kind in kinds for file in self.examples.get(kind, ())][:_N_NAMED]
        n_more = sum(self.counts[kind] for kind in kinds) - len(files)
        text = ", ".join(files)
        return f"{text} and {n_more:,} more" if n_more else text


def read_legend(dataset: Dataset, session: Session, only_present: bool = False) -> Legend:
    """Return the legend of a dataset's masks.

    With `only_present`, a list of more than 255 classes is cut down to those that the masks hold.
    """
    listed = dataset.classes or ()
    masked = dataset.with_masks()
    cut_down = only_present and len(listed) > VOID
    is_sampled = len(listed) > 2 and not cut_down
    if is_sampled:
        masked = sample([masked], _N_SAMPLED)[0]
    job = Job("survey", masked, ("mask",), _survey_mask)
    survey = session.reduce(job, combine=_Survey.total) or _Survey()
    if cut_down:
        return plain_legend(listed).of_values(survey.values)
    if is_sampled and survey.is_mostly_white:
        raise LabelError(
            f"White may be a class or void in {survey.name('white')}, which hold only 0 and 255, "
            f"beside a list of {len(listed)} classes. To say which, {_REMEDY}."
        )
    if is_sampled or not len(masked):
        return plain_legend(listed)
    if survey.counts["soft"]:
        raise LabelError(
            f"{survey.name('soft')}: the edges are soft, with levels of grey that are no classes. "
            "Save the masks with hard edges, such as by a threshold at 128."
        )
    is_binary = survey.values - {VOID} <= {0, 1} and len(listed) != 1
    if is_binary and _is_white_on_black(survey):
        return plain_legend(listed or UNNAMED_BINARY)._replace(white=1)
    return plain_legend(listed or _name_by_value(survey))


def _is_white_on_black(survey: _Survey) -> bool:
    """Tell whether white is the object in masks of two classes, and not void."""
    n_white = survey.counts["white"]
    n_mixed = survey.counts["mixed"]
    n_plain = survey.counts["plain"]
    if n_white <= n_mixed:  # white stands beside the object as often as alone
        n_with_white = n_white + n_mixed
        n_without_white = n_plain + survey.counts["sure"]
        if 0 < n_with_white <= _N_NAMED < n_without_white:
            few = survey.name("mixed", "white")
            log.warning(f"White is taken for void in {few}, where the object is 1.")
        return False
    if n_mixed or n_plain > n_white:
        raise LabelError(
            "White may be the object or void: the object is 1 in "
            f"{survey.name('mixed', 'plain')}, but there is only 0 and 255 in "
            f"{survey.name('white')}. Save all masks alike, or {_REMEDY}; the class of 255 may be "
            "void."
        )
    if n_plain:
        log.info(f"The object is white in most masks, and 1 in {survey.name('plain')}.")
    return True


def _name_by_value(survey: _Survey) -> tuple[str, ...]:
    """Return classes that are named "0", "1" and so on, for masks that have no list."""
    values = sorted(survey.values - {VOID}) or [0]
    if values[-1] > VOID:
        raise LabelError(
            f"{survey.name('plain', 'mixed', 'sure')}: values past {VOID} need a list of "
            "classes, classes.txt."
        )
    has_white = survey.counts["mixed"] or survey.counts["white"]
    shades = [value for value in values if value]
    are_greys = 0 < len(shades) < _MOST_SHADES and shades[0] >= _LEAST_GREY
    if survey.is_mostly_white or (has_white and are_greys):
        raise LabelError(
            f"White may be a class or void in {survey.name('white', 'mixed')}, beside values such "
            f"as {values[-1]} in {survey.name('mixed', 'plain', 'sure')}. To say which, {_REMEDY}."
        )
    return tuple(map(str, range(values[-1] + 1)))


def _survey_mask(record: Record) -> _Survey:
    mask = read_mask(record)
    values = set(count_values(mask))
    whites = values & {VOID, void_of(mask)}
    others = values - whites - {0}
    if declares_void(record.parts["mask"]):
        kind = "sure"
    elif _has_soft_edges(mask, others):
        kind = "soft"
    elif others:
        kind = "mixed" if whites else "plain"
    else:
        kind = "white" if whites else "sure"
    return _Survey(values - {void_of(mask)}, Counter([kind]), {kind: [record.origins["mask"]]})


def _has_soft_edges(mask: Mask, levels: set[int]) -> bool:
    """Classes fill areas, whereas the levels of a soft edge lie in lines."""
    if len(levels) < _LEAST_SOFT_LEVELS or max(levels) < _LEAST_GREY:
        return False
    inner = mask[:-1, :-1]
    is_grey = np.isin(inner, list(levels))
    is_flat = (inner == mask[1:, :-1]) & (inner == mask[:-1, 1:])
    return bool((is_grey & is_flat).sum() < _MOST_FLAT_SHARE * is_grey.sum())
