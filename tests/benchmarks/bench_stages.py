"""The default `predict` step by step, beside each step's floor; and which of its kernels use vector instructions."""

import re
import sys
import timeit

import numba
import numpy as np
from PIL import Image

import segdask
from segdask.core.imaging.picture import Picture
from segdask.formats.images import read_image
from tests.benchmarks.bench_main import MSRC, msrc_files
from tests.benchmarks.harness import row

PACKED = re.compile(
    r"\bv(?:(?:add|sub|mul|div|max|min|sqrt)p[sd]|p(?:add|max|min|sll|or)\w*)\s.*[yz]mm"
)


def best(function):
    return min(timeit.repeat(function, number=5, repeat=10)) / 5


def bench_floors(scratch):
    """A pass reads and writes the three planes of an image once. Products are at the rate of a large square one."""
    with segdask.Session(workers=1, work=scratch / "work"):
        model = segdask.train(MSRC / "val")
        model.predict(path := msrc_files(["test"], "images")[0])
        summary = segdask.predict(model, MSRC / "train").write(scratch / "stages")
    picture, square = Picture(read_image(path, 10**6)[0]), np.ones((1024, 1024), np.float32)
    extractor, vocabularies = model.settings.extractor, model.recogniser.vocabularies
    one_pass, one_product = best(lambda: picture.lab() * 2), best(lambda: square @ square) / 2**30
    points = (kind.grid(picture).descriptors[..., 0].size for kind in extractor.descriptors)
    products = sum(
        n * (own.projection.size + own.centres.size)
        for n, own in zip(points, vocabularies, strict=True)
    )
    floors = {
        "decode": ("Pillow alone", best(lambda: Image.open(path).load())),
        "segment": ("one pass", one_pass),
        "describe": ("its products", one_product * products),
        "classify": (
            "its products",
            one_product * extractor(picture, vocabularies).table.rows.size * 21,
        ),
    }
    for step, seconds in summary.seconds.most_common():
        what, floor = floors.get(step, ("", 0))
        row(
            step,
            what and f"{what}, {1000 * floor:.2f} ms",
            f"{1000 * seconds / summary.n_done:.2f} ms",
        )


def bench_kernels(scratch):
    """Numba cannot show the code of a cached kernel, so each is compiled again. The pattern is for x86."""
    with segdask.Session(workers=1, work=scratch / "work"):
        segdask.train(MSRC / "val").save(scratch / "k.model")
    segdask.load(scratch / "k.model").predict(msrc_files(["test"], "images")[0]).labels.sum()
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("segdask.")]
    used = {
        one
        for module in modules
        for one in vars(module).values()
        if getattr(one, "signatures", None)
    }
    names = {True: [], False: []}
    for kernel in used:
        again = numba.njit(kernel.signatures[0], error_model="numpy")(kernel.py_func)
        names[bool(PACKED.search(again.inspect_asm(again.signatures[0])))].append(kernel.__name__)
    row(
        "Kernels that are scalar, then vectorised",
        *(", ".join(sorted(names[packed])) for packed in (False, True)),
    )
