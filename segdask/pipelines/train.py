"""Training: choose the method → sample descriptors → vocabularies → describe the labelled images → fit."""

import os
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from segdask.core.errors import DamageError
from segdask.dataflow.session import Session, current_session
from segdask.formats import files, scans
from segdask.formats.dataset import Dataset
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.examples import describe_all, require_two_classes
from segdask.pipelines.fitting import FITTERS
from segdask.pipelines.model import Model
from segdask.pipelines.supervision import select, supervise
from segdask.recognition.methods import Learning
from segdask.recognition.recogniser import describing_arrays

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
    settings = make_config(config, changes, {"method": method} if method else {}).learning()
    sources = [data] if isinstance(data, collection.Collection | str | os.PathLike) else list(data)
    description = settings.description.pinned()
    method, datasets = select([collection.open(source).url for source in sources], settings)
    return replace(settings, method=method, description=description), datasets


def learn(session: Session, datasets: list[Dataset], settings: Learning) -> Model:
    method, description = settings.method, settings.description
    session.work.create()
    session.prepare(_WORK_PER_IMAGE * sum(map(len, datasets)), [d.url for d in datasets], [session.work.root])
    supervision = supervise(session, method, datasets, settings)
    fitter = FITTERS[settings.recogniser()](session, supervision, settings)
    job = session, supervision, description, fitter.describer(), settings.sampling.mirror
    parts = scans.PARTS if settings.uses_scans and method != "orientogram" else ()
    examples = describe_all(*job, checked=False, parts=parts)
    require_two_classes(examples, supervision)
    try:
        arrays = fitter.fit(examples)
    except DamageError:
        arrays = fitter.fit(describe_all(*job, checked=True, parts=parts))
    arrays |= describing_arrays(fitter.vocabularies, examples.frame)
    return Model(settings.recogniser().from_arrays(settings, fitter.classes, arrays), examples.summary)
