"""The file that names a YOLO dataset's classes: Ultralytics' `data.yaml`, or a plain list."""

from dataclasses import dataclass, field

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES_BYTES
from segdask.formats import files
from segdask.formats.layouts.splits import HELD_OUT, TRAIN, usual_split
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.objects.items import MODEL_LABELLED
from segdask.formats.tools.sniffing import TEXT_HEAD_BYTES

_YAML_SUFFIXES = (".yaml", ".yml")
_FILES_SNIFFED = 8  # of each suffix; chosen by hand


@dataclass(frozen=True)
class YoloConfig:
    url: str
    names: list[str]  # of the classes; empty if the file gives only their number
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders, or lists of images
    has_keypoints: bool = False
    model_labelled: bool = False


def find_config(top: Top) -> str | None:
    """Return the file at the top of a folder that names the classes. A YAML file comes first."""
    usual = top.find("data.yaml", "dataset.yaml")
    if usual:
        return usual
    for suffix in _YAML_SUFFIXES:
        for url in top.ending(suffix)[:_FILES_SNIFFED]:
            if _has_key_names(url):
                return url
    usual_list = top.find("classes.txt", "obj.names", "_darknet.labels")
    return usual_list or min(top.ending(".names"), default=None)


def _has_key_names(url: str) -> bool:
    head = files.read_range(url, 0, TEXT_HEAD_BYTES)
    return head.startswith(b"names:") or b"\nnames:" in head


def is_yaml(url: str) -> bool:
    return url.lower().endswith(_YAML_SUFFIXES)


def read_config(url: str) -> YoloConfig:
    if not is_yaml(url):
        return YoloConfig(url, list(read_classes(url)))
    import yaml

    text = read_text(url, MAX_CLASSES_BYTES)
    try:
        # This loader makes nothing but text, lists and dictionaries.
        table = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise LabelError(f"{url}: this is not sound YAML: {cause}.") from None
    names = _class_names(table) if isinstance(table, dict) else None
    if names is None:
        raise LabelError(
            f"{url}: it needs `names`: a list of the classes, or a table of them from 0."
        )
    if "" in names:
        raise LabelError(f"{url}: the class {names.index('')} has no name.")
    return YoloConfig(
        url,
        names,
        _splits(table),
        has_keypoints="kpt_shape" in table,
        model_labelled=MODEL_LABELLED in text,
    )


def _class_names(table: dict[str, object]) -> list[str] | None:
    """Return the names, or None if they are missing or malformed."""
    if "nc" in table and "names" not in table:
        return []
    names = table.get("names")
    if names == "":  # the key has no value
        return []
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return [name.strip() for name in names]
    return None


def _splits(table: dict[str, object]) -> dict[str, list[str]]:
    splits = {}
    for key, value in table.items():
        split = usual_split(key)
        if split and split in (TRAIN, *HELD_OUT):
            values = value if isinstance(value, list) else [value]
            splits[split] = [place for place in values if isinstance(place, str) and place]
    return {split: places for split, places in splits.items() if places}
