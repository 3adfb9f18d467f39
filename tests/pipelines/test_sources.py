"""Every kind of source gives what the folder of the same images gives."""

import dataclasses
import functools
import http.server
import shutil
import threading
from pathlib import Path

import dask.bag
import dask.dataframe
import numpy as np
import pandas
import pytest
from PIL import Image

import segdask
from tests.tools import contents, read, write_swatches

EXPECTED = {"a/0001": 1, "a/0002": 2, "b/0003": 3}


def red(image):
    return int(image[0, 0, 0])


@pytest.fixture
def paths():
    write_swatches("photos/a", [1, 2])
    write_swatches("photos/b", [3])
    return [f"photos/{name}.png" for name in EXPECTED]


@pytest.mark.parametrize(
    "make",
    [
        lambda paths: "photos/**/*.png",
        lambda paths: "photos/*/*",
        list,
        iter,
        np.array,
        lambda paths: [Path(path).resolve().as_uri().replace("%20", " ") for path in paths],
        lambda paths: [*paths, paths[0]],
        lambda paths: pandas.DataFrame({"path": paths})["path"],
        lambda paths: dask.dataframe.from_pandas(pandas.DataFrame({"path": paths}), 2)["path"],
        lambda paths: dask.bag.from_sequence(paths, npartitions=2),
        lambda paths: dict(zip(EXPECTED, map(read, paths), strict=True)),
        lambda paths: list(zip(EXPECTED, map(Image.open, paths), strict=True)),
        lambda paths: segdask.open("photos").to_bag(),
    ],
    ids=[
        *("glob", "stars", "list", "iterator", "array-of-paths", "urls", "repeated", "column"),
        *("dask-column", "bag", "dict", "pairs", "own-bag"),
    ],
)
def test_a_source_gives_the_names_and_images_of_the_folder(paths, make):
    images = segdask.open(make(paths))
    assert images.map(red).compute() == EXPECTED


@pytest.mark.parametrize("make", [list, np.stack, lambda arrays: dask.bag.from_sequence(arrays, 7)])
def test_arrays_are_named_by_their_position(make):
    arrays = [np.full((4, 6, 3), level, np.uint8) for level in range(20)]
    assert segdask.open(make(arrays)).map(red).compute() == {str(n): n for n in range(20)}


def test_an_array_that_is_changed_in_place_gives_a_new_result():
    array = np.zeros((4, 4), np.uint8)
    reds = segdask.open([array]).map(red)
    assert reds.compute() == {"0": 0}
    array[0, 0] = 9
    assert reds.compute() == {"0": 9}


def test_files_that_would_share_a_name_keep_their_suffixes(paths):
    Image.open(paths[0]).save("photos/a/0001.bmp")
    images = segdask.open([*paths[:2], "photos/a/0001.bmp"])
    assert list(images.compute()) == ["0001.png", "0002", "0001.bmp"]
    with pytest.raises(segdask.SegdaskError, match="Two of the images have the name x"):
        segdask.open([("x", paths[0]), ("x", paths[1])]).compute()


def test_only_the_very_same_file_is_listed_once(paths):
    archived = [f"https://archive.invalid/{year}/http://site.invalid/a.jpg" for year in (20, 21)]
    assert len(segdask.open([*archived, *archived])) == 2
    with pytest.raises(segdask.SegdaskError, match="Two of the images"):
        len(segdask.open([paths[0], paths[0]], masks=paths[1:]))
    with pytest.raises(segdask.SegdaskError, match="Download them first"):
        segdask.open(archived, masks=[np.zeros((8, 8))] * 2)


