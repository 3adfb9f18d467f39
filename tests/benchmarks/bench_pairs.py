"""Region pairs on Caltech-101, beside the default recogniser's time."""

import numpy as np
from PIL import Image

import segdask
from segdask.evaluation.instances import join, mask_fits, match
from tests.benchmarks.harness import gather, ours, row, score
from tests.scenery import compose
from tests.shared import DATA
from tests.tools import read


def bench_caltech(scratch):
    for name in ("cars", "motorbikes"):
        train, test = DATA / "caltech" / name / "train", DATA / "caltech" / name / "test"
        seconds, images = [], gather(scratch / name, sorted((test / "images").iterdir()), 3)
        for method in ("multiseg", "pairs"):
            ours(scratch, "train", train, "-o", "c.model", "--method", method)
            ours(scratch, "predict", "c.model", test, "-o", method)
            seconds.append(
                ours(scratch, "predict", "c.model", images, "-o", "timed")
                / len(list(images.iterdir()))
            )
        measures = "{pixel_error_with_object:.1f}%; {equal_error_rate:.1f}%; {box_average_precision:.1f}%; {roc_area:.3f}"
        row(
            f"{name}: pixel error; equal-error rate; box AP; ROC area",
            "",
            measures.format(**score(scratch, "pairs", test)),
        )
        row(
            f"{name}: `predict`, the default then pairs",
            *(f"{1000 * s:.1f} ms" for s in seconds),
            seconds[1] / seconds[0],
        )
        row(
            f"{name}: 60 composed scenes, recall and precision",
            "",
            composed(segdask.load(scratch / "c.model"), test),
        )


def composed(model, test):
    pairs = [
        (np.asarray(Image.open(p).convert("RGB")), read(test / f"masks/{p.stem}.png") == 1)
        for p in sorted(test.glob("images/*"))
    ]
    objects, backdrops = (
        [pair for pair in pairs if pair[1].any()],
        [image for image, mask in pairs if not mask.any()],
    )
    rng, matches = np.random.default_rng(0), []
    for image, masks in (compose(rng, objects, backdrops) for _ in range(60)):
        found = model.predict(image)
        instances = [found.instances == i + 1 for i in range(len(found.detections))]
        matches.append(match([one.score for one in found.detections], mask_fits(instances, masks)))
    total = join(matches)
    return f"{100 * sum(total.right) / total.n_true:.0f}% at {100 * np.mean(total.right):.0f}%"
