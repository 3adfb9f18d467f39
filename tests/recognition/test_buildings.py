"""Buildings from a camera and a laser scanner."""

import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from plyfile import PlyData, PlyElement

import segdask
from segdask.core.imaging.picture import Picture
from segdask.features.scans.neighbourhoods import shapes
from segdask.features.scans.orientograms import describe_blocks, orientograms
from segdask.features.scans.planes import attach_scan, project, view_of
from segdask.features.scans.points import class_points
from segdask.formats.scans import PARTS, decode_scan
from tests.shared import DATA, needs_shared
from tests.strategies import generators
from tests.streets import BARE_WALL, BUILDING, TREE, street, write_streets
from tests.tools import read, table

TEST_SEEDS = range(100, 110)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A folder with the datasets train/ and test/, and a model of the method `orientogram`."""
    folder = tmp_path_factory.mktemp("town")
    write_streets(folder / "train", range(12))
    write_streets(folder / "test", TEST_SEEDS)
    with segdask.Session(work=folder / "work"):
        segdask.train(folder / "train", "orientogram").save(folder / "m.model")
    return folder


@pytest.fixture
def data(town):
    """A copy of test/, which the test may change."""
    return Path(shutil.copytree(town / "test", "data"))


def read_scan(scan, calibration):
    origins = dict(zip(PARTS, [str(scan), str(calibration)], strict=True))
    return decode_scan({part: Path(path).read_bytes() for part, path in origins.items()}, origins)


def take_points(path):
    """Return the points of a scan in KITTI's format, and delete its file."""
    points = np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]
    path.unlink()
    return points


def test_an_orientogram_peaks_across_the_stripes():
    ys, xs = np.indices((64, 80))
    picture = Picture(np.uint8(128 + 100 * np.sin((xs + ys) / 3))[..., None])
    assert (orientograms(picture)[:, 1:3, 1:4].argmax(-1) == 12).all()
    assert describe_blocks(picture).shape == (4, 5, 14)


@given(generators)
def test_neighbourhoods_are_those_within_the_radius(rng):
    cloud = rng.normal(5e6, [1, 0.6, 0.2], (300, 3))
    counts, variances, upright = shapes(cloud, 0.6)
    for i in range(0, 300, 10):
        near = cloud[np.linalg.norm(cloud - cloud[i], axis=1) <= 0.6]
        values, vectors = np.linalg.eigh(np.cov(near.T, bias=True))
        assert counts[i] == len(near)
        assert_allclose(variances[i], values, atol=2e-4)
        has_a_clear_normal = values[1] - values[0] >= 2e-3
        if has_a_clear_normal:
            assert upright[i] == pytest.approx(abs(vectors[2, 0]), abs=0.01)


def test_a_slope_is_ground_a_wall_a_plane_and_a_crown_scatter(rng):
    u, v = rng.uniform(0, 8, (2, 6000))
    slope = np.column_stack([u, v, 0.04 * u])
    wall = np.column_stack([np.full_like(u, 8), u, 1 + v])
    crown = rng.normal([3, 4, 4], 0.6, (6000, 3))
    kinds, walls = class_points(np.vstack([slope, wall, crown]), 0.6)
    for expected, found in enumerate(kinds.reshape(3, -1)):
        assert (found == expected).mean() > 0.95
    assert_allclose(walls.reshape(3, -1).mean(1), [0, 1, 0], atol=0.03)


def label_by_scanner(image, superpixels, scan):
    """Return where most of a superpixel's points lie on walls."""
    picture = Picture(image[..., None])
    attach_scan(picture, scan, image.shape)
    view = view_of(picture)
    owners = superpixels.labels[view.on(image.shape)]
    votes = np.bincount(owners, 2 * view.classed.walls[view.seen] - 1, superpixels.n_regions)
    return (votes > 0)[superpixels.labels]


def test_fusion_beats_each_sensor_removes_trees_and_keeps_bare_walls(town):
    model = segdask.load(town / "m.model")
    frames = []
    for seed in TEST_SEEDS:
        image, truth, _ = street(seed, beams=(2, 2))
        scan_files = (town / f"test/scans/{seed}.bin", town / "test/calib.txt")
        fused = model.predict(image, *scan_files)
        scanner = label_by_scanner(image, fused.superpixels, read_scan(*scan_files))
        frames.append([truth, model.predict(image).labels, scanner, fused.labels])
    truth, camera, scanner, fused = np.moveaxis(frames, 1, 0)
    is_building = np.isin(truth, (BUILDING, BARE_WALL))

    def iou(labels):
        return (is_building & (labels > 0)).sum() / (is_building | (labels > 0)).sum()

    assert iou(fused) > max(iou(camera), iou(scanner)) + 0.02
    assert fused[truth == TREE].mean() < min(0.3, camera[truth == TREE].mean())
    assert fused[truth == BARE_WALL].mean() > max(0.7, camera[truth == BARE_WALL].mean())


