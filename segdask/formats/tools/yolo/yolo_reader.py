"""Reading YOLO, as Ultralytics, Darknet, LabelImg, CVAT and Roboflow lay it out."""

import posixpath
from typing import NamedTuple

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.images import SUFFIXES, without_suffix
from segdask.formats.layouts.splits import UNLISTED, settle_splits, usual_split
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import read_text
from segdask.formats.tools.format import Format
from segdask.formats.tools.objects.annotated import NO_SUCH_IMAGE, AnnotatedImages
from segdask.formats.tools.objects.shapes import AnnotatedObject, Annotation
from segdask.formats.tools.sniffing import FILES_SNIFFED
from segdask.formats.tools.yolo.yolo_config import YoloConfig, find_config, read_config
from segdask.formats.tools.yolo.yolo_splits import with_described_splits

_TXT = frozenset(["txt"])

# These are chosen by hand.
_MAX_BYTES = 2**26  # of one image's file
_MAX_COORDINATE = 2  # a box may stick out of its image, but larger numbers must be pixels


class _Folders(NamedTuple):
    images: str
    labels: str


class YoloReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders = _find_folders(top)
        if folders is None:
            return None
        images = AnnotatedImages(top.url, folders.images)
        if not labelled:
            return images.dataset
        config = _read_nearest_config(top.url, folders.labels)
        with_splits = settle_splits(with_described_splits(images.dataset, top))
        _add_annotations(images, with_splits, folders.labels, config)
        names = config.names or sorted(images.class_names, key=int)
        return images.finish(images.classes(names))


def _find_folders(top: Top) -> _Folders | None:
    folders = top.folders
    if "images" in folders and "labels" in folders and any(walk(folders["labels"], _TXT)):
        return _Folders(folders["images"], folders["labels"])

    # Darknet and LabelImg put each text file beside its image. Only a list of the classes tells
    # such files from captions.
    if not find_config(top):
        return None
    if "obj" in folders and _has_texts_beside_images(Top.of(folders["obj"])):
        return _Folders(folders["obj"], folders["obj"])
    folder = folders.get("obj_train_data", top.url)
    if not _has_texts_beside_images(Top.of(folder)):
        return None
    # CVAT gives each split a folder, such as obj_valid_data.
    split_folders = [name for name in folders if name.startswith("obj_")]
    if len(split_folders) > 1:
        return _Folders(top.url, top.url)
    return _Folders(folder, folder)


def _has_texts_beside_images(top: Top) -> bool:
    urls = [url for url in top.ending(".txt") if posixpath.basename(url).lower() != "classes.txt"]
    stems = [url[: -len(".txt")] for url in urls[:FILES_SNIFFED]]
    return any(files.exists(f"{stem}.{suffix}") for stem in stems for suffix in sorted(SUFFIXES))


def _read_nearest_config(url: str, label_folder: str) -> YoloConfig:
    """A split's own folder takes its classes from the dataset that holds it."""
    parent = posixpath.dirname(url)
    for folder in (url, label_folder, parent, posixpath.dirname(parent)):
        config_url = find_config(Top.of(folder))
        if config_url:
            return read_config(config_url)
    return YoloConfig(url, names=[])


def _add_annotations(
    images: AnnotatedImages, with_splits: Dataset, label_folder: str, config: YoloConfig
) -> None:
    """An image with no text file holds no object, if other images of its split have such files."""
    urls = {path[: -len(".txt")]: f"{label_folder}/{path}" for path, _ in walk(label_folder, _TXT)}
    by_folded_case = {stem.casefold(): stem for stem in urls}

    def find_stem(name: str, image_stem: str) -> str | None:
        for stem in (name, image_stem):
            if stem in urls:
                return stem
        return by_folded_case.get(image_stem.casefold())

    used = set()
    for entry in with_splits:
        image_path = str(entry.image).removeprefix(f"{images.folder}/")
        stem = find_stem(entry.name, without_suffix(image_path))
        annotation = Annotation(config.url, relative=True, split=entry.split)
        annotation.model_labelled = config.model_labelled
        if stem is None:
            annotation.is_labelled = entry.split != UNLISTED
        else:
            used.add(stem)
            annotation.origin = urls[stem]
            annotation.objects = _read_objects(urls[stem], config)
        images.add_to(entry.name, annotation)

    for stem in sorted(urls.keys() - used):
        name = posixpath.basename(stem).lower()
        is_about_dataset = name == "classes" or name.startswith("readme") or usual_split(name)
        if not is_about_dataset:
            images.skip(NO_SUCH_IMAGE, urls[stem])


def _read_objects(url: str, config: YoloConfig) -> list[AnnotatedObject]:
    text = read_text(url, _MAX_BYTES).replace("\x1a", "")  # DOS ends a file with Ctrl-Z
    objects = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            objects.append(_read_object(line, f"{url}: line {number}", config))
    return objects


def _read_object(line: str, where: str, config: YoloConfig) -> AnnotatedObject:
    """After its class, a line has a box's centre and size, or a polygon; then perhaps a score."""
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise LabelError(
            f"{where} is not numbers, with a point for decimals and spaces between."
        ) from None
    n_classes = len(config.names) or MAX_CLASSES
    if not (label.is_integer() and 0 <= label < n_classes):
        raise LabelError(f"{where}: the class {label:g} is not in the list of classes.")
    if config.has_keypoints or _has_keypoints(values):
        values = values[:4]
    if len(values) < 4 or max(map(abs, values)) > _MAX_COORDINATE:
        raise LabelError(f"{where} needs a class, then four or more coordinates from 0 to 1.")

    number = int(label)
    shaped = AnnotatedObject(config.names[number] if config.names else str(number))
    if len(values) % 2 == 1:
        shaped.score = values.pop()
    if len(values) == 4:
        x, y, width, height = values
        shaped.box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        shaped.polygons = [values]
    return shaped


def _has_keypoints(values: list[float]) -> bool:
    """After its box, a pose has an x, a y and a visibility of 0, 1 or 2 for each keypoint.

    No coordinate is 2, so a polygon does not pass for a pose.
    """
    keypoints = values[4:]
    visibilities = set(keypoints[2::3])
    return len(keypoints) % 3 == 0 and 2 in visibilities and visibilities <= {0, 1, 2}
