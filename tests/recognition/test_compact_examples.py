"""An example that is stored as maps, against the table of regions that `predict` sees."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import segdask
from segdask.core.imaging.picture import Picture
from segdask.features import Palette
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.compact_examples import compact, expand
from segdask.recognition.examples import make_example
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.segmentation import Hierarchy
from segdask.store.values import pack, unpack

IMAGE, MASK = draw_scene(100)


@pytest.fixture(scope="module")
def recogniser(default_model_path):
    return segdask.load(default_model_path).recogniser


def store(features):
    no_rows = np.zeros((0, 1), np.float32)
    return pack(compact(make_example(features, no_rows, MASK), features))


def errors(example, features):
    """Return each row's distance from the table's, as a share of that one's length."""
    rows = features.table.rows
    return np.linalg.norm(example.table().rows - rows, axis=1) / np.linalg.norm(rows, axis=1)


@pytest.mark.parametrize("levels", [(400, 60), (6,)], ids=["maps", "pooled"])
def test_a_restored_example_has_nearly_the_tables_rows_and_just_its_truth(recogniser, levels):
    descriptors = recogniser.settings.extractor.descriptors
    extractor = FeatureExtractor(segmenters=(Hierarchy(levels=levels),), descriptors=descriptors)
    features = extractor(Picture(IMAGE), recogniser.vocabularies)
    example = expand(descriptors, recogniser.vocabularies, unpack(store(features)))
    assert errors(example, features).max() < 0.15
    plain = make_example(features, features.table.rows, MASK)
    assert_array_equal(example.context, plain.context)
    assert_array_equal(example.truth, plain.truth)
    assert_array_equal(example.layout.regions, plain.layout.regions)


def test_a_palettes_words_are_those_of_the_vocabulary_that_it_is_read_with(recogniser, rng):
    usual = recogniser.vocabularies[-1]
    other = usual._replace(centres=rng.permutation(usual.centres))
    extractor = FeatureExtractor(descriptors=(Palette(size=len(usual.centres)),))
    as_stored, as_read = (extractor(Picture(IMAGE), [words]) for words in (usual, other))
    assert store(as_stored) == store(as_read)
    example = expand(extractor.descriptors, [other], unpack(store(as_stored)))
    assert errors(example, as_read).max() < 0.1
    assert errors(example, as_stored).mean() > 0.3
