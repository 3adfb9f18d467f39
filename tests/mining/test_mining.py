"""The commands mine, search and collect."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.formats import files
from segdask.formats.labels.masks import is_ours
from segdask.mining import segmenting
from segdask.pipelines.config import make_config
from segdask.pipelines.mining import batches, catalogue, indexing
from segdask.pipelines.outputs.output import Output
from segdask.pipelines.stages import vector_stage
from segdask.store.values import pack
from tests.patchwork import write_patchwork
from tests.tools import contents, read, table, write_tags


@pytest.fixture
def collection(patchwork):
    return Path(shutil.copytree(patchwork / "tagged", "collection"))


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls, in this process, of the functions whose results mining keeps."""
    counts = Counter()

    def count(module, name):
        function = getattr(module, name)

        def counted(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(module, name, counted)

    count(indexing, "learn_space")
    count(vector_stage, "describe_image")
    count(catalogue, "build_segment")
    for name in ("sample_features", "learn", "label"):
        count(segmenting, name)
    return counts


def tags_by_image(path):
    return {row["image"]: row["tags"] for row in table(path)}


def test_mining_tags_and_labels_each_image_whatever_the_other_queries(
    cli, collection, patchwork, rng
):
    shutil.copytree(patchwork / "test/images", "queries")
    noise = 255 * rng.integers(2, size=(16, 24), dtype=np.uint8)
    Image.fromarray(noise.repeat(4, 0).repeat(4, 1)).save("queries/odd.png")
    Path("queries/broken.png").write_text("")
    ran = cli("mine", collection, "queries", "-o", "out", status=3)
    assert "1 of 10 images are unlike anything" in ran.err

    rows = {row["image"]: row for row in table("out/tags.csv")}
    classes = Path("out/classes.txt").read_text().split()
    assert rows["odd.png"]["tags"] == ""
    assert rows["odd.png"]["status"] == "unlike anything in the collection"
    assert (read("out/masks/odd.png") == classes.index("clutter")).all()
    for path in (patchwork / "test/masks").iterdir():
        best_tag = rows[path.name]["tags"].split("|")[0]
        assert classes.index(best_tag) in read(path)
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 85

    cli("export", "out", "-o", "exported")
    assert tags_by_image("exported/tags.csv") == tags_by_image("out/tags.csv")
    cli("export", "out", "-o", "coco", "-f", "coco")
    assert "clutter" not in Path("coco/instances.json").read_text()
    cli("report", "out")
    assert "Neighbours" in Path("out/report.html").read_text()

    cli("mine", collection, "queries/103.png", "-o", "alone", "--work", "fresh")
    assert contents("alone/masks")["103.png"] == contents("out/masks")["103.png"]
    Path("queries/103.png").rename("queries/new.png")
    ran = cli("mine", collection, "queries", "-o", "out", status=3)
    assert "describe-retrieved" not in ran.err


def test_a_second_run_reuses_the_index_the_models_and_the_masks(calls):
    # Both are so small that they are done in this process, where the calls are counted.
    small = write_patchwork("small", range(16))
    write_tags(small, small / "masks")
    queries = write_patchwork("queries", [300, 301]) / "images"

    segdask.mine(small, queries, "fast").write("first")
    assert calls["describe_image"] == 16 + 2
    assert calls["learn_space"] == calls["build_segment"] == 1
    assert calls["sample_features"] == 16
    assert calls["learn"] >= 1
    assert calls["label"] == 2

    calls.clear()
    segdask.mine(small, queries, "fast").write("second")
    assert calls == {}
    assert contents("second/masks") == contents("first/masks")

    # Smoothing acts after learning, so the masks are made again by the same models.
    segdask.mine(small, queries, "fast", smoothing={"strength": 0}).write("third")
    assert calls == {"label": 2}


def test_a_first_index_reads_each_image_once_and_is_found_by_the_next_run(calls, monkeypatch):
    small = write_patchwork("small", range(12))
    write_tags(small, small / "masks")
    Path("small/images/broken.png").write_text("no image")
    reads = Counter()
    read_file = files.read

    def counted(url):
        if "/small/images/" in url:
            reads[Path(url).name] += 1
        return read_file(url)

    def open_catalogue():
        with segdask.Session() as session:
            config = make_config("fast", {"sampling.vocabulary_images": 3})
            return indexing.open_catalogue(session, segdask.open(small), config)

    monkeypatch.setattr(files, "read", counted)
    first = open_catalogue()
    del reads["broken.png"]
    assert len(reads) == 12
    assert reads.total() <= 12 + 3  # the vocabularies' sample comes before any vector
    assert [Path(failure.file).name for failure in first.failures] == ["broken.png"]

    calls.clear()
    assert open_catalogue().contents == first.contents
    assert calls == {}

    # Any later index of the folder is made from its digests first, and comes out the same.
    work = Path("segdask-work/segdask-work.zarr")
    for value in [*work.glob("space-*.value"), *work.glob("index-*.value")]:
        value.unlink()
    assert pack(open_catalogue().segments) == pack(first.segments)
    assert calls["learn_space"] == 1


def test_spellings_synonyms_and_kinds_become_one_label_and_parts_lie_in_their_wholes(
    cli, collection, patchwork
):
    lines = (collection / "tags.csv").read_text().splitlines()
    for i in range(1, len(lines), 3):
        lines[i] = lines[i].replace("red", " Dark_Red ").replace("blue", "BLUE")
    (collection / "tags.csv").write_text("\n".join(lines[:-4]))
    synonyms = Path("words.csv")
    synonyms.write_text(
        "Tag;Label;Relation\ndark red;crimson;kind of\ncrimson;red;\npink;red;part\n"
    )
    search = ("search", collection, collection / "images/003.png", "--synonyms", synonyms)

    found = json.loads(cli(*search, "-n", 48, "--json").out)
    assert found[0]["name"] == "003"
    assert found[0]["duplicate"]
    assert not found[-1]["duplicate"]
    classes = (collection / "classes.txt").read_text().split()
    assert {tag for neighbour in found for tag in neighbour["tags"]} == set(classes)
    assert sum(not neighbour["tags"] for neighbour in found) == 4

    cli("mine", collection, patchwork / "test", "-o", "out", "--synonyms", synonyms)
    run_record = json.loads(Path("out/.segdask/run.json").read_text())
    kinds_of_pink = set()
    for query in run_record["runs"]["masks"]["details"]["mined"].values():
        kinds_of_pink.update(kind for tag, kind, *_ in query["lessons"] if tag == "pink")
    assert kinds_of_pink == {"part"}

    synonyms.write_text("tag,label\na,b\nb,a\n")
    assert "circle" in cli(*search, status=1).err


def test_the_index_of_a_store_grows_by_what_is_appended(cli, collection, monkeypatch):
    monkeypatch.setattr(batches, "_SHARDS_PER_SEGMENT", 1)
    segdask.ingest(collection, "all.zarr")
    query = write_patchwork("more", range(200, 204)) / "images/201.png"
    cli("search", "all.zarr", query)
    assert "index:" not in cli("search", "all.zarr", query).err
    segdask.ingest("more/images", "all.zarr")
    ran = cli("search", "all.zarr", query)
    assert "index: 4/4" in ran.err
    assert ran.out.startswith("201\t")


def test_a_collected_set_is_balanced_and_free_of_copies_and_of_test_images(cli, collection):
    tags = tags_by_image(collection / "tags.csv")
    red = [name for name in tags if "red" in tags[name].split("|") and "blue" not in tags[name]]
    held_out, copied = red[:2]
    Path("held").mkdir()
    Image.open(collection / "images" / held_out).resize((80, 54)).save("held/test.jpg", quality=90)
    shutil.copy(collection / "images" / copied, collection / "images/copy.png")
    with open(collection / "tags.csv", "a") as file:
        file.write(f"\ncopy.png,{tags[copied]}")

    cli("collect", collection, "-o", "set", "--tags", "RED", "--exclude", "held", "--masks")
    chosen = tags_by_image("set/tags.csv")
    assert held_out not in chosen
    assert (copied in chosen) != ("copy.png" in chosen)
    assert 2 * list(chosen.values()).count("red") == len(chosen) > 20
    assert all(is_ours(Path("set/masks", name).read_bytes()) for name in chosen)

    ran = cli("collect", collection, "-o", "set", "--tags", "red", status=1)
    assert "is not empty" in ran.err
    ran = cli("collect", collection, "-o", "other", "--tags", "gren", status=2)
    assert "Did you mean green?" in ran.err
    ran = cli("collect", collection, "-o", "alike", "--like", "held", "-n", 3)
    assert "suggest the tags" in ran.err


@pytest.mark.parametrize("source", ["photos", "photos.zarr"])
def test_a_collection_that_is_replaced_gives_a_fresh_work_stores_neighbours(cli, source):
    query = write_patchwork("queries", [300]) / "images/300.png"
    segdask.ingest(write_patchwork("photos", range(20)), "photos.zarr")
    cli("search", source, query)
    shutil.rmtree("photos")
    shutil.rmtree("photos.zarr")
    segdask.ingest(write_patchwork("photos", range(40, 60)), "photos.zarr")
    assert cli("search", source, query).out == cli("search", source, query, "--work", "fresh").out


def test_a_grown_store_gives_a_fresh_work_stores_neighbours(cli):
    query = write_patchwork("queries", [300]) / "images/300.png"
    search = ("search", "all.zarr", query)
    segdask.ingest(write_patchwork("first", range(20)), "all.zarr")
    cli(*search)
    segdask.ingest(write_patchwork("second", range(40, 50)), "all.zarr")
    assert cli(*search).out == cli(*search, "--work", "fresh").out


def test_a_collect_that_stops_among_its_masks_is_unfinished_and_resumes(
    cli, collection, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Output, "_write_tables", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            segdask.collect(collection, "set", "red", count=4, masks=True)
    assert "is unfinished" in cli("train", "set", "-o", "m.model", status=1).err
    collect = ("collect", collection, "--tags", "red", "-n", 4, "--masks")
    cli(*collect, "-o", "set")
    cli(*collect, "-o", "undisturbed")
    assert contents("set") == contents("undisturbed")
    assert len(contents("set/masks")) == 8
