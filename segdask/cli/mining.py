"""The commands that draw on a tagged collection."""

import json
import os
from typing import Any

import click

import segdask as api
from segdask.cli import steps
from segdask.cli.options import Options, computes, overwrite_option, split_option

synonyms_option = click.option(
    "--synonyms", metavar="CSV", help="A table tag,label[,relation] of synonyms, kinds and parts."
)


@click.command()
@click.argument("collection")
@click.argument("images")
@click.option(
    "-o",
    "--output",
    "out",
    metavar="OUT",
    required=True,
    help="A folder, or a store ending in .zarr.",
)
@synonyms_option
@split_option("all of the images, and train of the collection")
@overwrite_option
@computes
def mine(
    options: Options,
    collection: str,
    images: str,
    out: str,
    synonyms: str | None,
    split: str | None,
    overwrite: bool,
) -> int:
    """Tag and label images from those like them in a tagged collection: OUT/tags.csv and OUT/masks/."""
    with options.session():
        summary = api.mine(collection, images, options.config(), split, **_table(synonyms)).write(
            out, overwrite
        )
    return steps.announce(
        summary, f"The tags and masks are in {out}.", os.path.join(out, "failed.csv")
    )


@click.command()
@click.argument("collection")
@click.argument("image")
@click.option("-n", "--count", type=click.IntRange(1), default=10, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the neighbours as JSON.")
@synonyms_option
@split_option("all")
@computes
def search(
    options: Options,
    collection: str,
    image: str,
    count: int,
    as_json: bool,
    synonyms: str | None,
    split: str | None,
) -> None:
    """List the images of a collection that are most like IMAGE, with their likeness and tags."""
    with options.session():
        found = api.search(collection, image, count, options.config(), split, **_table(synonyms))
    lines = (
        f"{one.name}\t{one.likeness:.3f}\t{'|'.join(one.tags)}" + "\tnear-duplicate" * one.duplicate
        for one in found
    )
    click.echo(
        json.dumps([one._asdict() for one in found], indent=2) if as_json else "\n".join(lines)
    )


@click.command()
@click.argument("collection")
@click.option("-o", "--output", "out", metavar="OUT", required=True, help="A new folder.")
@click.option("--tags", metavar="A,B", multiple=True, help="The tags to collect.")
@click.option(
    "--like",
    metavar="IMAGES",
    help="Examples: images like them come first, and they can tell the tags.",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="Images for each tag.",
)
@click.option("--exclude", metavar="IMAGES", help="A test set, whose near-duplicates are kept out.")
@click.option("--masks", is_flag=True, help="Also write model-labelled masks.")
@synonyms_option
@split_option("train")
@computes
def collect(
    options: Options,
    collection: str,
    out: str,
    tags: tuple[str, ...],
    synonyms: str | None,
    **own: Any,
) -> int:
    """Write a balanced training set, with hard negatives and without near-duplicates."""
    names = [name for some in tags for name in some.replace("|", ",").split(",") if name.strip()]
    with options.session():
        summary = api.collect(
            collection, out, names, config=options.config(), **own, **_table(synonyms)
        )
    return steps.announce(summary, f"The training set is {out}.", os.path.join(out, "failed.csv"))


def _table(synonyms: str | None) -> dict[str, Any]:
    return {"mining": {"synonyms": synonyms}} if synonyms else {}