def test_a_broken_pillow_image_or_a_missing_mask_fails_alone(rng):
    pixels = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("cut.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:5000])
    images = [Image.open("cut.png"), *[pixels] * 20]
    heights = segdask.open(images, masks=[None, "gone.png", *[None] * 19]).map(len)
    assert len(heights.compute()) == 19
    cut, gone = heights.summary.failures()
    assert "cut short" in cut.cause
    assert "gone.png cannot be read" in gone.cause


def test_a_bag_has_its_function_as_it_was_when_the_bag_was_made(paths):
    gain = [1]
    scaled = segdask.open("photos").map(lambda image: gain[0] * red(image))
    bag = scaled.to_bag()
    gain[0] = 10
    assert dict(bag.compute(scheduler="sync")) == EXPECTED
    assert scaled.compute() == {name: 10 * level for name, level in EXPECTED.items()}


def test_a_bad_item_fails_alone(paths):
    reds = segdask.open([paths[0], None, "photos/a/gone.png", np.zeros(3), paths[1]]).map(red)
    assert reds.compute() == {"0001": 1, "0002": 2}
    assert [failure.image for failure in reds.summary.failures()] == ["1", "gone", "3"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((8, 8, 3)), "This is one ndarray"),
        (7, "This is one int"),
        ([], "empty"),
        (pandas.DataFrame({"path": ["a.png"]}), "give the column"),
        ("photos/*.gif", "no image matches"),
    ],
)
def test_what_is_no_source_is_refused_with_the_cause(paths, source, cause):
    with pytest.raises(segdask.SegdaskError, match=cause):
        segdask.open(source).compute()


def test_a_folder_whose_name_looks_like_a_pattern_is_that_folder():
    assert segdask.open(write_swatches("scans [1]", [5])).map(red).compute() == {"0005": 5}


def test_a_pattern_passes_over_our_own_results_and_copies(paths, model_path):
    pattern = "photos/**/*.png"
    segdask.predict(model_path, pattern).write("photos/out")
    segdask.export(pattern, "photos/copy")
    assert len(list(Path("photos").rglob("*.png"))) == 9
    assert segdask.open(pattern).map(red).compute() == EXPECTED


def test_the_masks_of_arrays_are_exported_from_their_collection(model_path):
    masks = segdask.predict(model_path, [np.zeros((20, 30, 3), np.uint8)])
    masks.write("out")
    with pytest.raises(segdask.SegdaskError, match="Give the collection"):
        segdask.export("out", "copy")
    assert segdask.export(masks, "copy").n_done == 1


def test_urls_on_the_web_are_fetched_but_private_ones_only_if_allowed(paths):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            urls = [f"http://127.0.0.1:{server.server_port}/{path}" for path in paths]
            allowed = segdask.open(urls, download={"allow": ["127.0.0.1/32"]})
            assert allowed.map(red).compute() == EXPECTED
            with pytest.raises(segdask.SegdaskError, match="not a public address"):
                segdask.open(urls).compute()
        finally:
            server.shutdown()


def test_the_masks_of_a_pattern_or_a_list_are_the_folders_and_can_be_exported(
    cli, model_path, scenes
):
    shutil.copytree(scenes / "test/images", "photos")
    cli("predict", model_path, "photos", "-o", "folder")
    cli("predict", model_path, "photos/*", "-o", "pattern")
    segdask.predict(model_path, sorted(Path("photos").iterdir())).write("list")
    assert contents("folder/masks") == contents("pattern/masks") == contents("list/masks")
    assert segdask.export("list", "coco", "coco").n_done == 6


def test_arrays_with_their_masks_give_the_folders_model(scenes, model_path):
    images = sorted((scenes / "train/images").iterdir())
    masks = [read(scenes / f"train/masks/{image.stem}.png") for image in images]
    classes = (scenes / "train/classes.txt").read_text().splitlines()
    data = segdask.open({image.stem: image for image in images}, masks=masks, classes=classes)
    assert segdask.train(data, config="classic").packed == model_path.read_bytes()


def test_a_collection_is_frozen_and_an_operation_makes_a_new_one(paths):
    images = segdask.open("photos")
    reds = images.map(red)
    reds.compute()
    assert (images.kind, images.summary) == ("images", None)
    assert (reds.kind, reds.summary.n_done) == ("values", 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        reds.split = "train"


def test_a_huge_image_gives_a_collection_like_any_other(model_path, scenes):
    Image.open(next((scenes / "test/images").iterdir())).save("scene.tif")
    masks = segdask.predict(model_path, "scene.tif", tiles={"always": True})
    assert type(masks) is segdask.Collection
    masks.write("out")
    assert np.array_equal(masks.compute()["scene"], read("out/masks/scene.png"))
    assert masks.map(np.size).compute() == {"scene": read("out/masks/scene.png").size}
