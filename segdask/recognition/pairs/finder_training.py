"""Learning a finder for one class from masks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.imaging.connected_components import split_instances
from segdask.core.types import Bytes, Doubles, Floats, Mask
from segdask.recognition.classifiers.logistic import fit_binary
from segdask.recognition.pairs.dictionary import Scene, Words, learn_dictionary, learn_words
from segdask.recognition.pairs.finder import Finder, Pairs, Search, Weights
from segdask.recognition.pairs.poses import LOG_SIDES, distances, pose_of, stack_poses
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.template_training import face_one_way, learn_template, ridge
from segdask.recognition.pairs.tree import Parts

# These constants are all chosen by hand.
_N_FOLDS = 3
_ENOUGH_HELD_OUT = 30  # objects; with so many, no further fold is tried
_LEAST_SIDE = 12  # of the typical object, in pixels
_N_APPEARANCE_ROWS = 30_000
_APPEARANCE_PENALTY = 1.0
# When cues are weighed, a leaf counts by its share of the object's box, and any other region so.
_INNER_REGION_SHARE = 0.0002
_OBJECT_WEIGHT = 100  # of a whole box, against the regression's penalty
# A hypothesis this near to an object is right, or this far from all is wrong.
_RIGHT_BELOW = 0.6
_WRONG_ABOVE = 1


class Outlined(NamedTuple):
    """A training image at its working size."""

    parts: Parts
    grey: Bytes
    mask: Mask

    @property
    def plane(self) -> Floats:
        """The grey levels, from 0 to 1."""
        return self.grey.astype(np.float32) / np.float32(255)

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Outlined":
        """Rebuild the record from the nested lists that the work store gives back."""
        parts, grey, mask = fields
        return cls(Parts.from_lists(parts), grey, mask)


class _Trial(NamedTuple):
    """A search of a training image, by a finder that was learned without it if possible."""

    search: Search
    scene: Scene


def learn_finder(
    examples: Sequence[Outlined], has: np.ndarray, label: int, name: str, settings: Pairs, seed: int
) -> Finder:
    """Learn the class `label`. `has` tells which examples hold it.

    The cues' weights and the calibration of scores come from images that are held out.
    """
    rng = np.random.default_rng(seed)
    positives = rng.permutation(np.flatnonzero(has))
    negatives = rng.permutation(np.flatnonzero(~has))
    # Two thirds of the images may have the object, or more if those without it are few.
    most_positives = max(2 * settings.images // 3, settings.images - len(negatives))
    chosen = np.r_[positives[:most_positives], negatives][: settings.images]
    scenes = [_scene(examples[i], label) for i in chosen]
    _require_large_enough(scenes, name)
    face_one_way(scenes)
    words = learn_words(scenes, settings.words, rng)
    finder = _learn_uncalibrated(scenes, words, settings, rng)

    trials = []
    can_hold_out = len(positives) >= 2 * _N_FOLDS
    for fold in range(_N_FOLDS):
        rest = [scene for i, scene in enumerate(scenes) if i % _N_FOLDS != fold]
        trial_finder = _learn_uncalibrated(rest, words, settings, rng) if can_hold_out else finder
        for scene in scenes[fold::_N_FOLDS]:
            search = Search(trial_finder, settings, scene.parts, Pyramid(scene.grey))
            trials.append(_Trial(search, scene))
        if sum(len(trial.scene.poses) for trial in trials) >= _ENOUGH_HELD_OUT:
            break
    cues = _weigh_cues(trials)
    calibration = _calibrate(trials, cues)
    return finder._replace(weights=finder.weights._replace(cues=cues, calibration=calibration))


def _scene(example: Outlined, label: int) -> Scene:
    instances, count = split_instances(example.mask == label)
    poses = stack_poses([pose_of(instances == number) for number in range(1, count + 1)])
    return Scene(example.parts, example.plane, instances, poses)


def _require_large_enough(scenes: list[Scene], name: str) -> None:
    log_sizes = [pose[LOG_SIDES].mean() for scene in scenes for pose in scene.poses]
    side = np.exp(np.median(log_sizes)) if log_sizes else 1
    if side < _LEAST_SIDE:
        raise LabelError(
            f"The objects of {name} are about {side:.0f} pixels across at the working size, "
            f"and region pairs need {_LEAST_SIDE}. "
            "Raise description.max_pixels, or use the default method."
        )


def _learn_uncalibrated(
    scenes: list[Scene], words: Words, settings: Pairs, rng: np.random.Generator
) -> Finder:
    """Learn all of a finder but the cues' weights and the calibration."""
    poses = np.vstack([scene.poses for scene in scenes])
    size = np.median(poses[:, LOG_SIDES], axis=0)
    words_of_scenes = [words(scene.parts.attributes) for scene in scenes]
    dictionary = learn_dictionary(scenes, words_of_scenes, settings.words, rng)
    template = None
    if settings.texture:
        template = learn_template(scenes, size, np.radians(settings.max_angle), rng)
    with_object = [scene for scene in scenes if len(scene.poses)]
    weights = Weights(
        size,
        frame=np.median([scene.grey.size for scene in with_object], keepdims=True),
        looks=_learn_appearance(with_object, rng),
        cues=np.zeros(0),
        calibration=np.zeros(2),
    )
    return Finder(words, dictionary, weights, template)


