"""Training: choose the method, learn vocabularies, describe the labelled images, and fit."""

import logging
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from segdask.core.errors import DamageError, LabelError
from segdask.core.settings import as_table
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session, current_session
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Wanted
from segdask.pipelines.collection import Collection, Data, dataset_of
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.model import Model
from segdask.pipelines.training.describe import describe_all
from segdask.pipelines.training.selection import select
from segdask.pipelines.training.supervision import supervise
from segdask.pipelines.training.thickness import measure_thickness
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.recognition.parts import Arrays, common_arrays
from segdask.recognition.training_set import TrainingSet

_N_NAMED = 20  # classes, in a message

log = logging.getLogger("segdask")


def train(
    data: Data,
    method: str | None = None,
    config: Config | files.Where | None = None,
    split: str | None = None,
    classes: Wanted = None,
    **changes: Any,
) -> Model:
    """Learn a model from labelled images.

    Parameters
    ----------
    data : path, URL or collection, or a list of them
        The datasets to learn from.
    method : {"multiseg", "weak", "pairs", "orientogram"}, optional
        By default the labels decide: "multiseg" for masks, and "weak" for tags and boxes.
    config : name or path, optional
    split : str, optional
        Of a dataset with splits, "train" is taken unless this names others.
    classes : list of str, optional
        Only these are kept, and the rest become background.
    **changes
        Settings that override the config, as in `classifier={"epochs": 6}`.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = segdask.train("scenes/test", config="fast")
    >>> model.summary.n_done
    6
    """
    with current_session() as session:
        settings, datasets = prepare(data, method, config, split, changes)
        return learn(session, datasets, settings, classes)


def prepare(
    data: Data,
    method: str | None,
    config: Config | files.Where | None,
    split: str | None,
    changes: Mapping[str, object],
) -> tuple[Config, list[Dataset]]:
    """Return the config, with the method settled, and the images to learn from."""
    chosen_method = {} if method is None else {"method": str(method).lower()}
    settings = make_config(config, changes, chosen_method)
    is_many = isinstance(data, Iterable) and not isinstance(data, Collection | str | os.PathLike)
    given: list[Data] = list(data) if is_many else [data]  # type: ignore[arg-type]
    sources: list[Collection] = []
    for source in map(dataset_of, given):
        if source not in sources:
            sources.append(source)
    extractor = settings.extractor.pinned()
    method, datasets = select(sources, settings, split)
    settings = replace(settings, method=method, extractor=extractor)
    settings.method_settings().require_extras()
    return settings, datasets


def learn(
    session: Session, datasets: list[Dataset], config: Config, classes: Wanted = None
) -> Model:
    # The first jobs look at only some of the images, and the workers are to suit all of them.
    session.workers_for(sum(map(len, datasets)))
    supervision = supervise(session, datasets, config, classes)
    thickness = partial(measure_thickness, session, supervision)
    config = replace(config, extractor=config.extractor.for_thickness(thickness))
    method = config.recogniser_type()
    settings = config.method_settings()
    vocabularies = partial(learn_vocabularies, session, datasets, config)
    preprocessing = method.preprocessing(settings, supervision.classes, vocabularies)

    examples = describe_all(session, supervision, config, preprocessing, checked=False)
    training = examples.training_set(session, supervision, preprocessing)
    _require_two_classes(training)

    def fit(training: TrainingSet) -> Arrays:
        with session.progress("fit", None):
            return method.fit(settings, training)

    labels = (training.classes, training.background)
    key = make_key("fit", __name__, config.method, as_table(settings), labels, examples.contents)
    try:
        arrays = session.work.remember(key, Arrays, partial(fit, training))
    except DamageError:
        mended = describe_all(session, supervision, config, preprocessing, checked=True)
        training = mended.training_set(session, supervision, preprocessing)
        arrays = session.work.remember(key, Arrays, partial(fit, training))
    arrays |= common_arrays(preprocessing.vocabularies, examples.frame)
    return Model(method.from_arrays(settings, preprocessing.classes, arrays), examples.summary)


def _require_two_classes(training: TrainingSet) -> None:
    present = []
    absent = []
    for label, holding in enumerate(training.presence.T):
        if holding.any() or label == training.background:
            present.append(training.classes[label])
        else:
            absent.append(training.classes[label])
    if len(present) < 2:
        held = f"only the class {present[0]!r}" if present else "nothing but void"
        raise LabelError(
            f"{training.source}: the labels hold {held}. Learning needs examples of two classes "
            "or more."
        )
    if absent:
        names = ", ".join(absent[:_N_NAMED])
        if len(absent) > _N_NAMED:
            names += f" and {len(absent) - _N_NAMED:,} more"
        log.warning(f"No label holds {names}, so the model will never give that.")
