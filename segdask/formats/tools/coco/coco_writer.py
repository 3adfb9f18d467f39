"""Writing COCO. Captions, tags and void go in keys of our own, which other tools pass over."""

import json
from typing import TypedDict, cast

from segdask.core.names import plain_name
from segdask.formats.tools.coco.coco_reader import IMAGE_INFO
from segdask.formats.tools.format import AllExported, Exported, Files, Format
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.objects.shapes import encode_runs

_Fields = dict[str, object]


class _Rows(TypedDict):
    """An image's rows in the file, less their ids, which are given once all images are known."""

    image: _Fields
    objects: list[tuple[str, _Fields]]  # each with its label


class Coco(Format):
    holds = frozenset(["splits", "captions", "scores", "tags", "ignored", "void"])

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image

    def keep_for_finish(self, item: Item) -> _Rows:
        objects = [(thing.label, _object_fields(thing)) for thing in item.things]
        return {"image": _image_fields(item), "objects": objects}

    def finish(self, exported: AllExported) -> Files:
        for split in self.splits:
            in_split = [image for image in exported() if image.split == split]
            labelled = [image for image in in_split if image.is_labelled]
            unlabelled = [image for image in in_split if not image.is_labelled]
            if in_split:
                yield _path("instances", split), self._format_file(labelled or unlabelled)
            # In one file with the others, an image without labels would be an empty scene.
            if labelled and unlabelled:
                yield _path(IMAGE_INFO, split), self._format_file(unlabelled)

    def _format_file(self, exported: list[Exported]) -> bytes:
        category_ids = self._choose_category_ids()
        images = []
        annotations: list[_Fields] = []
        for image_id, image in zip(_choose_image_ids(exported), exported, strict=True):
            rows = cast(_Rows, image.own)
            images.append({"id": image_id, **rows["image"]})
            for label, fields in rows["objects"]:
                ids = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[plain_name(label)],
                }
                annotations.append({**ids, **fields})
        categories = [
            {"id": category_ids[plain_name(name)], "name": name, "supercategory": name}
            for name in self.objects
        ]
        info = {}
        if any(image.model_labelled for image in exported):
            info["description"] = MODEL_LABELLED
        file = {
            "info": info,
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        return json.dumps(file).encode()

    def _choose_category_ids(self) -> dict[str, int]:
        """Keep the source's ids, unless two are the same. Other classes are numbered after them."""
        ids = {name: self.category_ids[name] for name in self.numbers if name in self.category_ids}
        if len(set(ids.values())) < len(ids):
            ids = {}
        first_free = max(self.category_ids.values()) + 1 if ids else 1
        without_id = [name for name in self.numbers if name not in ids]
        for number, name in enumerate(without_id, first_free):
            ids[name] = number
        return ids


def _choose_image_ids(exported: list[Exported]) -> list[object]:
    """Keep the source's ids if each image has its own, so that its files can score the results."""
    ids: list[object] = [image.labels.get("coco_id") for image in exported]
    if None in ids or len(set(ids)) < len(ids):
        return list(range(1, len(exported) + 1))
    return ids


def _path(task: str, split: str | None) -> str:
    return f"annotations/{task}_{split}.json" if split else f"{task}.json"


def _image_fields(item: Item) -> _Fields:
    height, width = item.shape
    fields: _Fields = {"file_name": item.path, "height": height, "width": width}
    for key in ("caption", "more_captions", "tags"):
        value = item.labels.get(key)
        if value:
            fields[key] = value
    if "url" in item.labels:
        fields["coco_url"] = item.labels["url"]
    if item.model_labelled:
        fields["model_labelled"] = True
    void = item.void
    if void is not None:
        fields["void"] = encode_runs(void)
    return fields


def _object_fields(thing: Thing) -> _Fields:
    x0, y0, x1, y1 = thing.box
    width = x1 - x0
    height = y1 - y0
    fields: _Fields = {"bbox": [x0, y0, width, height], "area": width * height, "segmentation": []}
    # COCO's scoring neither asks for a crowd nor faults a detection of it. That suits a difficult
    # object too.
    fields["iscrowd"] = 0 if thing.is_ordinary else 1
    if thing.mask:
        pixels = thing.mask()
        fields["area"] = int(pixels.sum())
        # COCO gives a crowd as run lengths, and never as polygons.
        if thing.polygons and thing.is_ordinary:
            fields["segmentation"] = thing.polygons
        else:
            fields["segmentation"] = encode_runs(pixels)
    if thing.difficult:
        fields["difficult"] = 1
    if thing.score is not None:
        fields["score"] = thing.score
    return fields
