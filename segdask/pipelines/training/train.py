"""Training: choose the method, learn vocabularies, describe the labelled images, and fit."""

import logging
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from segdask.core.digests import digest
from segdask.core.errors import DamageError, LabelError
from segdask.core.settings import as_table
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.session import Session, current_session
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Wanted
from segdask.pipelines.collection import Collection, Data, dataset_of, images_of
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.model import Model
from segdask.pipelines.training.describe import describe_all
from segdask.pipelines.training.distillation import label_with, list_unlabelled, teacher_config
from segdask.pipelines.training.selection import select
from segdask.pipelines.training.supervision import supervise
from segdask.pipelines.training.vocabularies import learn_vocabularies
from segdask.recognition.parts import Arrays, common_arrays
from segdask.recognition.training_set import TrainingSet
from segdask.store.values import pack

_N_NAMED = 20  # classes, in a message

log = logging.getLogger("segdask")


def train(
    data: Data,
    method: str | None = None,
    config: Config | files.Where | None = None,
    split: str | None = None,
    classes: Wanted = None,
    unlabelled: Data | None = None,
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
    unlabelled : path, URL or collection, optional
        More images. A large model is trained first, with the config that the setting `teacher`
        names. It labels these, and the model that is returned learns from those masks too.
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
        if unlabelled is None:
            return learn(session, datasets, settings, classes)
        # Whatever can be refused is refused before the teacher's long work.
        images = list_unlabelled(images_of(unlabelled), settings)
        teaching = teacher_config(settings)
        session.workers_for(sum(map(len, datasets)) + len(images))
        teacher = learn(session, datasets, teaching, classes)
        return learn(session, datasets, settings, classes, label_with(teacher, images))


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
    method, datasets = select(sources, settings, split)
    settings = replace(settings, method=method)
    extractor = settings.recogniser_type().usable_part(settings.extractor)
    settings = replace(settings, extractor=extractor.pinned())
    settings.method_settings().require_extras()
    return settings, datasets


def learn(
    session: Session,
    datasets: list[Dataset],
    config: Config,
    classes: Wanted = None,
    model_labelled: Dataset | None = None,
) -> Model:
    """`model_labelled` has the masks of a teacher that learned the same classes."""
    # The first jobs look at only some of the images, and the workers are to suit all of them.
    session.workers_for(sum(map(len, datasets)))
    supervision = supervise(session, datasets, config, classes)
    method = config.recogniser_type()
    settings = config.method_settings()
    vocabularies = partial(learn_vocabularies, session, datasets, config)
    preprocessing = method.preprocessing(settings, supervision.classes, vocabularies)

    describe = partial(describe_all, session, supervision, model_labelled, config, preprocessing)
    examples = describe(checked=False)
    training = examples.training_set(session, supervision, preprocessing)
    _require_two_classes(training)

    def fit(training: TrainingSet) -> Arrays:
        with session.progress("fit", None):
            return method.fit(settings, training)

    labels = (training.classes, training.background)
    learned_from = (examples.contents, digest(pack(preprocessing.vocabularies)))
    key = make_key("fit", __name__, config.method, as_table(settings), labels, learned_from)
    try:
        arrays = session.work.remember(key, Arrays, partial(fit, training))
    except DamageError:
        mended = describe(checked=True)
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
