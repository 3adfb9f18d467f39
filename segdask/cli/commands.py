"""The command `segdask`, and those of its subcommands that take images from folder to report.

A subcommand that computes returns its number of failed images, which decides the exit status.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import click

import segdask as api
from segdask.cli import actions
from segdask.cli.cluster_commands import certificates, scheduler, worker
from segdask.cli.mining_commands import collect, mine, search
from segdask.cli.options import (
    Options,
    classes_option,
    computes,
    new_folder_option,
    output_option,
    overwrite_option,
    split_option,
    work_option,
)
from segdask.cli.progress import show_messages

_SOME_IMAGES_FAILED = 3  # the exit status that `segdask --help` lists

# The seeds of the demo's scenes. Chosen by hand.
_DEMO_TRAIN_SEEDS = range(40)
_DEMO_TEST_SEEDS = range(100, 112)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(api.__version__)
def segdask() -> None:
    """Find objects in images, pixel by pixel. Try `segdask demo`.

    Exit status: 0 all done; 1 the job could not be done; 2 wrong usage; 3 done, but some images
    failed.
    """
    show_messages()


for command in (certificates, collect, mine, scheduler, search, worker):
    segdask.add_command(command)


@segdask.result_callback()
def _exit(n_failed: int | None) -> None:
    sys.exit(_SOME_IMAGES_FAILED if n_failed else 0)


@segdask.command()
@click.option("-o", "--output", "out", metavar="OUT", default="segdask-demo", show_default=True)
@overwrite_option
@computes
def demo(options: Options, out: str, overwrite: bool) -> int:
    """Draw some scenes, learn from them, label others, and report.

    Unless --config is given, it uses the config classic, which downloads nothing.
    """
    from segdask.formats import files
    from segdask.pipelines.config import Plan
    from segdask.pipelines.scenes import write_scenes

    options = replace(options, configs=options.configs or ("classic",))
    train = f"{out}/scenes/train"
    test = f"{out}/scenes/test"
    plan = Plan(train=(train,), model=f"{out}/demo.model", truth=test, output=out)
    with options.session():
        write_scenes(files.absolute(train), _DEMO_TRAIN_SEEDS)
        write_scenes(files.absolute(test), _DEMO_TEST_SEEDS)
        return actions.follow(plan, options.config(), changes=(), overwrite=overwrite)


@segdask.command()
@click.argument("source")
@click.option("-o", "--output", "store", metavar="STORE", required=True)
@split_option("all")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the images and labels that the store has under the same names.",
)
@computes
def ingest(options: Options, source: str, store: str, split: str | None, overwrite: bool) -> int:
    """Copy images and their labels into a Zarr store, or add them to one."""
    with options.session():
        summary = api.ingest(source, store, options.config(), split, overwrite)
    return actions.announce(summary, f"The store is {store}.", store)


@segdask.command()
@click.argument("images")
@output_option
@click.option(
    "--segmenter", metavar="NAME", help="Such as felzenszwalb; --set scale=300 then adjusts it."
)
@split_option("all")
@overwrite_option
@computes
def segment(
    options: Options,
    images: str,
    out: str,
    segmenter: str | None,
    split: str | None,
    overwrite: bool,
) -> int:
    """Cut images into regions: OUT/regions/<name>.png."""
    options = replace(options, assignments=_for_segmenter(segmenter, options.assignments))
    with options.session():
        regions = api.open(images, split).segment(options.config().segmenter)
        summary = regions.write(out, overwrite)
    return actions.announce(summary, f"The regions are in {out}.", out)


def _for_segmenter(name: str | None, assignments: Mapping[str, object]) -> dict[str, object]:
    """Choose the segmenter, and give it each assignment whose key is not one of a config's own."""
    from segdask.pipelines.config import Config

    # A config's own seed is for training, so here "seed" means the segmenter's.
    config_keys = set(Config.__struct_encode_fields__) - {"seed"}
    changes: dict[str, object] = {}
    if name:
        changes["segmenter"] = name.lower().replace("-", "_")
    for key, value in assignments.items():
        table = key.partition(".")[0]
        full_key = key if table in config_keys else f"segmenter.{key}"
        changes[full_key] = value
    return changes


@segdask.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", "model", metavar="MODEL", required=True)
@click.option(
    "--method",
    metavar="NAME",
    help="multiseg (the default from masks), weak (if some images have only tags or boxes), "
    "pairs or orientogram.",
)
@click.option(
    "--labels",
    "labels_out",
    metavar="OUT",
    help="Also write the masks inferred from tags and boxes.",
)
@click.option(
    "--unlabelled",
    metavar="IMAGES",
    help="Also learn from these images, as a large network's model labels them.",
)
@click.option(
    "--validate", is_flag=True, help="First print cross-validated scores, split by image."
)
@split_option("train")
@classes_option
@overwrite_option
@computes
def train(
    options: Options,
    data: tuple[str, ...],
    model: str,
    method: str | None,
    labels_out: str | None,
    unlabelled: str | None,
    validate: bool,
    split: str | None,
    classes: tuple[str, ...],
    overwrite: bool,
) -> int:
    """Learn from datasets with masks, boxes or tags, and write one model file."""
    with options.session():
        config = options.config()
        if validate:
            scores = api.validate(data, method, config, split=split, classes=classes or None)
            click.echo(f"Cross-validated:\n{scores}\n")
        n_failed = actions.train(data, model, method, config, split, classes, unlabelled)
        if labels_out:
            n_failed += _write_pseudo_labels(model, data, labels_out, split, overwrite)
        return n_failed


