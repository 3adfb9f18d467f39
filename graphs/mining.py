"""The open questions of the thesis's section 9.2: how often retrieval gives the right tags, by the collection's size.

python graphs/mining.py ../shared/data/corel5k [CONFIG]
"""

import csv
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import segdask
from segdask.dataflow.summary import Summary
from segdask.pipelines.config import make_config
from segdask.pipelines.mining.indexing import open_catalogue
from segdask.pipelines.mining.miner import Miner
from segdask.pipelines.sources.locations import list_source


def write(folder, data, rows):
    Path(folder, "images").mkdir(parents=True, exist_ok=True)
    for name, _ in rows:
        shutil.copyfile(Path(data, "images", name), Path(folder, "images", name))
    with open(f"{folder}/tags.csv", "w", newline="") as file:
        csv.writer(file).writerows([("image", "tags"), *rows])
    return folder


def f1_of_means(found, true):
    """Precision and recall are averaged over the true tags, as papers on Corel-5k do."""
    tags = sorted(set().union(*true))
    given, right = (
        np.array([[tag in own for tag in tags] for own in sets]) for sets in (found, true)
    )
    precision, recall = (
        ((given & right).sum(0) / np.maximum(table.sum(0), 1)).mean() for table in (given, right)
    )
    return 2 * precision * recall / (precision + recall)


def main(data, config=None):
    with open(f"{data}/tags.csv", newline="") as file:
        rows = list(csv.reader(file))[1:]
    held_out, rest = (
        rows[::10],
        [rows[i] for i in np.random.default_rng(0).permutation(len(rows)) if i % 10],
    )
    truth = {Path(name).stem: set(tags.split("|")) for name, tags in held_out}
    print(
        "| Images | The nearest has a right tag | Only right tags | The best tag is right | F1 |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch, segdask.Session() as session:
        queries = list_source(write(f"{scratch}/queries", data, held_out))
        for size in (len(rest) // 16, len(rest) // 4, len(rest)):
            catalogue = open_catalogue(
                session,
                segdask.open(write(f"{scratch}/{size}", data, rest[:size])),
                make_config(config),
            )
            miner, hits, found, true = Miner(catalogue), [], [], []
            for entry, vector in catalogue.vectors(session, queries, Summary()):
                tagged, right = miner.tag(vector), truth[entry.name]
                nearest = {catalogue.names[tag] for tag in catalogue.lists.of(tagged.neighbours[0])}
                listed = [catalogue.names[tag] for tag in miner.listed(tagged)]
                hits.append((bool(nearest & right), nearest <= right, bool({*listed[:1]} & right)))
                found.append(set(listed))
                true.append(right)
            shares = " | ".join(f"{share:.0%}" for share in np.mean(hits, 0))
            print(f"| {size:,} | {shares} | {f1_of_means(found, true):.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
