"""The regions of a collection's images, described only when an image is first retrieved."""

from functools import partial

import numpy as np

from segdask.core.numerics.pca import principal_components
from segdask.core.process.runtime import computing
from segdask.core.types import Vocabulary
from segdask.dataflow.job import Job
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session
from segdask.formats.dataset import Record
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.stages.mine_stage import FeatureSampler
from segdask.pipelines.stages.pictures import read_picture, with_networks
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.weak_labels.self_training import Axes

# The principal axes are learned from so many regions of so many images; chosen by hand.
_AXES_IMAGES = 64
_AXES_ROWS = 48
# Shards are small, as one query may retrieve only a few dozen new images; chosen by hand.
_SHARD_SIZE = 8


def sample_all(session: Session, catalogue: Catalogue, images: list[int]) -> FeatureSampler:
    """Return the sampler, once it has the features of these images."""
    extractor = catalogue.config.extractor
    dimensions = catalogue.config.mining.region_dimensions
    n_training_images = min(catalogue.n_training_images, len(catalogue.index))
    evenly_spaced = np.linspace(0, n_training_images - 1, _AXES_IMAGES).astype(int)
    for_axes = np.unique(evenly_spaced).tolist()
    digests = [catalogue.image(i).digest for i in for_axes]
    key = make_key("features", __name__, catalogue.key, dimensions, digests)
    learn = partial(_learn_axes, session, catalogue, for_axes, dimensions)
    axes = session.work.remember(f"{key}/axes", Axes, learn)

    sampler = FeatureSampler(key, session.work, extractor, catalogue.vocabularies, axes)
    missing = catalogue.dataset(i for i in images if not sampler.has(catalogue.image(i).digest))
    keep = with_networks(session.work, extractor, sampler.keep)
    job = Job("describe-retrieved", missing, ("image",), keep, shard_size=_SHARD_SIZE)
    for _ in session.map(job):
        pass
    return sampler


def _learn_axes(session: Session, catalogue: Catalogue, images: list[int], dimensions: int) -> Axes:
    extractor = catalogue.config.extractor
    some_rows = partial(_some_rows, extractor, catalogue.vocabularies)
    draw = with_networks(session.work, extractor, some_rows)
    job = Job("describe-sample", catalogue.dataset(images), ("image",), draw, (), _SHARD_SIZE)
    rows = np.concatenate([done.value for done in session.map(job)], dtype=np.float32)
    with computing():
        mean, components, _ = principal_components(rows, dimensions)
    return Axes(mean, components)


def _some_rows(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], record: Record
) -> np.ndarray:
    picture, _ = read_picture(record, extractor)
    rows = extractor(picture, vocabularies).table.rows
    return rows[picture.random().integers(len(rows), size=_AXES_ROWS)].astype(np.float16)
