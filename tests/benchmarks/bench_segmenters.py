"""Each segmenter beside its peer, in turns, on BSDS500's validation photographs of 481×321."""

import json
import warnings
from functools import partial

import numpy as np
from PIL import Image

import segdask
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.mixture import monomials
from segdask.evaluation import covering, probabilistic_rand, variation_of_information
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation import ExpectationMaximisation
from tests.benchmarks.harness import SEGDASK, interleaved, ours, row, run
from tests.shared import DATA

VAL = DATA / "bsds/val"
PATHS = sorted(VAL.glob("images/*.jpg"))


def load(paths):
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    return images, [
        decode_truths((VAL / f"groundTruth/{path.stem}.mat").read_bytes(), path.stem)
        for path in paths
    ]


def race(what, peer, own, images, remark=lambda *results: ("", "")):
    seconds, results = interleaved([peer, own], images)
    cells = (f"{1000 * s:.0f} ms{note}" for s, note in zip(seconds, remark(*results), strict=True))
    row(what, *cells, seconds[0] / seconds[1])


def segmenter(name, **settings):
    return partial(segdask.segment, segmenter=name, **settings)


def bench_speed(scratch):
    import cv2
    from scipy.special import logsumexp
    from skimage import graph, segmentation
    from sklearn.metrics import adjusted_rand_score
    from sklearn.mixture import GaussianMixture

    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    images, truths = load(PATHS[::5])
    plain = partial(segmentation.felzenszwalb, scale=300, sigma=0.8, min_size=100)

    def agreement(peer, own):
        indices = [
            adjusted_rand_score(a.ravel(), b.ravel()) for a, b in zip(peer, own, strict=True)
        ]
        return "", f", adjusted Rand {np.mean(indices):.3f} (least {min(indices):.3f})"

    race("Felzenszwalb, beside scikit-image", plain, segmenter("felzenszwalb"), images, agreement)
    opencv = cv2.ximgproc.segmentation.createGraphSegmentation(0.8, 300, 100).processImage
    race(
        "Felzenszwalb, 4 neighbours, beside OpenCV",
        opencv,
        segmenter("felzenszwalb", neighbours=4),
        images,
    )
    filtering = partial(cv2.pyrMeanShiftFiltering, sp=7, sr=15, maxLevel=0)
    race(
        "Mean shift with labels, beside OpenCV's filter alone",
        filtering,
        segmenter("mean_shift"),
        images,
    )
    race("The default, beside scikit-image's Felzenszwalb", plain, segmenter(None), images)

    def slic_and_cut(image):
        cells = segmentation.slic(image, 400)
        return graph.cut_normalized(
            cells, graph.rag_mean_color(image, cells, mode="similarity"), rng=0
        )

    def rand(*results):
        return [
            f", PRI {np.mean(list(map(probabilistic_rand, labels, truths))):.3f}"
            for labels in results
        ]

    race(
        "Normalized cuts, beside SLIC and `cut_normalized`",
        slic_and_cut,
        segmenter("normalized_cuts"),
        images[:8],
        rand,
    )

    em = ExpectationMaximisation(n_components=8)

    def peer_em(image):
        points = em.points(Picture(image)).T.astype(float)
        return GaussianMixture(8, reg_covar=1e-4, random_state=0).fit(points).lower_bound_

    def likelihoods(peer, _):
        own = []
        for picture in map(Picture, images[:8]):
            points = em.points(picture)
            own.append(
                logsumexp(
                    em.fit(points, picture.random()).log_joint(monomials(points)), axis=0
                ).mean()
            )
        return [f", log likelihood {np.mean(values):.3f}" for values in (peer, own)]

    race(
        "EM, 8 components, beside `GaussianMixture`",
        peer_em,
        segmenter("em", n_components=8),
        images[:8],
        likelihoods,
    )


def bench_quality(scratch):
    from skimage.segmentation import felzenszwalb

    ours(scratch, "segment", VAL, "-o", "regions")
    own = json.loads(run(*SEGDASK, "evaluate", "regions", VAL, "--json", cwd=scratch)[1])
    measures, (images, truths) = (
        (probabilistic_rand, variation_of_information, covering),
        load(PATHS),
    )
    regions = [felzenszwalb(image, scale=500, sigma=1.0, min_size=1000) for image in images]
    peer = " / ".join(f"{np.mean(list(map(measure, regions, truths))):.3f}" for measure in measures)
    figures = " / ".join(f"{own[measure.__name__]:.3f}" for measure in measures)
    row(
        "The default: PRI / VOI / covering, beside scikit-image's Felzenszwalb",
        peer,
        f"{figures}, boundary F {own['boundary_f']:.3f}",
    )


def bench_sizes(scratch):
    """Mosaics of the photographs, so that detail stays as fine at every size."""
    photos = [image if image.shape[0] == 321 else np.rot90(image) for image in load(PATHS)[0]]
    mosaics = [
        np.vstack([np.hstack(photos[i * wide : (i + 1) * wide]) for i in range(tall)])
        for tall, wide in ((2, 5), (10, 10))
    ]
    for name in (
        "felzenszwalb",
        "mean_shift",
        "hybrid",
        "em",
        "hierarchy",
        "normalized_cuts",
        "contours",
    ):
        function, times = segmenter(name), []
        for images in (photos[:10], mosaics[:1], mosaics[1:]):
            seconds = interleaved([function], images, warm_up=photos[0])[0][0]
            times.append(f"{1e9 * seconds / images[0][..., 0].size:.0f}")
        row(f"`{name}`: ns a pixel at 0.15, 1.5 and 15 megapixels", "", ", ".join(times))
