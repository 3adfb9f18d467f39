"""The methods, by name. A new one is added to `METHODS`, and its own settings to `Config`."""

from typing import TYPE_CHECKING, Any, Literal

from segdask.recognition.buildings import BuildingRecogniser
from segdask.recognition.multiseg.multiseg_recogniser import MultisegRecogniser
from segdask.recognition.pairs.pair_recogniser import PairRecogniser
from segdask.recognition.recogniser import Recogniser
from segdask.recognition.weak_labels.likelihood_ratios import Ratios
from segdask.recognition.weak_labels.ratio_recogniser import RatioRecogniser
from segdask.recognition.weak_labels.weak_recogniser import WeakRecogniser
from segdask.recognition.weak_labels.weak_settings import Weak

AnyRecogniser = Recogniser[Any]

METHODS: dict[str, type[AnyRecogniser]] = {
    "multiseg": MultisegRecogniser,
    "weak": WeakRecogniser,
    "pairs": PairRecogniser,
    "orientogram": BuildingRecogniser,
}

# A type checker cannot follow a Literal that is built when the module runs.
if TYPE_CHECKING:
    Method = str
else:
    Method = Literal["auto", *METHODS]


def choose_recogniser(method: str, weak: Weak) -> type[AnyRecogniser]:
    """Return the class that carries out a method. The method `weak` has one for each learner."""
    if method == "weak" and isinstance(weak.learner, Ratios):
        return RatioRecogniser
    return METHODS[method]
