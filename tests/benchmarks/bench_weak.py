"""Learning from tags and boxes. The masks are left out of the training folders."""

import shutil

import numpy as np

import segdask
from tests.benchmarks.bench_main import HORSES, MSRC, msrc_files, trained
from tests.benchmarks.harness import SEGDASK, accuracy, gather, ours, row, score, watched
from tests.shared import DATA
from tests.tools import read, without_masks


def msrc_tags(folder, wrong=0.0, masks=(), copies=1):
    """Write MSRC-21's train and val with tags, of which a share are swapped for a class that is absent."""
    gather(folder / "images", msrc_files(("train", "val"), "images"), copies)
    gather(folder / "masks", masks)
    classes, rng = (MSRC / "train/classes.txt").read_text().split(), np.random.default_rng(0)
    shutil.copy(MSRC / "train/classes.txt", folder)
    lines = ["image,tags"]
    for line in (
        line
        for split in ("train", "val")
        for line in (MSRC / split / "tags.csv").read_text().split()[1:]
    ):
        name, tags = line.split(",")[0], line.split(",")[1].split("|")
        tags = [
            rng.choice(sorted({*classes} - {*tags})) if rng.random() < wrong else tag
            for tag in tags
        ]
        lines += [
            f"{copy or ''}{'-' * bool(copy)}{name},{'|'.join(tags)}" for copy in range(copies)
        ]
    (folder / "tags.csv").write_text("\n".join(lines))
    return folder


def tested(scratch, data, truth, *options):
    seconds = ours(scratch, "train", data, "-o", "weak.model", *options)
    ours(scratch, "predict", "weak.model", truth / "images", "-o", "weak")
    return accuracy(score(scratch, "weak", truth)), seconds


def bench_msrc(scratch):
    from_masks, tags, test = trained(scratch), msrc_tags(scratch / "tags"), MSRC / "test"
    tested(scratch, tags, test, "--set", "sampling.training_images=40")  # compiles
    scores, seconds = tested(scratch, tags, test)
    row("MSRC-21 from tags", "", scores)
    row(
        "`train` from masks, then from tags",
        f"{from_masks:.1f} s",
        f"{seconds:.1f} s",
        seconds / from_masks,
    )
    row(
        "A fifth of the tags wrong", "", tested(scratch, msrc_tags(scratch / "wrong", 0.2), test)[0]
    )
    tenth = msrc_tags(scratch / "tenth", masks=msrc_files(("train", "val"), "masks")[::10])
    row(
        "Masks for a tenth, then also tags",
        *(tested(scratch, tenth, test, "--method", m)[0] for m in ("multiseg", "weak")),
    )
    row("From tags, `deep`", "", tested(scratch, tags, test, "--config", "deep")[0])


def bench_objects(scratch):
    boxes = without_masks(HORSES / "train", scratch / "boxes", "boxes.csv")
    row(
        "Horses from masks, then from boxes",
        *(tested(scratch, data, HORSES / "test")[0] for data in (HORSES / "train", boxes)),
    )
    for name in ("cars", "motorbikes"):
        tested(
            scratch,
            without_masks(DATA / "caltech" / name / "train", scratch / name, "tags.csv"),
            test := DATA / "caltech" / name / "test",
        )
        model, paths = segdask.load(scratch / "weak.model"), sorted((test / "images").iterdir())
        scores = np.concatenate([model.predict(path).scores[1].ravel() for path in paths])
        truth = np.concatenate(
            [read(test / "masks" / f"{path.stem}.png").ravel() == 1 for path in paths]
        )
        row(
            f"Caltech {name} from tags: pixel average precision",
            "",
            f"{segdask.evaluation.average_precision(scores, truth):.2f}",
        )


def bench_scale(scratch):
    cells = []
    for copies in (1, 10):
        shutil.rmtree(scratch / "segdask-work", ignore_errors=True)
        seconds, client, worker = watched(
            scratch,
            *SEGDASK,
            "train",
            msrc_tags(scratch / f"x{copies}", copies=copies),
            "-o",
            "x.model",
        )
        cells.append(f"{1000 * seconds / 335 / copies:.0f} ms; {client:.0f} and {worker:.0f} MB")
    row("`train` from tags, 335 then 3,350 images", *cells)
