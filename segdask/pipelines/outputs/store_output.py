"""An output that is a store. It changes in one step, when a run ends."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from segdask.core.digests import digest_of
from segdask.dataflow.job import Done
from segdask.formats.dataset import Record
from segdask.pipelines.outputs.output import Output
from segdask.pipelines.outputs.run_record import Run
from segdask.pipelines.outputs.writing import MAIN_PARTS, Writer, Written
from segdask.store.user_store import Contents, Held, Holdings, Member, Store, without_rows


class StoreOutput(Output):
    def _check_place(self) -> None:
        self.store = Store(self.url)
        self.contents = self.store.contents_for(self.kind)
        self.holdings = Holdings(self.store, self.contents)
        if (
            self.contents.members and self.previous is None
        ):  # without its record, its model is unknown
            self.previous = Run(self.kind, self.run.source)

    def _names(self) -> Iterator[str]:
        return self.holdings.names()

    def _digest(self, name: str) -> str | None:
        held = self.holdings.get(name)
        return held.digests[MAIN_PARTS[self.kind]] if held else None

    def _is_ours(self, name: str) -> bool:
        return True

    def _classes(self) -> tuple[str, ...]:
        return self.contents.classes or ()

    def _begin(self) -> None:
        self.store.begin(self.kind)

    def _write_with(
        self, writer: Writer, names: list[str]
    ) -> Callable[[list[Done[Record]]], Written]:
        return partial(
            writer.to_store, {name: held.digests for name, held in self.holdings.of(names).items()}
        )

    def _commit(self, written: Iterable[Written]) -> None:
        added = []
        superseded: list[Held] = []
        for one in written:
            added += [Member(one.shard, digest_of(self.run.source))] if one.shard else []
            superseded += self.holdings.of(one.names).values()
        if self.replacing:
            gone = (
                name
                for name in self._names()
                if name not in self.failed and not self.dataset.find(name)
            )
            superseded += self.holdings.of(gone).values()
        # A shard's name comes from its content, so one that is written again is the same one.
        rewritten = {member.shard for member in added}
        earlier = without_rows(
            [one for one in self.contents.members if one.shard not in rewritten], superseded
        )
        contents = Contents(
            self.kind, self.run.classes, [*filter(self.store.has_rows, earlier), *added]
        )
        self.store.commit(contents)
        self.store.remove_unlisted(contents)
