"""The texture of a whole object, which the paper leaves room for: linear maps from the gradients in its frame.

A coarse one proposes poses. Fine ones correct a pose (supervised descent; Xiong and De la Torre, 2013), judge it, and
guess the object's shape.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segdask.core.jit import kernel
from segdask.core.ordering import ascending
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.hog import BINS, CELL, CHANNELS, describe_cells
from segdask.recognition.pairs.dictionary import Scene
from segdask.recognition.pairs.poses import change, crop, distances, distinct, stepped, warp
from segdask.recognition.pairs.pyramid import Pyramid

REACH = 1.3  # of the fine grid, as a multiple of the object's box
_COARSE_REACH, _COARSE_CELLS, _FINE_CELLS = 1.15, 80, 400
_SHAPE_POINTS = 2  # along each side of a fine cell
_SCALE_STEP = np.log(2) / 4
_WIDE, _NARROW = (
    np.array([0.07, 0.07, 0.11, 0.11, 0.11]),
    np.array([0.02, 0.02, 0.035, 0.035, 0.035]),
)  # of jitter
_N_JITTERED, _N_RANDOM = 900, 2500
_PENALTY = {"coarse": 2.0, "step": 3.0, "judge": 4.0, "shape": 2.0}  # of the ridges


class Template(NamedTuple):
    """The last row of each map is its bias."""

    size: Doubles  # the usual log width and log height
    grids: Counts  # (2, 2) the rows and columns of the coarse cells, and of the fine
    coarse: Floats
    steps: Floats  # (2, D + 1, 5) for large errors, then for small
    judge: Floats
    shape: Floats

    def propose(
        self, pyramid: Pyramid, sizes: tuple[float, float], max_turn: float, count: int
    ) -> Doubles:
        """Return the `count` best poses with a log size within `sizes`."""
        (rows, columns), found = self.grids[0].tolist(), [np.zeros((0, 7))]
        offsets, weights, starts, turns = _turned(
            self.coarse.tobytes(), rows, columns, round(max_turn * BINS / np.pi)
        )
        for size in np.arange(sizes[0], sizes[1] + _SCALE_STEP, _SCALE_STEP):
            side = _COARSE_REACH * np.exp(size) / np.sqrt(rows * columns)  # of a cell, in pixels
            grid = max(1, round(pyramid.shape[0] / side)), max(1, round(pyramid.shape[1] / side))
            whole = np.r_[
                np.divide(pyramid.shape[::-1], 2), np.log(np.multiply(grid[::-1], side)), 0, 1
            ]
            scores = _correlate(
                describe_cells(pyramid.crop(whole, grid, 1)), offsets, weights, starts
            )
            best = ascending((scores.max() - scores.max(0)).ravel(), 2 * count)
            y, x = np.divmod(best, grid[1])
            places = whole[:2] + (np.column_stack([x, y]) + 0.5 - np.divide(grid[::-1], 2)) * side
            extents = np.broadcast_to(self.size - self.size.mean() + size, (len(best), 2))
            found.append(
                np.column_stack(
                    [places, extents, turns[scores[:, y, x].argmax(0)], scores[:, y, x].max(0)]
                )
            )
        poses = np.vstack(found)
        poses = poses[np.argsort(-poses[:, 6], kind="stable"), :6]
        return poses[distinct(poses, 0.7, count)]

    def correct(self, pyramid: Pyramid, poses: Doubles, kept: float = 1) -> tuple[Doubles, Floats]:
        """Return better poses, and the fine features there. After each step, only a share of the best are kept."""
        features = self.features(pyramid, poses)
        for steps in self.steps[0], self.steps[1], self.steps[1]:
            changes = _apply(steps, features).clip(-0.3, 0.3)
            poses = np.array([stepped(*pair) for pair in zip(poses, changes, strict=True)]).reshape(
                -1, 6
            )
            features = self.features(pyramid, poses)
            best = np.sort(
                np.argsort(-self.margins(features), kind="stable")[: math.ceil(kept * len(poses))]
            )
            poses, features = poses[best], features[best]
        return poses, features

    def features(self, pyramid: Pyramid, poses: Doubles) -> Floats:
        grid = tuple(self.grids[1].tolist())
        cells = [describe_cells(pyramid.crop(pose, grid, REACH)) for pose in poses]
        return np.array(cells, np.float32).reshape(len(poses), CHANNELS * grid[0] * grid[1])

    def margins(self, features: Floats) -> Floats:
        return _apply(self.judge, features)[:, 0]

    def outline(self, features: Floats) -> Floats:
        """Return about the probability of the object at each point of a map over `REACH` times its box."""
        return _apply(self.shape, features).reshape(_SHAPE_POINTS * self.grids[1])


def learn_template(
    scenes: Sequence[Scene], size: Doubles, max_turn: float, rng: np.random.Generator
) -> Template:
    aspect = np.exp((size[0] - size[1]) / 2)
    grids = (
        np.array([[n**0.5 / aspect, n**0.5 * aspect] for n in (_COARSE_CELLS, _FINE_CELLS)])
        .round()
        .clip(2, 60)
    )
    coarse, fine = map(tuple, grids.astype(int).tolist())
    crops = _Crops(scenes, size, rng)
    elsewhere = [
        (i, pose) for i, pose in crops.anywhere(_N_RANDOM) if _misses(scenes[i], pose[None])[0]
    ]
    objects = crops.jittered(_WIDE / 2, coarse, _COARSE_REACH, usual=True)[0]
    others = np.array(
        [
            describe_cells(crops.pyramids[i].crop(p, coarse, _COARSE_REACH)).ravel()
            for i, p in elsewhere
        ]
    )
    wide, narrow = (
        crops.jittered(_WIDE, fine, REACH, usual=True),
        crops.jittered(_NARROW, fine, REACH),
    )
    both = ridge(narrow[0], np.hstack(narrow[1:]), _PENALTY["shape"])
    steps = np.array([ridge(wide[0], wide[1], _PENALTY["step"]), both[:, :5]])
    proposer = _separate(objects, others, _PENALTY["coarse"])
    template = Template(
        size, grids.astype(np.int64), proposer, steps, both[:, :1], both[:, 5:].copy()
    )
    # What the first coarse map mistakes for the object is what the second, and the judge, must learn to refuse.
    hard, wrong = [others], []
    # An image with no object serves again on its side. Small windows are so many that large ones get a search apart.
    turned = [
        (scene, Pyramid(np.ascontiguousarray(scene.grey.T)))
        for scene in scenes
        if not len(scene.poses)
    ]
    for scene, pyramid in (sources := [*zip(scenes, crops.pyramids, strict=True), *turned]):
        (least, most), count = (
            size_range(size, pyramid.shape, 0.45),
            1 + _N_RANDOM // len(sources) // 2,
        )
        spans = (least, most - 0.6), (max(least, most - 0.5), most)
        poses = np.vstack([template.propose(pyramid, span, max_turn, count) for span in spans])
        missed = poses[_misses(scene, poses)]
        hard += [
            describe_cells(pyramid.crop(pose, coarse, _COARSE_REACH)).reshape(1, -1)
            for pose in missed
        ]
        poses, features = template.correct(pyramid, missed)
        wrong.append(features[_misses(scene, poses)])
    return template._replace(
        coarse=_separate(objects, np.vstack(hard), _PENALTY["coarse"]),
        judge=_separate(narrow[0], np.vstack(wrong), _PENALTY["judge"]),
    )


def size_range(size: Doubles, shape: tuple[int, ...], smallest: float) -> tuple[float, float]:
    """Return the log sizes to search: from a share of the usual size, or the least that can be seen, to the frame's."""
    largest = float(
        min(np.log(max(shape)) - size.max(), np.log(min(shape)) - size.min()) + size.mean() + 0.1
    )
    visible = min(np.log(0.7 * CELL * _COARSE_CELLS**0.5), size.mean() - 0.2)
    return float(max(size.mean() + np.log(smallest), visible)), largest


