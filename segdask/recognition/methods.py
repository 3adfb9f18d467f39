"""The methods, and all the settings that learning takes. A new method is added to `METHODS`."""

from typing import TYPE_CHECKING, Any, Literal

from segdask.core.settings import as_table
from segdask.recognition.buildings import BuildingRecogniser, Orientogram
from segdask.recognition.multiseg import Multiseg, MultisegRecogniser
from segdask.recognition.pairs.finder import Pairs
from segdask.recognition.pairs.pair_recogniser import PairRecogniser
from segdask.recognition.recogniser import Recogniser
from segdask.recognition.weak_labels.weak import Weak, WeakRecogniser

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
    method: Method = "auto"
    """"auto" goes by the labels that there are."""
    weak: Weak = Weak()
    pairs: Pairs = Pairs()
    orientogram: Orientogram = Orientogram()

    @property
    def uses_scans(self) -> bool:
        return self.extractor.uses_scans or self.recogniser().takes_scans

    def recogniser(self) -> type[Recogniser]:
        return METHODS[self.method].variant(self)

    def kept(self) -> dict[str, Any]:
        """Return the settings that the method uses."""
        table = as_table(self)
        names = zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True)
        return {key: table[key] for name, key in names if name in self.recogniser().uses}
