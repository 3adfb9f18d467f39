"""The commands that draw on a tagged collection."""

import json
from collections.abc import Iterable
from typing import Any

import click

import segdask as api
from segdask.cli import actions
from segdask.cli.options import (
    Options,
    computes,
    new_folder_option,
    output_option,
    overwrite_option,
    split_option,
)

synonyms_option = click.option(
    "--synonyms", metavar="CSV", help="A table tag,label[,relation] of synonyms, kinds and parts."
)


@click.command()
@click.argument("collection")
@click.argument("images")
@output_option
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
    """Tag and label images from similar ones in a tagged collection: OUT/tags.csv, OUT/masks/."""
    with options.session():
        masks = api.mine(collection, images, options.config(), split, **_as_settings(synonyms))
        summary = masks.write(out, overwrite)
    return actions.announce(summary, f"The tags and masks are in {out}.", out)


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
    """List the images of a collection that are most like IMAGE, with their similarity and tags."""
    with options.session():
        config = options.config()
        neighbours = api.search(collection, image, count, config, split, **_as_settings(synonyms))
    if as_json:
        click.echo(json.dumps([neighbour._asdict() for neighbour in neighbours], indent=2))
        return
    for name, similarity, tags, is_duplicate in neighbours:
        columns = [name, f"{similarity:.3f}", "|".join(tags)]
        if is_duplicate:
            columns.append("near-duplicate")
        click.echo("\t".join(columns))


@click.command()
@click.argument("collection")
@new_folder_option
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
    like: str | None,
    count: int,
    exclude: str | None,
    masks: bool,
    synonyms: str | None,
    split: str | None,
) -> int:
    """Write a balanced training set, with hard negatives and without near-duplicates."""
    with options.session():
        summary = api.collect(
            collection,
            out,
            _split_tags(tags),
            like=like,
            count=count,
            exclude=exclude,
            masks=masks,
            config=options.config(),
            split=split,
            **_as_settings(synonyms),
        )
    return actions.announce(summary, f"The training set is {out}.", out)


def _split_tags(values: Iterable[str]) -> list[str]:
    """Return the tags of every --tags, in which they are joined by commas or by bars."""
    tags = ",".join(values).replace("|", ",").split(",")
    return [tag for tag in tags if tag.strip()]


def _as_settings(synonyms: str | None) -> dict[str, Any]:
    """Return the keywords that --synonyms stands for."""
    return {"mining": {"synonyms": synonyms}} if synonyms else {}
