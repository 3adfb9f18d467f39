"""How often retrieval gives the right tags, by the collection's size (thesis, section 9.2).

python graphs/mining.py ../shared/data/corel5k [CONFIG]
"""

import csv
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import segdask
from segdask.pipelines.config import make_config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import Miner

HOLD_OUT_EVERY = 10  # chosen by hand


def write_collection(folder, data, rows):
    """Copy the images of some rows of tags.csv into a dataset folder, and open it."""
    Path(folder, "images").mkdir(parents=True, exist_ok=True)
    for name, _ in rows:
        shutil.copyfile(Path(data, "images", name), Path(folder, "images", name))
    with open(f"{folder}/tags.csv", "w", newline="") as file:
        csv.writer(file).writerows([("image", "tags"), *rows])
    return segdask.open(folder)


def f1_of_means(found, true):
    """Precision and recall are averaged over the true tags, as papers on Corel-5k do."""
    tags = sorted(set().union(*true))
    is_found = np.array([[tag in own for tag in tags] for own in found])
    is_true = np.array([[tag in own for tag in tags] for own in true])
    n_right = (is_found & is_true).sum(0)
    precision = np.mean(n_right / np.maximum(is_found.sum(0), 1))
    recall = np.mean(n_right / is_true.sum(0))
    return 2 * precision * recall / (precision + recall)


def tag_queries(session, catalogue, queries):
    """Yield each query's name, the tags of its nearest image, and its own tags, the best first."""
    miner = Miner(catalogue)
    for query in catalogue.vectors(session, queries.listing()):
        tagged = miner.tag(query.value)
        nearest = {catalogue.names[tag] for tag in catalogue.lists.of(tagged.neighbours[0])}
        listed = [catalogue.names[tag] for tag in miner.listed(tagged)]
        yield query.name, nearest, listed


def score(results, truth):
    """Return the cells of one row of the table."""
    hits = []
    found = []
    true = []
    for name, nearest, listed in results:
        right = truth[name]
        has_a_right_tag = bool(nearest & right)
        has_only_right_tags = nearest <= right
        best_is_right = bool(listed) and listed[0] in right
        hits.append((has_a_right_tag, has_only_right_tags, best_is_right))
        found.append(set(listed))
        true.append(right)
    shares = [f"{share:.0%}" for share in np.mean(hits, 0)]
    return [*shares, f"{f1_of_means(found, true):.3f}"]


def main(data, config=None):
    with open(f"{data}/tags.csv", newline="") as file:
        rows = list(csv.reader(file))[1:]
    held_out = rows[::HOLD_OUT_EVERY]
    shuffled = np.random.default_rng(0).permutation(len(rows))
    rest = [rows[i] for i in shuffled if i % HOLD_OUT_EVERY != 0]
    truth = {Path(name).stem: set(tags.split("|")) for name, tags in held_out}
    print("| Images | The nearest has a right tag | Only right tags | The best tag is right | F1 |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, segdask.Session() as session:
        queries = write_collection(f"{scratch}/queries", data, held_out)
        for size in (len(rest) // 16, len(rest) // 4, len(rest)):
            collection = write_collection(f"{scratch}/{size}", data, rest[:size])
            catalogue = open_catalogue(session, collection, make_config(config))
            cells = score(tag_queries(session, catalogue, queries), truth)
            print(f"| {size:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
