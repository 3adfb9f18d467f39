"""CVAT for images 1.1: one `annotations.xml` of shapes. It is only read.

CVAT's other format, "Segmentation mask", is a kind of PASCAL VOC, and is in `voc`.
"""

import re
from xml.etree.ElementTree import Element

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.imaging.pixels import Shape, require_within_limit
from segdask.core.limits import MAX_FILE_BYTES
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.splits import NO_SPLIT, split_name
from segdask.formats.layouts.top import Top
from segdask.formats.tools.format import Format
from segdask.formats.tools.objects.annotated import AnnotatedImages
from segdask.formats.tools.objects.shapes import (
    AnnotatedObject,
    Annotation,
    bounding_box,
    box_corners,
    ellipse,
    place_patch,
)
from segdask.formats.tools.sniffing import FILES_SNIFFED, XML_HEAD_BYTES, sniff
from segdask.formats.tools.xml_files import read_xml

_SCRIBBLES = ("polyline", "points")


class CvatShapesReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        if not any(map(_is_cvat, top.ending(".xml")[:FILES_SNIFFED])):
            return None
        images = AnnotatedImages(top.url, top.folders.get("images", top.url))
        if not labelled:
            return images.dataset
        listed = []
        for url in top.all_ending(".xml"):
            if _is_cvat(url):
                listed += _read_file(url, images)
        classes = images.classes([*listed, *sorted(images.class_names)])
        return images.finish(classes)


def _is_cvat(url: str) -> bool:
    return bool(re.search(rb"<annotations[\s>]", sniff(url, XML_HEAD_BYTES)))


def _read_file(url: str, images: AnnotatedImages) -> list[str]:
    """Add the file's annotations, and return the names of its classes."""
    root = read_xml(url, MAX_FILE_BYTES)
    if root.find("track") is not None:
        raise LabelError(
            f'{url} holds the tracks of a video. Export it again, as "CVAT for images 1.1".'
        )
    for image in root.iterfind("image"):
        name = image.get("name", "")
        try:
            annotation = _read_image(url, image)
        except (KeyError, ValueError, ImageError) as error:
            cause = f"a shape has no {error}" if isinstance(error, KeyError) else error
            raise LabelError(
                f"{url}: this is not sound CVAT, at the image {name}: {cause}."
            ) from None
        subset = image.get("subset")  # a project's export has a folder for each
        images.add(annotation, path=f"{subset}/{name}" if subset else name)
    names = [label.findtext("name", "").strip() for label in root.iterfind("meta//labels/label")]
    return [name for name in names if name]


def _read_image(url: str, image: Element) -> Annotation:
    shape = (int(image.attrib["height"]), int(image.attrib["width"]))
    require_within_limit(shape)
    marks = [element for element in image if element.tag != "tag"]
    marks.sort(key=lambda mark: int(mark.get("z_order", 0)))
    has_only_scribbles = all(mark.tag in _SCRIBBLES for mark in marks)
    objects = []
    for mark in marks:
        # Among scribbles, each point is a click on its class. Beside objects, it is a keypoint.
        if mark.tag == "points" and has_only_scribbles:
            for point in _points(mark).tolist():
                objects.append(AnnotatedObject(mark.attrib["label"], stroke=point))
        else:
            objects.append(_read_mark(mark, shape))
    tags = [tag.attrib["label"] for tag in image.iterfind("tag")]
    subset = image.get("subset", NO_SPLIT)
    split = None if subset == NO_SPLIT else split_name(subset)
    return Annotation(url, objects, shape, tags=tags, split=split)


def _read_mark(mark: Element, shape: Shape) -> AnnotatedObject:
    label = mark.attrib["label"]
    match mark.tag:
        case "polygon":
            return AnnotatedObject(label, polygons=[_points(mark).ravel().tolist()])
        case "polyline":
            return AnnotatedObject(label, stroke=_points(mark).ravel().tolist())
        case "box":
            corners = box_corners(_numbers(mark, "xtl", "ytl", "xbr", "ybr"))
            return AnnotatedObject(label, box=bounding_box(_rotated(corners, mark)))
        case "ellipse":
            points = ellipse(_numbers(mark, "cx", "cy"), _numbers(mark, "rx", "ry"))
            return AnnotatedObject(label, polygons=[_rotated(points, mark).ravel().tolist()])
        case "mask":
            return _read_mask(mark, label, shape)
    # Keypoints, a skeleton or a cuboid will be counted among the objects with no area.
    return AnnotatedObject(label)


def _read_mask(mark: Element, label: str, shape: Shape) -> AnnotatedObject:
    """Its runs go along the rows of its own box, and the first of them is outside the object."""
    left, top, width, height = map(int, _numbers(mark, "left", "top", "width", "height"))
    runs = [int(run) for run in mark.attrib["rle"].split(",")]
    require_within_limit((height, width))
    if sum(runs) != width * height:
        raise ValueError(f"the run lengths of a mask of {label} do not fill its box")
    is_inside = np.arange(len(runs)) % 2 == 1
    patch = np.repeat(is_inside, runs).reshape(height, width)
    return place_patch(label, patch, (left, top), shape)


def _numbers(mark: Element, *names: str) -> list[float]:
    return [float(mark.attrib[name]) for name in names]


def _points(mark: Element) -> np.ndarray:
    """Read `x,y;x,y;…` as (n, 2)."""
    pairs = [pair.split(",") for pair in mark.attrib["points"].split(";")]
    return np.array(pairs, float).reshape(-1, 2)


def _rotated(points: np.ndarray, mark: Element) -> np.ndarray:
    """Rotate points about their middle by a mark's rotation, which is clockwise, in degrees."""
    angle = np.radians(float(mark.get("rotation", 0)))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    middle = points.mean(axis=0)
    return (points - middle) @ rotation + middle
