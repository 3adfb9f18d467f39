"""Training: sample descriptors → vocabularies → describe the labelled images → fit."""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from segdask.core.digests import digest
from segdask.core.errors import DamageError, LabelError, SegdaskError, UsageError
from segdask.core.picture import Picture
from segdask.core.settings import as_table, suggest
from segdask.core.types import VOID, Counts, Vocabulary
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.sources import list_source
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record, sample
from segdask.formats.masks import count_values
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.legend import Legend, read_legend, read_mask, require_same_size, unite
from segdask.pipelines.model import Model
from segdask.pipelines.pictures import network_on_gpu, read_picture
from segdask.pipelines.vocabularies import learn_vocabularies
from segdask.recognition.description import Description
from segdask.recognition.examples import Example, make_example
from segdask.recognition.multiseg import Multiseg, Recogniser, describing_arrays
from segdask.store.references import Kept, Stored
from segdask.store.values import pack, unpack
from segdask.vocabulary.steps import step

METHODS = ("multiseg",)
_SHARD_SIZE = 16  # a description is about a megabyte
_WORK_PER_IMAGE = 2  # as a multiple of predicting it

log = logging.getLogger("segdask")


class Labelled(NamedTuple):
    """What the client knows of an example."""

    image: int  # a checksum of its pixels, which its mirrored copy shares
    kept: Kept
    shape: list[int]
    areas: dict[int, int]  # of its classes, in 2⁻²⁰ of the frame: whole numbers, whose sum has no order


def train(
    data: collection.Data | Iterable[collection.Data],
    method: str = "multiseg",
    config: Config | files.Where | None = None,
    **changes: Any,
) -> Model:
    """Learn from the masks of one dataset or several. Keywords override the config: `classifier={"epochs": 6}`."""
    if method not in METHODS:
        raise UsageError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    settings = make_config(config, changes).multiseg()
    settings = replace(settings, description=settings.description.pinned())
    sources = [data] if isinstance(data, collection.Collection | str | os.PathLike) else list(data)
    datasets = _labelled([collection.open(source).url for source in sources], settings.sampling.training_images)
    with current_session() as session:
        session.work.create()
        session.prepare(_WORK_PER_IMAGE * sum(map(len, datasets)), [d.url for d in datasets], [session.work.root])
        legends = unite([read_legend(dataset, session) for dataset in datasets])
        vocabularies = learn_vocabularies(session, datasets, settings)
        describe = partial(_describe_all, session, datasets, legends, settings, vocabularies)
        examples, summary = describe(("facts",))
        areas = _class_areas(examples, legends[0].classes, datasets[0].url)
        try:
            arrays = _fit(session, examples, areas, settings)
        except DamageError:  # descriptions from earlier runs are large, and have not been checked until now
            arrays = _fit(session, describe(None)[0], areas, settings)
    shapes = sorted((example.shape for example in examples), key=lambda shape: (math.prod(shape), shape))
    arrays |= describing_arrays(vocabularies, frame=shapes[len(shapes) // 2])
    return Model(Recogniser.from_arrays(settings, legends[0].classes, arrays), summary)


def _labelled(urls: list[str], limit: int) -> list[Dataset]:
    if not urls:
        raise UsageError("Training needs at least one dataset.")
    datasets = []
    for url in dict.fromkeys(urls):
        everything = list_source(url)
        datasets.append(labelled := everything.with_masks())
        if not len(labelled):
            raise SegdaskError(f"{url}: no image has a mask. A dataset holds images/<name>.jpg and masks/<name>.png.")
        if n_bare := len(everything) - len(labelled):
            log.warning(f"{url}: {n_bare:,} of {len(everything):,} images have no mask, and are not learned from.")
    if (n_images := sum(map(len, datasets))) > limit:
        log.warning(f"Learning from {limit:,} of the {n_images:,} images; sampling.training_images sets that.")
    return sample(datasets, limit)


def _describe_all(
    session: Session,
    datasets: list[Dataset],
    legends: list[Legend],
    settings: Multiseg,
    vocabularies: list[Vocabulary],
    wanted: tuple[str, ...] | None,
) -> tuple[list[Labelled], Summary]:
    """Return the examples that hold any label, and what became of the images."""

    def tasks(mirrored: bool) -> Iterator[Task]:
        for dataset, legend in zip(datasets, legends, strict=True):
            key = make_key(
                "describe", as_table(settings.description), digest(pack(vocabularies)), legend.meanings, mirrored
            )
            describe = partial(_describe, settings.description, vocabularies, legend, mirrored)
            stage = Stage(key, describe, wanted, network_on_gpu(session, settings.description, mirrored))
            yield from Job("describe", ("image", "mask"), (stage,), finish=_facts).over(dataset, _SHARD_SIZE)

    n_images, summary = sum(map(len, datasets)), Summary()
    examples = list(chain.from_iterable(session.run(tasks(False), "describe", n_images, summary)))
    summary.conclude()
    if settings.sampling.mirror:
        examples += chain.from_iterable(session.run(tasks(True), "describe-mirrored", n_images, Summary()))
    return sorted((example for example in examples if example.areas), key=lambda example: example[:2]), summary


def _class_areas(examples: list[Labelled], classes: tuple[str, ...], url: str) -> Counts:
    """Return each example's area of each class, after checking that there is something to learn."""
    areas = np.array([[example.areas.get(label, 0) for label in range(len(classes))] for example in examples])
    present = [name for label, name in enumerate(classes) if areas.size and areas[:, label].any()]
    if len(present) < 2:
        found = f"only the class {present[0]!r}" if present else "nothing but void"
        raise LabelError(f"{url}: the masks hold {found}. Learning needs examples of two classes or more.")
    if absent := [name for name in classes if name not in present]:
        log.warning(f"No mask holds {', '.join(absent)}, so the model will never give that.")
    return areas


def _fit(session: Session, examples: list[Labelled], areas: Counts, settings: Multiseg) -> dict[str, np.ndarray]:
    references, groups = [e.kept for e in examples], np.unique([e.image for e in examples], return_inverse=True)[1]
    fit = partial(settings.fit, Stored(references, Example.from_lists), groups, areas > 0, areas.sum(0) / areas.sum())
    key = make_key("fit", as_table(settings), digest(areas.tobytes()), [kept.digest for kept in references])
    return session.work.remember(key, lambda: session.compute(step(fit, "fit")(), "fit"))


def _describe(
    description: Description, vocabularies: list[Vocabulary], legend: Legend, mirrored: bool, record: Record
) -> dict[str, bytes]:
    picture, shape = read_picture(record, description, mirrored)
    mask = read_mask(record)
    require_same_size(mask.shape, record.origins["mask"], shape, "its image")
    mask, side = legend.translate(mask, record.origins["mask"]), np.s_[:, :: -1 if mirrored else 1]
    value = pack(make_example(description(picture, vocabularies), mask[side]))
    areas = {
        label: -(-count * 2**20 // mask.size) for label, count in enumerate(count_values(mask)[:VOID].tolist()) if count
    }
    return {"value": value, "facts": pack([Picture(picture.pixels[side]).checksum(), digest(value), shape, areas])}


def _facts(records: list[Record]) -> list[Labelled]:
    done = ((record.place, unpack(record.parts["facts"])) for record in records if record.place and not record.error)
    return [Labelled(image, Kept(mark, *place), shape, areas) for place, (image, mark, shape, areas) in done]
