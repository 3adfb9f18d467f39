"""The stage that turns each labelled image into a training example."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numcodecs import Zstd

from segdask.core.errors import ImageError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.names import plain_name
from segdask.core.types import Mask
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Parts, Record
from segdask.formats.labels.annotations import Named
from segdask.formats.labels.legend import Legend, require_same_size
from segdask.formats.labels.masks import count_classes
from segdask.pipelines.stages.pictures import WHOLE, View, network_on_gpu, read_view, with_networks
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.methods import AnyRecogniser
from segdask.recognition.training_set import Preprocessing
from segdask.recognition.weak_labels.constraints import TagsAndBoxes
from segdask.store.values import VALUE, pack, unpack, unpack_as
from segdask.store.work import WorkStore

FACTS = "facts"  # the part of a stored example that the client reads

# Areas are whole numbers of this fraction of the frame, so their sum does not depend on its order.
_AREA_UNITS = 2**20
_ZSTD = Zstd(level=1)


class LabelReader(NamedTuple):
    """How the names in tags and boxes are read."""

    numbers: dict[str, int]  # of the classes, by their plain names
    use: tuple[str, ...]  # the kinds of label that count

    def tags_and_boxes(self, record: Record) -> TagsAndBoxes:
        tags, boxes, ignored = Named.of(record, self.use)
        own_boxes = [[self._number(box[0]), *box[1:5]] for box in boxes if self._knows(box[0])]
        own_tags = None
        if tags is not None:
            own_tags = [self._number(tag) for tag in tags if self._knows(tag)]
        elif boxes and not own_boxes:
            own_tags = []  # its objects are all of other classes
        own_ignored = [[self._number(box[0]), *box[1:5]] for box in ignored]
        return TagsAndBoxes(own_tags, own_boxes, own_ignored)

    def _knows(self, name: str) -> bool:
        return plain_name(name) in self.numbers

    def _number(self, name: str) -> int:
        return self.numbers.get(plain_name(name), -1)


class Facts(NamedTuple):
    """The little that the client needs to know of an example."""

    image: int  # a checksum of its pixels, which all its views share
    shape: Shape
    areas: dict[int, int]  # of its mask's classes
    tagged: list[int]  # if it has no mask, the classes in its tags
    boxed: list[int]  # and those in its boxes
    is_labelled: bool

    @classmethod
    def of(cls, result: Record) -> "Facts":
        return unpack_as(cls, result.parts[FACTS])


class Described(NamedTuple):
    example: object  # of the method's own type
    facts: Facts


class Describer(NamedTuple):
    """Makes the stage for each kind of label."""

    method: type[AnyRecogniser]
    extractor: FeatureExtractor
    preprocessing: Preprocessing
    work: WorkStore
    has_gpu: Callable[[], bool]
    # Stored examples are large, so they are read, and so checked, only if this is set.
    checked: bool
    view: View = WHOLE

    def stage(self, labels: Legend | LabelReader) -> Stage[Described]:
        meaning: object = labels
        if isinstance(labels, Legend):
            meaning = [sorted(labels.meanings.items()), labels.white, len(labels.classes)]
        key = make_key(
            "describe",
            __name__,
            self.method.preprocessing.__qualname__,
            self.preprocessing.depends_on,
            meaning,
            self.view,
        )
        describe = partial(
            _describe, self.extractor, self.preprocessing.describe, labels, self.view
        )
        wanted = None if self.checked else (FACTS,)
        batched = network_on_gpu(self.has_gpu, self.extractor, self.view)
        encode = partial(_encode, self.preprocessing.compresses_well)
        function = with_networks(self.work, self.extractor, describe)
        return Stage(key, function, encode, wanted, batched)


def _describe(
    extractor: FeatureExtractor,
    make_example: Callable[[Picture, Shape, Mask | TagsAndBoxes], object],
    labels: Legend | LabelReader,
    view: View,
    record: Record,
) -> Described:
    picture, shape, checksum = read_view(record, extractor, view)
    if isinstance(labels, Legend):
        mask = labels.read(record)
        require_same_size(mask.shape, record.origins["mask"], shape, "its image")
        mask = view.of(mask, checksum)
        areas = _class_areas(mask)
        example = make_example(picture, mask.shape, mask)
        return Described(example, Facts(checksum, shape, areas, [], [], bool(areas)))
    weak = labels.tags_and_boxes(record)
    _require_inside(weak, shape)
    example = make_example(picture, shape, weak.mirrored(shape[1]) if view.mirrored else weak)
    boxed = [int(box[0]) for box in weak.boxes]
    is_labelled = weak.tags is not None or bool(boxed)
    facts = Facts(checksum, shape, {}, weak.tags or [], boxed, is_labelled)
    return Described(example, facts)


def _class_areas(mask: Mask) -> dict[int, int]:
    """Areas are rounded up, so no class that is there has none."""
    counts = count_classes(mask)
    return {label: -(-count * _AREA_UNITS // mask.size) for label, count in counts.items()}


def _require_inside(weak: TagsAndBoxes, shape: Shape) -> None:
    height, width = shape
    for _, *corners in weak.boxes:
        x0, y0, x1, y1 = corners
        if x0 >= width or y0 >= height or min(x1, y1) <= 0:
            raise ImageError(f"its box {corners} lies outside its {width}×{height} pixels")


def _encode(compressed: bool, described: Described) -> Parts:
    example = pack(described.example)
    if compressed:
        example = bytes(_ZSTD.encode(example))
    return {VALUE: example, FACTS: pack(described.facts)}


def restore_example(restore: Callable[[Any], object], compressed: bool, data: bytes) -> object:
    """Return the example whose stored value this is."""
    return restore(unpack(_ZSTD.decode(data) if compressed else data))
