"""Small things that several tests do."""

import csv
import io
import json
import os
import random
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
import psutil
from PIL import Image

import segdask
from segdask.formats.labels.legend import read_mask

COMMAND = [sys.executable, "-m", "segdask"]
VOID = 255
_PORTS = range(20_000, 32_768)  # below those that Linux hands out by itself


# Files


def read(path):
    """Return an image file's pixels, or an indexed one's indices."""
    return np.asarray(Image.open(path))


def encode(image, kind="PNG", **options):
    """Return the file of an array or a Pillow image."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def table(path):
    """Return a CSV file's rows, as dictionaries."""
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder, pattern="**/*"):
    """Return every file's bytes by its path, less the run record, which holds times."""
    found = {}
    for path in Path(folder).glob(pattern):
        if path.is_file() and path.name != "run.json":
            found[str(path.relative_to(folder))] = path.read_bytes()
    return found


def markers(work="segdask-work"):
    """Return the finished shards of `predict`, with the times at which they were written."""
    return {path: path.stat().st_mtime_ns for path in Path(work).glob("*/predict-*/*/*/zarr.json")}


# Datasets


class Listed(NamedTuple):
    """What a dataset says of one image."""

    split: str | None
    mask: np.ndarray | None  # of class names, and "void"
    labels: dict


def listed(source, split=None, parts=("mask", "labels")):
    """Return a dataset's classes, and a `Listed` for each image, by name."""
    dataset = segdask.open(source, split).listing(annotated=True)
    splits = {entry.name: entry.split for entry in dataset}
    found = {}
    for shard in dataset.shards(99):
        for record in shard.read(*parts):
            assert not record.error
            mask = _mask_of_names(record, dataset.classes) if "mask" in record.parts else None
            labels = json.loads(record.parts.get("labels", "{}"))
            found[record.name] = Listed(splits[record.name], mask, labels)
    return dataset.classes, found


def _mask_of_names(record, classes):
    names = classes or [str(value) for value in range(VOID)]
    indices = np.minimum(read_mask(record), len(names))  # void comes after the last class
    return np.array([*names, "void"])[indices]


def write_swatches(folder, numbers, size=8):
    """Write tiny images whose red level is their number. Past 255, it carries into green."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        green, red = divmod(number, 256)
        Image.new("RGB", (size, size), (red, green, 0)).save(f"{folder}/{number:04}.png")
    return folder


def without_masks(source, target, *labels):
    """Copy a dataset's images and classes, and the named files of labels."""
    shutil.copytree(Path(source, "images"), Path(target, "images"))
    for name in ("classes.txt", *labels):
        shutil.copy(Path(source, name), target)
    return Path(target)


def write_tags(folder, masks, skip=()):
    """Write a dataset's tags.csv from the classes in some masks."""
    classes = Path(folder, "classes.txt").read_text().split()
    lines = ["image,tags"]
    for path in sorted(Path(masks).iterdir()):
        present = [classes[value] for value in np.unique(read(path))]
        tags = "|".join(name for name in present if name not in skip)
        lines.append(f"{path.name},{tags}")
    Path(folder, "tags.csv").write_text("\n".join(lines))
    return Path(folder)


# Measures


def same_partition(first, second):
    """Tell whether two maps of regions differ only in how the regions are numbered."""
    pairs = np.unique(np.column_stack([np.ravel(first), np.ravel(second)]), axis=0)
    return len(pairs) == len(np.unique(first)) == len(np.unique(second))


def calibration_error(out, data):
    """Return the expected calibration error of the labelled pixels, over 16 bins of confidence."""
    n_bins = 16
    gaps = np.zeros(n_bins)  # in each bin, accuracy less confidence, summed over its pixels
    n_pixels = 0
    for path in Path(data, "masks").iterdir():
        truth = read(path)
        known = truth != VOID
        levels = read(Path(out, "confidence", path.name))[known]
        is_right = read(Path(out, "masks", path.name))[known] == truth[known]
        bins = levels // (256 // n_bins)
        gaps += np.bincount(bins, weights=is_right - levels / 255, minlength=n_bins)
        n_pixels += known.sum()
    return abs(gaps).sum() / n_pixels


# Processes and servers


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def running_first(source):
    """Return an environment in which every Python runs this source as it starts."""
    folder = Path("site").absolute()
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(source)
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


_HOLD = """
import glob, os, time
replace = os.replace
def wait_and_replace(source, target):
    if "/{stage}-" in str(target) and str(target).endswith("zarr.json"):
        if len(glob.glob("segdask-work/*/{stage}-*/*/*/zarr.json")) >= {n_shards}:
            while not os.path.exists("go on"):
                time.sleep(0.01)
    replace(source, target)
os.replace = wait_and_replace
"""


def holding(stage, n_shards):
    """Return an environment in which a stage stands still after so many shards, until `go_on`.

    A test that acts in mid-run then cannot come too late.
    """
    return running_first(_HOLD.format(stage=stage, n_shards=n_shards))


def go_on():
    Path("go on").touch()


def free_port():
    """Return a port that no other process is given before a server has started on it."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def answers(port):
    """Tell whether something listens on this port of this machine."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    """Run a server for the length of the block, then kill it and its children."""
    arguments = [str(argument) for argument in command]
    options.setdefault("stdout", subprocess.DEVNULL)
    options.setdefault("stderr", subprocess.DEVNULL)
    with subprocess.Popen(arguments, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
