"""A store takes in images and labels, and loses none that it has."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import segdask
from tests.tools import contents, encode, listed, read, table, write_swatches


def levels(source):
    """Return the red level of each image, which tells the swatches apart."""
    return segdask.open(source).map(lambda image: int(image[0, 0, 0])).compute()


@pytest.fixture
def data(scenes):
    data = Path(shutil.copytree(scenes / "test", "data"))
    (data / "tags.csv").write_text("image,tags\n100.png,sky|grass\n")
    return data


def assert_holds(store, expected):
    """Check that a store has just these images, with their masks and other labels."""
    _, found = listed(store)
    assert found.keys() == expected.keys()
    for name, image in found.items():
        assert np.array_equal(image.mask, expected[name].mask)
        assert image.labels == expected[name].labels


def test_a_second_batch_through_one_inbox_replaces_nothing_unless_asked(cli):
    cli("ingest", write_swatches("inbox", [1, 2]), "-o", "all.zarr")
    Path("inbox/0001.png").unlink()
    Path("inbox/0002.png").write_bytes(encode(np.full((2, 2), 99, np.uint8)))
    cli("ingest", write_swatches("inbox", [3]), "-o", "all.zarr", status=3)
    assert levels("all.zarr") == {"0001": 1, "0002": 2, "0003": 3}
    assert "--overwrite" in Path("all.zarr/failed.csv").read_text()
    cli("ingest", "inbox", "-o", "all.zarr", "--overwrite")
    assert levels("all.zarr") == {"0001": 1, "0002": 99, "0003": 3}
    before = contents("all.zarr")
    assert segdask.ingest("inbox", "all.zarr").n_reused == 2
    assert contents("all.zarr") == before


def test_labels_that_the_source_has_lost_stay_and_new_ones_are_added(cli, data):
    cli("ingest", data, "-o", "all.zarr")
    expected = listed("all.zarr")[1]
    shutil.rmtree(data / "masks")
    (data / "tags.csv").write_text("image,tags\n101.png,sheep\n")
    assert "6 images keep labels" in cli("ingest", data, "-o", "all.zarr").err
    expected["101"].labels["tags"] = ["sheep"]
    assert_holds("all.zarr", expected)
    cli("ingest", data, "-o", "all.zarr", "--overwrite")
    assert_holds("all.zarr", listed(data)[1])


def test_a_changed_label_is_listed_as_failed_and_the_stored_one_stays(cli, data):
    cli("ingest", data, "-o", "all.zarr")
    expected = listed("all.zarr")[1]
    shutil.copy(data / "masks/102.png", data / "masks/101.png")
    (data / "tags.csv").write_text("image,tags\n100.png,sheep\n")
    cli("ingest", data, "-o", "all.zarr", status=3)
    assert [row["image"] for row in table("all.zarr/failed.csv")] == ["100", "101"]
    assert_holds("all.zarr", expected)


def test_reordered_classes_change_the_meaning_of_no_mask(cli, data):
    expected = listed(data)[1]
    Path("held").mkdir()
    shutil.move(data / "images/105.png", "held")
    cli("ingest", data, "-o", "all.zarr")
    shutil.move("held/105.png", data / "images")
    classes = (data / "classes.txt").read_text().split()
    (data / "classes.txt").write_text("\n".join(reversed(classes)))
    for path in (data / "masks").iterdir():
        path.write_bytes(encode(5 - read(path)))
    (data / "masks/101.png").unlink()
    cli("ingest", data, "-o", "all.zarr")
    assert_holds("all.zarr", expected)


def test_masks_without_classes_do_not_join_a_store_that_has_them(cli, data, patchwork):
    cli("ingest", data, "-o", "all.zarr")
    shutil.copytree(patchwork / "train", "bare", ignore=shutil.ignore_patterns("classes.txt"))
    assert "no classes.txt" in cli("ingest", "bare", "-o", "all.zarr", status=1).err


def test_a_folder_of_other_files_is_not_made_a_store(cli):
    write_swatches("source", [1])
    write_swatches("occupied", [2])
    assert "holds other files" in cli("ingest", "source", "-o", "occupied", status=1).err


@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_list_is_ingested_with_its_masks_and_classes(data, as_arrays):
    (data / "tags.csv").unlink()
    classes, expected = listed(data)
    images = sorted((data / "images").iterdir())
    masks = sorted((data / "masks").iterdir())
    if as_arrays:
        images = {path.stem: read(path) for path in images}
        masks = [read(path) for path in masks]
    given = segdask.open(images, masks=masks, classes=classes)
    assert segdask.ingest(given, "all.zarr").n_done == 6
    assert segdask.open("all.zarr").classes == classes
    assert_holds("all.zarr", expected)
    assert levels("all.zarr") == levels(data)
    assert segdask.ingest(given, "all.zarr").n_reused == 6


def test_a_second_list_of_arrays_does_not_replace_the_first_whose_names_it_shares():
    segdask.ingest([np.full((4, 4), 1, np.uint8)], "all.zarr")
    summary = segdask.ingest([np.full((4, 4), level, np.uint8) for level in (2, 3)], "all.zarr")
    assert [failure.image for failure in summary.failures()] == ["0"]
    assert levels("all.zarr") == {"0": 1, "1": 3}


@pytest.mark.parametrize("source", [["photos/0001.png", "photos/0002.png"], "photos/000[12].png"])
def test_some_files_are_ingested_into_a_store_beside_them(source):
    before = contents(write_swatches("photos", [1, 2, 3]))
    segdask.ingest(source, "photos/some.zarr")
    assert levels("photos/some.zarr") == {"0001": 1, "0002": 2}
    assert before.items() <= contents("photos").items()
    assert levels("photos") == {"0001": 1, "0002": 2, "0003": 3}


def test_the_folder_of_a_list_of_files_is_not_made_their_store():
    before = contents(write_swatches("photos", [1]))
    with pytest.raises(segdask.SegdaskError, match="holds, the source"):
        segdask.ingest(["photos/0001.png"], "photos")
    assert contents("photos") == before


def write_archive(path, numbers, prefix="00000"):
    """Write samples as img2dataset does, and return where each image's header starts."""
    Path(path).parent.mkdir(exist_ok=True)
    starts = []
    with tarfile.open(path, "w") as archive:
        for number in numbers:
            starts.append(archive.offset)
            image = encode(np.full((8, 8), number, np.uint8), "JPEG", quality=100)
            for suffix, data in (
                ("jpg", image),
                ("json", json.dumps({"tags": "cow|hay"}).encode()),
                ("txt", b"A cow"),
            ):
                member = tarfile.TarInfo(f"{prefix}{number:04}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return starts


def test_webdataset_shards_are_read_with_their_labels():
    write_archive("web/00000.tar", [1, 2])
    write_archive("web/00001.tar", [3], "00001")
    Path("web/00000_stats.json").write_text("{}")
    segdask.ingest("web", "web.zarr")
    assert levels("web.zarr") == levels("web") == {"000000001": 1, "000000002": 2, "000010003": 3}
    _, found = listed("web.zarr")
    assert found["000000002"].labels == {"caption": "A cow", "tags": ["cow", "hay"]}


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data, at: data[: at + 600], [0, 1]),
        (lambda data, at: data[:at], [0, 1]),
        (lambda data, at: data[:at] + b"\xff" * 512 + data[at + 512 :], [0, 1, 3, 4]),
        (lambda data, at: data[: at + 512] + b"\0" * 300 + data[at + 812 :], [0, 1, 3, 4]),
        (lambda data, at: b"not an archive", []),
    ],
    ids=["cut in an image", "cut before one", "bad header", "bad image", "no archive"],
)
def test_a_broken_archive_loses_only_its_unreadable_images(cli, damage, kept):
    at = write_archive("web/00000.tar", range(5))[2]
    write_archive("web/00001.tar", [9], "00001")
    Path("web/00000.tar").write_bytes(damage(Path("web/00000.tar").read_bytes(), at))
    cli("ingest", "web", "-o", "web.zarr", status=3)
    assert list(levels("web.zarr").values()) == [*kept, 9]
    assert "00000.tar" in Path("web.zarr/failed.csv").read_text()


def test_a_members_name_cannot_lead_out_of_the_output(cli):
    write_archive("web/a.tar", [1], "../../../")
    cli("segment", "web", "-o", "deep/out")
    assert list(contents(".", "**/*.png")) == ["deep/out/regions/a/0001.png"]
