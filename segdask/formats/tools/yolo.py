"""YOLO: a text file for each image, with a class number and then a box or a polygon on each line, from 0 to 1."""

import json
import posixpath
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES
from segdask.core.names import plain_name
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.images import SUFFIXES, without_suffix
from segdask.formats.layouts.splits import (
    HELD_OUT,
    TRAIN,
    UNLISTED,
    is_folder_of,
    precedence,
    read_split_list,
    settle_splits,
    split_lists,
    split_name,
    usual_split,
    with_listed_splits,
)
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import format_lines, read_classes, read_text
from segdask.formats.tools.format import Files, Format, Notes
from segdask.formats.tools.objects.annotated import Annotated
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.objects.shapes import Annotation, Shaped

_MAX_BYTES = 2**26
_TEXTS = frozenset(["txt"])


class _Description(NamedTuple):
    """What `data.yaml`, or a plain list of classes, says."""

    url: str
    names: list[str]
    splits: dict[str, list[str]] = {}  # noqa: RUF012  the folders, or lists of images, of each
    has_keypoints: bool = False
    model_labelled: bool = False


class Yolo(Format):
    holds = frozenset(["splits"])
    has_split_folders = True

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        folders = top.folders
        beside = folders.get("obj_train_data", top.url)  # as Darknet and LabelImg have it
        if {"images", "labels"} <= folders.keys() and next(walk(folders["labels"], _TEXTS), None):
            pictures, texts = folders["images"], folders["labels"]
        elif not _find_description(top):
            return None
        elif "obj" in folders and _has_texts_beside_images(Top.of(folders["obj"])):
            pictures = texts = folders["obj"]
        elif _has_texts_beside_images(Top.of(beside)):
            # CVAT gives each split a folder, such as obj_valid_data.
            pictures = texts = (
                top.url if sum(name.startswith("obj_") for name in folders) > 1 else beside
            )
        else:
            return None
        images = Annotated(top.url, pictures)
        if not labelled:
            return images.dataset
        # A split's own folder takes its classes from the dataset that holds it.
        above = posixpath.dirname(top.url)
        places = (Top.of(url) for url in (top.url, texts, above, posixpath.dirname(above)))
        url = next(filter(None, map(_find_description, places)), None)
        description = _read_description(url) if url else _Description(top.url, [])
        _add_annotations(
            images, texts, description, settle_splits(with_described_splits(images.dataset, top))
        )
        return images.finish(images.classes(description.names or sorted(images.names, key=int)))

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image
        if item.is_labelled:
            rows = (self._row(one, item) for one in item.things if one.is_ordinary)
            yield f"labels/{item.name}.txt", format_lines(rows)

    def coordinates(self, one: Thing) -> np.ndarray:
        ring = one.ring()
        return ring if len(ring) else _centred(one)

    def finish(self, notes: Notes) -> Files:
        places = {}
        for split in self.splits:
            paths = [note.path for note in notes() if note.split == split and note.is_labelled]
            places[split] = f"images/{split}" if split else "images"
            # An image with no file of labels would be learned as an empty scene, so the others are listed.
            if paths and any(note.split == split and not note.is_labelled for note in notes()):
                places[split] = f"{split or TRAIN}.txt"
                yield places[split], format_lines(f"./images/{path}" for path in paths)
        train = places.get(TRAIN) or next(iter(places.values()))
        keys = {TRAIN: train, "val": places.get("val") or places.get("test") or train}
        if "test" in places:
            keys["test"] = places["test"]
        lines = [f"# {MODEL_LABELLED}"] if any(note.model_labelled for note in notes()) else []
        lines += [f"{key}: {place}" for key, place in keys.items()]
        lines += [
            f"nc: {len(self.objects)}",
            f"names: {json.dumps(self.objects, ensure_ascii=False)}",
        ]  # JSON is YAML
        yield "data.yaml", format_lines(lines)
        if self.objects:
            yield "classes.txt", format_lines(self.objects)

    def _row(self, one: Thing, item: Item) -> str:
        shares = (self.coordinates(one) / item.shape[::-1]).clip(0, 1)
        return " ".join(
            [str(self.numbers[plain_name(one.label)]), *(f"{share:.6f}" for share in shares.flat)]
        )


