"""The regions of a collection's images, described only when an image is first retrieved."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from segdask.core.components import principal_components
from segdask.core.digests import digest
from segdask.core.errors import ImageError
from segdask.core.runtime import computing
from segdask.core.types import Vocabulary
from segdask.dataflow.session import Session
from segdask.dataflow.stage import make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, results
from segdask.formats.dataset import Record
from segdask.mining import segmenting
from segdask.mining.segmenting import SampledFeatures
from segdask.pipelines.mining.catalogue import Catalogue
from segdask.pipelines.pictures import read_picture
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.weak_labels.self_training import Axes
from segdask.store.values import pack
from segdask.store.work import WorkStore

_AXES_IMAGES, _AXES_ROWS = 64, 48


class FeatureSampler(NamedTuple):
    """Describes an image of the collection, or finds that it has been."""

    key: str
    work: WorkStore
    extractor: FeatureExtractor
    vocabularies: list[Vocabulary]
    axes: Axes

    def keep(self, record: Record) -> dict[str, bytes]:
        def compute() -> SampledFeatures:
            picture = read_picture(record, self.extractor)[0]
            return segmenting.sample_features(
                self.extractor(picture, self.vocabularies), self.axes, picture.random()
            )

        self.work.remember(f"{self.key}/{digest(record.parts['image'])}", compute)
        return {}


def sample_all(session: Session, catalogue: Catalogue, images: list[int]) -> FeatureSampler:
    config, work = catalogue.config, session.work
    dimensions = config.mining.region_dimensions
    n_founders = min(catalogue.n_founders, len(catalogue.index))
    sample = np.unique(np.linspace(0, n_founders - 1, _AXES_IMAGES).astype(int)).tolist()
    key = make_key("sketch", catalogue.key, dimensions, [catalogue.image(i)[1] for i in sample])
    axes = Axes(
        *work.remember(f"{key}/axes", partial(_learn_axes, session, catalogue, sample, dimensions))
    )
    sampler = FeatureSampler(key, work, config.extractor, catalogue.vocabularies, axes)
    if missing := [i for i in images if work.recall(f"{key}/{catalogue.image(i)[1]}") is None]:
        job, dataset = (
            Job("describe-retrieved", ("image",), then=sampler.keep),
            catalogue.dataset(missing),
        )
        for _ in session.run(job.over(dataset, 8), job.name, len(dataset), Summary()):
            continue
    return sampler


def _learn_axes(
    session: Session, catalogue: Catalogue, numbers: list[int], dimensions: int
) -> Axes:
    rows = partial(_some_rows, catalogue.config.extractor, catalogue.vocabularies)
    job, dataset = (
        Job("describe-sample", ("image",), then=rows, finish=results),
        catalogue.dataset(numbers),
    )
    tables = [
        table
        for some in session.run(job.over(dataset, 8), job.name, len(dataset), Summary())
        for table in some
    ]
    with computing():
        return Axes(*principal_components(np.concatenate(tables, dtype=np.float32), dimensions)[:2])


def _some_rows(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], record: Record
) -> dict[str, bytes]:
    picture = read_picture(record, extractor)[0]
    rows = extractor(picture, vocabularies).table.rows
    return {
        "value": pack(
            rows[picture.random().integers(len(rows), size=_AXES_ROWS)].astype(np.float16)
        )
    }


@lru_cache(4096)
def load_sampled_features(work: WorkStore, key: str) -> SampledFeatures:
    if (kept := work.recall(key)) is None:
        raise ImageError(
            "an image that it learns from has changed, or cannot be read; run the command again"
        )
    return SampledFeatures(*kept)
