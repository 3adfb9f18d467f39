"""Small things that several tests do."""

import csv
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import segdask
from segdask.formats.labels.legend import read_mask

COMMAND = [sys.executable, "-m", "segdask"]


class Listed(NamedTuple):
    split: str | None
    mask: np.ndarray | None
    labels: dict


def read(path):
    return np.asarray(Image.open(path))


def encode(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def contents(folder, pattern="**/*"):
    """Return every file's bytes by its path, less the record of the run, which holds times."""
    paths = (
        path for path in Path(folder).glob(pattern) if path.is_file() and path.name != "run.json"
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def listed(source, split=None, parts=("mask", "labels")):
    """Return a dataset's classes, and each image's split, its mask as class names, and its other labels."""
    dataset = segdask.open(source, split).listing(annotated=True)
    splits = {entry.name: entry.split for entry in dataset}
    found = {}
    for record in (record for shard in dataset.shards(99) for record in shard.read(*parts)):
        assert not record.error
        mask = None
        if "mask" in record.parts:
            values = read_mask(record)
            names = dataset.classes or tuple(map(str, range(255)))
            mask = np.array([*names, "void"])[np.minimum(values, len(names))]
        found[record.name] = Listed(
            splits[record.name], mask, json.loads(record.parts.get("labels", "{}"))
        )
    return dataset.classes, found


def write_swatches(folder, numbers, size=8):
    """Write tiny images whose red level is their number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.new("RGB", (size, size), (number % 256, number // 256, 0)).save(
            f"{folder}/{number:04}.png"
        )
    return folder


def same_partition(first, second):
    pairs = np.unique(np.column_stack([np.ravel(first), np.ravel(second)]), axis=0)
    return len(pairs) == len(np.unique(first)) == len(np.unique(second))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    """Run a server for the length of the block, then kill it and its children."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        list(map(str, command)), start_new_session=True, **(quiet | options)
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def markers(work="segdask-work"):
    """Return the finished shards of `predict`, with the times at which they were written."""
    return {path: path.stat().st_mtime_ns for path in Path(work).glob("*/predict-*/*/*/zarr.json")}


def calibration_error(out, data):
    """Return the expected calibration error of the labelled pixels, over 16 bins of confidence."""
    gaps, count = np.zeros(16), 0
    for path in Path(data, "masks").iterdir():
        known = (truth := read(path)) != 255
        sure, labels = (read(Path(out, kind, path.name))[known] for kind in ("confidence", "masks"))
        gaps, count = (
            gaps + np.bincount(sure // 16, (labels == truth[known]) - sure / 255, 16),
            count + known.sum(),
        )
    return abs(gaps).sum() / count


def without_masks(source, target, *labels):
    """Copy a dataset's images and classes, and the named files of labels."""
    shutil.copytree(Path(source, "images"), Path(target, "images"))
    for name in ("classes.txt", *labels):
        shutil.copy(Path(source, name), target)
    return Path(target)


def write_tags(folder, masks, skip=()):
    """Write a dataset's tags.csv from the classes in some masks."""
    classes = Path(folder, "classes.txt").read_text().split()
    rows = [
        f"{path.name},{'|'.join(classes[value] for value in np.unique(read(path)) if classes[value] not in skip)}"
        for path in sorted(Path(masks).iterdir())
    ]
    Path(folder, "tags.csv").write_text("\n".join(["image,tags", *rows]))
    return Path(folder)


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
