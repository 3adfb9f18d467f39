"""Reading COCO, its panoptic form, and LVIS."""

import posixpath
from collections import defaultdict
from dataclasses import replace

import msgspec

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.names import plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.splits import TRAIN, precedence, splits_of_files
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_text, safe_name
from segdask.formats.tools.format import Format
from segdask.formats.tools.objects.annotated import NO_SUCH_IMAGE, AnnotatedImages
from segdask.formats.tools.objects.shapes import AnnotatedObject, Annotation, RunLengths
from segdask.formats.tools.sniffing import TEXT_HEAD_BYTES, sniff

IMAGE_INFO = "image_info"
"""COCO's name for a file that lists images without their objects."""

# COCO describes the same images once for each task, in files whose names start with the task's.
# One of these tasks is read only if there is no file of instances, nor of a task before it.
_LESSER_TASKS = ("panoptic", "stuff", "person_keypoints")
_TASK_PREFIXES = "instances_|panoptic_|stuff_|person_keypoints_|image_info_"

# A file is taken for COCO if two of these keys lie near its ends.
_KEYS = (b'"file_name"', b'"coco_url"', b'"category_id"', b'"categories"', b'"annotations"')
_FILES_SNIFFED = 8  # before a folder is taken to hold no COCO; chosen by hand

_Id = int | str


class _Image(msgspec.Struct):
    id: _Id
    file_name: str = ""  # LVIS gives only the URL
    height: int | None = 0
    width: int | None = 0
    coco_url: str | None = None
    flickr_url: str | None = None
    # LVIS lists here the classes of which some objects are not outlined.
    not_exhaustive_category_ids: object = None
    # The rest are our additions. Other tools may use the same keys for values of any type.
    caption: object = None
    more_captions: object = None
    tags: object = None
    void: object = None
    model_labelled: object = False

    @property
    def path(self) -> str:
        if self.file_name:
            return self.file_name
        folder_and_name = (self.coco_url or "").split("/")[-2:]
        return "/".join(folder_and_name)


class _Object(msgspec.Struct):
    """One of a file's "annotations": an object, or a panoptic image with its objects."""

    image_id: _Id = 0
    category_id: _Id | None = None
    id: _Id | None = None
    bbox: list[float] | None = None  # x, y, width, height
    segmentation: list[list[float]] | RunLengths | None = None
    iscrowd: int | bool | None = 0
    difficult: int | bool | None = 0
    score: float | None = None
    # Only a panoptic image has these.
    file_name: str = ""
    segments_info: "list[_Object] | None" = None


class _Category(msgspec.Struct):
    id: _Id
    name: str
    supercategory: object = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Object] = []


class CocoReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        urls = _find_files(top)
        label_folders = []
        if "annotations" in top.folders:
            urls += _find_files(Top.of(top.folders["annotations"]))
            label_folders.append(top.folders["annotations"])
        if not urls:
            return None
        label_folders += [url for name, url in top.folders.items() if name.startswith("panoptic")]
        images = AnnotatedImages(top.url, top.folders.get("images", top.url), label_folders)
        if not labelled:
            return images.dataset

        categories = _read_files(urls, images)
        dataset = images.finish(images.classes(category.name for category in categories))
        category_ids = {}
        for category in categories:
            if isinstance(category.id, int):
                category_ids[plain_name(category.name)] = category.id
        return replace(dataset, category_ids=category_ids)


def _find_files(top: Top) -> list[str]:
    if not any(map(_is_coco, top.ending(".json")[:_FILES_SNIFFED])):
        return []
    return [url for url in top.all_ending(".json") if _is_coco(url)]


def _is_coco(url: str) -> bool:
    if _file_name(url).startswith("captions"):
        return False
    size = files.size(url)
    tail_start = max(0, size - TEXT_HEAD_BYTES)
    ends = sniff(url, TEXT_HEAD_BYTES) + sniff(url, size - tail_start, tail_start)
    is_list_of_results = ends.lstrip().startswith(b"[")
    n_keys = sum(key in ends for key in _KEYS)
    return n_keys >= 2 and not is_list_of_results


def _file_name(url: str) -> str:
    return posixpath.basename(url).lower()


def _lists_only_images(url: str) -> bool:
    return IMAGE_INFO in _file_name(url)


def _read_files(urls: list[str], images: AnnotatedImages) -> list[_Category]:
    """Add the annotations of one task, and return its categories, the train split's first."""
    names = [posixpath.basename(url) for url in urls]
    splits = dict(zip(urls, splits_of_files(names, _TASK_PREFIXES), strict=True))
    # An image that is in two files has the split of the one that is read first.
    chosen = sorted(_choose_task(splits), key=lambda url: precedence(splits[url]))
    of_train = []
    of_others = []
    for url in chosen:
        categories = _read_file(url, splits[url], images)
        if splits[url] == TRAIN:
            of_train += categories
        else:
            of_others += categories
    return of_train + of_others


