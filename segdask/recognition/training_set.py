"""What a method asks to have kept of each training image, and what it is then given to fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.settings import Count, Settings
from segdask.core.types import Counts, Vocabulary

Result = TypeVar("Result")


class Sampling(Settings, frozen=True):
    """What is learned from. The bounds keep training's memory flat."""

    vocabulary_images: Count = 128
    """The most images that the vocabularies of visual words are learned from."""
    descriptors: Count = 32_768
    """How many local descriptors are drawn for each vocabulary, over all those images."""
    training_images: Count = 20_000
    """The most labelled images to learn from."""
    mirror: bool = False
    """Also learn from each image flipped left to right."""
    crops: Annotated[int, Meta(ge=0, le=16)] = 0
    """Also learn from this many random crops of each image that has a mask."""


class Preprocessing(NamedTuple):
    """How a method turns a labelled image into a training example, whose type is the method's."""

    # All that `describe` depends on, as JSON values.
    depends_on: object
    # Makes an example from a picture, its image's size, and its mask or its `TagsAndBoxes`.
    describe: Callable[[Picture, Shape, Any], object]
    # Rebuilds an example from the lists that it is stored as.
    restore: Callable[[Any], object]
    # The classes that the model will give.
    classes: tuple[str, ...]
    vocabularies: Sequence[Vocabulary] = ()
    # Whether compressing an example saves enough to be worth the time.
    compresses_well: bool = False


class Runner(Protocol):
    def __call__(self, calls: Iterable[Callable[[], Result]], /) -> Iterator[Result]:
        """Make the calls, on the workers if there are any, and yield their results in order."""


def run_here(calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The `Runner` that needs no workers."""
    return (call() for call in calls)


class TrainingSet(NamedTuple):
    """The examples, and tables with a row for each example and a column for each class."""

    source: str  # for messages
    classes: tuple[str, ...]
    background: int | None  # the class of all that no tag or box names
    # Each is read from storage when it is asked for, so give a worker this or a slice of it.
    examples: Sequence[Any]
    groups: Counts  # each example's image, numbered from 0; a mirrored copy or a crop shares it
    areas: Counts  # in its mask
    tagged: NDArray[np.bool_]
    boxed: NDArray[np.bool_]
    model_labelled: NDArray[np.bool_]  # (examples,) whether its mask is a teacher's
    run: Runner

    @property
    def presence(self) -> NDArray[np.bool_]:
        """Whether each example holds each class, by any kind of label."""
        return (self.areas > 0) | self.tagged | self.boxed

    def for_a_worker(self) -> "TrainingSet":
        """Return a copy that can be sent to a worker, where it makes its calls by itself."""
        return self._replace(run=run_here)

    def on_a_worker(self, function: Callable[..., Result], *arguments: object) -> Result:
        (result,) = self.run([partial(function, *arguments)])
        return result
