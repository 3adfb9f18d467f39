"""Whole programs that the benchmarks time: python tests/benchmarks/programs.py NAME ARGUMENT...

Each imports its own libraries, so that it pays for no others.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image


def read_rgb(path):
    return np.asarray(Image.open(path).convert("RGB"))


def brightness(image):
    return float(image[::8, ::8].mean())


def brightness_of_file(path):
    return brightness(read_rgb(path))


def paths_under(folder):
    return [f"{root}/{name}" for root, _, names in os.walk(folder) for name in names]


def pool(folder):
    """Print the images' total brightness, by a pool of processes."""
    import multiprocessing

    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as workers:
        print(sum(workers.map(brightness_of_file, paths_under(folder))))


def bag(folder):
    """The same, by a Dask bag."""
    import dask.bag

    print(sum(dask.bag.from_sequence(paths_under(folder)).map(brightness_of_file).compute()))


def mapped(source, workers=None):
    """The same, by segdask."""
    import segdask

    with segdask.Session(int(workers) if workers else None):
        print(sum(value for _, value in segdask.open(source).map(brightness)))


def sleep_as_told(image):
    """Sleep for a tenth of a second for each level of the first pixel's red."""
    start = time.time()
    time.sleep(int(image[0, 0, 0]) / 10)
    return [os.getpid(), start, time.time()]


def sleepers(folder):
    """Print, as JSON, the process that slept for each image, and when it started and stopped."""
    import segdask

    with segdask.Session(workers=2):
        naps = segdask.open(folder).map(sleep_as_told).compute()
    print(json.dumps(list(naps.values())))


def bare_predict(model_path, folder, out):
    """The kernels of `predict` in a plain loop."""
    import segdask
    from segdask.formats.labels.masks import encode_mask

    model = segdask.load(model_path)
    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(folder).iterdir()):
        Path(out, path.name).write_bytes(encode_mask(model.predict(path).labels))


def felzenszwalb(folder, out):
    """What `segdask segment` does, by scikit-image."""
    from skimage.segmentation import felzenszwalb

    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(folder).iterdir()):
        regions = felzenszwalb(read_rgb(path), scale=500, sigma=1, min_size=1000)
        image = Image.fromarray(regions.astype(np.uint16))
        image.save(Path(out, f"{path.stem}.png"), compress_level=2)


def decode(folder):
    """The bare cost of reading the input."""
    for path in paths_under(folder):
        np.asarray(Image.open(path))


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    globals()[name](*arguments)
