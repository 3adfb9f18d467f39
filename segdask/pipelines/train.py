"""Training: choose the method → sample descriptors → vocabularies → describe the labelled images → fit."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from segdask.core.errors import DamageError
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.stage import make_key
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.examples import describe_all, require_two_classes
from segdask.pipelines.model import Model
from segdask.pipelines.supervision import select, supervise
from segdask.pipelines.thickness import measure_thickness
from segdask.pipelines.vocabularies import learn_vocabularies
from segdask.recognition.methods import Learning
from segdask.recognition.recogniser import Arrays, describing_arrays
from segdask.recognition.training import TrainingSet

Data = collection.Data | Iterable[collection.Data]
_WORK_PER_IMAGE = 2  # as a multiple of predicting it


def train(data: Data, method: str | None = None, config: Config | files.Where | None = None, **changes: Any) -> Model:
    """Learn from one dataset or several. Without a method, their labels decide: masks, or also tags and boxes.

    Keywords override the config: `classifier={"epochs": 6}`.
    """
    settings, datasets = prepare(data, method, config, changes)
    with current_session() as session:
        return learn(session, datasets, settings)


def prepare(
    data: Data, method: str | None, config: Config | files.Where | None, changes: dict[str, Any]
) -> tuple[Learning, list[Dataset]]:
    """Return the settings, with the method settled, and the images to learn from."""
    settings = make_config(config, changes, {"method": method.lower()} if method else {}).learning()
    sources = [data] if isinstance(data, collection.Collection | str | os.PathLike) else list(data)
    description = settings.description.pinned()
    method, datasets = select([collection.open(source).url for source in sources], settings)
    return replace(settings, method=method, description=description), datasets


def learn(session: Session, datasets: list[Dataset], settings: Learning) -> Model:
    session.work.create()
    session.prepare(_WORK_PER_IMAGE * sum(map(len, datasets)), [d.url for d in datasets], [session.work.root])
    method, supervision = settings.recogniser(), supervise(session, datasets, settings)
    thickness = partial(measure_thickness, session, supervision)
    settings = replace(settings, description=settings.description.suited(thickness))
    study = method.study(settings, supervision.classes, partial(learn_vocabularies, session, datasets, settings))

    def fit(training: TrainingSet) -> Arrays:
        with session.progress("fit", None):
            return method.fit(settings, training)

    examples = describe_all(session, supervision, settings, study, checked=False)
    require_two_classes(training := examples.training_set(session, supervision, study))
    facts = [(example.kept.digest, example.areas, example.marks) for example in examples.labelled]
    key = make_key("fit", settings.method, settings.kept(), training.classes, training.background, facts)
    try:
        arrays = session.work.remember(key, partial(fit, training))
    except DamageError:
        mended = describe_all(session, supervision, settings, study, checked=True)
        arrays = session.work.remember(key, partial(fit, mended.training_set(session, supervision, study)))
    arrays |= describing_arrays(study.vocabularies, examples.frame)
    return Model(method.from_arrays(settings, study.classes, arrays), examples.summary)
