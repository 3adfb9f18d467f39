import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segdask
from segdask.formats.labels.masks import is_ours
from segdask.mining import index, tags
from segdask.mining.duplicates import are_duplicates, thumbnail
from segdask.mining.training_sets import mine_set
from segdask.pipelines.mining import indexing
from segdask.pipelines.outputs.output import Output
from segdask.pipelines.scenes import draw_scene
from tests.patchwork import write_patchwork
from tests.tools import contents, encode, read, table


@pytest.fixture
def collection(patchwork):
    return Path(shutil.copytree(patchwork / "tagged", "collection"))


def lists_of(*images):
    return tags.TagLists(np.cumsum([0, *map(len, images)]), np.concatenate(images).astype(np.int64))


@pytest.mark.parametrize("exact", [True, False])
def test_segments_find_the_true_nearest(rng, monkeypatch, exact):
    monkeypatch.setattr(index, "_EXACT_UP_TO", 10**6 * exact)
    monkeypatch.setattr(index, "_LISTED_FROM", 3000)
    points = np.float32(
        rng.normal(size=(200, 32))[rng.integers(200, size=50_000)]
        + rng.normal(0, 0.5, (50_000, 32))
    )
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    found = index.Index(
        [index.build_segment(part) for part in np.split(points, [40_000, 48_000])], probes=8
    )
    hits = [
        np.isin(found.search(query, 10)[0], np.argsort(-(points @ query))[:12]).mean()
        for query in points[::500]
    ]
    assert np.mean(hits) > 0.95
    assert (
        abs(found.points(np.array([49_999, 3, 41_000])) - points[[49_999, 3, 41_000]]).max() < 0.01
    )


def test_tags_that_never_go_together_fall_into_sets_and_the_likelier_is_kept():
    _, has = lists_of([0, 1], [3, 4], [1, 2], [0, 1, 2], [3]).table(range(5))
    assert [np.flatnonzero(own).tolist() for own in tags.exclusive_sets(has)] == [[0, 1, 2], [3, 4]]
    assert tags.choose(np.float32([0.25, 0.25, 0.25, 0.75, 0.5]), has) == pytest.approx(
        [0.2, 0.2, 0.2, 0.75, 0.5]
    )


def test_negatives_share_the_other_tags_and_are_fetched_if_no_neighbour_will_do():
    lists = lists_of([0, 1, 2], [0, 5], [0, 1, 2], [0, 1], [4], [1, 2], [1])
    job = np.arange(4), lists, lambda images: -images.astype(np.float32), (2, 1)
    assert mine_set(2, None, *job)[1:] == ("object", [0, 2], [3])
    assert mine_set(0, None, *job)[1:] == ("scene", [0, 1], [5])


def test_copies_are_near_duplicates_and_other_scenes_are_not():
    image = Image.fromarray(draw_scene(1)[0])
    copies = [
        image.resize((100, 66)),
        Image.open(io.BytesIO(encode(image, "JPEG", quality=25))),
        image.crop((24, 8, 240, 152)),
    ]
    assert all(
        are_duplicates(thumbnail(np.asarray(copy)), thumbnail(np.asarray(image))) for copy in copies
    )
    assert not any(
        are_duplicates(thumbnail(draw_scene(seed)[0]), thumbnail(np.asarray(image)))
        for seed in range(2, 12)
    )


def test_mining_tags_and_labels_each_image_whatever_the_other_queries(
    cli, collection, patchwork, rng
):
    shutil.copytree(patchwork / "test/images", "queries")
    Image.fromarray(
        rng.integers(2, size=(16, 24), dtype=np.uint8).repeat(4, 0).repeat(4, 1) * 255
    ).save("queries/odd.png")
    Path("queries/broken.png").write_text("")
    assert (
        "1 of 10 images are unlike anything"
        in cli("mine", collection, "queries", "-o", "out", status=3).err
    )
    rows, classes = (
        {row["image"]: row for row in table("out/tags.csv")},
        Path("out/classes.txt").read_text().split(),
    )
    assert (rows["odd.png"]["tags"], rows["odd.png"]["status"]) == (
        "",
        "unlike anything in the collection",
    )
    assert (read("out/masks/odd.png") == classes.index("clutter")).all()
    for path in (patchwork / "test/masks").iterdir():
        assert rows[path.name]["tags"].split("|")[0] in {
            classes[value] for value in np.unique(read(path))
        }
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 85
    cli("export", "out", "-o", "exported")
    cli("export", "out", "-o", "coco", "-f", "coco")
    assert "clutter" not in Path("coco/instances.json").read_text()
    assert {row["image"]: row["tags"] for row in table("exported/tags.csv")} == {
        n: r["tags"] for n, r in rows.items()
    }
    cli("report", "out")
    assert "Neighbours" in Path("out/report.html").read_text()
    cli("mine", collection, "queries/103.png", "-o", "alone", "--work", "fresh")
    assert contents("alone/masks")["103.png"] == contents("out/masks")["103.png"]
    Path("queries/103.png").rename("queries/new.png")
    assert "describe-retrieved" not in cli("mine", collection, "queries", "-o", "out", status=3).err


