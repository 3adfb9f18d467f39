"""What a task of an export does: it checks each image and its labels, and writes their files."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from segdask.core.errors import ImageError
from segdask.core.imaging.pixels import Shape
from segdask.dataflow.job import Done
from segdask.formats.dataset import Parts, Record
from segdask.formats.images import read_shape, suffix_of, upright_copy, verify
from segdask.formats.labels.annotations import BoxRow, split_tags
from segdask.formats.labels.legend import Legend, read_mask, require_same_size
from segdask.formats.labels.masks import decode_instances, decode_regions, encode_mask, is_ours
from segdask.formats.tools.format import Exported, Format
from segdask.formats.tools.objects.items import Item
from segdask.formats.tools.objects.shapes import AnnotatedObject
from segdask.pipelines.datasets.new_folder import NewFolder
from segdask.pipelines.outputs.result_parts import CLASS_CONFIDENCES
from segdask.pipelines.outputs.tables import file_suffix

# These parts are no longer true once a result has been corrected.
_OF_THE_MODEL = ("found", "instances", "confidence")
PARTS = ("image", "mask", "labels", "objects", "tags", CLASS_CONFIDENCES, *_OF_THE_MODEL)

# The kinds of label that a format may have no place for, and their words in a warning.
LOSSES = {
    "tags": "tags",
    "ignored": "crowds and difficult objects, which are left out",
    "void": "void, which lies outside every object",
    "boxes": "boxes without a mask",
}


def prepare(legend: Legend, heeds_orientation: bool, record: Record) -> Record:
    """Check an image against its labels, turn it upright if need be, and renumber its mask."""
    verify(record.parts["image"])
    shape = read_shape(record.parts["image"])
    parts = dict(record.parts)
    upright = None if heeds_orientation else upright_copy(parts["image"])
    if upright:
        parts["image"] = upright
        parts["suffix"] = suffix_of(upright).encode()
    if "mask" not in parts:
        return record._replace(parts=parts)

    mask = legend.read(record)
    require_same_size(mask.shape, record.origins["mask"], shape, "its image")
    model_labelled = is_ours(parts["mask"])
    is_result = CLASS_CONFIDENCES in parts or "found" in parts
    if is_result and not model_labelled:  # someone has corrected it
        parts = {part: data for part, data in parts.items() if part not in _OF_THE_MODEL}
    if "instances" in parts:
        _check_instances(parts["instances"], record.name, shape)
    parts["mask"] = encode_mask(mask, model_labelled=model_labelled)
    return record._replace(parts=parts)


def _check_instances(data: bytes, name: str, shape: Shape) -> None:
    try:
        instances = decode_instances(data)
    except ImageError as error:
        raise ImageError(f"its map of instances: {error}") from None
    require_same_size(instances.shape, f"The map of instances of {name}", shape, "its image")


class ShardWriter(NamedTuple):
    format: Format
    folder: NewFolder
    number: int  # of the shard
    split: str | None
    names: dict[str, str]  # of each image's files
    only_listed: bool  # tags and objects of other classes than the format's are left out

    def write(self, images: list[Done[Record]]) -> list[Exported]:
        """Write the files of prepared images, and return the row of each."""
        if not images:
            return []
        exported = []

        def items() -> Iterator[Item]:
            # One image at a time is decoded. Its row comes once the format has written it.
            for done in images:
                item = self._item(done.value)
                yield item
                exported.append(self._exported(item))

        contents = list(self.format.write_shard(items(), self.number, self.split))
        self.folder.write(str(self.number), contents)
        return exported

    def _item(self, record: Record) -> Item:
        parts = record.parts
        image = parts["image"]
        labels = json.loads(parts.get("labels", b"{}"))
        if "tags" in parts:
            mined_row = json.loads(parts["tags"])[0]
            labels["tags"] = split_tags(mined_row[0])
        item = Item(
            name=self.names[record.name],
            suffix=parts.get("suffix", b"").decode() or file_suffix(record) or suffix_of(image),
            image=image,
            shape=read_shape(image),
            split=self.split,
            classes=self.format.classes,
            background=self.format.background,
            labels=labels,
        )
        if "mask" in parts:
            item.mask = read_mask(record._replace(origins={"mask": record.name}))
            item.model_labelled = is_ours(parts["mask"])
        _add_objects_and_scores(item, parts)
        item.keep_only(self.format.numbers, tags_too=self.only_listed)
        return item

    def _exported(self, item: Item) -> Exported:
        scores = self._scores_without_place(item)
        lost = self._losses(item)
        own = self.format.keep_for_finish(item)
        return Exported(
            name=item.name,
            path=item.path,
            split=item.split,
            is_labelled=item.is_labelled,
            model_labelled=item.model_labelled,
            lost=lost,
            labels=item.labels,
            scores=scores,
            own=own,
        )

    def _scores_without_place(self, item: Item) -> list[BoxRow]:
        """Return the scored boxes, if the format's own files have no place for scores."""
        has_scores = item.model_labelled or any(one.score is not None for one in item.objects or ())
        if not has_scores or "scores" in self.format.holds:
            return []
        return [[one.label, *one.box, one.score] for one in item.things if one.score is not None]

    def _losses(self, item: Item) -> list[str]:
        """Return the kinds of label that an image has, and that the format has no place for."""
        holds = self.format.holds
        lost = [kind for kind in ("tags", "ignored") if kind not in holds and item.labels.get(kind)]
        if "void" not in holds and item.void is not None:
            lost.append("void")
        if self.format.has_only_masks and item.mask is None and item.labels.get("boxes"):
            lost.append("boxes")
        return lost


def _add_objects_and_scores(item: Item, parts: Parts) -> None:
    if "objects" in parts:
        item.objects = msgspec.json.decode(parts["objects"], type=list[AnnotatedObject])
    if "instances" in parts:
        item.instances = decode_instances(parts["instances"])
    if "found" in parts:
        item.detections = json.loads(parts["found"])
    if "confidence" in parts:
        item.confidence = decode_regions(parts["confidence"])
    if CLASS_CONFIDENCES in parts:
        item.class_confidences = json.loads(parts[CLASS_CONFIDENCES])
