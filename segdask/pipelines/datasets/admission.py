"""What a store takes in of one image, given what it already has under that name."""

import json
from typing import Any, NamedTuple

import numpy as np

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError
from segdask.core.names import plain_name
from segdask.core.types import VOID
from segdask.formats.dataset import Parts, Record
from segdask.formats.images import verify
from segdask.formats.labels.bsds import is_bsds
from segdask.formats.labels.legend import Legend, read_mask
from segdask.formats.labels.masks import declares_void, decode_mask
from segdask.store.shards import StoredShard
from segdask.store.user_store import Held, Store


class Admitted(NamedTuple):
    parts: Parts  # to store: none if the store has all that the image has
    keeps_more: bool = False  # the store keeps a label that the source no longer has


class Admission(NamedTuple):
    store: Store
    held: dict[str, Held]  # of one shard's names
    split: str | None
    legend: Legend | None  # from the source's values to the store's classes
    overwrite: bool

    def admit(self, record: Record) -> Admitted:
        try:
            return self._admit(record) if record.parts else Admitted({})
        except LabelError as error:
            raise ImageError(str(error).rstrip(".")) from None

    def stored(self, held: Held) -> Record:
        return next(StoredShard.open(f"{self.store.shards}/{held.shard}").read([held.row]))

    def split_of(self, name: str) -> str | None:
        held = self.held.get(name)
        return self.split if self.split or self.overwrite or not held else held.split

    def _admit(self, record: Record) -> Admitted:
        parts = dict(record.parts)
        has_values = "mask" in parts and not is_bsds(parts["mask"])
        is_renumbered = has_values and self.legend is not None and not self.legend.keeps_values
        if self.legend and is_renumbered:
            parts["mask"] = self.legend.rewrite(record)
        old = self.held.get(record.name)
        stays_in_split = old is not None and old.split == self.split_of(record.name)
        if (
            old
            and stays_in_split
            and old.digests == {part: digest(data) for part, data in parts.items()}
        ):
            return Admitted({})
        verify(parts["image"])
        if has_values and not is_renumbered:
            (self.legend.read if self.legend else read_mask)(record)
        if not old or self.overwrite:
            return Admitted(parts)
        if old.digests["image"] != digest(parts["image"]):
            raise _conflict("another image", "rename this one, or give")
        if old.split and not stays_in_split:
            raise _conflict(f"it in the split {old.split}")
        stored = self.stored(old).parts
        merged, keeps_more = _merge(stored, parts)
        is_known = merged == stored and stays_in_split
        return Admitted({} if is_known else merged, keeps_more)


def _conflict(what: str, remedy: str = "give") -> ImageError:
    return ImageError(
        f"the store has {what} under this name, and keeps that; {remedy} --overwrite to replace it"
    )


def _merge(stored: dict[str, bytes], new: dict[str, bytes]) -> tuple[dict[str, bytes], bool]:
    """Return all that either has, and whether the stored one has anything that the new one lacks."""
    for part in (stored.keys() & new.keys()) - {"labels", "objects"}:
        if stored[part] != new[part] and not (
            part == "mask" and _same_values(stored[part], new[part])
        ):
            raise _conflict(f"another {part}" if part != "instances" else "other instances")
    old_labels = json.loads(stored.get("labels", b"{}"))
    new_labels = json.loads(new.get("labels", b"{}"))
    labels = new_labels | old_labels
    for key in old_labels.keys() & new_labels.keys():
        if _includes(old_labels[key], new_labels[key], key):
            continue
        if not _includes(new_labels[key], old_labels[key], key):
            raise _conflict(f"other labels ({key})")
        labels[key] = new_labels[key]
    merged = new | stored
    if labels != old_labels:
        merged["labels"] = json.dumps(labels, sort_keys=True).encode()
        merged |= {"objects": new["objects"]} if "objects" in new else {}
    lacks_label = any(
        not _includes(new_labels.get(key), value, key) for key, value in old_labels.items() if value
    )
    return merged, lacks_label or bool(stored.keys() - new.keys())


def _includes(whole: Any, part: Any, key: str) -> bool:
    if key == "coco_id":  # tools number the images anew in each export
        return True
    if not (isinstance(whole, list) and isinstance(part, list)):
        return bool(whole == part)
    if key == "tags":
        return set(map(plain_name, part)) <= set(map(plain_name, whole))
    return all(one in whole for one in part)


def _same_values(first: bytes, second: bytes) -> bool:
    """The first may be white on black, as stores of earlier versions keep it."""
    if is_bsds(first) or is_bsds(second):
        return False
    stored = decode_mask(first, "the store's mask")
    new = decode_mask(second, "the new mask")
    return np.array_equal(stored, new) or (
        not declares_void(first) and np.array_equal(stored, VOID * (new == 1))
    )