def _choose_task(splits: dict[str, str | None]) -> list[str]:
    """Return the files of one task, and those that only list images.

    The task is the first that has a file for the train split, or else the first that has any.
    """
    labelled = [url for url in splits if not _lists_only_images(url)]
    for_training = [url for url in labelled if splits[url] == TRAIN]
    best = min(map(_task_rank, for_training or labelled), default=0)
    return [url for url in splits if _task_rank(url) == best or _lists_only_images(url)]


def _task_rank(url: str) -> int:
    for rank, task in enumerate(_LESSER_TASKS, 1):
        if _file_name(url).startswith(task):
            return rank
    return 0


def _read_file(url: str, split: str | None, images: AnnotatedImages) -> list[_Category]:
    """Add the file's annotations, and return its categories."""
    try:
        file = msgspec.json.decode(read_text(url, MAX_FILE_BYTES), type=_File, strict=False)
    except msgspec.DecodeError as error:
        raise LabelError(f"{url}: this is not sound COCO: {error}.") from None
    objects = _objects_by_image(file, url)
    segments = _segments_by_image(file, url)
    used_names = {shaped.label for of_image in objects.values() for shaped in of_image}

    for image in file.images:
        annotation = _annotation_of(image, objects.pop(image.id, []), url)
        annotation.segments = segments.get(image.id)
        annotation.split = split
        if _lists_only_images(url):
            annotation.is_labelled = bool(annotation.tags)
        images.add(annotation, path=image.path)
    for image_id in objects:
        images.skip(NO_SUCH_IMAGE, f"the image of id {image_id} in {url}")

    categories = _without_project_name(file.categories, used_names)
    # Numbers and texts cannot be compared, so the numbers come first.
    return sorted(categories, key=lambda category: (isinstance(category.id, str), category.id))


def _objects_by_image(file: _File, url: str) -> dict[_Id, list[AnnotatedObject]]:
    names = {category.id: category.name for category in file.categories}
    objects = defaultdict(list)
    for row in file.annotations:
        if row.segments_info is None:
            objects[row.image_id].append(_read_object(row, names, url))
        else:
            objects[row.image_id] += [
                _read_object(segment, names, url, segment.id) for segment in row.segments_info
            ]
    return objects


def _segments_by_image(file: _File, url: str) -> dict[_Id, str]:
    """Return the address of each panoptic image."""
    panoptic = [row for row in file.annotations if row.segments_info is not None]
    if not panoptic:
        return {}
    folder = _panoptic_folder(url)
    return {row.image_id: f"{folder}/{safe_name(row.file_name)}" for row in panoptic}


def _panoptic_folder(url: str) -> str:
    """It has the name of its JSON file, and lies beside that or one step up."""
    beside = url[: -len(".json")]
    parent, name = posixpath.split(beside)
    above = f"{posixpath.dirname(parent)}/{name}"
    if not files.is_folder(beside) and files.is_folder(above):
        return above
    return beside


def _without_project_name(categories: list[_Category], used_names: set[str]) -> list[_Category]:
    """Roboflow lists the project's name as a category that has no objects, and holds the rest."""
    parents = set()
    for category in categories:
        if category.supercategory != category.name:
            parents.add(str(category.supercategory))

    def is_project(category: _Category) -> bool:
        is_unused_parent = category.name in parents and category.name not in used_names
        return is_unused_parent and category.supercategory == "none"

    return [category for category in categories if not is_project(category)]


def _annotation_of(image: _Image, objects: list[AnnotatedObject], url: str) -> Annotation:
    annotation = Annotation(url, objects)
    if image.height and image.width and min(image.height, image.width) > 0:
        annotation.shape = (image.height, image.width)
    metadata = {
        "url": image.coco_url or image.flickr_url,
        "caption": image.caption,
        "more_captions": image.more_captions,
    }
    annotation.metadata = {key: value for key, value in metadata.items() if value}
    annotation.metadata["coco_id"] = image.id
    if isinstance(image.tags, list):
        annotation.tags = [tag for tag in image.tags if isinstance(tag, str)]
    annotation.is_exhaustive = not image.not_exhaustive_category_ids
    annotation.model_labelled = image.model_labelled is True
    if isinstance(image.void, dict):
        annotation.objects.append(AnnotatedObject("", runs=image.void, void=True))
    return annotation


def _read_object(
    row: _Object, names: dict[_Id, str], url: str, segment: _Id | None = None
) -> AnnotatedObject:
    """`segment` is the object's number in its panoptic image, if it is in one."""
    if row.category_id is None or row.category_id not in names:
        raise LabelError(
            f"{url}: an object has the category {row.category_id}, "
            "which is not among its categories."
        )
    shaped = AnnotatedObject(names[row.category_id], difficult=bool(row.difficult), score=row.score)
    # Our own files mark a difficult object as a crowd too, for the sake of other tools.
    shaped.crowd = bool(row.iscrowd) and not shaped.difficult
    if row.bbox and len(row.bbox) == 4:
        x, y, width, height = row.bbox
        shaped.box = [x, y, x + width, y + height]
    if isinstance(segment, int):
        shaped.segment = segment
    elif isinstance(row.segmentation, list):
        shaped.polygons = row.segmentation
    else:
        shaped.runs = row.segmentation
    return shaped
