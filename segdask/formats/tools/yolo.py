"""YOLO: a text file for each image, with a class number and then a box or a polygon on each line, from 0 to 1."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.folder import walk
from segdask.formats.images import SUFFIXES
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.format import Files, Format, Item, Thing, Top, lines, one_ring
from segdask.formats.tools.shapes import Annotated, Annotation, Shaped, with_background

_LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")
_MAX_BYTES = 2**26


class Yolo(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders, listed = top.folders, top.find(*_LISTS)
        beside = folders.get("obj_train_data", top.url)  # as Darknet and LabelImg have it
        if {"images", "labels"} <= folders.keys() and next(walk(folders["labels"], frozenset(["txt"])), None):
            pictures, texts = folders["images"], folders["labels"]
        elif listed and any(
            files.exists(f"{url[:-4]}.{s}") for url in Top.of(beside).ending(".txt")[:3] for s in sorted(SUFFIXES)
        ):
            pictures = texts = beside
        else:
            return None
        images = Annotated(top.url, pictures)
        if not labelled:
            return images.dataset
        listed = listed or Top.of(texts).find("classes.txt")
        names = _read_names(listed) if listed else None
        for path, _ in walk(texts, frozenset(["txt"])):
            if path.rpartition("/")[2].lower() != "classes.txt":
                images.add(path[:-4], Annotation(url := f"{texts}/{path}", _read_objects(url, names), relative=True))
        classes = with_background(names or sorted(images.names, key=int), listed or top.url)
        return images.finish(classes, unlisted=Annotation(top.url))  # no file means no object

    def write(self, item: Item) -> Files:
        rows = ((one, self.coordinates(one) / item.shape[::-1]) for one in item.things)
        yield f"images/{item.path}", item.image
        texts = (
            " ".join([str(self.numbers[plain_name(one.label)]), *(f"{v:.6f}" for v in xy.flat)]) for one, xy in rows
        )
        yield f"labels/{item.name}.txt", lines(texts)

    def coordinates(self, one: Thing) -> np.ndarray:
        ring = one_ring(one.mask()) if one.mask else np.zeros((0, 2))
        return ring if len(ring) else _centred(one)

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        yield "classes.txt", lines(self.objects)
        names = json.dumps(self.objects, ensure_ascii=False)  # JSON is YAML
        yield "data.yaml", lines(["train: images", "val: images", f"nc: {len(self.objects)}", f"names: {names}"])


class YoloBoxes(Yolo):
    def coordinates(self, one: Thing) -> np.ndarray:
        return _centred(one)


def _centred(one: Thing) -> np.ndarray:
    low, high = np.reshape(one.box, (2, 2))
    return np.array([(low + high) / 2, high - low])


def _read_names(url: str) -> list[str]:
    if not url.lower().endswith(".yaml"):
        return list(read_classes(url))
    import yaml

    try:
        names = yaml.load(read_text(url), yaml.BaseLoader)["names"]  # which makes nothing but text, lists and tables
        found = names if isinstance(names, list) else [names[str(number)] for number in range(len(names))]
        return [name.strip() for name in found]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        raise LabelError(
            f"{url}: it needs `names`: a list of the classes, or a table of them numbered from 0."
        ) from None


def _read_objects(url: str, names: list[str] | None) -> list[Shaped]:
    objects = []
    for number, line in enumerate(read_text(url, _MAX_BYTES).replace("\x1a", "").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise LabelError(
                f"{url}: line {number} is not numbers, with a point for decimals and spaces between."
            ) from None
        if not (label.is_integer() and 0 <= label < (len(names) if names else 2**16)):
            raise LabelError(f"{url}: line {number}: the class {label:g} is not in the list of classes.")
        if len(values) < 4 or max(map(abs, values)) > 2:
            raise LabelError(f"{url}: line {number} needs a class, then four or more coordinates from 0 to 1.")
        name, (x, y, width, height) = names[int(label)] if names else str(int(label)), values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        # An odd value at the end is a detector's score.
        objects.append(Shaped(name, box) if len(values) < 6 else Shaped(name, None, [values[: len(values) // 2 * 2]]))
    return objects
