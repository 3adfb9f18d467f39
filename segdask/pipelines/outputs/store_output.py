"""An output that is a store. It changes in one step, when a run ends."""

from collections.abc import Iterable, Iterator
from functools import partial

from segdask.core.digests import digest_of
from segdask.pipelines.outputs.output import Output, Write
from segdask.pipelines.outputs.run_record import Run
from segdask.pipelines.outputs.writing import MAIN_PARTS, Writer, Written
from segdask.store.user_store import Contents, Held, Holdings, Member, Store, earlier_members


class StoreOutput(Output):
    def _check_place(self) -> None:
        self.store = Store(self.url)
        self.contents = self.store.contents_for(self.kind)
        self.holdings = Holdings(self.store, self.contents)
        if self.contents.members and self.previous is None:
            # Without its run record, its results count as those of an unknown model.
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

    def _write_with(self, writer: Writer, names: list[str]) -> Write:
        digests = {name: held.digests for name, held in self.holdings.of(names).items()}
        return partial(writer.to_store, digests)

    def _commit(self, written: Iterable[Written]) -> None:
        added = []
        superseded: list[Held] = []
        for one in written:
            if one.shard:
                added.append(Member(one.shard, digest_of(self.run.source)))
            superseded += self.holdings.of(one.names).values()
        if self.replacing:
            superseded += self.holdings.of(self._names_without_image()).values()
        earlier = earlier_members(self.contents.members, added, superseded)
        members = [*filter(self.store.has_rows, earlier), *added]
        contents = Contents(self.kind, self.run.classes, members)
        self.store.commit(contents)
        self.store.remove_unlisted(contents)

    def _names_without_image(self) -> Iterator[str]:
        """Yield the names of the earlier results whose images are no part of this run."""
        for name in self._names():
            if name not in self.failed and not self.dataset.find(name):
                yield name