def test_every_format_and_a_store_give_the_same_masks_and_clouds(cli, town, data):
    cli("predict", town / "m.model", data, "-o", "plain")
    ply_points = take_points(data / "scans/100.bin")
    vertices = PlyElement.describe(np.rec.fromarrays(ply_points.T, names="x,y,z"), "vertex")
    PlyData([vertices], text=True).write(data / "scans/100.ply")
    las = laspy.create()
    las.header.scales = [1e-6] * 3
    las.xyz = take_points(data / "scans/101.bin")
    las.write(data / "scans/101.las")

    cli("ingest", data, "-o", "data.zarr")
    cli("predict", town / "m.model", "data.zarr", "-o", "out")
    for name in (100, 101, 102):
        assert_array_equal(read(f"out/masks/{name}.png"), read(f"plain/masks/{name}.png"))
    cloud = PlyData.read("out/clouds/100.ply")["vertex"]
    assert_allclose(cloud["z"], ply_points[:, 2])
    assert set(cloud["label"]) == {0, 1, 255}
    assert set(cloud["kind"]) == {0, 1, 2}
    cli("report", "out")
    assert "ground, planes and scatter" in Path("out/report.html").read_text()


def test_a_bad_scan_is_named_and_the_other_frames_are_done(cli, town, data):
    (data / "calib").mkdir()
    for name in TEST_SEEDS[1:]:
        shutil.copy(data / "calib.txt", data / f"calib/{name}.txt")
    cut_short = data / "scans/101.bin"
    cut_short.write_bytes(cut_short.read_bytes()[:-3])
    behind_the_camera = np.float32([[-5, 0, 0, 0]])
    behind_the_camera.tofile(data / "scans/102.bin")
    with (data / "scans/103.bin").open("ab") as file:
        file.write(np.full((2, 4), np.nan, "<f4").tobytes())
    (data / "calib/104.txt").write_text("P: 1 2 3")

    ran = cli("predict", town / "m.model", data, "-o", "out", status=3)
    causes = {row["image"]: row["cause"] for row in table("out/failed.csv")}
    assert causes.keys() == {"100", "101", "102", "104"}
    assert "100.bin has no calibration" in causes["100"]
    assert "101.bin is damaged" in causes["101"]
    assert "102.bin is in view" in causes["102"]
    assert "104.txt needs" in causes["104"]
    assert "103: 2 points of its scan are not finite" in ran.err


def test_the_plane_descriptor_lets_the_recogniser_see_what_colour_cannot(town):
    def mean_iou(descriptor):
        model = segdask.train(town / "train", description={"words": [descriptor]})
        segdask.predict(model, town / "test").write("out", overwrite=True)
        return segdask.evaluate("out", town / "test").mean_iou

    assert mean_iou({"name": "planes", "weight": 3}) > mean_iou({"name": "colour", "size": 1}) + 5


def in_camera_frame(points, calibration):
    """Apply KITTI's calibration file, as its development kit does."""
    matrices = {}
    for line in calibration.read_text().strip().splitlines():
        name, numbers = line.split(":")
        matrices[name] = np.float64(numbers.split()).reshape(3, -1)
    to_camera = matrices["Tr_velo_to_cam"]
    return (points @ to_camera[:, :3].T + to_camera[:, 3]) @ matrices["R0_rect"].T


def is_in_box(points, height, width, length, x, y, z, yaw):
    """KITTI gives the middle of a box's floor, and its y points down."""
    dx, dy, dz = (points - [x, y, z]).T
    along = dx * np.cos(yaw) - dz * np.sin(yaw)
    across = dx * np.sin(yaw) + dz * np.cos(yaw)
    return (abs(along) < length / 2) & (abs(across) < width / 2) & (dy < 0) & (dy > -height)


@needs_shared
def test_points_in_a_labelled_box_of_kitti_land_in_its_rectangle():
    margin = 4  # pixels
    n_checked = 0
    for frame in ("000000", "000001", "000002"):
        calibration = DATA / f"kitti/calib/{frame}.txt"
        scan = read_scan(DATA / f"kitti/velodyne/{frame}.bin", calibration)
        points = in_camera_frame(scan.points, calibration)
        pixels, _ = project(scan)
        for line in (DATA / f"kitti/label_2/{frame}.txt").read_text().splitlines():
            top_left, bottom_right, box = np.split(np.float64(line.split()[4:]), [2, 4])
            own = pixels[is_in_box(points, *box)]
            if len(own):
                lands = (own > top_left - margin) & (own < bottom_right + margin)
                assert lands.all(1).mean() > 0.97
            n_checked += len(own)
    assert n_checked > 1000
