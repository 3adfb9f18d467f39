"""Mining: masks from a tagged collection, search among a million, and near-duplicates."""

import io
import time
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance

import segdask
from segdask.core.imaging.picture import Picture
from segdask.mining.duplicates import thumbnail
from segdask.mining.gist import describe_image
from segdask.mining.index import SEGMENT_SIZE, Index, build_segment
from segdask.mining.space import learn_space
from segdask.pipelines.config import Config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.search import duplicates_of
from tests.benchmarks.bench_main import MSRC
from tests.benchmarks.bench_weak import msrc_tags
from tests.benchmarks.harness import SEGDASK, accuracy, gather, ours, row, watched
from tests.shared import DATA
from tests.tools import encode

COREL = DATA / "corel5k"

# The class of MSRC-21 that each of these tags of Corel-5k stands for.
SYNONYMS = {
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


def corel_paths():
    return sorted((COREL / "images").iterdir())


def corel_images():
    return [Image.open(path).convert("RGB") for path in corel_paths()]


def mined(scratch, collection, config, *options):
    """Label MSRC-21's test images from a collection, and return the accuracy."""
    job = ("mine", collection, MSRC / "test/images", "-o", "mined", "--overwrite")
    ours(scratch, *job, "--config", config, *options, fresh=False)
    return accuracy(scratch, "mined", MSRC / "test")


def bench_msrc(scratch, configs=("default", "deep")):
    plain = msrc_tags(scratch / "plain")
    mixed = msrc_tags(scratch / "mixed")
    gather(mixed / "images", corel_paths())
    _, _, corel_rows = (COREL / "tags.csv").read_text().partition("\n")
    with open(mixed / "tags.csv", "a") as file:
        file.write(f"\n{corel_rows}")
    synonym_rows = [f"{tag},{label}" for tag, label in SYNONYMS.items()]
    (scratch / "synonyms.csv").write_text("\n".join(["tag,label", *synonym_rows]))
    for config in configs:
        row(f"`{config}`: MSRC-21 test, mined", "", mined(scratch, plain, config))
        with_corel = mined(scratch, mixed, config, "--synonyms", "synonyms.csv")
        row(f"`{config}`: with Corel-5k mixed in", "", with_corel)


def bench_queries(scratch):
    """Other images are mined first, so the collection is indexed, and most of it has features."""
    collection = msrc_tags(scratch / "plain")
    mined(scratch, collection, "default")

    def seconds_to_mine(images):
        return ours(scratch, "mine", collection, images, "-o", "queried", fresh=False)

    new = sorted(DATA.glob("bsds/val/**/*.jpg"))
    alone = np.median([seconds_to_mine(path) for path in new[:5]])
    in_a_batch = seconds_to_mine(gather(scratch / "new", new[5:65])) / 60
    row("One new query, then each of 60", "", f"{alone:.1f} s; {in_a_batch:.2f} s")


def augmented(image, rng):
    """Return a random crop of an image, flipped and relit, at 64 × 64."""
    sides = np.array(image.size) * rng.uniform(0.3, 1, 2)
    corner = rng.uniform(0, image.size - sides)
    crop = image.resize((64, 64), Image.Resampling.BILINEAR, (*corner, *(corner + sides)))
    relit = ImageEnhance.Brightness(crop).enhance(rng.uniform(0.7, 1.3))
    direction = rng.choice([-1, 1])
    return np.asarray(relit)[:, ::direction]


def bench_memory(scratch):
    rng = np.random.default_rng(0)
    images = corel_images()

    def cost(count):
        folder = scratch / f"augmented-{count}"
        folder.mkdir()
        for i in range(count):
            Image.fromarray(augmented(images[i % len(images)], rng)).save(folder / f"{i}.jpg")
        usage = watched(scratch, *SEGDASK, "search", folder, folder / "0.jpg")
        return f"{1000 * usage.seconds / count:.1f} ms; {usage.memory}"

    row("Indexing 7,000 thumbnails, then 70,000", cost(7000), cost(70_000))


def bench_million(scratch, n_images=10**6):
    """To save an hour, the vectors have only the cues that need no vocabulary."""
    rng = np.random.default_rng(0)
    config = Config()
    images = corel_images()

    def vectors(count):
        table = []
        for i in rng.integers(len(images), size=count):
            picture = Picture(augmented(images[i], rng))
            table.append(describe_image(picture, config.extractor, [], ("gist", "tiny", "colours")))
        return np.array(table)

    space = learn_space(vectors(1200), config.mining.dimensions)
    queries = space.embed(vectors(200))
    segments = []
    similarities = []
    for first in range(0, n_images, SEGMENT_SIZE):
        points = space.embed(vectors(min(SEGMENT_SIZE, n_images - first)))
        segments.append(build_segment(points))
        similarities.append(queries @ points.T)
    true_tens = np.argpartition(-np.hstack(similarities), 10)[:, :10]

    index = Index(segments, config.mining.probes)
    index.search(queries[0], 10)  # the first search builds the searchers
    recalls = []
    start = time.perf_counter()
    for query, true_ten in zip(queries, true_tens, strict=True):
        found, _ = index.search(query, 10)
        recalls.append(np.isin(found, true_ten).mean())
    milliseconds = 1000 * (time.perf_counter() - start) / len(queries)
    what = "Search in a million, and the share of the true ten"
    row(what, "", f"{milliseconds:.1f} ms, {np.mean(recalls):.1%}")


def near_duplicates(image, rng):
    """Return an image halved, recompressed, and without a tenth of each side, anywhere."""
    corner = rng.uniform(0, 0.1, 2) * image.size
    halved = image.reduce(2)
    recompressed = Image.open(io.BytesIO(encode(image, "JPEG", quality=30)))
    cropped = image.crop((*corner, *(corner + 0.9 * np.array(image.size))))
    return halved, recompressed, cropped


@dataclass
class Tally:
    """Recall and precision, over queries that each have one right answer."""

    n_queries: int = 0
    n_found: int = 0
    n_right: int = 0

    def add(self, found, original):
        self.n_queries += 1
        self.n_found += len(found)
        if original in found:
            self.n_right += 1

    def __str__(self):
        return f"{self.n_right / self.n_queries:.1%} at {self.n_right / self.n_found:.1%}"


def find_duplicates(catalogue, pixels):
    config = catalogue.config
    vector = describe_image(
        Picture(pixels), config.extractor, catalogue.vocabularies, config.mining.cues
    )
    return list(duplicates_of(catalogue, catalogue.space.embed(vector), thumbnail(pixels)))


def bench_duplicates(scratch, n_copies=600):
    """The copies are of each of the three kinds in turn."""
    import imagehash

    def phash(image):
        return imagehash.phash(image).hash.ravel()

    with segdask.Session(work=scratch / "work") as session:
        catalogue = open_catalogue(session, segdask.open(COREL), Config())
    entries = [catalogue.image(number)[0] for number in range(len(catalogue.index))]
    paths = [COREL / f"images/{entry.name}.jpg" for entry in entries]
    hashes = np.array([phash(Image.open(path)) for path in paths])

    rng = np.random.default_rng(0)
    peer = Tally()
    own = Tally()
    for i, original in enumerate(rng.permutation(len(paths))[:n_copies]):
        copy = near_duplicates(Image.open(paths[original]).convert("RGB"), rng)[i % 3]
        n_differing_bits = (hashes != phash(copy)).sum(1)
        peer.add(np.flatnonzero(n_differing_bits <= 12), original)
        own.add(find_duplicates(catalogue, np.asarray(copy)), original)
    row("Near-duplicates, beside pHash within 12 bits", peer, own)