def _learn_appearance(scenes: list[Scene], rng: np.random.Generator) -> Floats:
    """Regress whether a superpixel is on an object from its appearance."""
    rows = []
    targets = []
    for scene in scenes:
        parts = scene.parts
        chosen = rng.permutation(parts.superpixels.n_regions)[: _N_APPEARANCE_ROWS // len(scenes)]
        rows.append(parts.appearance()[chosen])
        targets.append(scene.owners()[parts.leaves[chosen]] >= 0)
    is_object = np.concatenate(targets).astype(np.float32)
    return ridge(np.vstack(rows), is_object[:, None], _APPEARANCE_PENALTY)


def _weigh_cues(trials: list[_Trial]) -> Doubles:
    """Fit the logistic regression from the cues of the regions near an object to their labels."""
    rows = []
    labels = []
    weights = []
    for search, scene in trials:
        owners = scene.owners()
        for instance, (pose, features) in enumerate(_corrected_poses(search, scene)):
            near, cues = search.cues(pose, features)
            is_leaf = cues[:, 0] > 0
            shares = scene.parts.areas[near] / np.exp(pose[LOG_SIDES].sum())
            rows.append(cues)
            labels.append(owners[near] == instance)
            weights.append(_OBJECT_WEIGHT * np.where(is_leaf, shares, _INNER_REGION_SHARE))
    return fit_binary(np.concatenate(rows), np.concatenate(labels), np.concatenate(weights))


def _corrected_poses(search: Search, scene: Scene) -> list[tuple[Doubles, Floats | None]]:
    """Return each object's pose as a search would have it, and any template's features there."""
    template = search.finder.template
    if template is None:
        return [(pose, None) for pose in scene.poses]
    poses, features = template.correct(search.pyramid, scene.poses)
    return list(zip(poses, features, strict=True))


def _calibrate(trials: list[_Trial], cues: Doubles) -> Doubles:
    """Fit Platt's scaling, from a hypothesis's margin to its being right, without near misses."""
    margins = []
    is_right = []
    for search, scene in trials:
        search.finder = search.finder._replace(weights=search.finder.weights._replace(cues=cues))
        for hypothesis in search.hypotheses():
            distance = distances(hypothesis.pose, scene.poses).min(initial=np.inf)
            if not _RIGHT_BELOW <= distance <= _WRONG_ABOVE:
                margins.append(hypothesis.margin)
                is_right.append(distance < _RIGHT_BELOW)
    ones = np.ones(len(margins))
    rows = np.column_stack([margins, ones])
    return fit_binary(rows, np.array(is_right, np.float64), ones, start=[4, 0])
