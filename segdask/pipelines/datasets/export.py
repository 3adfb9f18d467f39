"""Writing a dataset, a store or a run's results in another tool's format."""

import json
import logging
import re
import reprlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import IO

from segdask.core.errors import UsageError
from segdask.core.names import find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.dataflow.job import Done, Job
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, Shard, to_bytes
from segdask.formats.labels.legend import Legend, Wanted, choose_classes
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.formats.layouts.splits import without_split_folder
from segdask.formats.text import format_table, safe_name
from segdask.formats.tools import FORMATS
from segdask.formats.tools.format import AllExported, Exported, Files, Format
from segdask.pipelines import collection
from segdask.pipelines.datasets.export_shard import LOSSES, PARTS, ShardWriter, prepare
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.datasets.new_folder import NewFolder
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.outputs.run_record import failure_table
from segdask.store.disk_map import text_map

_SHARD_SIZE = 256  # images; chosen by hand
_LONGEST_STEP = 240  # bytes of a file's name, which leaves room for a suffix within the usual 255
# A byte that is no UTF-8, as in a name in Latin-1, or a control character such as a line break.
_UNPRINTABLE = re.compile("[\udc80-\udcff\x00-\x1f]")

log = logging.getLogger("segdask")


def export(
    source: collection.Data,
    out: files.Where,
    format: str = "folder",
    split: str | None = None,
    classes: Wanted = None,
) -> Summary:
    """Write images with their labels, or with the results of `predict` or `mine`, to a new folder.

    Parameters
    ----------
    source : collection, or whatever `segdask.open` takes
        A dataset, a store, an output, or lazy masks.
    out : path or URL
        A new or empty folder. If the export is stopped, the same call resumes it.
    format : str
        Such as "folder", "coco", "voc", "yolo", "cvat", "labelme", "webdataset" or "parquet".
    split : str, optional
        One of a dataset's splits. By default all are written, and kept apart.
    classes : list of str, optional
        The classes to keep. The others become the background.

    Returns
    -------
    Summary
        The images that failed are also listed in `failed.csv`.

    Examples
    --------
    >>> segdask.export("scenes/test", "for-coco", "coco")
    6 images done, 0 failed

    A list of images may come with masks and classes:

    >>> image = np.zeros((4, 6, 3), np.uint8)
    >>> mask = np.eye(4, 6, dtype=np.uint8)
    >>> data = segdask.open([image], masks=[mask], classes=["ground", "wire"])
    >>> segdask.export(data, "wires")
    1 image done, 0 failed
    >>> segdask.open("wires").classes
    ('ground', 'wire')
    """
    kind = FORMATS.get(str(format).lower())
    if kind is None:
        raise UsageError(
            f"There is no format {reprlib.repr(format)}. {suggest(str(format), FORMATS)}"
        )
    images = collection.dataset_of(source, split)
    folder = NewFolder(files.absolute(out), images.url, f"export {kind.__name__}")
    with current_session() as session:
        dataset = images.listing(annotated=True)
        if classes is not None:
            dataset = tagged_by_folder(dataset)
        with folder.writing():
            return write_dataset(session, dataset, folder, kind, classes)


def write_dataset(
    session: Session, dataset: Dataset, folder: NewFolder, kind: type[Format], wanted: Wanted = None
) -> Summary:
    """Have the workers write each image's files, and then write those that speak of all images."""
    session.workers_for(len(dataset), [dataset.url], [folder.url])
    legend = _settle_classes(session, dataset, wanted)
    has_splits = len(dataset.splits()) > 1
    splits: list[str | None] = list(dataset.splits()) if has_splits else [None]
    background = _background_of(dataset, legend.classes)
    format = kind(legend.classes, background, splits, dataset.category_ids)

    step = partial(prepare, legend, kind.heeds_orientation)
    subsets = [dataset.in_splits(split) if split else dataset for split in splits]
    jobs = [Job("export", subset, PARTS, step, shard_size=_SHARD_SIZE) for subset in subsets]
    namer = _Namer(with_split_folder=has_splits and kind.has_split_folders)
    shard_numbers = count()

    def writer(shard: Shard) -> Callable[[list[Done[Record]]], list[Exported]]:
        split = shard.entries[0].split if has_splits else None
        names = {entry.name: namer.name(entry) for entry in shard.entries}
        only_listed = wanted is not None
        return ShardWriter(format, folder, next(shard_numbers), split, names, only_listed).write

    tasks = chain.from_iterable(job.tasks(writer) for job in jobs)
    summary = Summary()
    # The images' rows wait in a file, so that their number costs no memory.
    with tempfile.TemporaryFile("w+") as spill:
        for rows in session.run(tasks, *jobs, summary=summary):
            spill.writelines(f"{json.dumps(row)}\n" for row in rows)
        summary.conclude()
        exported = partial(_read_rows, spill)
        lists = [*format.finish(exported), *_side_tables(format, exported)]
        if summary.n_failed:
            lists.append(("failed.csv", failure_table(summary)))
        folder.write("lists", lists)
        _warn_of_losses(exported)
    return summary


