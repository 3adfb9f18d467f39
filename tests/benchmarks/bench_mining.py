"""Mining: masks from a tagged collection, search among a million, and near-duplicates."""

import io
import time

import numpy as np
from PIL import Image, ImageEnhance

import segdask
from segdask.core.imaging.picture import Picture
from segdask.mining import index
from segdask.mining.duplicates import thumbnail
from segdask.mining.gist import describe_image
from segdask.mining.space import learn_space
from segdask.pipelines.config import Config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.search import duplicates_of
from tests.benchmarks.bench_main import MSRC
from tests.benchmarks.bench_weak import msrc_tags
from tests.benchmarks.harness import SEGDASK, accuracy, gather, ours, row, score, watched
from tests.shared import DATA
from tests.tools import encode

COREL = DATA / "corel5k"
SAME = {
    "plane": "aeroplane",
    "jet": "aeroplane",
    "buildings": "building",
    "house": "building",
    "cars": "car",
    "boats": "boat",
    "flowers": "flower",
    "birds": "bird",
    "cows": "cow",
    "ocean": "water",
    "sea": "water",
    "lake": "water",
    "clouds": "sky",
}


def mined(scratch, collection, config, *options):
    job = (
        "mine",
        collection,
        MSRC / "test/images",
        "-o",
        "mined",
        "--config",
        config,
        "--overwrite",
        *options,
    )
    ours(scratch, *job, fresh=False)
    return accuracy(score(scratch, "mined", MSRC / "test"))


def bench_msrc(scratch, configs=("default", "deep")):
    plain, mixed = msrc_tags(scratch / "plain"), msrc_tags(scratch / "mixed")
    gather(mixed / "images", sorted((COREL / "images").iterdir()))
    with open(mixed / "tags.csv", "a") as file:
        file.write("\n" + (COREL / "tags.csv").read_text().partition("\n")[2])
    (scratch / "same.csv").write_text("\n".join(["tag,label", *map(",".join, SAME.items())]))
    for config in configs:
        row(f"`{config}`: MSRC-21 test, mined", "", mined(scratch, plain, config))
        row(
            f"`{config}`: with Corel-5k mixed in",
            "",
            mined(scratch, mixed, config, "--synonyms", "same.csv"),
        )


def bench_queries(scratch):
    """MSRC-21's test images have been mined before, so the collection is indexed and most of it described."""
    mined(scratch, plain := msrc_tags(scratch / "plain"), "default")
    new = sorted(DATA.glob("bsds/val/**/*.jpg"))
    one = np.median(
        [ours(scratch, "mine", plain, path, "-o", "timed", fresh=False) for path in new[:5]]
    )
    batch = (
        ours(scratch, "mine", plain, gather(scratch / "new", new[5:65]), "-o", "timed", fresh=False)
        / 60
    )
    row("One new query, then each of 60", "", f"{one:.1f} s; {batch:.2f} s")


def bench_memory(scratch):
    rng, cells = np.random.default_rng(0), []
    images = [Image.open(path).convert("RGB") for path in sorted((COREL / "images").iterdir())]
    for count in (7000, 70_000):
        (folder := scratch / str(count)).mkdir()
        for i in range(count):
            Image.fromarray(changed(images[i % len(images)], rng)).save(folder / f"{i}.jpg")
        seconds, client, worker = watched(scratch, *SEGDASK, "search", folder, folder / "0.jpg")
        cells.append(f"{1000 * seconds / count:.1f} ms; {client:.0f} and {worker:.0f} MB")
    row("Indexing 7,000 thumbnails, then 70,000", *cells)


def changed(image, rng):
    """Return a random crop of an image, flipped and relit, at 64 × 64."""
    sides = np.array(image.size) * rng.uniform(0.3, 1, 2)
    corner = rng.uniform(0, image.size - sides)
    crop = image.resize((64, 64), Image.Resampling.BILINEAR, (*corner, *(corner + sides)))
    return np.asarray(ImageEnhance.Brightness(crop).enhance(rng.uniform(0.7, 1.3)))[
        :, :: rng.choice([-1, 1])
    ]


def bench_million(scratch):
    """To save an hour, the vectors have the cues that need no vocabulary."""
    rng, config = np.random.default_rng(0), Config()
    images = [Image.open(path).convert("RGB") for path in sorted((COREL / "images").iterdir())]

    def vectors(count):
        pictures = (Picture(changed(images[i], rng)) for i in rng.integers(len(images), size=count))
        return np.array(
            [describe_image(p, config.extractor, [], ("gist", "tiny", "colours")) for p in pictures]
        )

    space, segments, best = learn_space(vectors(1200), config.mining.dimensions), [], []
    queries = space.embed(vectors(200))
    for start in range(0, 10**6, index.SEGMENT_SIZE):
        points = space.embed(vectors(min(index.SEGMENT_SIZE, 10**6 - start)))
        segments.append(index.build_segment(points))
        best.append(queries @ points.T)
    true, found = (
        np.argpartition(-np.hstack(best), 10)[:, :10],
        index.Index(segments, config.mining.probes),
    )
    found.search(queries[0], 10)
    start, hits = (
        time.perf_counter(),
        [
            np.isin(found.search(query, 10)[0], own).mean()
            for query, own in zip(queries, true, strict=True)
        ],
    )
    row(
        "Search in a million, and the share of the true ten",
        "",
        f"{5 * (time.perf_counter() - start):.1f} ms, {100 * np.mean(hits):.1f}%",
    )


def bench_duplicates(scratch):
    """A third of 600 copies are halved, a third recompressed, and a third lose a tenth of each side, anywhere."""
    import imagehash

    rng, paths = np.random.default_rng(0), sorted((COREL / "images").iterdir())
    with segdask.Session(work=scratch / "work") as session:
        catalogue = open_catalogue(session, segdask.open(COREL), Config())
    names = [catalogue.image(i)[0].name for i in range(len(paths))]
    hashes, counts = (
        np.array(
            [imagehash.phash(Image.open(COREL / f"images/{n}.jpg")).hash.ravel() for n in names]
        ),
        np.zeros((2, 2)),
    )
    for turn, number in enumerate(rng.permutation(len(names))[:600]):
        image = Image.open(COREL / f"images/{names[number]}.jpg").convert("RGB")
        corner = rng.uniform(0, 0.1, 2) * image.size
        copies = (
            image.reduce(2),
            Image.open(io.BytesIO(encode(image, "JPEG", quality=30))),
            image.crop((*corner, *(corner + 0.9 * np.array(image.size)))),
        )
        pixels = np.asarray(copy := copies[turn % 3])
        vector = describe_image(
            Picture(pixels),
            catalogue.config.extractor,
            catalogue.vocabularies,
            Config().mining.cues,
        )
        peer = np.flatnonzero((hashes != imagehash.phash(copy).hash.ravel()).sum(1) <= 12)
        for own, found in zip(
            counts,
            (
                peer,
                list(duplicates_of(catalogue, catalogue.space.embed(vector), thumbnail(pixels))),
            ),
            strict=True,
        ):
            own += number in found, len(found)
    row(
        "Near-duplicates, beside pHash within 12 bits",
        *(f"{right / 6:.1f}% at {100 * right / total:.1f}%" for right, total in counts),
    )
