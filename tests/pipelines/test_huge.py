import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import segdask
from segdask.pipelines.scenes import draw_scene
from segdask.recognition.windows import Span, label_tile
from tests.tools import contents, read


@pytest.fixture(scope="module")
def panorama():
    """Scenes side by side, and their truth."""
    return tuple(np.hstack(kind) for kind in zip(*map(draw_scene, range(100, 104)), strict=True))


def test_tiles_of_any_size_give_the_labels_of_the_whole(cli, model_path, panorama):
    image = np.vstack([panorama[0], panorama[0][:45]])[:, :700]
    tifffile.imwrite("wide.tif", image, tile=(64, 64), compression="zlib")
    cli(
        "predict",
        model_path,
        "wide.tif",
        "-o",
        "out",
        "--set",
        "tiles.always=true",
        "--set",
        "tiles.size=150",
    )
    model = segdask.load(model_path)
    whole = (
        Span.of(0, n, n, window)
        for n, window in zip(image.shape, model.recogniser.frame, strict=False)
    )
    assert_array_equal(
        read("out/masks/wide.png"),
        label_tile(image, *whole, lambda window: model.predict(window.pixels)),
    )


def test_a_zarr_array_is_labelled_rightly_with_no_seams_at_the_windows_edges(model_path, panorama):
    image, truth = panorama
    zarr.create_array(
        "wide.zarr", data=image.transpose(2, 0, 1).astype(np.uint16) * 257, chunks=(1, 100, 100)
    )
    segdask.predict(model_path, "wide.zarr").write("out")
    mask = read("out/masks/wide.png")
    assert (mask == truth).mean() > 0.97
    assert (
        mask == segdask.load(model_path).predict(image).labels
    ).mean() > 0.99  # one pass over the whole
    changes = (mask[:, 1:] != mask[:, :-1]).mean(0)
    edges = [159, 319, 399, 559, 639, 799, 879]  # of windows, where no scene ends
    assert changes[edges].mean() < 3 * changes.mean()


def test_large_windows_are_shrunk_and_the_tile_size_still_does_not_matter(model_path, panorama):
    zarr.create_array(
        "wide.zarr", data=panorama[0].repeat(3, 0).repeat(3, 1)[:-1, :1501], chunks=(256, 256, 3)
    )
    for size in (100, 2048):
        segdask.predict(model_path, "wide.zarr", tiles={"window": 1300, "size": size}).write(
            f"out{size}"
        )
    assert contents("out100") == contents("out2048")
    assert read("out100/masks/wide.png").shape == (479, 1501)


def test_a_damaged_tile_is_an_error_that_names_the_file(cli, model_path, panorama, tmp_path):
    tifffile.imwrite("wide.tif", panorama[0], tile=(64, 64), compression="zlib")
    (tmp_path / "wide.tif").write_bytes((tmp_path / "wide.tif").read_bytes()[:-9000])
    assert (
        "wide.tif is damaged"
        in cli(
            "predict", model_path, "wide.tif", "-o", "out", "--set=tiles.always=true", status=1
        ).err
    )
