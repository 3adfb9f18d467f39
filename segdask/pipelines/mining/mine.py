"""Mining: index, find each query's neighbours, tags and training set, learn, and label."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from segdask.core.digests import digest_of
from segdask.core.errors import UsageError
from segdask.core.process.runtime import computing
from segdask.core.settings import as_table
from segdask.dataflow.job import beside_entries
from segdask.dataflow.session import Session
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.inference.smoothing import Smoothing
from segdask.pipelines.collection import Collection, Data, dataset_of, images_of, open
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import UNLIKE, Miner
from segdask.pipelines.mining.sampled_features import sample_all
from segdask.pipelines.operations import Operation, Plan
from segdask.pipelines.stages.mine_stage import QUERY_PLAN, mine_stage

log = logging.getLogger("segdask")


def mine(
    collection: Data,
    images: Data,
    config: Config | files.Where | None = None,
    split: str | None = None,
    **changes: object,
) -> Collection:
    """Return the lazy masks of some images, each by a model learned from the images like it.

    Writing the masks also writes their tags. It needs the extra `mining`.

    Parameters
    ----------
    collection : path, URL or collection
        The tagged images to learn from.
    images : collection, or whatever `segdask.open` takes
    config : name or path, optional
    split : str, optional
        One of the images' splits. If they have none, it is one of the collection's, of which
        "train" is otherwise taken.
    **changes
        Settings, as in `mining={"synonyms": "words.csv"}`.

    Returns
    -------
    Collection

    Examples
    --------
    >>> segdask.mine("tagged", "photos/100.*", config="fast").write("mined")
    1 image done, 0 failed
    """
    settings = make_config(config, changes)
    if not isinstance(settings.smoothing, Smoothing):
        raise UsageError("Mining takes the smoothing `contrast`.")
    if split is not None and open(images).listing().splits():
        return images_of(images, split).then(Mine(dataset_of(collection), settings))
    return images_of(images).then(Mine(dataset_of(collection, split), settings))


@dataclass(frozen=True)
class Mine(Operation):
    collection: Collection
    config: Config
    name = "mine"
    kind = "masks"
    tables = ("tags",)

    def plan(self, session: Session, before: Plan) -> Plan:
        catalogue = open_catalogue(session, self.collection, self.config)
        miner = Miner(catalogue)
        queries, needed = _plan_queries(session, miner, before.dataset)
        sampler = sample_all(session, catalogue, sorted(needed))
        config = catalogue.config
        mining = as_table(config.mining) | {"synonyms": catalogue.synonyms}
        return before.after(
            self,
            digest_of(catalogue.contents, config.methods_table() | {"mining": mining}),
            mine_stage(sampler, config, miner.classes, session.has_gpu),
            dataset=queries,
            parts=("image", QUERY_PLAN),
            classes=miner.classes,
            background=miner.classes[miner.rest],
            details={"collection": self.collection.url},
            failures=tuple(catalogue.failures),
        )


def _plan_queries(session: Session, miner: Miner, queries: Dataset) -> tuple[Dataset, set[int]]:
    """Return the queries, each with its plan, and the collection's images that they learn from."""
    needed: set[int] = set()
    n_unlike = 0

    def planned() -> Iterator[Entry]:
        nonlocal n_unlike
        for entry, done in beside_entries(queries, miner.catalogue.vectors(session, queries)):
            if done is None:  # it fails again in the last stage, and is listed then
                yield entry._replace(labels="{}")
                continue
            tagged = miner.tag(done.value)
            plan, images = miner.plan(tagged)
            needed.update(images)
            if not tagged.scores:
                n_unlike += 1
            yield entry._replace(labels=msgspec.json.encode(plan).decode())

    with computing():
        with_plans = queries.carrying(QUERY_PLAN, planned())
    if n_unlike:
        log.warning(f"{n_unlike:,} of {len(queries):,} images are {UNLIKE}, and get no tags.")
    return with_plans, needed
