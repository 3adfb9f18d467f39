"""Simulated streets: boxes and spheres, seen by a camera and by a scanner at the same place.

Lengths are in metres. Forward is x, left is y, and up is z.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

SHAPE = (192, 448)
FOCAL_LENGTH = 300.0  # in pixels
SENSOR_HEIGHT = 1.7
SCANNER_RANGE = 60
PROJECTION = np.array(
    [[SHAPE[1] / 2, -FOCAL_LENGTH, 0, 0], [0.65 * SHAPE[0], 0, -FOCAL_LENGTH, 0], [1, 0, 0, 0]]
)
OTHER, BUILDING, BARE_WALL, TREE = range(4)


class Box(NamedTuple):
    low: tuple  # corner
    high: tuple
    truth: int  # only a BUILDING has windows


class Tree(NamedTuple):
    centre: np.ndarray
    radius: float


def lay_out(rng):
    """Return the boxes, which are a row of buildings and a van, and two trees in front of them."""
    boxes = []
    y = -26.0
    while y < 22:
        width = rng.uniform(6, 12)
        is_near = rng.random() < 0.8
        x = rng.uniform(16, 26) if is_near else rng.uniform(70, 90)
        is_built_on = rng.random() < 0.8
        if is_built_on:
            is_bare = is_near and rng.random() < 0.3
            top = rng.uniform(5, 9) * (1 + x / 50)
            truth = BARE_WALL if is_bare else BUILDING
            boxes.append(Box((x, y, -SENSOR_HEIGHT), (x + 8, y + width, top), truth))
        y += width + rng.uniform(0, 3)
    trees = []
    for _ in range(2):
        centre = np.array([rng.uniform(10, 14), rng.uniform(-8, 8), rng.uniform(0.6, 1.4)])
        trees.append(Tree(centre, rng.uniform(1.5, 2.2)))
    x = rng.uniform(8, 13)
    y = rng.uniform(-8, 5)
    boxes.append(Box((x, y, -SENSOR_HEIGHT), (x + 2, y + 3.5, 0.1), OTHER))
    return boxes, trees


def trace(rays, boxes, trees, rng):
    """Return the distance, the grey level and the truth that each unit ray meets."""
    points_down = rays[:, 2] < 0
    greys = np.where(points_down, rng.normal(90, 5, len(rays)), 215.0)  # road, or sky
    truth = np.full(len(rays), OTHER)
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.where(points_down, -SENSOR_HEIGHT / rays[:, 2], np.inf)
        for box in boxes:
            # A ray is inside the box where it is between the two faces of all three axes.
            near, far = np.sort(np.array([box.low, box.high])[:, None] / rays, axis=0)
            entry = near.max(1)
            hit = (entry < far.min(1)) & (entry > 0) & (entry < distances)
            x, y, z = (rays[hit] * entry[hit, None]).T
            is_window = ((x + y) % 1.6 < 0.8) & (z % 1.8 < 1) & (box.truth == BUILDING)
            distances[hit] = entry[hit]
            greys[hit] = rng.uniform(130, 190) - 80 * is_window
            truth[hit] = box.truth
    for centre, radius in trees:
        along = rays @ centre
        half_chord = np.sqrt(np.maximum(radius**2 - centre @ centre + along**2, 0))
        in_crown = (half_chord > 0) & (along > 0) & (along < distances)
        # A crown is sparse, so a façade shows through it.
        on_leaf = in_crown & (rng.random(len(rays)) < 0.6)
        distances[on_leaf] = (along + half_chord * rng.uniform(-1, 1, len(rays)))[on_leaf]
        greys[on_leaf] = 0.65 * greys[on_leaf] + rng.normal(30, 6, on_leaf.sum())
        truth[in_crown] = TREE
    return distances, greys, truth


def camera_rays():
    ys, xs = np.indices(SHAPE).reshape(2, -1)
    rays = np.linalg.solve(PROJECTION[:, :3], np.vstack([xs, ys, np.ones(len(xs))])).T
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def scanner_rays(beams, field):
    """`beams` counts them upwards and around. They reach `field` radians to either side."""
    elevations = np.linspace(-0.35, 0.2, beams[0])
    azimuths = np.linspace(-field, field, beams[1])
    up, around = (angles.ravel() for angles in np.meshgrid(elevations, azimuths))
    return np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def street(seed, beams=(64, 900), field=0.7):
    """Return an image, each pixel's truth, and the points of a scan."""
    rng = np.random.default_rng(seed)
    boxes, trees = lay_out(rng)
    _, greys, truth = trace(camera_rays(), boxes, trees, rng)
    rays = scanner_rays(beams, field)
    distances, _, _ = trace(rays, boxes, trees, rng)
    distances += rng.normal(0, 0.02, len(rays))
    in_range = distances < SCANNER_RANGE
    points = rays[in_range] * distances[in_range, None]
    image = (greys + rng.normal(0, 1.5, len(greys))).clip(0, 255).astype(np.uint8)
    return image.reshape(SHAPE), truth.reshape(SHAPE), points


def write_streets(folder, seeds):
    """Write a dataset folder with scans in KITTI's format, and return its path."""
    folder = Path(folder)
    for name in ("images", "masks", "scans"):
        (folder / name).mkdir(parents=True)
    (folder / "classes.txt").write_text("background\nbuilding\n")
    (folder / "calib.txt").write_text("P: " + " ".join(map(str, PROJECTION.ravel())))
    for seed in seeds:
        image, truth, points = street(seed, (64, 400))
        mask = np.isin(truth, (BUILDING, BARE_WALL)).astype(np.uint8)
        Image.fromarray(image).save(folder / f"images/{seed}.png")
        Image.fromarray(mask).save(folder / f"masks/{seed}.png")
        with_reflectance = np.pad(points, ((0, 0), (0, 1)))
        with_reflectance.astype("<f4").tofile(folder / f"scans/{seed}.bin")
    return folder
