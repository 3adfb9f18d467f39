"""Whole programs that the benchmarks time: python -m tests.benchmarks.programs NAME ARGUMENT..."""

import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def brightness(image):
    return float(image[::8, ::8].mean())


def brightness_of_file(path):
    return brightness(np.asarray(Image.open(path).convert("RGB")))


def paths_under(folder):
    return [f"{root}/{name}" for root, _, names in os.walk(folder) for name in names]


def pool(folder):
    import multiprocessing

    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as workers:
        print(sum(workers.map(brightness_of_file, paths_under(folder))))


def bag(folder):
    import dask.bag

    print(sum(dask.bag.from_sequence(paths_under(folder)).map(brightness_of_file).compute()))


def mapped(source, workers=None):
    import segdask

    with segdask.Session(workers and int(workers)):
        print(sum(value for _, value in segdask.open(source).map(brightness)))


def bare_predict(model_path, folder, out):
    """The kernels of `predict` in a plain loop."""
    import segdask
    from segdask.formats.labels.masks import encode_mask

    model = segdask.load(model_path)
    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(folder).iterdir()):
        Path(out, path.name).write_bytes(encode_mask(model.predict(path).labels))


def felzenszwalb(folder, out):
    from skimage.segmentation import felzenszwalb

    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(folder).iterdir()):
        regions = felzenszwalb(
            np.asarray(Image.open(path).convert("RGB")), scale=500, sigma=1, min_size=1000
        )
        Image.fromarray(regions.astype(np.uint16)).save(
            Path(out, f"{path.stem}.png"), compress_level=2
        )


def decode(folder):
    """The bare cost of reading the input."""
    for path in paths_under(folder):
        np.asarray(Image.open(path))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
