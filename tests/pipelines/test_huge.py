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
    images, masks = zip(*map(draw_scene, range(100, 104)), strict=True)
    return np.hstack(images), np.hstack(masks)


@pytest.mark.parametrize("fixture", ["model_path", "default_model_path"])
def test_tiles_of_any_size_give_the_labels_of_the_whole(cli, request, fixture, panorama):
    model_path = request.getfixturevalue(fixture)
    wide, _ = panorama
    image = np.vstack([wide, wide[:45]])[:, :700]
    tifffile.imwrite("wide.tif", image, tile=(64, 64), compression="zlib")
    tiling = ("--set", "tiles.always=true", "--set", "tiles.size=150")
    cli("predict", model_path, "wide.tif", "-o", "out", *tiling)

    model = segdask.load(model_path)
    height, width, _ = image.shape
    window_height, window_width = model.recogniser.frame
    rows = Span.of(0, height, height, window_height)
    columns = Span.of(0, width, width, window_width)
    as_one_tile = label_tile(image, rows, columns, lambda window: model.predict(window.pixels))
    assert_array_equal(read("out/masks/wide.png"), as_one_tile)


def test_a_zarr_array_is_labelled_rightly_with_no_seams_at_the_windows_edges(model_path, panorama):
    image, truth = panorama
    sixteen_bit_planes = image.transpose(2, 0, 1).astype(np.uint16) * 257
    zarr.create_array("wide.zarr", data=sixteen_bit_planes, chunks=(1, 100, 100))
    segdask.predict(model_path, "wide.zarr").write("out")
    mask = read("out/masks/wide.png")
    assert (mask == truth).mean() > 0.97
    in_one_pass = segdask.load(model_path).predict(image).labels
    assert (mask == in_one_pass).mean() > 0.99
    changes = (mask[:, 1:] != mask[:, :-1]).mean(0)
    edges = [159, 319, 399, 559, 639, 799, 879]  # of windows, where no scene ends
    assert changes[edges].mean() < 3 * changes.mean()


def test_large_windows_are_shrunk_and_the_tile_size_still_does_not_matter(model_path, panorama):
    image, _ = panorama
    enlarged = image.repeat(3, 0).repeat(3, 1)
    zarr.create_array("wide.zarr", data=enlarged[:479, :1501], chunks=(256, 256, 3))
    for size in (100, 2048):
        masks = segdask.predict(model_path, "wide.zarr", tiles={"window": 1300, "size": size})
        masks.write(f"out{size}")
    assert contents("out100") == contents("out2048")
    assert read("out100/masks/wide.png").shape == (479, 1501)


def test_a_damaged_tile_is_an_error_that_names_the_file(cli, model_path, panorama, tmp_path):
    image, _ = panorama
    path = tmp_path / "wide.tif"
    tifffile.imwrite(path, image, tile=(64, 64), compression="zlib")
    path.write_bytes(path.read_bytes()[:-9000])
    ran = cli("predict", model_path, path, "-o", "out", "--set=tiles.always=true", status=1)
    assert "wide.tif is damaged" in ran.err


@pytest.mark.parametrize("out", ["out", "out.zarr"])
def test_an_output_knows_its_huge_image_from_another_of_the_same_name(model_path, panorama, out):
    image, _ = panorama

    def write(pixels):
        tifffile.imwrite("wide.tif", pixels, tile=(64, 64))
        return segdask.predict(model_path, "wide.tif", tiles={"always": True}).write(out)

    assert write(image[:, :200]).n_done == write(image[:, :200]).n_done == 1
    with pytest.raises(segdask.SegdaskError, match="another image of the name wide"):
        write(image[:, 200:400])
