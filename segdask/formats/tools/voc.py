"""PASCAL VOC: boxes in XML files, and indexed masks. CVAT's "Segmentation mask" has colours instead."""

import posixpath
import re
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from xml.etree import ElementTree

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.names import BACKGROUND, plain_name
from segdask.core.types import VOID, Bytes, void_of
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import read_number
from segdask.formats.labels.class_tables import (
    VOC_COLOURS,
    VOID_NAME,
    read_colour_table,
    voc_colours,
)
from segdask.formats.labels.masks import encode_levels, encode_mask
from segdask.formats.layouts.splits import NO_SPLIT
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import format_lines, read_classes
from segdask.formats.tools.format import Files, Format, Notes
from segdask.formats.tools.labelme import IGNORED
from segdask.formats.tools.objects.annotated import Annotated
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item
from segdask.formats.tools.objects.shapes import Annotation, Shaped
from segdask.formats.tools.xml_files import read_xml

_NAMES = (
    *(
        "background",
        "aeroplane",
        "bicycle",
        "bird",
        "boat",
        "bottle",
        "bus",
        "car",
        "cat",
        "chair",
        "cow",
    ),
    *(
        "diningtable",
        "dog",
        "horse",
        "motorbike",
        "person",
        "pottedplant",
        "sheep",
        "sofa",
        "train",
        "tvmonitor",
    ),
)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")  # the second is labelme2voc's
_LABEL_FOLDERS = (
    "annotations",
    "segmentationclass",
    "segmentationobject",
    "imagesets",
)  # as their names start


class Voc(Format):
    holds = frozenset(["splits", "scores", "ignored", "void"])

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders = top.folders
        inner = (Top.of(folders[name]) for name in ("annotations", "labels") if name in folders)
        boxes = next(filter(_holds_boxes, chain([top], inner)), None)
        masks = folders.get("segmentationclasspng") or folders.get("segmentationclass")
        has_sets = "jpegimages" in folders and "imagesets" in folders
        if not (boxes or masks or has_sets):
            return None
        pictures = folders.get("jpegimages") or folders.get("images")
        if masks and not pictures:
            raise LabelError(
                f"{top.url} has masks, and no images. Export it with its images, or add JPEGImages/."
            )
        label_folders = [url for name, url in folders.items() if name.startswith(_LABEL_FOLDERS)]
        images = Annotated(top.url, pictures or top.url, label_folders)
        if not labelled:
            return images.dataset
        instances = folders.get("segmentationobjectpng") or folders.get("segmentationobject")
        _add_annotations(images, boxes and boxes.url, masks, instances)
        return _with_classes(top, images, has_masks=bool(masks))

    def write(self, item: Item) -> Files:
        yield f"JPEGImages/{item.path}", item.image
        if item.is_labelled:
            yield f"Annotations/{item.name}.xml", _format_objects(item)
        if item.mask is not None:
            yield f"SegmentationClass/{item.name}.png", item.mask_file(VOC_COLOURS)
            numbers = item.number_things(np.uint8 if len(item.things) < VOID else np.uint16)
            numbers[(item.mask == void_of(item.mask)) & (numbers == 0)] = void_of(numbers)
            yield (
                f"SegmentationObject/{item.name}.png",
                encode_mask(numbers, VOC_COLOURS, item.model_labelled),
            )

    def finish(self, notes: Notes) -> Files:
        yield from super().finish(notes)
        yield from self._image_sets(notes, "Segmentation", "Main")

    def _image_sets(self, notes: Notes, *tasks: str) -> Files:
        for split in self.splits:
            names = format_lines(note.name for note in notes() if note.split == split)
            yield from ((f"ImageSets/{task}/{split or NO_SPLIT}.txt", names) for task in tasks)


class Cvat(Voc):
    holds = frozenset(["splits", "void"])
    has_only_masks = True

    def write(self, item: Item) -> Files:
        yield f"JPEGImages/{item.path}", item.image
        if item.mask is not None:
            colours = self._colours()[np.minimum(item.mask, len(self.classes))]
            yield f"SegmentationClass/{item.name}.png", encode_levels(colours, item.model_labelled)

    def finish(self, notes: Notes) -> Files:
        named = zip([*self.classes, VOID_NAME], self._colours().tolist(), strict=True)
        if not self.classes:
            named = zip([BACKGROUND], [[0, 0, 0]], strict=True)
        rows = (
            f"{name.replace(':', ' ')}:{','.join(map(str, colour))}::" for name, colour in named
        )
        yield "labelmap.txt", format_lines(["# label:color_rgb:parts:actions", *rows])
        yield from self._image_sets(notes, "Segmentation")

    def _colours(self) -> Bytes:
        """Return each class's colour, and then that of void."""
        colours = np.delete(voc_colours(max(len(self.classes), VOID) + 1), VOID, axis=0)
        return np.vstack([colours[: len(self.classes)], VOC_COLOURS[VOID]])


