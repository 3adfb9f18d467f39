"""The methods, and all the settings that learning takes. A new method is added to `METHODS`."""

from typing import TYPE_CHECKING, Any, Literal

from segdask.core.settings import as_table
from segdask.recognition.buildings import BuildingRecogniser, Orientogram
from segdask.recognition.multiseg import Multiseg, MultisegRecogniser
from segdask.recognition.pairs.finder import Pairs
from segdask.recognition.pairs.recogniser import PairRecogniser
from segdask.recognition.recogniser import Recogniser
from segdask.recognition.weak import Weak, WeakRecogniser

METHODS: dict[str, type[Recogniser]] = {
    "multiseg": MultisegRecogniser,
    "weak": WeakRecogniser,
    "pairs": PairRecogniser,
    "orientogram": BuildingRecogniser,
}

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal["auto", *METHODS]


class Learning(Multiseg, frozen=True):
    method: Method = "auto"  # "auto" goes by the labels that there are
    weak: Weak = Weak()
    pairs: Pairs = Pairs()
    orientogram: Orientogram = Orientogram()

    @property
    def uses_scans(self) -> bool:
        return self.description.uses_scans or self.recogniser().takes_scans

    def recogniser(self) -> type[Recogniser]:
        return METHODS[self.method].variant(self)

    def kept(self) -> dict[str, Any]:
        """Return the settings that the method uses."""
        return {name: value for name, value in as_table(self).items() if name in self.recogniser().uses}
