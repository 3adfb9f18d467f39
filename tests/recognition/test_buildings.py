import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from plyfile import PlyData, PlyElement

import segdask
from segdask.core.picture import Picture
from segdask.features.scans import points
from segdask.features.scans.orientograms import describe_blocks, orientograms
from segdask.features.scans.planes import attach_scan, project, view_of
from segdask.formats.scans import PARTS, decode_scan
from tests import streets
from tests.shared import DATA, needs_shared
from tests.strategies import generators
from tests.tools import read, table


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    streets.write_streets(folder / "test", range(100, 110))
    with segdask.Session(work=folder / "work"):
        segdask.train(streets.write_streets(folder / "train", range(12)), "orientogram").save(
            folder / "m.model"
        )
    return folder


def read_scan(scan, calibration):
    origins = dict(zip(PARTS, map(str, (scan, calibration)), strict=True))
    return decode_scan({part: Path(path).read_bytes() for part, path in origins.items()}, origins)


def test_an_orientogram_peaks_across_the_stripes():
    ys, xs = np.indices((64, 80))
    picture = Picture(np.uint8(128 + 100 * np.sin((xs + ys) / 3))[..., None])
    assert (orientograms(picture)[:, 1:3, 1:4].argmax(-1) == 12).all()
    assert describe_blocks(picture).shape == (4, 5, 14)


@given(generators)
def test_neighbourhoods_are_those_within_the_radius(rng):
    cloud = rng.normal(5e6, [1, 0.6, 0.2], (300, 3))
    counts, variances, upright = points.shapes(cloud, 0.6)
    for i in range(0, 300, 10):
        near = cloud[np.linalg.norm(cloud - cloud[i], axis=1) <= 0.6]
        values, vectors = np.linalg.eigh(np.cov(near.T, bias=True))
        assert counts[i] == len(near)
        assert_allclose(variances[i], values, atol=2e-4)
        assert values[1] - values[0] < 2e-3 or abs(upright[i] - abs(vectors[2, 0])) < 0.01


def test_a_slope_is_ground_a_wall_a_plane_and_a_crown_scatter(rng):
    u, v = rng.uniform(0, 8, (2, 6000))
    ground, wall = np.column_stack([u, v, 0.04 * u]), np.column_stack([0 * u + 8, u, 1 + v])
    kinds, walls = points.class_points(
        np.vstack([ground, wall, rng.normal([3, 4, 4], 0.6, (6000, 3))]), 0.6
    )
    assert min((own == kind).mean() for kind, own in enumerate(kinds.reshape(3, -1))) > 0.95
    assert_allclose(walls.reshape(3, -1).mean(1), [0, 1, 0], atol=0.03)


def test_fusion_beats_each_sensor_removes_trees_and_keeps_bare_walls(town):
    model, maps = segdask.load(town / "m.model"), []
    for seed in range(100, 110):
        (image, truth, _), files = (
            streets.street(seed, (2, 2)),
            (town / f"test/scans/{seed}.bin", town / "test/calib.txt"),
        )
        fused, picture = model.predict(image, *files), Picture(image[..., None])
        attach_scan(picture, read_scan(*files), image.shape)
        view, superpixels = view_of(picture), fused.superpixels
        owners = superpixels.labels[view.on(image.shape)]
        votes = np.bincount(owners, 2 * view.classed.walls[view.seen] - 1, superpixels.n_regions)
        maps.append(
            [truth, model.predict(image).labels, (votes > 0)[superpixels.labels], fused.labels]
        )
    truth, camera, scanner, fused = np.moveaxis(maps, 1, 0)
    building = np.isin(truth, (streets.BUILDING, streets.BARE_WALL))
    ious = [
        (building & (found > 0)).sum() / (building | (found > 0)).sum()
        for found in (camera, scanner, fused)
    ]
    assert ious[2] > max(ious[:2]) + 0.02
    assert fused[truth == streets.TREE].mean() < min(0.3, camera[truth == streets.TREE].mean())
    assert fused[truth == streets.BARE_WALL].mean() > max(
        0.7, camera[truth == streets.BARE_WALL].mean()
    )


