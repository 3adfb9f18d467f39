"""Writing PASCAL VOC, and CVAT's "Segmentation mask", which is VOC with masks in colours."""

import posixpath
from collections.abc import Sequence
from xml.etree import ElementTree

import numpy as np

from segdask.core.names import BACKGROUND
from segdask.core.types import VOID, Bytes, Mask, void_of
from segdask.formats.labels.class_tables import VOC_COLOURS, VOID_NAME, voc_colours
from segdask.formats.labels.masks import encode_levels, encode_mask
from segdask.formats.layouts.splits import NO_SPLIT
from segdask.formats.text import format_lines
from segdask.formats.tools.format import AllExported, Files, Format
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.voc.voc_reader import CORNERS


class Voc(Format):
    holds = frozenset(["splits", "scores", "ignored", "void"])

    def write(self, item: Item) -> Files:
        yield f"JPEGImages/{item.path}", item.image
        if item.is_labelled:
            yield f"Annotations/{item.name}.xml", _format_annotation(item)
        if item.mask is not None:
            yield f"SegmentationClass/{item.name}.png", item.mask_file(VOC_COLOURS)
            yield f"SegmentationObject/{item.name}.png", _format_instances(item, item.mask)

    def finish(self, exported: AllExported) -> Files:
        yield from super().finish(exported)
        yield from _image_sets(exported, self.splits, ("Segmentation", "Main"))


class Cvat(Format):
    holds = frozenset(["splits", "void"])
    has_only_masks = True

    def write(self, item: Item) -> Files:
        yield f"JPEGImages/{item.path}", item.image
        if item.mask is not None:
            rows = np.minimum(item.mask, len(self.classes))  # void takes the last row
            pixels = self._colours()[rows]
            yield f"SegmentationClass/{item.name}.png", encode_levels(pixels, item.model_labelled)

    def finish(self, exported: AllExported) -> Files:
        yield "labelmap.txt", self._format_labelmap()
        yield from _image_sets(exported, self.splits, ("Segmentation",))

    def _colours(self) -> Bytes:
        """Return each class's colour, and then that of void, which no class gets."""
        n_classes = len(self.classes)
        palette = voc_colours(max(n_classes, VOID) + 1)
        without_void = np.delete(palette, VOID, axis=0)
        return np.vstack([without_void[:n_classes], VOC_COLOURS[VOID]])

    def _format_labelmap(self) -> bytes:
        if self.classes:
            names = [*self.classes, VOID_NAME]
            colours = self._colours().tolist()
        else:
            names = [BACKGROUND]
            colours = [[0, 0, 0]]
        lines = ["# label:color_rgb:parts:actions"]
        for name, (red, green, blue) in zip(names, colours, strict=True):
            lines.append(f"{name.replace(':', ' ')}:{red},{green},{blue}::")
        return format_lines(lines)


def _image_sets(exported: AllExported, splits: Sequence[str | None], tasks: Sequence[str]) -> Files:
    """Yield the list of each split's images, once for each of VOC's tasks."""
    for split in splits:
        names = format_lines(image.name for image in exported() if image.split == split)
        for task in tasks:
            yield f"ImageSets/{task}/{split or NO_SPLIT}.txt", names


def _format_instances(item: Item, mask: Mask) -> bytes:
    """Return a PNG file with each object's number, which is void where the mask is."""
    numbers = item.instance_map(np.uint8 if len(item.things) < VOID else np.uint16)
    is_void = (mask == void_of(mask)) & (numbers == 0)
    numbers[is_void] = void_of(numbers)
    return encode_mask(numbers, VOC_COLOURS, item.model_labelled)


def _format_annotation(item: Item) -> bytes:
    root = ElementTree.Element("annotation")
    _add_texts(root, filename=posixpath.basename(item.path), segmented=int(item.mask is not None))
    if item.model_labelled:
        _add_texts(ElementTree.SubElement(root, "source"), annotation=MODEL_LABELLED)
    height, width = item.shape
    _add_texts(ElementTree.SubElement(root, "size"), width=width, height=height, depth=3)
    for thing in item.things:
        _add_object(root, thing)
    ElementTree.indent(root)
    return ElementTree.tostring(root)


def _add_object(root: ElementTree.Element, thing: Thing) -> None:
    element = ElementTree.SubElement(root, "object")
    _add_texts(element, name=thing.label, truncated=0, difficult=int(not thing.is_ordinary))
    if thing.score is not None:
        _add_texts(element, score=thing.score)
    corners = {tag: round(value) for tag, value in zip(CORNERS, thing.box, strict=True)}
    _add_texts(ElementTree.SubElement(element, "bndbox"), **corners)


def _add_texts(parent: ElementTree.Element, **texts: object) -> None:
    """Add a child for each keyword, with its value as text."""
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)
