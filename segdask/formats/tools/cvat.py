"""CVAT for images 1.1: one `annotations.xml` of shapes. It is only read."""

import re
from xml.etree.ElementTree import Element

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.pixels import Shape, require_within_limit
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.splits import NO_SPLIT, split_name
from segdask.formats.layouts.top import Top
from segdask.formats.tools.format import Format
from segdask.formats.tools.objects.annotated import Annotated
from segdask.formats.tools.objects.shapes import Annotation, Shaped, ellipse, place_patch
from segdask.formats.tools.xml_files import read_xml

_SCRIBBLES = ("polyline", "points")


class CvatShapes(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        if not any(map(_is_cvat, top.ending(".xml")[:3])):
            return None
        images = Annotated(top.url, top.folders.get("images", top.url))
        if not labelled:
            return images.dataset
        listed = [
            name
            for url in filter(_is_cvat, top.all_ending(".xml"))
            for name in _read_file(url, images)
        ]
        return images.finish(images.classes([*listed, *sorted(images.names)]))


def _is_cvat(url: str) -> bool:
    return bool(
        re.search(rb"<annotations[\s>]", files.read_range(url, 0, 2**10).replace(b"\0", b""))
    )


def _read_file(url: str, images: Annotated) -> list[str]:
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
    return [
        name
        for label in root.iterfind("meta//labels/label")
        if (name := label.findtext("name", "").strip())
    ]


def _read_image(url: str, image: Element) -> Annotation:
    shape = (int(image.attrib["height"]), int(image.attrib["width"]))
    require_within_limit(shape)
    marks = [one for one in image if one.tag != "tag"]
    only_scribbles = all(one.tag in _SCRIBBLES for one in marks)
    objects = []
    for one in sorted(marks, key=lambda one: int(one.get("z_order", 0))):
        if one.tag == "points" and only_scribbles:
            objects += [
                Shaped(one.attrib["label"], stroke=point) for point in _points(one).tolist()
            ]
        else:
            objects.append(_shaped(one, shape))
    subset = image.get("subset", NO_SPLIT)
    split = None if subset == NO_SPLIT else split_name(subset)
    return Annotation(
        url,
        objects,
        shape,
        tags=[one.attrib["label"] for one in image.iterfind("tag")],
        split=split,
    )


def _shaped(one: Element, shape: Shape) -> Shaped:
    label = one.attrib["label"]
    match one.tag:
        case "polygon":
            return Shaped(label, polygons=[_points(one).ravel().tolist()])
        case "polyline":
            return Shaped(label, stroke=_points(one).ravel().tolist())
        case "box":
            x0, y0, x1, y1 = _numbers(one, "xtl", "ytl", "xbr", "ybr")
            corners = _turned(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]), one)
            return Shaped(label, [*corners.min(0).tolist(), *corners.max(0).tolist()])
        case "ellipse":
            points = ellipse(_numbers(one, "cx", "cy"), _numbers(one, "rx", "ry"))
            return Shaped(label, polygons=[_turned(points, one).ravel().tolist()])
        case "mask":  # runs along the rows of its own box, the first of them outside the object
            left, top, width, height = map(int, _numbers(one, "left", "top", "width", "height"))
            runs = [int(run) for run in one.attrib["rle"].split(",")]
            require_within_limit((height, width))
            if sum(runs) != width * height:
                raise ValueError(f"the run lengths of a mask of {label} do not fill its box")
            patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            return place_patch(label, patch, (left, top), shape)
    return Shaped(
        label
    )  # keypoints, a skeleton or a cuboid: it is counted among those with no area


def _numbers(one: Element, *names: str) -> list[float]:
    return [float(one.attrib[name]) for name in names]


def _points(one: Element) -> np.ndarray:
    return np.array([pair.split(",") for pair in one.attrib["points"].split(";")], float).reshape(
        -1, 2
    )


def _turned(points: np.ndarray, one: Element) -> np.ndarray:
    """Turn points about their middle by a shape's rotation, which is clockwise, in degrees."""
    angle = np.radians(float(one.get("rotation", 0)))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return (points - points.mean(0)) @ turn + points.mean(0)