def _read_rows(spill: IO[str]) -> Iterator[Exported]:
    spill.seek(0)
    for line in spill:
        yield Exported(*json.loads(line))


def _settle_classes(session: Session, dataset: Dataset, wanted: Wanted) -> Legend:
    """Return the legend over the masks' classes, and after them any that only boxes name."""
    legend = read_legend(dataset, session)
    use = ["boxes"] if wanted is None else ["boxes", "tags"]
    others: set[str] = set()
    for named in read_names(session, dataset, use):
        if named:
            others.update(named.names)
            others.update(box[0] for box in named.ignored)
    classes = unite_names(legend.classes, sorted(others))
    if wanted is None:
        return legend.within(classes)
    return legend.within(choose_classes(classes, wanted), rest=0)


def _background_of(dataset: Dataset, classes: tuple[str, ...]) -> int | None:
    """Return the class that is no object: the one that the dataset names, or else the usual one."""
    named = number_names(classes).get(plain_name(dataset.background or ""))
    return find_background(classes) if named is None else named


class _Namer:
    """Gives each image a name for its files that is valid text, and that no other image has."""

    def __init__(self, with_split_folder: bool) -> None:
        self.with_split_folder = with_split_folder
        self.owners = text_map()  # the image that has taken each name

    def name(self, entry: Entry) -> str:
        path = entry.name
        if self.with_split_folder:
            path = f"{entry.split}/{without_split_folder(entry)}"
        stem = _portable(path)
        name = stem
        number = 1
        while not self._take(name, entry):
            number += 1
            name = f"{stem}-{number}"
        return name

    def _take(self, name: str, entry: Entry) -> bool:
        # The file systems of other platforms take no heed of letter case.
        key = name if sys.platform == "linux" else name.lower()
        return self.owners.add_if_new(key, entry.name)


def _portable(path: str) -> str:
    """Return a path that is valid text, and whose steps are not too long, hidden or empty."""
    text = _UNPRINTABLE.sub(_percent_encoded, safe_name(path))
    steps = []
    for step in text.split("/"):
        shortened = step.encode()[:_LONGEST_STEP].decode(errors="ignore")
        steps.append(shortened.strip().lstrip(".") or "_")
    return "/".join(steps)


def _percent_encoded(found: re.Match[str]) -> str:
    (byte,) = to_bytes(found[0])
    return f"%{byte:02X}"


def _side_tables(format: Format, exported: AllExported) -> Files:
    """Yield a table of each thing that the format's own files have no place for."""
    if any(format.splits) and "splits" not in format.holds:
        splits = ((image.name, image.split) for image in exported())
        yield "splits.csv", format_table(("image", "split"), splits)
    if "captions" not in format.holds and any(map(_caption_rows, exported())):
        captions = (row for image in exported() for row in _caption_rows(image))
        yield "captions.csv", format_table(("image", "caption", "url"), captions)
    if any(image.scores for image in exported()):
        header = ("image", "label", "x0", "y0", "x1", "y1", "score")
        scores = ([image.path, *row] for image in exported() for row in image.scores)
        yield "scores.csv", format_table(header, scores)


def _caption_rows(image: Exported) -> list[list[str]]:
    labels = image.labels
    captions = [labels.get("caption", ""), *labels.get("more_captions", ())]
    url = labels.get("url", "")
    return [[image.path, caption, url] for caption in captions if caption or "url" in labels]


def _warn_of_losses(exported: AllExported) -> None:
    counts = Counter(kind for image in exported() for kind in image.lost)
    for kind, n_images in counts.items():
        log.warning(f"{n_images:,} images have what this format has no place for: {LOSSES[kind]}.")
