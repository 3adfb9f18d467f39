import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import segdask
from segdask.dataflow.sources import list_source
from tests.tools import contents, encode, write_swatches


def levels(source):
    return segdask.open(source).map(lambda image: int(image[0, 0, 0])).compute()


def test_ingest_appends_and_never_drops():
    segdask.ingest(write_swatches("inbox", [1, 2]), "all.zarr")
    Path("inbox/0001.png").unlink()
    Path("inbox/0002.png").write_bytes(encode(np.full((2, 2), 99, np.uint8)))
    summary = segdask.ingest(write_swatches("inbox", [3]), "all.zarr")
    assert (summary.n_done, levels("all.zarr")) == (2, {"0001": 1, "0002": 99, "0003": 3})
    before = contents("all.zarr")
    assert segdask.ingest("inbox", "all.zarr").n_reused == 2
    assert contents("all.zarr") == before


def test_another_sources_image_does_not_replace_one_of_the_same_name(cli):
    cli("ingest", write_swatches("first", [1]), "-o", "all.zarr")
    cli("ingest", write_swatches("second", [1, 2], size=9), "-o", "all.zarr", status=3)
    assert "another source" in Path("all.zarr/failed.csv").read_text()
    assert segdask.open("all.zarr").map(len).compute() == {"0001": 8, "0002": 9}


def test_classes_are_renumbered_only_if_every_mask_in_the_store_is_taken_anew(cli, scenes):
    data = Path(shutil.copytree(scenes / "test", "data"))
    cli("ingest", data, "-o", "all.zarr")
    names = (data / "classes.txt").read_text().split()
    (data / "classes.txt").write_text("\n".join(names[::-1]))
    cli("ingest", data, "-o", "all.zarr")
    assert segdask.open("all.zarr").classes == tuple(names[::-1])
    (data / "classes.txt").write_text("\n".join(names))
    (data / "images/100.png").unlink()
    assert "numbers its classes otherwise" in cli("ingest", data, "-o", "all.zarr", status=1).err


def test_a_folder_of_other_files_is_not_made_a_store(cli):
    assert "holds other files" in cli("ingest", write_swatches("a", [1]), "-o", write_swatches("b", [2]), status=1).err


def write_archive(path, numbers, prefix="00000"):
    """Write samples as img2dataset does, and return where each image's header starts."""
    Path(path).parent.mkdir(exist_ok=True)
    starts = []
    with tarfile.open(path, "w") as archive:
        for number in numbers:
            starts.append(archive.offset)
            image = encode(np.full((8, 8), number, np.uint8), "JPEG", quality=100)
            for suffix, data in (("jpg", image), ("json", json.dumps({"tags": "cow|hay"}).encode()), ("txt", b"A cow")):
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
    (record,) = list_source(str(Path("web.zarr").resolve())).select(["000000002"]).read("labels")
    assert json.loads(record.parts["labels"]) == {"caption": "A cow", "tags": ["cow", "hay"]}


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data, at: data[: at + 600], [0, 1]),
        (lambda data, at: data[:at], [0, 1]),
        (lambda data, at: data[:at] + b"\xff" * 512 + data[at + 512 :], [0, 1, 3, 4]),
        (lambda data, at: data[: at + 512] + b"\0" * 300 + data[at + 812 :], [0, 1, 3, 4]),
        (lambda data, at: b"not an archive", []),
    ],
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
