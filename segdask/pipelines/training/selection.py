"""Which images of some datasets are learned from, and by which method."""

import logging

from segdask.core.errors import SegdaskError, UsageError
from segdask.dataflow.session import current_session
from segdask.formats.dataset import Dataset, sample
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.formats.layouts.splits import choose_split, training_split
from segdask.pipelines.collection import Collection
from segdask.pipelines.config import Config
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.operations import Lister

log = logging.getLogger("segdask")


def select(
    sources: list[Collection], config: Config, split: str | None = None
) -> tuple[str, list[Dataset]]:
    """Return the method, and the images that it can learn from: of a dataset, one split's."""
    if not sources:
        raise UsageError("Training needs at least one dataset.")
    listings = [source.listing() for source in sources]
    any_has_splits = any(listing.splits() for listing in listings)
    datasets = []
    for source, listing in zip(sources, listings, strict=True):
        # A dataset without splits is taken whole, if the split that was asked for is another's.
        chosen = split if listing.splits() or not any_has_splits else None
        if chosen is None and source.split is None:
            chosen = training_split(listing)
        datasets.append(_labelled_images(source, listing, chosen, config))

    n_masks = sum(len(dataset.with_masks()) for dataset in datasets)
    n_images = sum(map(len, datasets))
    method = config.method
    if method == "auto":
        method = "weak" if n_masks < n_images else "multiseg"
    log.info(f"Method: {method}, for {_describe_labels(n_masks, n_images - n_masks)}.")
    limit = config.sampling.training_images
    if n_images > limit:
        log.warning(
            f"Learning from {limit:,} of the {n_images:,} images; sampling.training_images sets "
            "that."
        )
    return method, _sample_masks_first(datasets, limit)


def list_weakly_labelled(list_images: Lister, use: tuple[str, ...]) -> Dataset:
    """List the images that have tags or boxes, and no mask."""
    everything = list_images(annotated=True)
    weakly_labelled = _with_any_label(everything, use).lacking_masks()
    if not len(weakly_labelled):
        raise SegdaskError(f"{everything.url}: no image has tags or boxes and lacks a mask.")
    return weakly_labelled


def _labelled_images(
    source: Collection, listing: Dataset, split: str | None, config: Config
) -> Dataset:
    def in_split(dataset: Dataset) -> Dataset:
        return dataset if split is None else choose_split(dataset, split)

    use = config.weak.labels
    takes_weak_labels = config.method == "auto" or config.recogniser_type().takes_weak_labels
    everything = in_split(listing)
    labelled = everything.with_masks()
    if takes_weak_labels and ("masks" not in use or len(labelled) < len(everything)):
        labelled = _with_any_label(in_split(source.listing(annotated=True)), use)
    if not len(labelled):
        raise _no_labels(source.url, split, takes_weak_labels)
    n_bare = len(everything) - len(labelled)
    if n_bare:
        log.warning(
            f"{source.url}: {n_bare:,} of {len(everything):,} images have no label, and are not "
            "learned from."
        )
    return labelled


def _no_labels(url: str, split: str | None, takes_weak_labels: bool) -> SegdaskError:
    which = f"no image of the split {split}" if split else "no image"
    wanted = "a mask, tags or a box" if takes_weak_labels else "a mask"
    message = (
        f"{url}: {which} has {wanted}. A dataset holds images/<name>.jpg, with masks/<name>.png, "
        "tags.csv or boxes.csv; or else a folder of images for each class."
    )
    if split:
        message += " --split chooses another split."
    return SegdaskError(message)


def _describe_labels(n_masks: int, n_weak: int) -> str:
    if not n_weak:
        return f"{n_masks:,} images with a mask"
    if not n_masks:
        return f"{n_weak:,} images with only tags or boxes"
    return f"{n_masks:,} images with a mask and {n_weak:,} with only tags or boxes"


def _with_any_label(dataset: Dataset, use: tuple[str, ...]) -> Dataset:
    """Return the images that have a mask, tags or boxes. A caption alone is no label."""
    if "masks" not in use:
        dataset = dataset.without_masks()
    dataset = tagged_by_folder(dataset)
    candidates = dataset.lacking_masks().with_annotations()
    if not len(candidates):
        return dataset.with_masks()
    with current_session() as session:
        # Labels that cannot be read stay, so that their image is listed as failed.
        useful = [own is None or own.is_labelled for own in read_names(session, candidates, use)]
    is_useful = iter(useful)
    return dataset.relisted(
        entry for entry in dataset if entry.mask or (entry.labels and next(is_useful))
    )


def _sample_masks_first(datasets: list[Dataset], limit: int) -> list[Dataset]:
    masked = sample([dataset.with_masks() for dataset in datasets], limit)
    room = max(0, limit - sum(map(len, masked)))
    weakly_labelled = sample([dataset.lacking_masks() for dataset in datasets], room)
    return [first | second for first, second in zip(masked, weakly_labelled, strict=True)]
