"""Small things that several tests do."""

import io
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

COMMAND = [sys.executable, "-m", "segdask"]


def read(path):
    return np.asarray(Image.open(path))


def encode(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def contents(folder, pattern="**/*"):
    """Return every file's bytes by its path, less the record of the run, which holds times."""
    paths = (path for path in Path(folder).glob(pattern) if path.is_file() and path.name != "run.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def write_swatches(folder, numbers, size=8):
    """Write tiny images whose red level is their number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.new("RGB", (size, size), (number % 256, number // 256, 0)).save(f"{folder}/{number:04}.png")
    return folder


def same_partition(first, second):
    pairs = np.unique(np.column_stack([np.ravel(first), np.ravel(second)]), axis=0)
    return len(pairs) == len(np.unique(first)) == len(np.unique(second))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
