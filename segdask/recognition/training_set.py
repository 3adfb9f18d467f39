"""What a method asks to have kept of each training image, and what it is then given to fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.types import Counts, Vocabulary


class Study(NamedTuple):
    shaping: Any  # as JSON values, all that `describe` depends on besides the vocabularies
    describe: Callable[
        [Picture, Shape, Any], Any
    ]  # from a picture, its image's size, and its mask or `Marks`
    restore: Callable[[Any], Any]  # rebuilds what that gave, from the lists that it is stored as
    classes: tuple[str, ...]  # that the model will give
    vocabularies: Sequence[Vocabulary] = ()


class TrainingSet(NamedTuple):
    """The tables have a row for each example, and a column for each class."""

    source: str  # for messages
    classes: tuple[str, ...]
    background: int | None  # the class of all that no tag or box names
    examples: Sequence[
        Any
    ]  # each is read from storage when it is asked for, so give a worker this or a slice
    groups: Counts  # each example's image, numbered from 0; a mirrored copy shares it
    areas: Counts  # in its mask
    tagged: NDArray[np.bool_]
    boxed: NDArray[np.bool_]
    run: Callable[
        [Iterable[Callable[[], Any]]], Iterator[Any]
    ]  # yields the results of calls on the workers, in order

    @property
    def presence(self) -> NDArray[np.bool_]:
        return (self.areas > 0) | self.tagged | self.boxed

    def on_a_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        (result,) = self.run([partial(function, *arguments)])
        return result
