"""Boosted decision trees: LightGBM grows them, and they are kept and run as flat arrays."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.extras import require
from segdask.core.process.jit import kernel
from segdask.core.types import Doubles, Floats, Labels

# Both sizes are the thesis's (section 7.4).
_N_TREES = 20
_N_LEAVES = 16

_LIGHTGBM_SETTINGS = {
    "objective": "cross_entropy",
    "num_leaves": _N_LEAVES,
    # These two are chosen by hand.
    "learning_rate": 0.3,
    "max_bin": 31,
    # These three make the same data give the same trees.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    # A `Forest` has no branch for missing values.
    "use_missing": False,
    "verbose": -1,
}


class Forest(NamedTuple):
    roots: Labels  # each tree's first node
    # (nodes, 3): the column to test, or -1 at a leaf; the next node if the row's value there is at
    # most the threshold; the next node otherwise.
    splits: Labels
    values: Doubles  # each node's threshold, or a leaf's share of the log odds

    def __call__(self, rows: Floats) -> Floats:
        """Return each row's probability."""
        rows = np.ascontiguousarray(rows, np.float32)
        log_odds = _sum_leaves(rows, self.roots, self.splits, self.values)
        return (1 / (1 + np.exp(-log_odds))).astype(np.float32)


def require_lightgbm() -> None:
    """Raise an error if trees cannot be grown. Running them needs no library."""
    require("lightgbm", "thesis", load=False)


def boost(rows: Floats, targets: Floats, weights: Floats) -> Forest:
    """Learn probabilities from targets between 0 and 1."""
    lightgbm = require("lightgbm", "thesis")
    if not weights.any():
        return Forest(np.zeros(0, np.int32), np.zeros((0, 3), np.int32), np.zeros(0))
    data = lightgbm.Dataset(rows, targets.clip(0, 1), weight=weights / weights.mean())
    booster = lightgbm.train(_LIGHTGBM_SETTINGS, data, _N_TREES)
    return flatten(booster.dump_model())


def flatten(model: dict[str, Any]) -> Forest:
    """Return the trees of a model that LightGBM has dumped as JSON."""
    splits: list[list[int]] = []
    values: list[float] = []

    def add(node: dict[str, Any]) -> int:
        """Append a node and all below it, and return its number."""
        number = len(splits)
        splits.append([-1, 0, 0])
        if "threshold" not in node:
            values.append(node["leaf_value"])
            return number
        values.append(node["threshold"])
        left = add(node["left_child"])
        right = add(node["right_child"])
        splits[number] = [node["split_feature"], left, right]
        return number

    roots = [add(tree["tree_structure"]) for tree in model["tree_info"]]
    return Forest(np.array(roots, np.int32), np.array(splits, np.int32), np.array(values, float))


@kernel
def _sum_leaves(rows: Floats, roots: Labels, splits: Labels, values: Doubles) -> Doubles:
    sums = np.zeros(len(rows))
    for i in range(len(rows)):
        for tree in range(len(roots)):
            node = roots[tree]
            while splits[node, 0] >= 0:
                goes_left = rows[i, splits[node, 0]] <= values[node]
                node = splits[node, 1] if goes_left else splits[node, 2]
            sums[i] += values[node]
    return sums
