"""COCO: one JSON file of images, categories, and objects as polygons or run lengths. Crowds are void."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from segdask.core.errors import LabelError
from segdask.core.instances import box_of
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.names import plain_name
from segdask.core.types import VOID
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.text import read_text
from segdask.formats.tools.format import Files, Format, Item, Top
from segdask.formats.tools.shapes import Annotated, Annotation, Shaped, with_background

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
_KEYS = (b'"file_name"', b'"category_id"', b'"categories"')


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: int = 0
    width: int = 0


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] = []
    segmentation: list[list[float]] | dict[str, Any] | None = None
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []


class Coco(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        inner = Top.of(top.folders["annotations"]).ending(".json") if "annotations" in top.folders else []
        urls = [url for url in (*top.ending(".json")[:8], *inner) if _is_coco(url)]
        if not urls:
            return None
        images, names = Annotated(top.url, top.folders.get("images", top.url)), list[str]()
        if not labelled:
            return images.dataset
        for url in urls:
            names += _read_file(url, images)
        return images.finish(with_background(names, urls[0]))

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image

    def note(self, item: Item) -> Any:
        objects = [
            _object(self.numbers[plain_name(one.label)], one.box, one.mask and one.mask())
            | ({} if one.score is None else {"score": one.score})
            for one in item.things
        ]
        if item.mask is not None and (void := item.mask == VOID).any() and self.objects:
            objects.append(_object(0, box_of(void), void) | {"iscrowd": 1})
        return {"file_name": item.path, "height": item.shape[0], "width": item.shape[1]}, objects

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        images = [{"id": i} | image for i, (image, _) in enumerate(notes(), 1)]
        objects = ((i, one) for i, (_, own) in enumerate(notes(), 1) for one in own)
        annotations = ", ".join(json.dumps({"id": n, "image_id": i} | one) for n, (i, one) in enumerate(objects, 1))
        categories = [{"id": i, "name": name, "supercategory": name} for i, name in enumerate(self.objects, 1)]
        head = json.dumps({"info": {}, "licenses": [], "categories": categories, "images": images})
        yield "instances.json", f'{head[:-1]}, "annotations": [{annotations}]}}'.encode()


def _object(number: int, box: Any, mask: np.ndarray | None) -> dict[str, Any]:
    from pycocotools import mask as runs

    x0, y0, x1, y1 = box
    found = {"category_id": number + 1, "bbox": [x0, y0, x1 - x0, y1 - y0], "iscrowd": 0}
    if mask is None:
        return found | {"area": (x1 - x0) * (y1 - y0), "segmentation": []}
    encoded = runs.encode(np.asfortranarray(mask, np.uint8))
    return found | {"area": int(mask.sum()), "segmentation": encoded | {"counts": encoded["counts"].decode()}}


def _is_coco(url: str) -> bool:
    if url.rpartition("/")[2].lower().startswith(_OTHER_TASKS):
        return False
    ends = files.read_range(url, 0, 2**16) + files.read_range(url, max(0, (size := files.size(url)) - 2**16), size)
    ends = ends.replace(b"\0", b"")  # so that another encoding is refused by name, and not passed over
    return sum(key in ends for key in _KEYS) >= 2


def _read_file(url: str, images: Annotated) -> list[str]:
    try:
        file = msgspec.json.decode(read_text(url, MAX_FILE_BYTES), type=_File, strict=False)
    except msgspec.DecodeError as error:
        raise LabelError(f"{url}: this is not sound COCO: {error}.") from None
    names = {
        category.id: category.name for category in sorted(file.categories, key=lambda c: (isinstance(c.id, str), c.id))
    }
    objects = defaultdict(list)
    for one in file.annotations:
        if one.category_id not in names:
            raise LabelError(f"{url}: an object has the category {one.category_id}, which is not among its categories.")
        box = [*one.bbox[:2], one.bbox[0] + one.bbox[2], one.bbox[1] + one.bbox[3]] if len(one.bbox) == 4 else None
        polygons, runs = (one.segmentation, None) if isinstance(one.segmentation, list) else ([], one.segmentation)
        objects[one.image_id].append(Shaped(names[one.category_id], box, polygons, runs, bool(one.iscrowd)))
    for image in file.images:
        shape = (image.height, image.width) if min(image.height, image.width) > 0 else None
        images.add(image.file_name, Annotation(url, objects.pop(image.id, []), shape))
    for number, own in objects.items():
        images.add(f"the image of id {number}", Annotation(url, own))
    return list(names.values())
