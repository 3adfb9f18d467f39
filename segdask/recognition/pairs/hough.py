"""The peaks of the votes' Parzen density, over place, size and angle (section 4.2)."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Doubles
from segdask.recognition.pairs.dictionary import Votes

_PLACE, _SIZE, _ANGLE = (
    0.25,
    0.3,
    0.35,
)  # the window's deviations: in the object's sizes, in log size, in radians


def peaks(votes: Votes, sizes: tuple[float, float], count: int) -> Doubles:
    """Return about the `count` best, the best first, of those whose log size lies within `sizes`."""
    kept = (votes.poses[:, 2] >= sizes[0]) & (votes.poses[:, 2] <= sizes[1])
    poses, weights = votes.poses[kept], votes.weights[kept]
    levels = np.rint(poses[:, 2] / (2 * _SIZE))
    places = np.floor(poses[:, :2] / (2 * _PLACE * np.exp(2 * _SIZE * levels))[:, None]).clip(
        -500, 500
    )
    bins = np.unique(
        places @ [2**20, 2**10] + 16 * levels + np.rint(poses[:, 3] / (2 * _ANGLE)),
        return_inverse=True,
    )[1]
    masses = np.bincount(bins, weights)
    best = np.argsort(-masses, kind="stable")[:count]
    seeds = np.array(
        [np.bincount(bins, weights * column)[best] / masses[best] for column in poses.T]
    ).T
    found = np.array([climb(poses, weights, seed) for seed in seeds]).reshape(-1, 4)
    return found[
        np.argsort([-support(poses, weights, peak).sum() for peak in found], kind="stable")
    ]


def climb(poses: Doubles, weights: Doubles, start: Doubles) -> Doubles:
    """Return the peak that mean shift reaches."""
    for _ in range(4):
        shares = support(poses, weights, start)
        start = (shares @ poses + 1e-9 * start) / (shares.sum() + 1e-9)
    return start


@kernel
def support(poses: Doubles, weights: Doubles, peak: Doubles) -> Doubles:
    """Return how much each vote gives to a peak. The window is the triweight, a Gaussian with no tails."""
    shares, place = np.empty(len(poses)), 1 / (_PLACE * np.exp(peak[2])) ** 2
    for i in range(len(poses)):
        gap = ((poses[i, 0] - peak[0]) ** 2 + (poses[i, 1] - peak[1]) ** 2) * place
        gap += ((poses[i, 2] - peak[2]) / _SIZE) ** 2 + ((poses[i, 3] - peak[3]) / _ANGLE) ** 2
        shares[i] = weights[i] * max(1 - gap / 9, 0) ** 3
    return shares