def _format_objects(item: Item) -> bytes:
    root = ElementTree.Element("annotation")
    _add(root, filename=item.path.rpartition("/")[2], segmented=int(item.mask is not None))
    if item.model_labelled:
        _add(ElementTree.SubElement(root, "source"), annotation=MODEL_LABELLED)
    _add(ElementTree.SubElement(root, "size"), width=item.shape[1], height=item.shape[0], depth=3)
    for one in item.things:
        element = ElementTree.SubElement(root, "object")
        _add(element, name=one.label, truncated=0, difficult=int(not one.is_ordinary))
        if one.score is not None:
            _add(element, score=one.score)
        _add(
            ElementTree.SubElement(element, "bndbox"),
            **dict(zip(_CORNERS, map(round, one.box), strict=True)),
        )
    ElementTree.indent(root)
    return ElementTree.tostring(root)


def _add(parent: ElementTree.Element, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)


def _holds_boxes(top: Top) -> bool:
    """Tell whether a folder has VOC's XML files, or as `Annotations/` has them in subfolders."""
    urls = top.ending(".xml")[:3]
    if not urls and posixpath.basename(top.url).lower() == "annotations":
        urls = [f"{top.url}/{path}" for path, _ in islice(walk(top.url, frozenset(["xml"])), 3)]
    heads = (files.read_range(url, 0, 2**10).replace(b"\0", b"") for url in urls)
    return any(re.search(rb"<annotation[\s>]", head) for head in heads)


def _add_annotations(
    images: Annotated, boxes: str | None, masks: str | None, instances: str | None
) -> None:
    def by_stem(folder: str | None) -> dict[str, str]:
        return {
            without_suffix(path): f"{folder}/{path}"
            for path, _ in (walk(folder, quiet=True) if folder else ())
        }

    mask_files = by_stem(masks)
    instance_files = by_stem(instances)
    for path, _ in walk(boxes, frozenset(["xml"])) if boxes else ():
        stem = path[: -len(".xml")]
        root = read_xml(url := f"{boxes}/{path}")
        if root.tag != "annotation":
            images.skip("are not VOC's XML", url)
            continue
        annotation = Annotation(url, _read_objects(root, url), instances=instance_files.get(stem))
        annotation.mask = mask_files.pop(stem, None)
        images.add(annotation, stem, root.findtext("filename", "").strip())
    for stem, url in mask_files.items():
        images.add(Annotation(url, mask=url, instances=instance_files.get(stem)), stem)


def _read_objects(root: ElementTree.Element, url: str) -> list[Shaped]:
    """Corners are taken as they stand. VOC itself counts from 1, but the tools that write its format do not."""
    objects = []
    for one in root.findall("object"):
        box = [
            read_number(one.findtext(f"bndbox/{corner}", "").strip(), f"{url}: {corner}")
            for corner in _CORNERS
        ]
        is_difficult = one.findtext("difficult", "").strip().lower() in ("1", "true")
        shaped = Shaped(one.findtext("name", "").strip(), box, difficult=is_difficult)
        if score := one.findtext("score", "").strip():
            shaped.score = read_number(score, f"{url}: score")
        objects.append(shaped)
    return objects


def _with_classes(top: Top, images: Annotated, has_masks: bool) -> Dataset:
    if url := top.find("labelmap.txt"):
        table = read_colour_table(url)
        dataset = images.finish(table.classes)
        return replace(dataset, reader=partial(table.read, dataset.reader))
    if url := top.find(*_CLASS_LISTS):
        listed = tuple(
            name for name in read_classes(url) if name != IGNORED
        )  # LabelMe gives that the value −1
        return images.finish(listed if has_masks else images.classes(listed))
    own = sorted(name for name in images.names if plain_name(name) not in _NAMES)
    if own and has_masks:
        raise LabelError(
            f"{top.url}: its classes, such as {own[0]}, are not PASCAL VOC's, and no file says which value each has "
            "in the masks. List them in classes.txt, in the order of their values."
        )
    return images.finish(images.classes(sorted(images.names) if own else _NAMES))
