"""Writing YOLO as Ultralytics reads it: with polygons, or with only boxes."""

import json

import numpy as np

from segdask.core.names import plain_name
from segdask.formats.layouts.splits import TRAIN
from segdask.formats.text import format_lines
from segdask.formats.tools.format import AllExported, Files, Format
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing


class Yolo(Format):
    holds = frozenset(["splits"])
    has_split_folders = True

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image
        if item.is_labelled:
            lines = [self._format_line(thing, item) for thing in item.things if thing.is_ordinary]
            yield f"labels/{item.name}.txt", format_lines(lines)

    def coordinates(self, thing: Thing) -> np.ndarray:
        """Return the pairs of numbers on an object's line, (n, 2), in pixels."""
        ring = thing.ring()
        return ring if len(ring) else _centre_and_size(thing)

    def finish(self, exported: AllExported) -> Files:
        places = {}
        for split in self.splits:
            labelled = [
                image.path for image in exported() if image.split == split and image.is_labelled
            ]
            has_unlabelled = any(
                image.split == split and not image.is_labelled for image in exported()
            )
            if labelled and has_unlabelled:
                # An image with no file of labels would be learned as an empty scene. So this
                # split is a list of the others, and not their folder.
                places[split] = f"{split or TRAIN}.txt"
                yield places[split], format_lines(f"./images/{path}" for path in labelled)
            else:
                places[split] = f"images/{split}" if split else "images"
        model_labelled = any(image.model_labelled for image in exported())
        yield "data.yaml", self._format_config(places, model_labelled)
        if self.objects:
            yield "classes.txt", format_lines(self.objects)

    def _format_line(self, thing: Thing, item: Item) -> str:
        height, width = item.shape
        relative = (self.coordinates(thing) / (width, height)).clip(0, 1)
        number = self.numbers[plain_name(thing.label)]
        coordinates = " ".join(f"{value:.6f}" for value in relative.flat)
        return f"{number} {coordinates}"

    def _format_config(self, places: dict[str | None, str], model_labelled: bool) -> bytes:
        """Ultralytics needs `train` and `val`, so another split stands in for a missing one."""
        train = places.get(TRAIN) or next(iter(places.values()))
        val = places.get("val") or places.get("test") or train
        lines = []
        if model_labelled:
            lines.append(f"# {MODEL_LABELLED}")
        lines.append(f"train: {train}")
        lines.append(f"val: {val}")
        if "test" in places:
            lines.append(f"test: {places['test']}")
        lines.append(f"nc: {len(self.objects)}")
        lines.append(f"names: {json.dumps(self.objects, ensure_ascii=False)}")  # JSON is YAML too
        return format_lines(lines)


class YoloBoxes(Yolo):
    def coordinates(self, thing: Thing) -> np.ndarray:
        return _centre_and_size(thing)


def _centre_and_size(thing: Thing) -> np.ndarray:
    top_left, bottom_right = np.reshape(thing.box, (2, 2))
    return np.array([(top_left + bottom_right) / 2, bottom_right - top_left])
