"""The steps that commands are made of. Each prints its result and returns the number of images that failed."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import segdask

if TYPE_CHECKING:
    from segdask.dataflow.summary import Summary
    from segdask.pipelines.config import Config, Plan


def announce(summary: "Summary", result: str, failures: str) -> int:
    click.echo(f"{summary}. {result}")
    if summary.n_failed:
        click.echo(f"The failed images are listed in {failures}.", err=True)
    return summary.n_failed


def train(
    data: Sequence[str], model_path: str, method: str | None, config: "Config", **choices: Any
) -> int:
    from segdask.core.extras import is_installed
    from segdask.dataflow.summary import Summary
    from segdask.features.network.checkpoint import RUNTIME
    from segdask.formats import files
    from segdask.pipelines.outputs.run_record import failure_table, not_ours
    from segdask.store.models import require_replaceable

    require_replaceable(url := files.absolute(model_path))  # now, not after an hour's work
    failures = f"{url}.failed.csv"
    if not (files.read_if_present(failures) or b"").startswith(
        failure_table(Summary())
    ) and files.exists(failures):
        raise not_ours(failures)
    model = segdask.train(data, method, config, **choices)
    model.save(url)
    if (
        model.settings.method != "orientogram"
        and not config.extractor.backbone
        and all(map(is_installed, RUNTIME))
    ):
        click.echo(
            "The extra `deep` is installed: --config deep is slower, and usually far more accurate.",
            err=True,
        )
    assert model.summary is not None
    if model.summary.n_failed:
        files.write(failures, failure_table(model.summary))
    else:
        files.remove(failures)
    return announce(
        model.summary,
        f"Wrote {model_path}, a model of {len(model.classes)} classes.",
        f"{model_path}.failed.csv",
    )


def predict(
    model_path: str,
    images: str,
    out: str,
    changes: Sequence[dict[str, Any]] = (),
    overwrite: bool = False,
    **options: Any,
) -> int:
    model = segdask.load(model_path)
    summary = segdask.predict(model, images, model.config(*changes), **options).write(
        out, overwrite
    )
    return announce(summary, f"The masks are in {out}.", os.path.join(out, "failed.csv"))


def evaluate(out: str, data: str, as_json: bool = False, **choices: Any) -> int:
    result = segdask.evaluate(out, data, **choices)
    table = result.as_dict()
    click.echo(json.dumps(table, indent=2) if as_json else result)
    return table["failed"] + table.get("missing", 0)


def report(out: str, compare: str | None = None) -> int:
    click.echo(f"The report is {segdask.write_report(out, compare)}")
    return 0


def follow(
    plan: "Plan",
    config: "Config",
    changes: Sequence[dict[str, Any]],
    overwrite: bool,
    split: str | None = None,
) -> int:
    """Take each step that the plan has paths for. `split` is of the images to label, or else of those to learn from."""
    n_failed = (
        train(plan.train, plan.model, None, config, split=None if plan.output else split)
        if plan.train
        else 0
    )
    if plan.output:
        n_failed += predict(
            plan.model, plan.images or plan.truth, plan.output, changes, overwrite, split=split
        )
        n_failed += evaluate(plan.output, plan.truth, split=split) if plan.truth else 0
        n_failed += report(plan.output) if plan.report else 0
    return n_failed