def test_every_format_and_a_store_give_the_same_masks_and_clouds(cli, town):
    cli(
        "predict",
        town / "m.model",
        data := Path(shutil.copytree(town / "test", "data")),
        "-o",
        "plain",
    )
    first, second = (
        np.fromfile(data / f"scans/{name}.bin", "<f4").reshape(-1, 4)[:, :3] for name in (100, 101)
    )
    PlyData(
        [PlyElement.describe(np.rec.fromarrays(first.T, names="x,y,z"), "vertex")], text=True
    ).write(data / "scans/100.ply")
    las = laspy.create()
    las.header.scales = [1e-6] * 3
    las.xyz = second
    las.write(data / "scans/101.las")
    for name in (100, 101):
        (data / f"scans/{name}.bin").unlink()
    cli("ingest", data, "-o", "data.zarr")
    cli("predict", town / "m.model", "data.zarr", "-o", "out")
    for name in (100, 101, 102):
        assert_array_equal(read(f"out/masks/{name}.png"), read(f"plain/masks/{name}.png"))
    cloud = PlyData.read("out/clouds/100.ply")["vertex"]
    assert_allclose(cloud["z"], first[:, 2])
    assert (set(cloud["label"]), set(cloud["kind"])) == ({0, 1, 255}, {0, 1, 2})
    cli("report", "out")
    assert "ground, planes and scatter" in Path("out/report.html").read_text()


def test_a_bad_scan_is_named_and_the_other_frames_are_done(cli, town):
    (data := Path(shutil.copytree(town / "test", "data")) / "calib").mkdir()
    for name in range(101, 110):
        shutil.copy("data/calib.txt", data / f"{name}.txt")
    Path("data/scans/101.bin").write_bytes(Path("data/scans/101.bin").read_bytes()[:-3])
    np.float32([[-5, 0, 0, 0]]).tofile("data/scans/102.bin")
    np.r_[np.fromfile("data/scans/103.bin", "<f4"), np.float32([np.nan] * 8)].tofile(
        "data/scans/103.bin"
    )
    (data / "104.txt").write_text("P: 1 2 3")
    ran = cli("predict", town / "m.model", "data", "-o", "out", status=3)
    causes = {row["image"]: row["cause"] for row in table("out/failed.csv")}
    expected = {
        "100": "100.bin has no calibration",
        "101": "101.bin is damaged",
        "102": "102.bin is in view",
        "104": "104.txt needs",
    }
    assert causes.keys() == expected.keys()
    assert all(expected[name] in cause for name, cause in causes.items())
    assert "103: 2 points of its scan are not finite" in ran.err


def test_the_plane_descriptor_lets_the_recogniser_see_what_colour_cannot(town):
    scores = []
    for words in ([{"name": "colour", "size": 1}], [{"name": "planes", "weight": 3}]):
        segdask.predict(
            segdask.train(town / "train", extractor={"words": words}), town / "test"
        ).write("out", True)
        scores.append(segdask.evaluate("out", town / "test").mean_iou)
    assert scores[1] > scores[0] + 5


@needs_shared
def test_points_in_a_labelled_box_of_kitti_land_in_its_rectangle():
    n_checked = 0
    for frame in ("000000", "000001", "000002"):
        scan = read_scan(
            DATA / f"kitti/velodyne/{frame}.bin", calibration := DATA / f"kitti/calib/{frame}.txt"
        )
        rows = {
            line.split(":")[0]: np.float64(line.split()[1:]).reshape(3, -1)
            for line in calibration.read_text().strip().split("\n")
        }
        camera = (
            scan.points @ rows["Tr_velo_to_cam"][:, :3].T + rows["Tr_velo_to_cam"][:, 3]
        ) @ rows["R0_rect"].T
        for line in (DATA / f"kitti/label_2/{frame}.txt").read_text().splitlines():
            *corners, height, width, length, x, y, z, turn = np.float64(line.split()[4:])
            dx, dy, dz = (camera - [x, y, z]).T
            along, across = (
                dx * np.cos(turn) - dz * np.sin(turn),
                dx * np.sin(turn) + dz * np.cos(turn),
            )
            inside = project(scan)[0][
                (abs(along) < length / 2) & (abs(across) < width / 2) & (dy < 0) & (dy > -height)
            ]
            assert (
                not len(inside)
                or ((inside > np.subtract(corners[:2], 4)) & (inside < np.add(corners[2:], 4)))
                .all(1)
                .mean()
                > 0.97
            )
            n_checked += len(inside)
    assert n_checked > 1000
