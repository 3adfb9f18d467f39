"""Learning a finder for one class from masks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.pieces import split_instances
from segdask.core.types import Bytes, Doubles, Floats, Mask
from segdask.recognition.classifiers.logistic import fit_binary
from segdask.recognition.pairs.dictionary import Scene, Words, learn_dictionary, learn_words
from segdask.recognition.pairs.finder import Finder, Pairs, Search, Weights
from segdask.recognition.pairs.poses import distances, pose_of
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.template import face_one_way, learn_template, ridge
from segdask.recognition.pairs.tree import Parts

_FOLDS, _ENOUGH_HELD_OUT = 3, 30  # objects
_LEAST_SIDE = 12  # pixels
_LOOKS_ROWS = 30_000


class Outlined(NamedTuple):
    """A training image at its working size."""

    parts: Parts
    grey: Bytes
    mask: Mask

    @property
    def plane(self) -> Floats:
        return self.grey.astype(np.float32) / np.float32(255)

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Outlined":
        return cls(Parts.from_lists(fields[0]), *fields[1:])


def learn_finder(
    examples: Sequence[Outlined], has: np.ndarray, label: int, name: str, settings: Pairs, seed: int
) -> Finder:
    """`has` tells which examples hold the class. The cues' weights and the scores come from images held out."""
    rng = np.random.default_rng(seed)
    positives, negatives = (rng.permutation(np.flatnonzero(has == kind)) for kind in (True, False))
    chosen = np.r_[
        positives[: max(2 * settings.images // 3, settings.images - len(negatives))], negatives
    ]
    scenes = [_scene(examples[i], label) for i in chosen[: settings.images]]
    if (
        side := np.exp(
            np.median([pose[2:4].mean() for scene in scenes for pose in scene.poses] or [0])
        )
    ) < _LEAST_SIDE:
        raise LabelError(
            f"The objects of {name} are about {side:.0f} pixels across at the working size, and region pairs need "
            f"{_LEAST_SIDE}. Raise description.max_pixels, or use the default method."
        )
    face_one_way(scenes)
    words = learn_words(scenes, settings.words, rng)
    finder = _learn(scenes, words, settings, rng)
    margins, regions = [], []
    for fold in range(_FOLDS):
        seen = [scene for i, scene in enumerate(scenes) if i % _FOLDS != fold]
        trial = _learn(seen, words, settings, rng) if len(positives) >= 2 * _FOLDS else finder
        searches = [
            (Search(trial, settings, s.parts, Pyramid(s.grey)), s) for s in scenes[fold::_FOLDS]
        ]
        regions += [rows for search, scene in searches for rows in _regions(search, scene)]
        margins.append(searches)
        if len(regions) >= _ENOUGH_HELD_OUT:
            break
    cues = fit_binary(*map(np.concatenate, zip(*regions, strict=True)))
    judged = [
        row
        for searches in margins
        for search, scene in searches
        for row in _judged(search, scene, cues)
    ]
    values, right = np.array(judged).reshape(-1, 2).T
    calibration = fit_binary(
        np.column_stack([values, np.ones(len(values))]), right, np.ones(len(values)), start=[4, 0]
    )
    return finder._replace(weights=finder.weights._replace(cues=cues, calibration=calibration))


def _scene(example: Outlined, label: int) -> Scene:
    instances, count = split_instances(example.mask == label)
    poses = np.array([pose_of(instances == number + 1) for number in range(count)]).reshape(-1, 6)
    return Scene(example.parts, example.plane, instances, poses)


def _learn(scenes: list[Scene], words: Words, settings: Pairs, rng: np.random.Generator) -> Finder:
    size = np.median(np.vstack([scene.poses for scene in scenes])[:, 2:4], axis=0)
    dictionary = learn_dictionary(
        scenes, [words(scene.parts.attributes) for scene in scenes], settings.words, rng
    )
    template = (
        learn_template(scenes, size, np.radians(settings.max_angle), rng)
        if settings.texture
        else None
    )
    rows, targets, holding = [], [], [scene for scene in scenes if len(scene.poses)]
    for parts, scene in ((scene.parts, scene) for scene in holding):
        cells = rng.permutation(parts.cells.n_regions)[: _LOOKS_ROWS // len(holding)]
        rows.append(np.hstack([parts.attributes[parts.regions[0, cells]], parts.learned[cells]]))
        targets.append(scene.owners()[parts.regions[0, cells], None] >= 0)
    looks = ridge(np.vstack(rows), np.vstack(targets).astype(np.float32), 1.0)
    frame = np.median([scene.grey.size for scene in holding], keepdims=True)
    return Finder(
        words, dictionary, Weights(size, frame, looks, np.zeros(0), np.zeros(2)), template
    )


def _regions(search: Search, scene: Scene) -> list[tuple[Floats, np.ndarray, Doubles]]:
    """Return, for each object, the cues of the regions near it, their labels, and their weights."""
    poses, owners, found = scene.poses, scene.owners(), []
    features: Any = [None] * len(poses)
    if search.finder.template:
        poses, features = search.finder.template.correct(search.pyramid, poses)
    for number, (pose, own) in enumerate(zip(poses, features, strict=True)):
        near, cues = search.cues(pose, own)
        areas = scene.parts.areas[near] / np.exp(pose[2:4].sum())
        found.append((cues, owners[near] == number, 100 * np.where(cues[:, 0], areas, 0.0002)))
    return found


def _judged(search: Search, scene: Scene, cues: Doubles) -> list[tuple[float, bool]]:
    """Return each hypothesis's margin, and whether it is right. Near misses are left out."""
    search.finder = search.finder._replace(weights=search.finder.weights._replace(cues=cues))
    gaps = [
        (margin, distances(pose, scene.poses).min(initial=9))
        for margin, pose, _ in search.hypotheses()
    ]
    return [(margin, gap < 0.6) for margin, gap in gaps if not 0.6 <= gap <= 1]
