"""What can be done to a collection. An operation is lazy: it adds its stages when a job starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar

from segdask.core.digests import digest_of
from segdask.core.settings import as_table
from segdask.dataflow.job import Job
from segdask.dataflow.keys.fingerprint import fingerprint
from segdask.dataflow.session import Session
from segdask.dataflow.stage import Stage
from segdask.dataflow.summary import Failure, Summary
from segdask.dataflow.workers.user_function import UserFunction
from segdask.formats.dataset import Dataset, Record
from segdask.pipelines.stages.map_stage import map_stage

if TYPE_CHECKING:
    from segdask.segmentation import Segmenter

Value = TypeVar("Value")

Kind = Literal["images", "masks", "regions", "values"]


class Lister(Protocol):
    def __call__(self, annotated: bool = False, labelled: bool = True) -> Dataset:
        """List a collection's images, as `Collection.listing` does."""


@dataclass(frozen=True)
class Plan:
    """A collection's images and stages, now that a job is about to run."""

    dataset: Dataset
    parts: tuple[str, ...] = ("image",)  # that are read
    stages: tuple[Stage[Any], ...] = ()
    name: str = "read"
    # A digest of each model or function that the user chose, by which an output knows its own.
    recipes: tuple[str, ...] = ()
    user_code: tuple[object, ...] = ()  # the functions, and the settings that may name plug-ins
    classes: tuple[str, ...] | None = None
    background: str | None = None  # the class that is no object, if it has another name
    details: Mapping[str, object] = field(default_factory=dict)  # for the report
    failures: tuple[Failure, ...] = ()  # of other images that it draws on
    # Long work that must come first. It gives the same images, now ready to be read.
    prepare: Callable[[Summary], Dataset] | None = None

    def after(
        self, operation: "Operation", recipe: str, *stages: Stage[Any], **more: Any
    ) -> "Plan":
        """Return the plan with one more operation's stages."""
        recipes = (*self.recipes, recipe)
        stages = self.stages + stages
        return replace(self, name=operation.name, recipes=recipes, stages=stages, **more)

    def start(self) -> tuple["Plan", Summary]:
        """Do what must come first. Return the plan that is left, and the summary so far."""
        summary = Summary()
        summary.add_failures(self.failures)
        if not self.prepare:
            return self, summary
        return replace(self, dataset=self.prepare(summary), prepare=None), summary

    def job(self, step: Callable[[Record], Value]) -> Job[Value]:
        return Job(self.name, self.dataset, self.parts, step, self.stages)


class Operation:
    kind: ClassVar[Kind]  # of its results

    @property
    def name(self) -> str:
        """For progress bars and Dask's dashboard."""
        raise NotImplementedError

    @property
    def classes(self) -> tuple[str, ...] | None:
        """Those of its masks, if they are known before it runs."""
        return None

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables that are written beside its results."""
        return ()

    def list_inputs(self, list_images: Lister) -> Dataset:
        """List what it reads, if it is a collection's first."""
        return list_images(labelled=False)

    def plan(self, session: Session, before: Plan) -> Plan:
        raise NotImplementedError


@dataclass(frozen=True)
class Map(Operation):
    function: Callable[[Any], object]
    version: object
    kind = "values"

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "map")
        return "map" if name == "<lambda>" else name

    def plan(self, session: Session, before: Plan) -> Plan:
        session.renew_workers()
        recipe = fingerprint([self.function, self.version])
        function = UserFunction(self.function)
        user_code = (*before.user_code, function)
        return before.after(self, recipe, map_stage(function, recipe), user_code=user_code)


@dataclass(frozen=True)
class Segment(Operation):
    choose: Callable[[], "Segmenter"]  # with the version that a plug-in has at that time
    name = "segment"
    kind = "regions"

    def plan(self, session: Session, before: Plan) -> Plan:
        # This is imported here, so that `map` does not wait for Numba to load.
        from segdask.pipelines.stages.segment_stage import segment_stage

        segmenter = self.choose()
        recipe = digest_of(as_table(segmenter))
        user_code = (*before.user_code, segmenter)
        return before.after(self, recipe, segment_stage(segmenter), user_code=user_code)