def _write_pseudo_labels(
    model: str, data: tuple[str, ...], out: str, split: str | None, overwrite: bool
) -> int:
    """Label the training images. Several datasets each get a numbered folder, and all splits."""
    if len(data) == 1:
        return actions.predict(
            model, data[0], out, overwrite=overwrite, split=split, own_labels=True
        )
    n_failed = 0
    for number, source in enumerate(data, start=1):
        folder = os.path.join(out, str(number))
        n_failed += actions.predict(model, source, folder, overwrite=overwrite, own_labels=True)
    return n_failed


@segdask.command()
@click.argument("model")
@click.argument("images")
@output_option
@click.option(
    "--detections",
    metavar="CSV",
    help="A detector's boxes, as priors: image,label,x0,y0,x1,y1,score.",
)
@click.option(
    "--confidence",
    is_flag=True,
    help="Also write OUT/confidence/, and confidence.csv, least sure first.",
)
@split_option("all")
@overwrite_option
@computes
def predict(
    options: Options,
    model: str,
    images: str,
    out: str,
    detections: str | None,
    confidence: bool,
    split: str | None,
    overwrite: bool,
) -> int:
    """Label images: OUT/masks/<name>.png and OUT/classes.txt."""
    with options.session():
        return actions.predict(
            model,
            images,
            out,
            changes=options.changes(),
            overwrite=overwrite,
            split=split,
            detections=detections,
            confidence=confidence,
        )


@segdask.command()
@click.argument("source")
@new_folder_option
@click.option(
    "-f",
    "--format",
    "name",
    metavar="NAME",
    default="folder",
    help="folder (the default), coco, voc, cvat, yolo, yolo-boxes, labelme, webdataset, "
    "parquet or geojson.",
)
@split_option("all, kept apart")
@classes_option
@computes
def export(
    options: Options, source: str, out: str, name: str, split: str | None, classes: tuple[str, ...]
) -> int:
    """Write a dataset, a store or a run's results, with their images, in another tool's format."""
    with options.session():
        summary = api.export(source, out, name, split, classes or None)
    return actions.announce(summary, f"The export is {out}.", out)


@segdask.command()
@click.argument("out")
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@split_option("val, or else test")
@classes_option
@computes
def evaluate(
    options: Options,
    out: str,
    data: str,
    as_json: bool,
    split: str | None,
    classes: tuple[str, ...],
) -> int:
    """Score the results in OUT against the truth in DATA."""
    with options.session():
        return actions.evaluate(out, data, split, classes, as_json)


@segdask.command()
@click.argument("out")
@click.option(
    "--compare",
    metavar="OTHER",
    help="The output of another run on the same images, to show beside it.",
)
def report(out: str, compare: str | None) -> None:
    """Write OUT/report.html: overlays, scores, failures and times."""
    actions.report(out, compare)


@segdask.command()
@click.argument("config")
@split_option("each step's own")
@overwrite_option
@computes
def run(options: Options, config: str, split: str | None, overwrite: bool) -> int:
    """Train, predict, evaluate and report as the [run] table of a TOML file says."""
    options = replace(options, configs=(*options.configs, config))
    settings = options.config()
    plan = settings.run.resolved(config)
    with options.session():
        return actions.follow(plan, settings, options.changes(), overwrite, split)


@segdask.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
@split_option("all")
def info(path: str, as_json: bool, split: str | None) -> None:
    """Say what a model, a store or a folder holds."""
    from segdask.pipelines.datasets.info import info

    facts = info(path, split)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    for line in _as_lines(facts):
        click.echo(line)


def _as_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each fact, for each problem, and for each of a model's settings."""
    flat = dict(facts)
    settings = flat.pop("settings", {})
    flat.update(settings)
    for key, value in flat.items():
        if key == "problems" and not value:
            yield "problems: none found"
        elif key == "problems":
            yield from (f"problem: {problem}" for problem in value)
        elif isinstance(value, dict):
            yield f"{key}: {json.dumps(value)}"
        elif isinstance(value, list | tuple):
            yield f"{key}: {', '.join(value)}"
        elif value is not None:
            yield f"{key}: {value}"


@segdask.command()
@work_option
def clean(work: str) -> None:
    """Free the work store. Models, outputs and ingested stores are kept."""
    from segdask.formats import files
    from segdask.store.work import WorkStore

    n_bytes = WorkStore(files.absolute(work)).clean()
    click.echo(f"Freed {n_bytes / 1e6:,.1f} MB in {work}.")
