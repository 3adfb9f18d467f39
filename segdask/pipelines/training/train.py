"""Training: choose the method → sample descriptors → vocabularies → describe the labelled images → fit."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from segdask.core.errors import DamageError
from segdask.core.settings import as_table
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.stage import make_key
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Wanted
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.model import Model
from segdask.pipelines.training.describe import describe_all, require_two_classes
from segdask.pipelines.training.supervision import WORK_PER_IMAGE, select, supervise
from segdask.pipelines.training.thickness import measure_thickness
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.recognition.parts import Arrays, common_arrays
from segdask.recognition.training_set import TrainingSet

Data = collection.Data | Iterable[collection.Data]


def train(
    data: Data,
    method: str | None = None,
    config: Config | files.Where | None = None,
    split: str | None = None,
    classes: Wanted = None,
    **changes: Any,
) -> Model:
    """Learn from one dataset or several. Without a method, their labels decide: masks, or also tags and boxes.

    Of a dataset with splits, `train` is taken unless `split` names others. `classes` keeps only some, and the rest
    become background. Other keywords override the config: `classifier={"epochs": 6}`.
    """
    settings, datasets = prepare(data, method, config, split, changes)
    with current_session() as session:
        return learn(session, datasets, settings, classes)


def prepare(
    data: Data,
    method: str | None,
    config: Config | files.Where | None,
    split: str | None,
    changes: dict[str, Any],
) -> tuple[Config, list[Dataset]]:
    """Return the settings, with the method settled, and the images to learn from."""
    settings = make_config(
        config, changes, {} if method is None else {"method": str(method).lower()}
    )
    is_one = isinstance(data, collection.Collection | str | os.PathLike) or not isinstance(
        data, Iterable
    )
    given: list[Any] = [data] if is_one else list(data)  # type: ignore[arg-type]
    sources: list[collection.Collection] = []
    for source in map(collection.dataset_of, given):
        if source not in sources:
            sources.append(source)
    extractor = settings.extractor.pinned()
    method, datasets = select(sources, settings, split)
    settings = replace(settings, method=method, extractor=extractor)
    settings.method_settings().require_extras()
    return settings, datasets


def learn(
    session: Session, datasets: list[Dataset], settings: Config, classes: Wanted = None
) -> Model:
    session.work.create()
    session.prepare(
        WORK_PER_IMAGE * sum(map(len, datasets)), [d.url for d in datasets], [session.work.root]
    )
    method = settings.recogniser_type()
    supervision = supervise(session, datasets, settings, classes)
    thickness = partial(measure_thickness, session, supervision)
    settings = replace(settings, extractor=settings.extractor.suited(thickness))
    own = settings.method_settings()
    preprocessing = method.preprocessing(
        own, supervision.classes, partial(learn_vocabularies, session, datasets, settings)
    )

    def fit(training: TrainingSet) -> Arrays:
        with session.progress("fit", None):
            return method.fit(own, training)

    examples = describe_all(session, supervision, settings, preprocessing, checked=False)
    require_two_classes(training := examples.training_set(session, supervision, preprocessing))
    facts = [(example.kept.digest, example.areas, example.marks) for example in examples.labelled]
    key = make_key(
        "fit", settings.method, as_table(own), training.classes, training.background, facts
    )
    try:
        arrays = session.work.remember(key, partial(fit, training))
    except DamageError:
        mended = describe_all(session, supervision, settings, preprocessing, checked=True)
        arrays = session.work.remember(
            key, partial(fit, mended.training_set(session, supervision, preprocessing))
        )
    arrays |= common_arrays(preprocessing.vocabularies, examples.frame)
    return Model(method.from_arrays(own, preprocessing.classes, arrays), examples.summary)
