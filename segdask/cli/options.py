"""The options that several commands share."""

import functools
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from segdask.cli.progress import progress

if TYPE_CHECKING:
    from segdask.dataflow.session import Session
    from segdask.pipelines.config import Config

# A command's function. It returns the number of images that failed, if any can.
Command = Callable[..., int | None]

_SESSION_KEYS = ("cluster", "timeout")  # the settings that a `Session` takes

output_option = click.option(
    "-o",
    "--output",
    "out",
    metavar="OUT",
    required=True,
    help="A folder, or a store ending in .zarr.",
)
new_folder_option = click.option(
    "-o", "--output", "out", metavar="OUT", required=True, help="A new folder."
)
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


def split_option(default: str) -> Callable[[Command], Command]:
    """Return the option --split. `default` is for its help, and says what is taken without it."""
    return click.option(
        "--split",
        metavar="NAME",
        help=f"The dataset's split, several as A,B, or all.  [default: {default}]",
    )


@dataclass(frozen=True)
class Options:
    """The options of every command that computes."""

    configs: tuple[str, ...]
    assignments: dict[str, object]  # from --set
    workers: int | None
    scheduler: str | None
    work: str

    def changes(self) -> list[dict[str, object]]:
        """Return what each config overrides, then what --set does."""
        from segdask.pipelines.config import read_changes

        return [*map(read_changes, self.configs), self.assignments]

    def config(self) -> "Config":
        from segdask.pipelines.config import make_config

        return make_config(None, *self.changes())

    def session(self) -> "Session":
        from segdask.dataflow.session import Session
        from segdask.pipelines.config import make_config

        # The other settings are left out, since they may only make sense on top of a model's own.
        config = make_config(None, *map(_session_settings, self.changes()))
        return Session(
            workers=self.workers or "all",
            scheduler=self.scheduler,
            work=self.work,
            cluster=config.cluster,
            timeout=config.timeout,
            progress=progress,
        )


def _session_settings(changes: Mapping[str, object]) -> dict[str, object]:
    return {
        key: value
        for key, value in changes.items()
        if key.strip().lower().startswith(_SESSION_KEYS)
    }


def computes(command: Command) -> Command:
    """Give a command the shared options, which it takes as an `Options` in its first argument."""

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
        **own_options: object,
    ) -> int | None:
        if workers and scheduler:
            raise click.UsageError(
                "--workers counts cores on this machine, so it does not go with --scheduler."
            )
        settings = dict(map(_parse_assignment, assignments))
        return command(Options(configs, settings, workers, scheduler, work), **own_options)

    return with_options


def _parse_assignment(assignment: str) -> tuple[str, object]:
    """Return the key and the value of KEY=VALUE. The value is TOML, or text without quotes."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise click.UsageError(
            f"--set takes KEY=VALUE, as in smoothing.strength=0, not {assignment!r}."
        )
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text.strip()
