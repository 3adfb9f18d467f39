"""The actions that commands are made of. Each prints its result.

One that goes through images returns the number of them that failed.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

import segdask

if TYPE_CHECKING:
    from segdask.dataflow.summary import Summary
    from segdask.pipelines.config import Config, Plan


def announce(summary: "Summary", result: str, out: str) -> int:
    """Say what became of the images of a job that has written to the folder or store `out`."""
    return _announce(summary, result, os.path.join(out, "failed.csv"))


def _announce(summary: "Summary", result: str, failures_path: str) -> int:
    click.echo(f"{summary}. {result}")
    if summary.n_failed:
        click.echo(f"The failed images are listed in {failures_path}.", err=True)
    return summary.n_failed


def train(
    data: Sequence[str],
    model_path: str,
    method: str | None,
    config: "Config",
    split: str | None = None,
    classes: Sequence[str] = (),
    unlabelled: str | None = None,
) -> int:
    """Write a model, and beside it the table of failed images, if there are any."""
    from segdask.formats import files
    from segdask.pipelines.outputs.run_record import failure_table
    from segdask.store.models import require_replaceable

    # Both files are checked now, and not after an hour's work.
    url = files.absolute(model_path)
    failures_url = f"{url}.failed.csv"
    require_replaceable(url)
    _require_absent_or_ours(failures_url)

    model = segdask.train(data, method, config, split, classes or None, unlabelled)
    model.save(url)
    assert model.summary is not None
    if model.summary.n_failed:
        files.write(failures_url, failure_table(model.summary))
    else:
        files.remove(failures_url)
    result = f"Wrote {model_path}, a model of {len(model.classes)} classes."
    return _announce(model.summary, result, f"{model_path}.failed.csv")


def _require_absent_or_ours(failures_url: str) -> None:
    """Refuse a file that does not start with the header of our table of failed images."""
    from segdask.dataflow.summary import Summary
    from segdask.formats import files
    from segdask.pipelines.outputs.run_record import failure_table, not_ours

    header = failure_table(Summary())
    existing = files.read_if_present(failures_url) or b""
    if not existing.startswith(header) and files.exists(failures_url):
        raise not_ours(failures_url)


def predict(
    model_path: str,
    images: str,
    out: str,
    *,
    changes: Sequence[Mapping[str, object]] = (),
    overwrite: bool = False,
    split: str | None = None,
    detections: str | None = None,
    confidence: bool = False,
    own_labels: bool = False,
) -> int:
    """Write masks. `changes` override the model's own settings."""
    model = segdask.load(model_path)
    masks = segdask.predict(
        model,
        images,
        model.config(*changes),
        detections=detections,
        confidence=confidence,
        own_labels=own_labels,
        split=split,
    )
    return announce(masks.write(out, overwrite), f"The masks are in {out}.", out)


def evaluate(
    out: str,
    data: str,
    split: str | None = None,
    classes: Sequence[str] = (),
    as_json: bool = False,
) -> int:
    """Print the scores. An image that has a truth and no result counts as failed."""
    result = segdask.evaluate(out, data, split, classes or None)
    scores = result.as_dict()
    click.echo(json.dumps(scores, indent=2) if as_json else result)
    return int(scores["failed"] + scores.get("missing", 0))


def report(out: str, compare: str | None = None) -> None:
    click.echo(f"The report is {segdask.write_report(out, compare)}")


def follow(
    plan: "Plan",
    config: "Config",
    changes: Sequence[Mapping[str, object]],
    overwrite: bool,
    split: str | None = None,
) -> int:
    """Take each action that the plan has paths for.

    `split` is of the images to label. If the plan labels none, it is of those to learn from.
    """
    n_failed = 0
    if plan.train:
        training_split = None if plan.output else split
        n_failed += train(plan.train, plan.model, None, config, training_split)
    if not plan.output:
        return n_failed
    images = plan.images or plan.truth
    n_failed += predict(
        plan.model, images, plan.output, changes=changes, overwrite=overwrite, split=split
    )
    if plan.truth:
        n_failed += evaluate(plan.output, plan.truth, split)
    if plan.report:
        report(plan.output)
    return n_failed