class YoloBoxes(Yolo):
    def coordinates(self, one: Thing) -> np.ndarray:
        return _centred(one)


def _centred(one: Thing) -> np.ndarray:
    low, high = np.reshape(one.box, (2, 2))
    return np.array([(low + high) / 2, high - low])


def with_described_splits(dataset: Dataset, top: Top) -> Dataset:
    """Put the images in the splits that a folder's `data.yaml` gives, or that Darknet's `train.txt` and others list."""
    url = _find_description(top)
    splits = (
        _read_description(url).splits if url and url.lower().endswith((".yaml", ".yml")) else {}
    )
    splits = splits or {
        split: [posixpath.basename(url)] for split, url in split_lists(top, only_usual=True).items()
    }
    places = {split: [_find_place(top, place) for place in own] for split, own in splits.items()}
    if not any(any(own) for own in places.values()):
        return dataset
    listed = with_listed_splits(dataset, _listed_images(dataset, places), url or top.url)

    sizes = listed.splits()
    if list(sizes) == [TRAIN]:  # train and val are the same images
        return dataset
    has_split_folders = all(
        is_folder_of(folder, TRAIN) for folder in listed.in_splits(TRAIN).top_folders() or [""]
    )

    def settled(entry: Entry) -> Entry:
        """Outside the places that are described, an image's folder may still name its split."""
        folder, slash, _ = entry.name.partition("/")
        is_free = (
            has_split_folders
            and slash
            and entry.split == UNLISTED
            and split_name(folder) not in sizes
        )
        return entry._replace(split=split_name(folder)) if is_free else entry

    return listed.relisted(map(settled, listed))


