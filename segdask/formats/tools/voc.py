"""PASCAL VOC: boxes in XML files, and indexed masks. CVAT's "Segmentation mask" has colours instead."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.core.types import VOID
from segdask.formats import files
from segdask.formats.annotations import read_number
from segdask.formats.colour_table import VOC_COLOURS, read_colour_table, read_in_colours
from segdask.formats.dataset import Dataset
from segdask.formats.folder import walk
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.format import Files, Format, Item, Top, lines
from segdask.formats.tools.shapes import Annotated, Annotation, Shaped, with_background

_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders = top.folders
        boxes = (
            folders["annotations"]
            if "annotations" in folders and Top.of(folders["annotations"]).ending(".xml")
            else None
        )
        beside = not boxes and any(b"<annotation" in files.read_range(url, 0, 2**10) for url in top.ending(".xml")[:1])
        masks, boxes = folders.get("segmentationclass"), top.url if beside else boxes
        if not (boxes or masks):
            return None
        if masks and not folders.keys() & {"jpegimages", "images"}:
            raise LabelError(
                f"{top.url} has masks, and no images. Export it with its images, or put them in JPEGImages/."
            )
        images = Annotated(top.url, folders.get("jpegimages") or folders.get("images", top.url))
        if not labelled:
            return images.dataset
        stems = {path.rpartition(".")[0]: f"{masks}/{path}" for path, _ in (walk(masks) if masks else ())}
        for path, _ in walk(boxes, frozenset(["xml"])) if boxes else ():
            images.add(
                path[:-4], Annotation(url := f"{boxes}/{path}", _read_objects(url), mask=stems.pop(path[:-4], None))
            )
        for stem, url in stems.items():
            images.add(stem, Annotation(url, mask=url))
        if table := top.find("labelmap.txt"):
            classes, colours = read_colour_table(table)
            return replace(
                found := images.finish(classes), reader=partial(read_in_colours, found.reader, colours, table)
            )
        if listed := top.find("classes.txt"):
            return images.finish(read_classes(listed) if masks else with_background(read_classes(listed), listed))
        usual = {plain_name(name) for name in images.names} <= set(_NAMES.split())
        return images.finish(with_background(_NAMES.split() if usual else sorted(images.names), top.url))

    def write(self, item: Item) -> Files:
        root = ElementTree.Element("annotation")
        _add(root, filename=item.path.rpartition("/")[2], segmented=int(item.mask is not None))
        _add(ElementTree.SubElement(root, "size"), width=item.shape[1], height=item.shape[0], depth=3)
        for one in item.things:
            _add(element := ElementTree.SubElement(root, "object"), name=one.label, truncated=0, difficult=0)
            _add(ElementTree.SubElement(element, "bndbox"), **dict(zip(_CORNERS, map(round, one.box), strict=True)))
        ElementTree.indent(root)
        yield f"JPEGImages/{item.path}", item.image
        yield f"Annotations/{item.name}.xml", ElementTree.tostring(root)
        if item.mask is not None:
            yield f"SegmentationClass/{item.name}.png", item.mask_file(VOC_COLOURS)

    def note(self, item: Item) -> Any:
        return item.name

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        yield "classes.txt", lines(self.classes)
        yield "ImageSets/Segmentation/default.txt", lines(notes())


class Cvat(Voc):
    def write(self, item: Item) -> Files:
        yield f"JPEGImages/{item.path}", item.image
        if item.mask is not None:
            yield f"SegmentationClass/{item.name}.png", item.mask_file(VOC_COLOURS, indexed=False)

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        named = [*enumerate(self.classes), (VOID, "ignored")]
        rows = (f"{name.replace(':', ' ')}:{','.join(map(str, VOC_COLOURS[value]))}::" for value, name in named)
        yield "labelmap.txt", lines(["# label:color_rgb:parts:actions", *rows])
        yield "ImageSets/Segmentation/default.txt", lines(notes())


def _add(parent: ElementTree.Element, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)


def _read_objects(url: str) -> list[Shaped]:
    """Corners are taken as they stand. VOC itself counts from 1, but the tools that write its format do not."""
    if "<!ENTITY" in (text := read_text(url)):
        raise LabelError(f"{url}: it declares XML entities, which no annotation needs.")
    try:
        objects = ElementTree.fromstring(text.strip()).findall("object")
    except ElementTree.ParseError as error:
        raise LabelError(f"{url}: this is not sound XML: {error}.") from None
    return [
        Shaped(
            one.findtext("name", "").strip(),
            [read_number(one.findtext(f"bndbox/{c}", "").strip(), f"{url}: {c}") for c in _CORNERS],
        )
        for one in objects
    ]