def test_spellings_synonyms_and_kinds_become_one_label_and_parts_lie_in_their_wholes(
    cli, collection, patchwork
):
    lines = (collection / "tags.csv").read_text().splitlines()
    lines[1::3] = [
        line.replace("red", " Dark_Red ").replace("blue", "BLUE") for line in lines[1::3]
    ]
    (collection / "tags.csv").write_text("\n".join(lines[:-4]))
    Path("words.csv").write_text(
        "Tag;Label;Relation\ndark red;crimson;kind of\ncrimson;red;\npink;red;part\n"
    )
    found = json.loads(
        cli(
            "search",
            collection,
            collection / "images/003.png",
            "-n",
            48,
            "--json",
            "--synonyms",
            "words.csv",
        ).out
    )
    assert (found[0]["name"], found[0]["duplicate"], found[-1]["duplicate"]) == ("003", True, False)
    assert {tag for one in found for tag in one["tags"]} == set(
        (collection / "classes.txt").read_text().split()
    )
    assert sum(not one["tags"] for one in found) == 4
    cli("mine", collection, patchwork / "test", "-o", "out", "--synonyms", "words.csv")
    lessons = json.loads(Path("out/.segdask/run.json").read_text())["runs"]["masks"]["details"][
        "mined"
    ].values()
    assert {kind for one in lessons for tag, kind, *_ in one["lessons"] if tag == "pink"} == {
        "part"
    }
    Path("words.csv").write_text("tag,label\na,b\nb,a\n")
    assert (
        "circle"
        in cli(
            "search", collection, collection / "images/003.png", "--synonyms", "words.csv", status=1
        ).err
    )


def test_the_index_of_a_store_grows_by_what_is_appended(cli, collection, monkeypatch):
    monkeypatch.setattr(indexing, "_SHARDS_PER_SEGMENT", 1)
    segdask.ingest(collection, "all.zarr")
    query = write_patchwork("more", range(200, 204)) / "images/201.png"
    cli("search", "all.zarr", query)
    assert "index:" not in cli("search", "all.zarr", query).err
    segdask.ingest("more/images", "all.zarr")
    ran = cli("search", "all.zarr", query)
    assert "index: 4/4" in ran.err
    assert ran.out.startswith("201\t")


def test_a_collected_set_is_balanced_and_free_of_copies_and_of_test_images(cli, collection):
    rows = {row["image"]: row["tags"] for row in table(collection / "tags.csv")}
    red = [name for name in rows if "red" in rows[name].split("|") and "blue" not in rows[name]]
    Path("held").mkdir()
    Image.open(collection / "images" / red[0]).resize((80, 54)).save("held/test.jpg", quality=90)
    shutil.copy(collection / "images" / red[1], collection / "images/copy.png")
    with open(collection / "tags.csv", "a") as file:
        file.write(f"\ncopy.png,{rows[red[1]]}")
    cli("collect", collection, "-o", "set", "--tags", "RED", "--exclude", "held", "--masks")
    chosen = {row["image"]: row["tags"] for row in table("set/tags.csv")}
    assert red[0] not in chosen
    assert (red[1] in chosen) != ("copy.png" in chosen)
    assert 2 * list(chosen.values()).count("red") == len(chosen) > 20
    assert all(is_ours(Path("set/masks", name).read_bytes()) for name in chosen)
    assert "is not empty" in cli("collect", collection, "-o", "set", "--tags", "red", status=1).err
    assert (
        "Did you mean green?"
        in cli("collect", collection, "-o", "other", "--tags", "gren", status=2).err
    )
    assert (
        "suggest the tags"
        in cli("collect", collection, "-o", "alike", "--like", "held", "-n", 3).err
    )


def test_a_collection_that_is_replaced_gives_a_fresh_work_stores_neighbours(cli):
    query = write_patchwork("queries", [300]) / "images/300.png"
    for source in ("photos", "photos.zarr"):
        for seeds in (range(20), range(40, 60)):
            for folder in ("photos", "photos.zarr"):
                shutil.rmtree(folder, ignore_errors=True)
            segdask.ingest(write_patchwork("photos", seeds), "photos.zarr")
            found = cli("search", source, query).out
        assert found == cli("search", source, query, "--work", f"fresh-{source}").out


def test_a_grown_store_gives_a_fresh_work_stores_neighbours(cli):
    query = write_patchwork("queries", [300]) / "images/300.png"
    for batch, seeds in enumerate((range(20), range(40, 50))):
        segdask.ingest(write_patchwork(f"batch{batch}", seeds), "all.zarr")
        found = cli("search", "all.zarr", query).out
    assert found == cli("search", "all.zarr", query, "--work", "fresh").out


def test_a_collect_that_stops_among_its_masks_is_unfinished_and_resumes(
    cli, collection, monkeypatch
):
    job = "collect", collection, "--tags", "red", "-n", 4, "--masks"
    with monkeypatch.context() as patch:
        patch.setattr(Output, "_write_tables", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            segdask.collect(collection, "set", "red", count=4, masks=True)
    assert "is unfinished" in cli("train", "set", "-o", "m.model", status=1).err
    cli(*job, "-o", "set")
    cli(*job, "-o", "undisturbed")
    assert contents("set") == contents("undisturbed")
    assert len(contents("set/masks")) == 8
