"""The options of every command that computes."""

import functools
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from segdask.cli.progress import progress

if TYPE_CHECKING:
    from segdask.dataflow.session import Session
    from segdask.pipelines.config import Config

work_option = click.option(
    "--work",
    metavar="PATH|URL",
    default="segdask-work",
    show_default=True,
    help="Where results are kept for reuse.",
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the results of another model, or of other images of the same names.",
)
classes_option = click.option(
    "--classes",
    metavar="A,B",
    multiple=True,
    help="Keep only these classes; the others become background.",
)


def split_option(default: str) -> Callable[..., Any]:
    return click.option(
        "--split",
        metavar="NAME",
        help=f"The dataset's split, several as A,B, or all.  [default: {default}]",
    )


@dataclass(frozen=True)
class Options:
    configs: tuple[str, ...]
    assignments: dict[str, Any]
    workers: int | None
    scheduler: str | None
    work: str

    def changes(self) -> list[dict[str, Any]]:
        """Return what each config overrides, then what --set does."""
        from segdask.pipelines.config import read_changes

        return [*map(read_changes, self.configs), self.assignments]

    def config(self) -> "Config":
        from segdask.pipelines.config import make_config

        return make_config(None, *self.changes())

    def session(self) -> "Session":
        from segdask.dataflow.session import Session
        from segdask.pipelines.config import make_config

        # The other settings may only make sense on top of a model's own.
        own = ("cluster", "timeout")
        changes = (
            {key: some[key] for key in some if key.strip().lower().startswith(own)}
            for some in self.changes()
        )
        config = make_config(None, *changes)
        return Session(
            self.workers or "all",
            self.scheduler,
            self.work,
            config.cluster,
            config.timeout,
            progress,
        )


def computes(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the shared options, as its first argument."""

    @click.option(
        "--config",
        "configs",
        metavar="NAME|FILE",
        multiple=True,
        help="A named config, such as fast, or a TOML file.",
    )
    @click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Override one setting."
    )
    @click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Cores to use on this machine.  [default: all]",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
    @work_option
    @functools.wraps(command)
    def with_options(
        configs: tuple[str, ...],
        assignments: tuple[str, ...],
        workers: int | None,
        scheduler: str | None,
        work: str,
        **own: Any,
    ) -> Any:
        if workers and scheduler:
            raise click.UsageError(
                "--workers counts cores on this machine, so it does not go with --scheduler."
            )
        return command(
            Options(configs, dict(map(_parse, assignments)), workers, scheduler, work), **own
        )

    return with_options


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise click.UsageError(
            f"--set takes KEY=VALUE, as in smoothing.strength=0, not {assignment!r}."
        )
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # a word without quotes
        return key, text.strip()
