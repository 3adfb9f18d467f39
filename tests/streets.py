"""Simulated streets with known truth: boxes and spheres, seen by a camera and by a scanner at the same place."""

from pathlib import Path

import numpy as np
from PIL import Image

SHAPE, FOCAL, HEIGHT = (192, 448), 300.0, 1.7
OTHER, BUILDING, BARE_WALL, TREE = range(4)
PROJECTION = np.array([[SHAPE[1] / 2, -FOCAL, 0, 0], [0.65 * SHAPE[0], 0, -FOCAL, 0], [1, 0, 0, 0]])


def lay_out(rng):
    """Return boxes, (low, high, look), and trees, (centre, radius). Forward is x, left y, and up z."""
    boxes, trees, y = [], [], -26.0
    while y < 22:
        width, x = (
            rng.uniform(6, 12),
            rng.uniform(16, 26) if rng.random() < 0.8 else rng.uniform(70, 90),
        )
        if rng.random() < 0.8:
            look, top = (
                "bare" if x < 30 and rng.random() < 0.3 else "windows",
                rng.uniform(5, 9) * (1 + x / 50),
            )
            boxes.append(((x, y, -HEIGHT), (x + 8, y + width, top), look))
        y += width + rng.uniform(0, 3)
    for _ in range(2):
        trees.append(
            (
                np.array([rng.uniform(10, 14), rng.uniform(-8, 8), rng.uniform(0.6, 1.4)]),
                rng.uniform(1.5, 2.2),
            )
        )
    x, y = rng.uniform(8, 13), rng.uniform(-8, 5)
    boxes.append(((x, y, -HEIGHT), (x + 2, y + 3.5, 0.1), "van"))
    return boxes, trees


def trace(rays, boxes, trees, rng):
    """Return each ray's distance, grey level and truth. Crowns are sparse, so a façade shows through them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.where(rays[:, 2] < 0, -HEIGHT / rays[:, 2], np.inf)
        greys, truth = (
            np.where(rays[:, 2] < 0, rng.normal(90, 5, len(rays)), 215.0),
            np.full(len(rays), OTHER),
        )
        for low, high, look in boxes:
            ends = np.sort(np.array([low, high])[:, None] / rays, axis=0)
            enter = ends[0].max(1)
            hit = (enter < ends[1].min(1)) & (enter > 0) & (enter < distances)
            x, y, z = (rays[hit] * enter[hit, None]).T
            window = ((x + y) % 1.6 < 0.8) & (z % 1.8 < 1) & (look == "windows")
            distances[hit], greys[hit] = enter[hit], rng.uniform(130, 190) - 80 * window
            truth[hit] = {"windows": BUILDING, "bare": BARE_WALL, "van": OTHER}[look]
    for centre, radius in trees:
        along = rays @ centre
        depth = np.sqrt(np.maximum(radius**2 - centre @ centre + along**2, 0))
        crown = (depth > 0) & (along > 0) & (along < distances)
        leaf = crown & (rng.random(len(rays)) < 0.6)
        distances[leaf] = (along + depth * rng.uniform(-1, 1, len(rays)))[leaf]
        greys[leaf], truth[crown] = 0.65 * greys[leaf] + rng.normal(30, 6, leaf.sum()), TREE
    return distances, greys, truth


def street(seed, beams=(64, 900), field=0.7):
    """Return an image, each pixel's truth, and a scan that reaches 60 m."""
    rng = np.random.default_rng(seed)
    things, pixels = (
        lay_out(rng),
        np.vstack([np.indices(SHAPE)[::-1].reshape(2, -1), np.ones(np.prod(SHAPE))]),
    )
    rays = np.linalg.solve(PROJECTION[:, :3], pixels).T
    _, greys, truth = trace(rays / np.linalg.norm(rays, axis=1, keepdims=True), *things, rng)
    up, around = (
        a.ravel()
        for a in np.meshgrid(
            np.linspace(-0.35, 0.2, beams[0]), np.linspace(-field, field, beams[1])
        )
    )
    rays = np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    distances = trace(rays, *things, rng)[0] + rng.normal(0, 0.02, len(rays))
    image = (greys + rng.normal(0, 1.5, len(greys))).clip(0, 255).astype(np.uint8).reshape(SHAPE)
    return image, truth.reshape(SHAPE), (rays * np.minimum(distances, 99)[:, None])[distances < 60]


def write_streets(folder, seeds):
    for name in ("images", "masks", "scans"):
        Path(folder, name).mkdir(parents=True)
    Path(folder, "classes.txt").write_text("background\nbuilding\n")
    Path(folder, "calib.txt").write_text("P: " + " ".join(map(str, PROJECTION.ravel())))
    for seed in seeds:
        image, truth, points = street(seed, (64, 400))
        Image.fromarray(image).save(f"{folder}/images/{seed}.png")
        Image.fromarray(np.isin(truth, (BUILDING, BARE_WALL)).astype(np.uint8)).save(
            f"{folder}/masks/{seed}.png"
        )
        np.pad(points, ((0, 0), (0, 1))).astype("<f4").tofile(f"{folder}/scans/{seed}.bin")
    return Path(folder)