def face_one_way(scenes: Sequence[Scene]) -> None:
    """Mark as mirrored the poses of the objects that look more like the others that way."""
    views = [(Pyramid(scene.grey), pose) for scene in scenes for pose in scene.poses]
    own, mirrored = (
        np.array(
            [
                describe_cells(pyramid.crop(pose * [1, 1, 1, 1, 1, way], (8, 8), 1.1)).ravel()
                for pyramid, pose in views
            ]
        )
        for way in (1, -1)
    )
    signs = np.sign(np.linalg.svd(own - mirrored, full_matrices=False)[0][:, 0] + 1e-12)
    for (_, pose), sign in zip(views, signs * np.sign(signs.sum() + 0.5), strict=True):
        pose[5] = sign


class _Crops:
    def __init__(self, scenes: Sequence[Scene], size: Doubles, rng: np.random.Generator) -> None:
        self.scenes, self.size, self.rng, self.pyramids = (
            scenes,
            size,
            rng,
            [Pyramid(scene.grey) for scene in scenes],
        )
        self.objects = [
            (i, number) for i, scene in enumerate(scenes) for number in range(len(scene.poses))
        ]

    def anywhere(self, count: int) -> list[tuple[int, Doubles]]:
        found = []
        for i in self.rng.integers(len(self.scenes), size=count):
            place, growth = (
                self.rng.uniform(0, self.pyramids[i].shape[::-1]),
                self.rng.uniform(-1, 0.2),
            )
            found.append(
                (
                    i,
                    np.r_[
                        place,
                        self.size + growth,
                        self.rng.uniform(-0.8, 0.8),
                        self.rng.choice([-1, 1]),
                    ],
                )
            )
        return found

    def jittered(
        self, deviations: Doubles, grid: tuple[int, int], reach: float, usual: bool = False
    ) -> list[Floats]:
        """Return features near true poses, the steps back to those, and the masks. `usual` poses have the usual aspect.

        Most objects are laid on another background, so that what is usually around them is not taken for them.
        """
        rows, points = [], (_SHAPE_POINTS * grid[0], _SHAPE_POINTS * grid[1])
        for turn, (other, behind) in enumerate(self.anywhere(_N_JITTERED)):
            i, number = self.objects[turn * len(self.objects) // _N_JITTERED]
            truth, mask = (
                self.scenes[i].poses[number],
                (self.scenes[i].instances == number + 1).astype(np.float32),
            )
            start = (
                np.r_[truth[:2], self.size - self.size.mean() + truth[2:4].mean(), truth[4:]]
                if usual
                else truth
            )
            step = self.rng.normal(0, deviations)
            pose = stepped(start, step[[0, 1, 2, 2, 4]] if usual else step)
            pixels = self.pyramids[i].crop(pose, grid, reach)
            if turn % 4:
                backdrop = self.pyramids[other].crop(behind, grid, reach)
                pixels = backdrop + crop(mask, pose, pixels.shape, reach, 1.0) * (pixels - backdrop)
            rows.append(
                (
                    describe_cells(pixels).ravel(),
                    change(pose, truth),
                    crop(mask, pose, points, reach, 1.0).ravel(),
                )
            )
        return [np.array(column, np.float32) for column in zip(*rows, strict=True)]


def _misses(scene: Scene, poses: Doubles) -> np.ndarray:
    return np.all(
        [np.ones(len(poses), bool), *(distances(truth, poses) > 0.8 for truth in scene.poses)],
        axis=0,
    )


def ridge(rows: Floats, targets: Floats, penalty: float) -> Floats:
    """Return the weights, then the bias. The penalty is in units of a row's mean squared distance from their mean."""
    mean, offset = rows.mean(0), targets.mean(0)
    rows, targets = rows - mean, targets - offset
    gram = rows @ rows.T if (dual := len(rows) < rows.shape[1]) else rows.T @ rows
    gram[np.diag_indices(len(gram))] += penalty * gram.trace() / len(rows) + 1e-6
    weights = (
        rows.T @ np.linalg.solve(gram, targets) if dual else np.linalg.solve(gram, rows.T @ targets)
    )
    return np.vstack([weights, offset - mean @ weights]).astype(np.float32)


def _separate(objects: Floats, others: Floats, penalty: float) -> Floats:
    """A support vector machine with the squared hinge, by Newton's steps: each is a ridge on the rows in the margin."""
    rows = np.vstack([objects, others.reshape(-1, objects.shape[1])])
    signs, active = (
        np.where(np.arange(len(rows)) < len(objects), 1, -1).astype(np.float32)[:, None],
        slice(None),
    )
    for _ in range(3):
        weights = ridge(rows[active], signs[active], penalty)
        active = (signs * _apply(weights, rows) < 1)[:, 0]  # type: ignore[assignment]
    return weights


def _apply(weights: Floats, features: Floats) -> Floats:
    return features @ weights[:-1] + weights[-1]


@lru_cache(16)
def _turned(
    coarse: bytes, rows: int, columns: int, n_turns: int
) -> tuple[Counts, Floats, Counts, Doubles]:
    """Return the coarse map, turned and mirrored, as taps: their offsets and weights, where each copy's start, and
    each copy's angle and side."""
    planes = np.pad(
        np.frombuffer(coarse, np.float32)[:-1].reshape(CHANNELS, rows, columns),
        ((0, 0), (1, 1), (1, 1)),
    )
    radius, taps, turns = int(np.hypot(rows, columns) / 2 + 1), [], []
    for shift, way in ((shift, way) for shift in range(-n_turns, n_turns + 1) for way in (1, -1)):
        cos, sin = np.cos(angle := shift * np.pi / BINS), np.sin(angle)
        steps = np.array([[way * cos, way * sin], [-sin, cos]])
        origin = np.array([columns + 1, rows + 1]) / 2 - steps @ [radius, radius]
        order = [*(way * (np.arange(BINS) - shift) % BINS), BINS, BINS + 1]
        copy = np.array(
            [
                warp(planes[channel], steps, origin, 2 * radius + 1, 2 * radius + 1)
                for channel in order
            ]
        )
        strengths = abs(copy).sum(0)
        places = np.argwhere(strengths > 0.1 * strengths[strengths > 0].mean())
        taps.append((places - radius, copy[:, *places.T].T))
        turns.append((angle, way))
    offsets, weights = map(np.concatenate, zip(*taps, strict=True))
    return (
        offsets,
        np.ascontiguousarray(weights),
        np.cumsum([0, *(len(some) for some, _ in taps)]),
        np.array(turns),
    )


@kernel
def _correlate(cells: Floats, offsets: Counts, weights: Floats, starts: Counts) -> Floats:
    """Return each copy's score at each cell. Beyond the frame lie cells like the frame's average."""
    _, rows, columns = cells.shape
    margin = np.abs(offsets).max()
    width = columns + margin  # one margin serves as a row's right and the next one's left
    planes = np.zeros((CHANNELS, (rows + 2 * margin + 1) * width), np.float32)
    means, scores = (
        np.empty(CHANNELS, np.float32),
        np.zeros((len(starts) - 1, rows * width), np.float32),
    )
    for c in range(CHANNELS):
        means[c] = cells[c].mean() if c >= BINS else cells[:BINS].mean()
        for y in range(rows):
            planes[c, (y + margin) * width + margin :][:columns] = cells[c, y] - means[c]
    for copy in range(len(scores)):
        target, bias = scores[copy], np.float32(0)
        for tap in range(starts[copy], starts[copy + 1]):
            dy, dx = offsets[tap]
            first, last = max(0, -dy) * width, min(rows, rows - dy) * width
            at, part = first + (dy + margin) * width + dx + margin, target[first : max(first, last)]
            for c in range(0, CHANNELS, 7):
                w, p = weights[tap, c:], planes[c:]
                w0, w1, w2, w3, w4, w5, w6 = w[0], w[1], w[2], w[3], w[4], w[5], w[6]
                p0, p1, p2, p3, p4, p5, p6 = (
                    p[0, at:],
                    p[1, at:],
                    p[2, at:],
                    p[3, at:],
                    p[4, at:],
                    p[5, at:],
                    p[6, at:],
                )
                for i in range(len(part)):
                    part[i] += (
                        w0 * p0[i]
                        + w1 * p1[i]
                        + w2 * p2[i]
                        + (w3 * p3[i] + w4 * p4[i] + w5 * p5[i] + w6 * p6[i])
                    )
            for c in range(CHANNELS):
                bias += weights[tap, c] * means[c]
        target += bias
    return scores.reshape(len(scores), rows, width)[:, :, :columns].copy()
