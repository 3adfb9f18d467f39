"""Each segmenter beside its peer, in turns, on BSDS500's validation photographs of 481×321."""

import warnings
from functools import partial

import numpy as np

import segdask
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.mixture import monomials
from segdask.evaluation import covering, probabilistic_rand, variation_of_information
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation import ExpectationMaximisation
from tests.benchmarks.harness import interleaved, ours, read_rgb, row, score
from tests.shared import DATA

VAL = DATA / "bsds/val"
PATHS = sorted(VAL.glob("images/*.jpg"))
SEGMENTERS = (
    "felzenszwalb",
    "mean_shift",
    "hybrid",
    "em",
    "hierarchy",
    "normalized_cuts",
    "contours",
)


def read_truths(path):
    """Return the segmentations that BSDS500's annotators made of an image."""
    return decode_truths((VAL / f"groundTruth/{path.stem}.mat").read_bytes(), path.stem)


def mean_of(measure, segmentations, truths):
    pairs = zip(segmentations, truths, strict=True)
    return np.mean([measure(labels, truth) for labels, truth in pairs])


def segmenter(name, **settings):
    return partial(segdask.segment, segmenter=name, **settings)


def no_remarks(peer_results, own_results):
    return "", ""


def race(what, peer, own, images, remarks=no_remarks):
    """Print two functions' times. `remarks` makes a text for each, from the results of both."""
    (peer_seconds, own_seconds), results = interleaved([peer, own], images)
    peer_remark, own_remark = remarks(*results)
    peer_cell = f"{1000 * peer_seconds:.0f} ms{peer_remark}"
    own_cell = f"{1000 * own_seconds:.0f} ms{own_remark}"
    row(what, peer_cell, own_cell, peer_seconds / own_seconds)


def race_scikit_image(images):
    from skimage.segmentation import felzenszwalb
    from sklearn.metrics import adjusted_rand_score

    def agreement(peer_results, own_results):
        pairs = zip(peer_results, own_results, strict=True)
        indices = [adjusted_rand_score(peer.ravel(), own.ravel()) for peer, own in pairs]
        return "", f", adjusted Rand {np.mean(indices):.3f} (least {min(indices):.3f})"

    peer = partial(felzenszwalb, scale=300, sigma=0.8, min_size=100)
    race("Felzenszwalb, beside scikit-image", peer, segmenter("felzenszwalb"), images, agreement)
    race("The default, beside scikit-image's Felzenszwalb", peer, segmenter(None), images)


def race_opencv(images):
    import cv2

    cv2.setNumThreads(1)
    graph_based = cv2.ximgproc.segmentation.createGraphSegmentation(0.8, 300, 100).processImage
    what = "Felzenszwalb, 4 neighbours, beside OpenCV"
    race(what, graph_based, segmenter("felzenszwalb", neighbours=4), images)
    filtering = partial(cv2.pyrMeanShiftFiltering, sp=7, sr=15, maxLevel=0)
    what = "Mean shift with labels, beside OpenCV's filter alone"
    race(what, filtering, segmenter("mean_shift"), images)


def race_normalized_cuts(images, truths):
    from skimage import graph
    from skimage.segmentation import slic

    def slic_and_cut(image):
        superpixels = slic(image, 400)
        similarities = graph.rag_mean_color(image, superpixels, mode="similarity")
        return graph.cut_normalized(superpixels, similarities, rng=0)

    def rand_indices(*results):
        return [f", PRI {mean_of(probabilistic_rand, own, truths):.3f}" for own in results]

    what = "Normalized cuts, beside SLIC and `cut_normalized`"
    race(what, slic_and_cut, segmenter("normalized_cuts"), images, rand_indices)


def race_em(images):
    from scipy.special import logsumexp
    from sklearn.mixture import GaussianMixture

    em = ExpectationMaximisation(n_components=8)

    def peer_likelihood(image):
        points = em.points(Picture(image)).T.astype(float)
        return GaussianMixture(8, reg_covar=1e-4, random_state=0).fit(points).lower_bound_

    def own_likelihood(image):
        picture = Picture(image)
        points = em.points(picture)
        mixture = em.fit(points, picture.random())
        return logsumexp(mixture.log_joint(monomials(points)), axis=0).mean()

    def likelihoods(peer_likelihoods, own_regions):
        own_likelihoods = [own_likelihood(image) for image in images]
        means = (np.mean(peer_likelihoods), np.mean(own_likelihoods))
        return [f", log likelihood {mean:.3f}" for mean in means]

    what = "EM, 8 components, beside `GaussianMixture`"
    race(what, peer_likelihood, segmenter("em", n_components=8), images, likelihoods)


def bench_speed(scratch):
    warnings.simplefilter("ignore")
    paths = PATHS[::5]
    images = [read_rgb(path) for path in paths]
    race_scikit_image(images)
    race_opencv(images)
    # These two have slow peers, so they get fewer images.
    race_normalized_cuts(images[:8], [read_truths(path) for path in paths[:8]])
    race_em(images[:8])


def bench_quality(scratch):
    from skimage.segmentation import felzenszwalb

    ours(scratch, "segment", VAL, "-o", "regions")
    scores = score(scratch, "regions", VAL)
    truths = [read_truths(path) for path in PATHS]
    regions = [felzenszwalb(read_rgb(path), scale=500, sigma=1.0, min_size=1000) for path in PATHS]
    measures = (probabilistic_rand, variation_of_information, covering)
    peer = " / ".join(f"{mean_of(measure, regions, truths):.3f}" for measure in measures)
    own = " / ".join(f"{scores[measure.__name__]:.3f}" for measure in measures)
    what = "The default: PRI / VOI / covering, beside scikit-image's Felzenszwalb"
    row(what, peer, f"{own}, boundary F {scores['boundary_f']:.3f}")


def as_landscape(image):
    height, width, _ = image.shape
    return image if width > height else np.rot90(image)


def mosaic(photos, n_rows, n_columns):
    starts = range(0, n_rows * n_columns, n_columns)
    return np.vstack([np.hstack(photos[start : start + n_columns]) for start in starts])


def bench_sizes(scratch):
    """The large images are mosaics of the photographs, so that detail is as fine at every size."""
    photos = [as_landscape(read_rgb(path)) for path in PATHS]
    sizes = (photos[:10], [mosaic(photos, 2, 5)], [mosaic(photos, 10, 10)])
    for name in SEGMENTERS:
        times = []
        for images in sizes:
            [seconds], _ = interleaved([segmenter(name)], images, warm_up=photos[0])
            n_pixels = images[0][..., 0].size
            times.append(f"{1e9 * seconds / n_pixels:.0f}")
        row(f"`{name}`: ns a pixel at 0.15, 1.5 and 15 megapixels", "", ", ".join(times))
