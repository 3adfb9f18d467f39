"""The parts that a method learns, each a named tuple of arrays, as a model file's named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from segdask.core.types import Vocabulary

Arrays = dict[str, np.ndarray]


class Part(Protocol):
    """A named tuple of arrays. Its fields' names are in model files, so they cannot change."""

    @property
    def _fields(self) -> tuple[str, ...]: ...

    def _asdict(self) -> dict[str, Any]: ...


SomePart = TypeVar("SomePart", bound=Part)


def flatten_parts(parts: Mapping[str, Part]) -> Arrays:
    """Return each array under the name `<part>.<field>`."""
    arrays = {}
    for name, part in parts.items():
        for field, array in part._asdict().items():
            arrays[f"{name}.{field}"] = array
    return arrays


def restore_part(kind: type[SomePart], name: str, arrays: Arrays) -> SomePart:
    """Return one of the parts that were flattened."""
    fields: tuple[str, ...] = kind._fields  # type: ignore[assignment]
    return kind(*(arrays[f"{name}.{field}"] for field in fields))


def common_arrays(vocabularies: Sequence[Vocabulary], frame: Sequence[int]) -> Arrays:
    """Return what every model holds: its vocabularies, and the size of its training images."""
    parts = {f"vocabulary{i}": vocabulary for i, vocabulary in enumerate(vocabularies)}
    return flatten_parts(parts) | {"frame": np.array(frame)}
