"""The commands."""

import json
import os
import sys
from dataclasses import replace
from typing import Any

import click

import segdask as api
from segdask.cli import steps
from segdask.cli.members import certificates, scheduler, worker
from segdask.cli.mining import collect, mine, search
from segdask.cli.options import (
    Options,
    classes_option,
    computes,
    overwrite_option,
    split_option,
    work_option,
)
from segdask.cli.progress import show_messages


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(api.__version__)
def segdask() -> None:
    """Find objects in images, pixel by pixel. Try `segdask demo`.

    \b
    Exit status: 0 all done; 1 the job could not be done; 2 wrong usage; 3 done, but some images failed.
    """
    show_messages()


for command in (certificates, collect, mine, scheduler, search, worker):
    segdask.add_command(command)


@segdask.result_callback()
def _exit(n_failed: int | None) -> None:
    sys.exit(3 if n_failed else 0)


@segdask.command()
@click.option("-o", "--output", "out", metavar="OUT", default="segdask-demo", show_default=True)
@overwrite_option
@computes
def demo(options: Options, out: str, overwrite: bool) -> int:
    """Draw some scenes, learn from them, label others, and report."""
    from segdask.formats import files
    from segdask.pipelines.config import Plan
    from segdask.pipelines.scenes import write_scenes

    train, test = f"{out}/scenes/train", f"{out}/scenes/test"
    with options.session():
        write_scenes(files.absolute(train), range(40))
        write_scenes(files.absolute(test), range(100, 112))
        return steps.follow(
            Plan(train=(train,), model=f"{out}/demo.model", truth=test, output=out),
            options.config(),
            (),
            overwrite,
        )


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
        return steps.announce(
            api.ingest(source, store, options.config(), split, overwrite),
            f"The store is {store}.",
            os.path.join(store, "failed.csv"),
        )


@segdask.command()
@click.argument("images")
@click.option(
    "-o",
    "--output",
    "out",
    metavar="OUT",
    required=True,
    help="A folder, or a store ending in .zarr.",
)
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
    from segdask.pipelines.config import Config

    assignments = {"segmenter": segmenter.lower().replace("-", "_")} if segmenter else {}
    for key, value in options.assignments.items():
        assignments[
            key
            if key.partition(".")[0] in Config.__struct_fields__ and key != "seed"
            else f"segmenter.{key}"
        ] = value
    options = replace(options, assignments=assignments)
    with options.session():
        summary = api.open(images, split).segment(options.config().segmenter).write(out, overwrite)
    return steps.announce(summary, f"The regions are in {out}.", os.path.join(out, "failed.csv"))


@segdask.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", "model", metavar="MODEL", required=True)
@click.option(
    "--method",
    metavar="NAME",
    help="multiseg (the default from masks), weak (if some images have only tags or boxes), pairs or orientogram.",
)
@click.option(
    "--labels",
    "labels_out",
    metavar="OUT",
    help="Also write the masks inferred from tags and boxes.",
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
    validate: bool,
    split: str | None,
    classes: tuple[str, ...],
    overwrite: bool,
) -> int:
    """Learn from datasets with masks, boxes or tags, and write one model file."""
    choices: dict[str, Any] = {"split": split, "classes": classes or None}
    with options.session():
        if validate:
            click.echo(
                f"Cross-validated:\n{api.validate(data, method, options.config(), **choices)}\n"
            )
        n_failed = steps.train(data, model, method, options.config(), **choices)
        for i, source in enumerate(data if labels_out else ()):
            out = os.path.join(str(labels_out), str(i + 1)) if len(data) > 1 else str(labels_out)
            n_failed += steps.predict(
                model,
                source,
                out,
                (),
                overwrite,
                own_labels=True,
                split=split if len(data) == 1 else None,
            )
        return n_failed


@segdask.command()
@click.argument("model")
@click.argument("images")
@click.option(
    "-o",
    "--output",
    "out",
    metavar="OUT",
    required=True,
    help="A folder, or a store ending in .zarr.",
)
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
def predict(options: Options, model: str, images: str, out: str, **own: Any) -> int:
    """Label images: OUT/masks/<name>.png and OUT/classes.txt."""
    with options.session():
        return steps.predict(model, images, out, options.changes(), **own)


@segdask.command()
@click.argument("source")
@click.option("-o", "--output", "out", metavar="OUT", required=True, help="A new folder.")
@click.option(
    "-f",
    "--format",
    "name",
    metavar="NAME",
    default="folder",
    help="folder (the default), coco, voc, cvat, yolo, yolo-boxes, labelme, webdataset, parquet or geojson.",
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
    return steps.announce(summary, f"The export is {out}.", os.path.join(out, "failed.csv"))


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
        return steps.evaluate(out, data, as_json, split=split, classes=classes or None)


@segdask.command()
@click.argument("out")
@click.option(
    "--compare",
    metavar="OTHER",
    help="The output of another run on the same images, to show beside it.",
)
def report(out: str, compare: str | None) -> int:
    """Write OUT/report.html: overlays, scores, failures and times."""
    return steps.report(out, compare)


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
        return steps.follow(plan, settings, options.changes(), overwrite, split)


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
    for key, value in (facts | facts.pop("settings", {})).items():
        if key == "problems":
            click.echo(
                "\n".join(f"problem: {problem}" for problem in value) or "problems: none found"
            )
            continue
        if isinstance(value, dict):
            value = json.dumps(value)
        if value is not None and key != "settings":
            click.echo(f"{key}: {', '.join(value) if isinstance(value, list | tuple) else value}")


@segdask.command()
@work_option
def clean(work: str) -> None:
    """Free the work store. Models, outputs and ingested stores are kept."""
    from segdask.formats import files
    from segdask.store.work import WorkStore

    click.echo(f"Freed {WorkStore(files.absolute(work)).clean() / 1e6:,.1f} MB in {work}.")
