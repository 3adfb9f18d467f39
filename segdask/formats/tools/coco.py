"""COCO: a JSON file of images, categories and objects, for each split. Also its panoptic form, and LVIS."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_FILE_BYTES
from segdask.core.names import plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.splits import TRAIN, precedence, splits_of_files
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_text, safe_name
from segdask.formats.tools.format import Files, Format, Note, Notes
from segdask.formats.tools.objects.annotated import Annotated
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.objects.shapes import Annotation, Shaped, encode_runs

# Files that describe the same images in other ways. Each kind is read only if there is none of those before it.
_LESSER_TASKS = ("panoptic", "stuff", "person_keypoints")
_IMAGE_INFO = "image_info"
_PREFIXES = "instances_|panoptic_|stuff_|person_keypoints_|image_info_"
_KEYS = (b'"file_name"', b'"coco_url"', b'"category_id"', b'"categories"', b'"annotations"')
_MOST_PEEKED = 8  # files, before a folder is taken to hold no COCO


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""  # LVIS gives only the URL
    height: int | None = 0
    width: int | None = 0
    coco_url: str | None = None
    flickr_url: str | None = None
    not_exhaustive_category_ids: Any = None  # LVIS: classes of which some objects are not outlined
    # The rest are our additions, which other tools pass over.
    caption: Any = None
    more_captions: Any = None
    tags: Any = None
    void: Any = None
    model_labelled: Any = False


class _Object(msgspec.Struct):
    image_id: int | str = 0
    category_id: int | str | None = None
    id: int | str | None = None
    bbox: list[float] | None = None
    segmentation: list[list[float]] | dict[str, Any] | None = None
    iscrowd: int | bool | None = 0
    difficult: int | bool | None = 0
    score: float | None = None
    file_name: str = ""  # of a panoptic image, whose objects are the next
    segments_info: "list[_Object] | None" = None


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Object] = []


class Coco(Format):
    holds = frozenset(["splits", "captions", "scores", "tags", "ignored", "void"])

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        inner = top.folders.get("annotations")
        urls = _find_files(top) + (_find_files(Top.of(inner)) if inner else [])
        if not urls:
            return None
        panoptic = [url for name, url in top.folders.items() if name.startswith("panoptic")]
        images = Annotated(
            top.url, top.folders.get("images", top.url), [*filter(None, [inner]), *panoptic]
        )
        if not labelled:
            return images.dataset
        splits = dict(
            zip(urls, splits_of_files(list(map(posixpath.basename, urls)), _PREFIXES), strict=True)
        )
        ordered = sorted(_choose_task(splits), key=lambda url: precedence(splits[url]))
        found = {url: _read_file(url, splits[url], images) for url in ordered}
        categories = [
            category
            for url in sorted(found, key=lambda url: splits[url] != TRAIN)
            for category in found[url]
        ]
        ids = {plain_name(one.name): one.id for one in categories if isinstance(one.id, int)}
        return replace(
            images.finish(images.classes(one.name for one in categories)), category_ids=ids
        )

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image

    def note(self, item: Item) -> Any:
        image: dict[str, Any] = {
            "file_name": item.path,
            "height": item.shape[0],
            "width": item.shape[1],
        }
        image |= {
            key: item.labels[key]
            for key in ("caption", "more_captions", "tags")
            if item.labels.get(key)
        }
        if "url" in item.labels:
            image["coco_url"] = item.labels["url"]
        if item.model_labelled:
            image["model_labelled"] = True
        if (void := item.void) is not None:
            image["void"] = encode_runs(void)
        return image, [(one.label, _object(one)) for one in item.things]

    def finish(self, notes: Notes) -> Files:
        for split in self.splits:
            folder, ending = ("annotations/", f"_{split}.json") if split else ("", ".json")
            own = [note for note in notes() if note.split == split]
            labelled = [note for note in own if note.is_labelled]
            if own:
                yield f"{folder}instances{ending}", self._file(labelled or own)
            if (
                0 < len(labelled) < len(own)
            ):  # among the others, an image without labels would be an empty scene
                yield (
                    f"{folder}{_IMAGE_INFO}{ending}",
                    self._file([note for note in own if not note.is_labelled]),
                )

    def _file(self, notes: list[Note]) -> bytes:
        """The source's own ids are kept where it had them, so that results can be scored against its files."""
        image_ids = [note.labels.get("coco_id") for note in notes]
        if None in image_ids or len(set(image_ids)) < len(notes):
            image_ids = list(range(1, len(notes) + 1))
        category_ids = self._category_ids()
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, (image, objects) in zip(image_ids, (note.own for note in notes), strict=True):
            images.append({"id": image_id} | image)
            for label, fields in objects:
                ids = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[plain_name(label)],
                }
                annotations.append(ids | fields)
        categories = [
            {"id": category_ids[plain_name(name)], "name": name, "supercategory": name}
            for name in self.objects
        ]
        info = {"description": MODEL_LABELLED} if any(note.model_labelled for note in notes) else {}
        file = {
            "info": info,
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        return json.dumps(file).encode()

    def _category_ids(self) -> dict[str, int]:
        ids = {key: self.category_ids[key] for key in self.numbers if key in self.category_ids}
        if len(set(ids.values())) < len(ids):
            ids = {}
        first_free = max(self.category_ids.values()) + 1 if ids else 1
        return ids | {
            key: number
            for number, key in enumerate((k for k in self.numbers if k not in ids), first_free)
        }


def _object(one: Thing) -> dict[str, Any]:
    """COCO's scoring neither asks for a crowd nor faults a detection of it, which suits a difficult object too."""
    x0, y0, x1, y1 = one.box
    fields = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "segmentation": []}
    fields["iscrowd"] = int(not one.is_ordinary)
    if one.mask:
        pixels = one.mask()
        fields["area"] = int(pixels.sum())
        fields["segmentation"] = (
            one.polygons if one.polygons and one.is_ordinary else encode_runs(pixels)
        )
    if one.difficult:
        fields["difficult"] = 1
    if one.score is not None:
        fields["score"] = one.score
    return fields