def _find_place(top: Top, place: str) -> str | None:
    """Return a split's folder or list. Its path may be another machine's, or start with Roboflow's `../`."""
    steps = [step for step in place.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    endings = (f"{top.url}/{'/'.join(steps[start:])}" for start in range(len(steps)))
    return next(filter(files.exists, endings), None)


def _listed_images(
    dataset: Dataset, places: dict[str, list[str | None]]
) -> Iterator[tuple[str, str]]:
    # Where `val` repeats `test`, as when there is no other held-out split, the folder's own name holds.
    def rank(split: str) -> tuple[bool, int]:
        is_named = any(
            is_folder_of(step, split) for url in places[split] for step in str(url).split("/")[-2:]
        )
        return split == "val" and not is_named and places[split] == places.get("test"), precedence(
            split
        )

    for split in sorted(places, key=rank):
        for url in filter(None, places[split]):
            if files.is_folder(url):
                yield from (
                    (entry.name, split)
                    for entry in dataset
                    if str(entry.image).startswith(f"{url}/")
                )
            else:
                yield from ((path, split) for path in read_split_list(url))


def _add_annotations(
    images: Annotated, texts: str, description: _Description, placed: Dataset
) -> None:
    """An image with no file of its own holds no object, if it is in a split whose other images have files."""
    paths = {path[: -len(".txt")]: f"{texts}/{path}" for path, _ in walk(texts, _TEXTS)}
    by_case = {stem.casefold(): stem for stem in paths}
    used = set()
    for entry in placed:
        own = without_suffix(str(entry.image).removeprefix(f"{images.images}/"))
        stem = next(
            (stem for stem in (entry.name, own) if stem in paths), by_case.get(own.casefold())
        )
        annotation = Annotation(description.url, relative=True, split=entry.split)
        annotation.model_labelled = description.model_labelled
        annotation.is_labelled = stem is not None or entry.split != UNLISTED
        if stem is not None:
            used.add(stem)
            annotation.origin = paths[stem]
            annotation.objects = _read_objects(paths[stem], description)
        images.add_to(entry.name, annotation)
    for stem in sorted(paths.keys() - used):
        name = posixpath.basename(stem).lower()
        if not (name == "classes" or name.startswith("readme") or usual_split(name)):
            images.skip("name an image that is missing, or more than one", paths[stem])


def _has_texts_beside_images(top: Top) -> bool:
    urls = [url for url in top.ending(".txt") if posixpath.basename(url).lower() != "classes.txt"][
        :3
    ]
    return any(files.exists(f"{url[:-4]}.{suffix}") for url in urls for suffix in sorted(SUFFIXES))


def _find_description(top: Top) -> str | None:
    others = (
        url for url in top.ending(".yaml")[:8] + top.ending(".yml")[:8] if _names_classes(url)
    )
    lists = [
        *filter(None, [top.find("classes.txt", "obj.names", "_darknet.labels")]),
        *top.ending(".names"),
    ]
    return top.find("data.yaml", "dataset.yaml") or next(chain(others, lists), None)


def _names_classes(url: str) -> bool:
    return b"\nnames:" in b"\n" + files.read_range(url, 0, 2**16)


def _read_description(url: str) -> _Description:
    if not url.lower().endswith((".yaml", ".yml")):
        return _Description(url, list(read_classes(url)))
    import yaml

    text = read_text(url, MAX_CLASSES_BYTES)
    try:
        table = yaml.load(text, yaml.BaseLoader)  # which makes nothing but text, lists and tables
    except (yaml.YAMLError, RecursionError) as error:
        raise LabelError(
            f"{url}: this is not sound YAML: {' '.join(str(error).split())}."
        ) from None
    try:
        names = [] if "nc" in table and "names" not in table else table["names"]
        listed = (
            names
            if isinstance(names, list)
            else [names[str(number)] for number in range(len(names))]
        )
        classes = [name.strip() for name in listed]
    except (KeyError, TypeError, AttributeError):
        raise LabelError(
            f"{url}: it needs `names`: a list of the classes, or a table of them from 0."
        ) from None
    if not all(classes):
        raise LabelError(f"{url}: the class {classes.index('')} has no name.")
    keys = ((usual_split(key), value) for key, value in table.items())
    splits = {split: _as_places(value) for split, value in keys if split in (TRAIN, *HELD_OUT)}
    described = {str(split): places for split, places in splits.items() if places}
    return _Description(url, classes, described, "kpt_shape" in table, MODEL_LABELLED in text)


def _as_places(value: Any) -> list[str]:
    return [
        place
        for place in (value if isinstance(value, list) else [value])
        if isinstance(place, str) and place
    ]


def _read_objects(url: str, description: _Description) -> list[Shaped]:
    objects = []
    names = description.names
    for number, line in enumerate(read_text(url, _MAX_BYTES).replace("\x1a", "").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            raise LabelError(
                f"{url}: line {number} is not numbers, with a point for decimals and spaces between."
            ) from None
        if not (label.is_integer() and 0 <= label < (len(names) or MAX_CLASSES)):
            raise LabelError(
                f"{url}: line {number}: the class {label:g} is not in the list of classes."
            )
        if description.has_keypoints or _has_keypoints(values):
            values = values[:4]
        if len(values) < 4 or max(map(abs, values)) > 2:
            raise LabelError(
                f"{url}: line {number} needs a class, then four or more coordinates from 0 to 1."
            )
        one = Shaped(names[int(label)] if names else str(int(label)))
        if len(values) % 2:
            one.score = values.pop()
        if len(values) == 4:
            x, y, width, height = values
            one.box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            one.polygons = [values]
        objects.append(one)
    return objects


def _has_keypoints(values: list[float]) -> bool:
    """After its box, a pose has an x, a y and a flag of 0, 1 or 2 for each keypoint. No coordinate is 2."""
    flags = values[6::3]
    return len(values) % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}
