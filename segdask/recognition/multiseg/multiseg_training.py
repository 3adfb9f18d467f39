"""Learning all that follows the feature extractor: the classifier, and the steps after it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Doubles
from segdask.inference.smoothing import LearnedField
from segdask.recognition.classifiers.classifier import Scorer
from segdask.recognition.classifiers.forest import Forest
from segdask.recognition.multiseg.auto_context import (
    STORED_NAME,
    AutoContext,
    AutoContextModel,
    HeldOutImage,
    learn_auto_context,
)
from segdask.recognition.multiseg.homogeneity_and_affinity import learn_affinity, learn_homogeneity
from segdask.recognition.multiseg.multiseg_settings import MultisegSettings
from segdask.recognition.multiseg.votes import gather_votes
from segdask.recognition.parts import Arrays, Part, flatten_parts
from segdask.recognition.training_set import TrainingSet

# A fold is a quarter of the images, so there are at most four.
_N_QUARTERS = 4
# More folds than asked for are held out to reach this many images. Chosen by hand.
_MIN_HELD_OUT_IMAGES = 80
# But each fold is one more classifier to fit, so folds times classes is bounded. Chosen by hand.
_MAX_FOLD_CLASSES = 128


def fit_multiseg(settings: MultisegSettings, training: TrainingSet, class_areas: Doubles) -> Arrays:
    """Return the arrays of the parts. `class_areas` is each class's share of the labelled area."""
    examples = training.examples
    n_classes = len(class_areas)
    # The second pass learns how far the first can be trusted, so only true masks are held out.
    is_true = ~training.model_labelled
    _, true_groups = np.unique(training.groups[is_true], return_inverse=True)
    true_held_out = hold_out(settings.auto_context, true_groups, n_classes)
    held_out = np.zeros((len(examples), true_held_out.shape[1]), bool)
    held_out[is_true] = true_held_out
    # The first classifier sees every example. Each of the others misses one fold.
    seen = np.column_stack([np.ones(len(examples), bool), ~held_out])
    classifier, *fold_classifiers = settings.classifier.fit(
        examples, class_areas, seen, settings.seed
    )
    parts: dict[str, Part] = {"classifier": classifier}
    homogeneity = None
    if settings.combination == "homogeneity":
        homogeneity = learn_homogeneity(examples, n_classes, settings.seed)
        parts["homogeneity"] = homogeneity
    if isinstance(settings.smoothing, LearnedField):
        parts["affinity"] = learn_affinity(examples, n_classes, settings.seed)
    if fold_classifiers:
        parts[STORED_NAME] = _fit_second_pass(
            settings.auto_context, training, class_areas, held_out, fold_classifiers, homogeneity
        )
    return flatten_parts(parts)


def count_folds(asked: int, n_images: int, n_classes: int) -> int:
    """Return how many quarters of the images to hold out, each in its turn."""
    if asked == 0 or n_images < _N_QUARTERS:
        return 0
    needed = math.ceil(_N_QUARTERS * _MIN_HELD_OUT_IMAGES / n_images)
    affordable = _MAX_FOLD_CLASSES // n_classes
    return min(_N_QUARTERS, max(asked, min(needed, affordable)))


def hold_out(settings: AutoContext, groups: Counts, n_classes: int) -> NDArray[np.bool_]:
    """Return which examples each fold holds out, (examples, folds), given each example's image."""
    n_folds = count_folds(settings.folds, int(groups.max()) + 1, n_classes)
    held_out = groups[:, None] % _N_QUARTERS == np.arange(n_folds)
    past_the_limit = groups * n_folds >= _N_QUARTERS * settings.max_images
    held_out[past_the_limit] = False
    return held_out


def _fit_second_pass(
    settings: AutoContext,
    training: TrainingSet,
    class_areas: Doubles,
    held_out: NDArray[np.bool_],
    fold_classifiers: Sequence[Scorer],
    homogeneity: Forest | None,
) -> AutoContextModel:
    """Learn auto-context from what each fold's classifier says of the images that it missed."""
    presence = training.presence
    # Each image's first example is the whole of it, and its other views would add little.
    _, firsts = np.unique(training.groups, return_index=True)

    def first_passes() -> Iterator[HeldOutImage]:
        for image, fold in np.argwhere(held_out[firsts]):
            example = training.examples[firsts[image]]
            classifier = fold_classifiers[fold]
            votes = gather_votes(classifier, homogeneity, example.layout, example.table())
            # A class that this classifier never saw counts as void.
            was_seen = presence[~held_out[:, fold]].any(0)
            truth = example.superpixel_truth(len(class_areas)) * was_seen
            yield HeldOutImage(votes, example.layout, truth)

    n_held_out = held_out[firsts].sum()
    return learn_auto_context(settings, first_passes(), n_held_out, presence[firsts], class_areas)
