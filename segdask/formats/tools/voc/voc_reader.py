"""Reading PASCAL VOC, and what CVAT, LabelImg, Roboflow and labelme2voc write in its manner."""

import posixpath
import re
from dataclasses import replace
from functools import partial
from itertools import islice
from xml.etree.ElementTree import Element

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import read_number
from segdask.formats.labels.class_tables import read_colour_table
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import read_classes
from segdask.formats.tools.format import Format
from segdask.formats.tools.labelme import IGNORED
from segdask.formats.tools.objects.annotated import AnnotatedImages
from segdask.formats.tools.objects.shapes import AnnotatedObject, Annotation
from segdask.formats.tools.sniffing import FILES_SNIFFED, XML_HEAD_BYTES, sniff
from segdask.formats.tools.xml_files import read_xml

CORNERS = ("xmin", "ymin", "xmax", "ymax")

# These are the classes of the PASCAL VOC challenge, in the order of their values in its masks.
_VOC_CLASSES = (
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
)
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")  # the second is labelme2voc's
_LABEL_FOLDER_PREFIXES = ("annotations", "segmentationclass", "segmentationobject", "imagesets")
_XML = frozenset(["xml"])


class VocReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders = top.folders
        xml_folder = _find_xml_folder(top)
        mask_folder = folders.get("segmentationclasspng") or folders.get("segmentationclass")
        has_image_sets = "jpegimages" in folders and "imagesets" in folders
        if not (xml_folder or mask_folder or has_image_sets):
            return None
        image_folder = folders.get("jpegimages") or folders.get("images")
        if mask_folder and not image_folder:
            raise LabelError(
                f"{top.url} has masks, and no images. "
                "Export it with its images, or add JPEGImages/."
            )
        label_folders = [
            url for name, url in folders.items() if name.startswith(_LABEL_FOLDER_PREFIXES)
        ]
        images = AnnotatedImages(top.url, image_folder or top.url, label_folders)
        if not labelled:
            return images.dataset
        instance_folder = folders.get("segmentationobjectpng") or folders.get("segmentationobject")
        _add_annotations(images, xml_folder, mask_folder, instance_folder)
        return _finish_with_classes(top, images, has_masks=bool(mask_folder))


def _find_xml_folder(top: Top) -> str | None:
    if _holds_xml_files(top):
        return top.url
    for name in ("annotations", "labels"):
        if name in top.folders and _holds_xml_files(Top.of(top.folders[name])):
            return top.folders[name]
    return None


def _holds_xml_files(top: Top) -> bool:
    """Tell whether a folder has VOC's XML files. `Annotations/` may have them in subfolders."""
    urls = top.ending(".xml")[:FILES_SNIFFED]
    if not urls and posixpath.basename(top.url).lower() == "annotations":
        urls = [f"{top.url}/{path}" for path, _ in islice(walk(top.url, _XML), FILES_SNIFFED)]
    return any(re.search(rb"<annotation[\s>]", sniff(url, XML_HEAD_BYTES)) for url in urls)


def _add_annotations(
    images: AnnotatedImages,
    xml_folder: str | None,
    mask_folder: str | None,
    instance_folder: str | None,
) -> None:
    masks = _files_by_stem(mask_folder)
    instances = _files_by_stem(instance_folder)
    xml_files = walk(xml_folder, _XML) if xml_folder else ()
    for path, _ in xml_files:
        url = f"{xml_folder}/{path}"
        root = read_xml(url)
        if root.tag != "annotation":
            images.skip("are not VOC's XML", url)
            continue
        stem = path[: -len(".xml")]
        annotation = Annotation(url, _read_objects(root, url), instances=instances.get(stem))
        annotation.mask = masks.pop(stem, None)
        images.add(annotation, stem, path=root.findtext("filename", "").strip())
    # The masks that are left have no XML file.
    for stem, url in masks.items():
        images.add(Annotation(url, mask=url, instances=instances.get(stem)), stem)


def _files_by_stem(folder: str | None) -> dict[str, str]:
    if not folder:
        return {}
    return {without_suffix(path): f"{folder}/{path}" for path, _ in walk(folder, quiet=True)}


def _read_objects(root: Element, url: str) -> list[AnnotatedObject]:
    return [_read_object(element, url) for element in root.findall("object")]


def _read_object(element: Element, url: str) -> AnnotatedObject:
    def text_of(tag: str) -> str:
        return element.findtext(tag, "").strip()

    # Corners are taken as they stand. VOC itself counts from 1, but the tools that write its
    # format do not.
    box = [read_number(text_of(f"bndbox/{corner}"), f"{url}: {corner}") for corner in CORNERS]
    is_difficult = text_of("difficult").lower() in ("1", "true")
    shaped = AnnotatedObject(text_of("name"), box, difficult=is_difficult)
    if text_of("score"):
        shaped.score = read_number(text_of("score"), f"{url}: score")
    return shaped


def _finish_with_classes(top: Top, images: AnnotatedImages, has_masks: bool) -> Dataset:
    """The classes come from a table of colours, a list, the objects' names, or VOC's own list."""
    table_url = top.find("labelmap.txt")
    if table_url:
        table = read_colour_table(table_url)
        dataset = images.finish(table.classes)
        return replace(dataset, reader=partial(table.read, dataset.reader))

    list_url = top.find(*_CLASS_LISTS)
    if list_url:
        # LabelMe's name for void has the value −1, so the class after it has 0.
        listed = tuple(name for name in read_classes(list_url) if name != IGNORED)
        return images.finish(listed if has_masks else images.classes(listed))

    names = sorted(images.class_names)
    not_in_voc = [name for name in names if plain_name(name) not in _VOC_CLASSES]
    if not not_in_voc:
        return images.finish(images.classes(_VOC_CLASSES))
    if has_masks:
        raise LabelError(
            f"{top.url}: its classes, such as {not_in_voc[0]}, are not PASCAL VOC's, and no file "
            "says which value each has in the masks. List them in classes.txt, in the order of "
            "their values."
        )
    return images.finish(images.classes(names))