def _find_files(top: Top) -> list[str]:
    if not any(map(_is_coco, top.ending(".json")[:_MOST_PEEKED])):
        return []
    return list(filter(_is_coco, top.all_ending(".json")))


def _is_coco(url: str) -> bool:
    if posixpath.basename(url).lower().startswith("captions"):
        return False
    size = files.size(url)
    ends = files.read_range(url, 0, 2**16) + files.read_range(url, max(0, size - 2**16), size)
    ends = ends.replace(
        b"\0", b""
    )  # so that another encoding is refused by name, and not passed over
    is_list_of_results = ends.lstrip().startswith(b"[")
    return not is_list_of_results and sum(key in ends for key in _KEYS) >= 2


def _choose_task(splits: dict[str, str | None]) -> list[str]:
    """Return the files of the first task that has a file for the train split, or else of the first that has any."""

    def rank(url: str) -> int:
        name = posixpath.basename(url).lower()
        return next((i for i, task in enumerate(_LESSER_TASKS, 1) if name.startswith(task)), 0)

    labelled = [url for url in splits if not _lists_only_images(url)]
    best = min(map(rank, [url for url in labelled if splits[url] == TRAIN] or labelled), default=0)
    return [url for url in splits if rank(url) == best or _lists_only_images(url)]


def _lists_only_images(url: str) -> bool:
    return _IMAGE_INFO in posixpath.basename(url).lower()


def _read_file(url: str, split: str | None, images: Annotated) -> Iterable[_Category]:
    try:
        file = msgspec.json.decode(read_text(url, MAX_FILE_BYTES), type=_File, strict=False)
    except msgspec.DecodeError as error:
        raise LabelError(f"{url}: this is not sound COCO: {error}.") from None
    names = {category.id: category.name for category in file.categories}
    objects = defaultdict(list)
    segments = {}
    folder = _find_segments(url)
    for one in file.annotations:
        if one.segments_info is None:
            objects[one.image_id].append(_shaped(one, names, url))
        else:
            objects[one.image_id] += [
                _shaped(segment, names, url, segment.id) for segment in one.segments_info
            ]
            segments[one.image_id] = f"{folder}/{safe_name(one.file_name)}"
    used = {one.label for own in objects.values() for one in own}
    for image in file.images:
        annotation = Annotation(
            url, objects.pop(image.id, []), segments=segments.get(image.id), split=split
        )
        _describe(annotation, image)
        if _lists_only_images(url):
            annotation.is_labelled = bool(annotation.tags)
        images.add(
            annotation, path=image.file_name or "/".join((image.coco_url or "").split("/")[-2:])
        )
    for number in objects:
        images.skip(
            "name an image that is missing, or more than one", f"the image of id {number} in {url}"
        )
    # Roboflow lists the name of the project as a category, which all others belong to.
    projects = {
        str(one.supercategory) for one in file.categories if one.supercategory != one.name
    } - used
    kept = (
        one for one in file.categories if not (one.name in projects and one.supercategory == "none")
    )
    return sorted(kept, key=lambda category: (isinstance(category.id, str), category.id))


def _describe(annotation: Annotation, image: _Image) -> None:
    if image.height and image.width and min(image.height, image.width) > 0:
        annotation.shape = (image.height, image.width)
    about = {
        "url": image.coco_url or image.flickr_url,
        "caption": image.caption,
        "more_captions": image.more_captions,
    }
    annotation.about = {key: value for key, value in about.items() if value} | {"coco_id": image.id}
    annotation.tags = (
        [tag for tag in image.tags if isinstance(tag, str)] if isinstance(image.tags, list) else []
    )
    annotation.is_exhaustive = not image.not_exhaustive_category_ids
    annotation.model_labelled = image.model_labelled is True
    if isinstance(image.void, dict):
        annotation.objects.append(Shaped("", runs=image.void, void=True))


def _shaped(
    one: _Object, names: dict[int | str, str], url: str, segment: int | str | None = None
) -> Shaped:
    if one.category_id is None or one.category_id not in names:
        raise LabelError(
            f"{url}: an object has the category {one.category_id}, which is not among its categories."
        )
    shaped = Shaped(names[one.category_id], difficult=bool(one.difficult), score=one.score)
    shaped.crowd = bool(one.iscrowd) and not shaped.difficult
    if one.bbox and len(one.bbox) == 4:
        x, y, width, height = one.bbox
        shaped.box = [x, y, x + width, y + height]
    if isinstance(segment, int):
        shaped.segment = segment
    elif isinstance(one.segmentation, list):
        shaped.polygons = one.segmentation
    else:
        shaped.runs = one.segmentation
    return shaped


def _find_segments(url: str) -> str:
    """Return the folder of panoptic images. It has the name of its JSON file, and lies beside that or one step up."""
    beside = url[: -len(".json")]
    above = f"{posixpath.dirname(posixpath.dirname(beside))}/{posixpath.basename(beside)}"
    return above if not files.is_folder(beside) and files.is_folder(above) else beside
