"""The steps of `classic` beside their floors; and the default's vectorised kernels."""

import re
import sys
import timeit

import numba
import numpy as np
from PIL import Image

import segdask
from segdask.core.imaging.picture import Picture
from tests.benchmarks.bench_main import MSRC, msrc_files
from tests.benchmarks.harness import read_rgb, row

# Packed arithmetic on the wide registers of x86.
VECTOR_INSTRUCTION = re.compile(
    r"\bv(?:(?:add|sub|mul|div|max|min|sqrt)p[sd]|p(?:add|max|min|sll|or)\w*)\s.*[yz]mm"
)


def best_seconds(function):
    return min(timeit.repeat(function, number=5, repeat=10)) / 5


def floors_of(model, path):
    """Return, by step, what it could at best be as quick as, and the seconds of that.

    A pass reads and writes the three planes of an image once. Products are at the rate that they
    have in multiplying two large square matrices.
    """
    picture = Picture(read_rgb(path))
    extractor = model.settings.extractor
    vocabularies = model.recogniser.vocabularies
    square = np.ones((1024, 1024), np.float32)
    seconds_a_product = best_seconds(lambda: square @ square) / 1024**3

    n_describing_products = 0
    for descriptor, vocabulary in zip(extractor.learned, vocabularies, strict=True):
        n_points = descriptor.grid(picture).descriptors[..., 0].size
        n_describing_products += n_points * (vocabulary.projection.size + vocabulary.centres.size)
    n_features = extractor(picture, vocabularies).table.rows.size
    n_classifying_products = n_features * len(model.classes)
    return {
        "decode": ("Pillow alone", best_seconds(lambda: Image.open(path).load())),
        "segment": ("one pass", best_seconds(lambda: picture.lab() * 2)),
        "describe": ("its products", seconds_a_product * n_describing_products),
        "classify": ("its products", seconds_a_product * n_classifying_products),
    }


def bench_floors(scratch):
    path = msrc_files(["test"], "images")[0]
    with segdask.Session(workers=1, work=scratch / "work"):
        model = segdask.train(MSRC / "val", config="classic")
        # The worker loads the kernels now, and not in a step that is timed.
        segdask.predict(model, MSRC / "val").compute()
        summary = segdask.predict(model, MSRC / "train").write(scratch / "stages")
    floors = floors_of(model, path)
    for step, seconds in summary.seconds.most_common():
        floor = ""
        if step in floors:
            what, floor_seconds = floors[step]
            floor = f"{what}, {1000 * floor_seconds:.2f} ms"
        row(step, floor, f"{1000 * seconds / summary.n_done:.2f} ms")


def kernels_in_use():
    """Return the kernels that this process has compiled or loaded."""
    kernels: set = set()
    for name, module in list(sys.modules.items()):
        if name.startswith("segdask."):
            values = vars(module).values()
            kernels.update(value for value in values if getattr(value, "signatures", None))
    return kernels


def is_vectorised(kernel):
    """Numba cannot show the code of a cached kernel, so it is compiled again."""
    again = numba.njit(kernel.signatures[0], error_model="numpy")(kernel.py_func)
    return bool(VECTOR_INSTRUCTION.search(again.inspect_asm(again.signatures[0])))


def bench_kernels(scratch):
    # A worker trains, so that this process uses only the kernels of `predict`.
    with segdask.Session(workers=1, work=scratch / "work"):
        segdask.train(MSRC / "val").save(scratch / "k.model")
    prediction = segdask.load(scratch / "k.model").predict(msrc_files(["test"], "images")[0])
    prediction.labels.sum()  # the labels are lazy
    scalar: list[str] = []
    vectorised: list[str] = []
    for kernel in kernels_in_use():
        names = vectorised if is_vectorised(kernel) else scalar
        names.append(kernel.__name__)
    what = "Kernels that are scalar, then vectorised"
    row(what, ", ".join(sorted(scalar)), ", ".join(sorted(vectorised)))
