"""Learning from tags and boxes. The masks are left out of the training folders."""

import shutil

import numpy as np

import segdask
from segdask.evaluation import average_precision
from tests.benchmarks.bench_main import (
    HORSES,
    MSRC,
    N_TRAINING_IMAGES,
    TRAINING_SPLITS,
    msrc_files,
    trained,
)
from tests.benchmarks.harness import SEGDASK, accuracy, gather, name_of_copy, ours, row, watched
from tests.shared import DATA
from tests.tools import read, table, without_masks


def msrc_tags(folder, label_noise=0.0, masks=(), copies=1):
    """Write MSRC-21's train and val with tags. A share of them is swapped for absent classes."""
    gather(folder / "images", msrc_files(TRAINING_SPLITS, "images"), copies)
    gather(folder / "masks", masks)
    shutil.copy(MSRC / "train/classes.txt", folder)
    classes = set((MSRC / "train/classes.txt").read_text().split())
    rng = np.random.default_rng(0)
    lines = ["image,tags"]
    for split in TRAINING_SPLITS:
        for image in table(MSRC / split / "tags.csv"):
            true_tags = image["tags"].split("|")
            absent = sorted(classes - set(true_tags))
            tags = [rng.choice(absent) if rng.random() < label_noise else tag for tag in true_tags]
            for copy in range(copies):
                lines.append(f"{name_of_copy(image['image'], copy)},{'|'.join(tags)}")
    (folder / "tags.csv").write_text("\n".join(lines))
    return folder


def train(scratch, data, *options):
    """Train weak.model, and return the seconds."""
    return ours(scratch, "train", data, "-o", "weak.model", *options)


def accuracy_on(scratch, truth):
    """Return the accuracy of weak.model."""
    ours(scratch, "predict", "weak.model", truth / "images", "-o", "weak")
    return accuracy(scratch, "weak", truth)


def accuracy_from(scratch, data, truth, *options):
    train(scratch, data, *options)
    return accuracy_on(scratch, truth)


def bench_msrc(scratch):
    test = MSRC / "test"
    tags = msrc_tags(scratch / "tags")
    from_masks = trained(scratch)
    train(scratch, tags, "--set", "sampling.training_images=40")  # to compile the kernels
    from_tags = train(scratch, tags)
    row("MSRC-21 from tags", "", accuracy_on(scratch, test))
    what = "`train` from masks, then from tags"
    row(what, f"{from_masks:.1f} s", f"{from_tags:.1f} s", from_tags / from_masks)

    noisy = msrc_tags(scratch / "noisy", label_noise=0.2)
    row("A fifth of the tags wrong", "", accuracy_from(scratch, noisy, test))

    tenth = msrc_tags(scratch / "tenth", masks=msrc_files(TRAINING_SPLITS, "masks")[::10])
    masks_alone = accuracy_from(scratch, tenth, test, "--method", "multiseg")
    masks_and_tags = accuracy_from(scratch, tenth, test, "--method", "weak")
    row("Masks for a tenth, then also tags", masks_alone, masks_and_tags)

    row("From tags, `deep`", "", accuracy_from(scratch, tags, test, "--config", "deep"))


def pixel_average_precision(model, test):
    """Return that of the class 1, which in Caltech's masks is the object."""
    scores = []
    truths = []
    for path in sorted((test / "images").iterdir()):
        scores.append(model.predict(path).scores[1].ravel())
        truths.append(read(test / "masks" / f"{path.stem}.png").ravel() == 1)
    return average_precision(np.concatenate(scores), np.concatenate(truths))


def bench_objects(scratch):
    boxes = without_masks(HORSES / "train", scratch / "boxes", "boxes.csv")
    from_masks = accuracy_from(scratch, HORSES / "train", HORSES / "test")
    from_boxes = accuracy_from(scratch, boxes, HORSES / "test")
    row("Horses from masks, then from boxes", from_masks, from_boxes)
    for name in ("cars", "motorbikes"):
        data = DATA / "caltech" / name
        train(scratch, without_masks(data / "train", scratch / name, "tags.csv"))
        precision = pixel_average_precision(segdask.load(scratch / "weak.model"), data / "test")
        row(f"Caltech {name} from tags: pixel average precision", "", f"{precision:.2f}")


def bench_scale(scratch):
    def cost(copies):
        data = msrc_tags(scratch / f"x{copies}", copies=copies)
        usage = watched(scratch, *SEGDASK, "train", data, "-o", "x.model")
        return f"{1000 * usage.seconds / (N_TRAINING_IMAGES * copies):.0f} ms; {usage.memory}"

    row("`train` from tags, 335 then 3,350 images", cost(1), cost(10))
