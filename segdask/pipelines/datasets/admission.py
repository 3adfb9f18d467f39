"""What a store takes in of one image, given what it already has under that name."""

import json
from dataclasses import dataclass
from typing import NamedTuple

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


@dataclass(frozen=True)
class Admission:
    """The step of one shard's task, with all that the task knows of the store."""

    store: Store
    held: dict[str, Held]  # of one shard's names
    split: str | None
    legend: Legend | None  # from the source's values to the store's classes
    overwrite: bool

    def __call__(self, record: Record) -> Admitted:
        """Return what to store of an image, or fail it if the store has another of its name."""
        if not record.parts:  # it was not downloaded, since the store has it
            return Admitted({})
        try:
            return self._admit(record)
        except LabelError as error:
            raise ImageError(str(error).rstrip(".")) from None

    def stored(self, held: Held) -> Record:
        return next(StoredShard.open(f"{self.store.shards}/{held.shard}").read([held.row]))

    def split_of(self, name: str) -> str | None:
        """An image that comes without a split stays in the one that it has in the store."""
        held = self.held.get(name)
        if held and not self.split and not self.overwrite:
            return held.split
        return self.split

    def _admit(self, record: Record) -> Admitted:
        parts = dict(record.parts)
        has_values = "mask" in parts and not is_bsds(parts["mask"])
        is_renumbered = False
        if has_values and self.legend and not self.legend.keeps_values:
            parts["mask"] = self.legend.rewrite(record)
            is_renumbered = True
        old = self.held.get(record.name)
        stays_in_split = old is not None and old.split == self.split_of(record.name)
        if old and stays_in_split and old.digests == record._replace(parts=parts).digests():
            return Admitted({})

        verify(parts["image"])
        if has_values and not is_renumbered:
            self._verify_mask(record)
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

    def _verify_mask(self, record: Record) -> None:
        """Raise an error if a mask cannot be decoded, or has a value without a class."""
        if self.legend:
            self.legend.read(record)
        else:
            read_mask(record)


def _conflict(what: str, remedy: str = "give") -> ImageError:
    return ImageError(
        f"the store has {what} under this name, and keeps that; {remedy} --overwrite to replace it"
    )


def _merge(stored: Parts, new: Parts) -> tuple[Parts, bool]:
    """Return all that either has, and whether the stored one has anything that the new lacks."""
    for part in (stored.keys() & new.keys()) - {"labels", "objects"}:
        _require_same(part, stored[part], new[part])
    old_labels = json.loads(stored.get("labels", b"{}"))
    new_labels = json.loads(new.get("labels", b"{}"))
    labels = _merge_labels(old_labels, new_labels)
    merged = new | stored
    if labels != old_labels:
        merged["labels"] = json.dumps(labels, sort_keys=True).encode()
        if "objects" in new:
            merged["objects"] = new["objects"]
    lacks_part = bool(stored.keys() - new.keys())
    lacks_label = any(
        value and not _includes(new_labels.get(key), value, key)
        for key, value in old_labels.items()
    )
    return merged, lacks_part or lacks_label


def _require_same(part: str, stored: bytes, new: bytes) -> None:
    if stored == new or (part == "mask" and _same_values(stored, new)):
        return
    raise _conflict("other instances" if part == "instances" else f"another {part}")


def _merge_labels(old: dict[str, object], new: dict[str, object]) -> dict[str, object]:
    """Where both have a kind of label, one must include the other, and the fuller one is taken."""
    labels = new | old
    for key in old.keys() & new.keys():
        if _includes(old[key], new[key], key):
            continue
        if not _includes(new[key], old[key], key):
            raise _conflict(f"other labels ({key})")
        labels[key] = new[key]
    return labels


def _includes(whole: object, part: object, key: str) -> bool:
    if key == "coco_id":  # tools number the images anew in each export
        return True
    if not (isinstance(whole, list) and isinstance(part, list)):
        return whole == part
    if key == "tags":
        return set(map(plain_name, part)) <= set(map(plain_name, whole))
    return all(one in whole for one in part)


def _same_values(stored_file: bytes, new_file: bytes) -> bool:
    if is_bsds(stored_file) or is_bsds(new_file):
        return False
    stored = decode_mask(stored_file, "the store's mask")
    new = decode_mask(new_file, "the new mask")
    if np.array_equal(stored, new):
        return True
    # The stored one may be white on black, as stores of earlier versions keep it.
    white_on_black = np.where(new == 1, VOID, 0)
    return not declares_void(stored_file) and np.array_equal(stored, white_on_black)
