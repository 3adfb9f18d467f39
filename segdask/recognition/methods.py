"""The methods, and all the settings that learning takes. A new method is added here."""

from typing import Literal

from segdask.features import Planes
from segdask.recognition.buildings import BuildingRecogniser, Orientogram
from segdask.recognition.multiseg import Multiseg, MultisegRecogniser
from segdask.recognition.pairs.finder import Pairs
from segdask.recognition.pairs.recogniser import PairRecogniser
from segdask.recognition.ratios import RatioRecogniser, Ratios
from segdask.recognition.recogniser import Recogniser
from segdask.recognition.weak import Weak, WeakRecogniser


class Learning(Multiseg, frozen=True):
    method: Literal["auto", "multiseg", "weak", "pairs", "orientogram"] = (
        "auto"  # "auto" goes by the labels that there are
    )
    weak: Weak = Weak()
    pairs: Pairs = Pairs()
    orientogram: Orientogram = Orientogram()

    @property
    def uses_scans(self) -> bool:
        return self.method == "orientogram" or any(isinstance(kind, Planes) for kind in self.description.words)

    def recogniser(self) -> type[Recogniser]:
        weak = RatioRecogniser if isinstance(self.weak.learner, Ratios) else WeakRecogniser
        kinds: dict[str, type[Recogniser]] = {
            "multiseg": MultisegRecogniser,
            "weak": weak,
            "pairs": PairRecogniser,
            "orientogram": BuildingRecogniser,
        }
        return kinds[self.method]
