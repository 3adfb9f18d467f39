"""Region pairs on Caltech-101, beside the default recogniser's time."""

import numpy as np

import segdask
from segdask.evaluation.instances import join, mask_fits, match
from tests.benchmarks.harness import gather, ours, read_rgb, row, score
from tests.scenery import compose
from tests.shared import DATA
from tests.tools import read

MEASURES = (
    "{pixel_error_with_object:.1f}%; {equal_error_rate:.1f}%; {box_average_precision:.1f}%; "
    "{roc_area:.3f}"
)


def bench_caltech(scratch):
    for name in ("cars", "motorbikes"):
        train = DATA / "caltech" / name / "train"
        test = DATA / "caltech" / name / "test"
        copies = gather(scratch / f"{name}-copies", sorted((test / "images").iterdir()), 3)
        n_copies = len(list(copies.iterdir()))
        milliseconds = {}
        for method in ("multiseg", "pairs"):
            model = f"{method}.model"
            ours(scratch, "train", train, "-o", model, "--method", method)
            ours(scratch, "predict", model, test, "-o", method)
            seconds = ours(scratch, "predict", model, copies, "-o", "timed")
            milliseconds[method] = 1000 * seconds / n_copies

        measures = MEASURES.format(**score(scratch, "pairs", test))
        row(f"{name}: pixel error; equal-error rate; box AP; ROC area", "", measures)
        default, pairs = milliseconds.values()
        what = f"{name}: `predict`, the default then pairs"
        row(what, f"{default:.1f} ms", f"{pairs:.1f} ms", pairs / default)
        found = on_composed_scenes(segdask.load(scratch / "pairs.model"), test, 60)
        row(f"{name}: 60 composed scenes, recall and precision", "", found)


def on_composed_scenes(model, test, n_scenes):
    """Return recall and precision on test images without the object, with objects pasted in."""
    objects = []
    backdrops = []
    for path in sorted(test.glob("images/*")):
        image = read_rgb(path)
        mask = read(test / f"masks/{path.stem}.png") == 1
        if mask.any():
            objects.append((image, mask))
        else:
            backdrops.append(image)
    rng = np.random.default_rng(0)
    matches = []
    for _ in range(n_scenes):
        scene, true_masks = compose(rng, objects, backdrops)
        prediction = model.predict(scene)
        scores = [detection.score for detection in prediction.detections]
        found_masks = [prediction.instances == i + 1 for i in range(len(scores))]
        matches.append(match(scores, mask_fits(found_masks, true_masks)))
    total = join(matches)
    recall = sum(total.right) / total.n_true
    precision = np.mean(total.right)
    return f"{recall:.0%} at {precision:.0%}"
