"""Boosted decision trees: LightGBM grows them, and they are kept and run as flat arrays."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.extras import require
from segdask.core.jit import kernel
from segdask.core.types import Doubles, Floats, Labels


class Forest(NamedTuple):
    roots: Labels
    splits: Labels  # (nodes, 3): the column, or -1 at a leaf; the node to go to if at most the value; the other node
    values: Doubles  # a threshold, or a leaf's share of the log odds

    def __call__(self, rows: Floats) -> Floats:
        """Return each row's probability."""
        log_odds = _sum_leaves(
            np.ascontiguousarray(rows, np.float32), self.roots, self.splits, self.values
        )
        return (1 / (1 + np.exp(-log_odds))).astype(np.float32)


def require_lightgbm() -> None:
    """Raise an error if trees cannot be grown. Running them needs no library."""
    require("lightgbm", "thesis", load=False)


def boost(
    rows: Floats, targets: Floats, weights: Floats, n_trees: int = 20, n_leaves: int = 16
) -> Forest:
    """Learn probabilities from targets between 0 and 1. The sizes are the thesis's (section 7.4)."""
    import lightgbm

    if not weights.any():
        return Forest(np.zeros(0, np.int32), np.zeros((0, 3), np.int32), np.zeros(0))
    settings = {
        "objective": "cross_entropy",
        "num_leaves": n_leaves,
        "learning_rate": 0.3,
        "max_bin": 31,
    }
    settings |= {
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "use_missing": False,
        "verbose": -1,
    }
    data = lightgbm.Dataset(rows, targets.clip(0, 1), weight=weights / weights.mean())
    return flatten(lightgbm.train(settings, data, n_trees).dump_model())


def flatten(model: dict[str, Any]) -> Forest:
    splits: list[list[int]] = []
    values: list[float] = []

    def add(node: dict[str, Any]) -> int:
        number = len(splits)
        splits.append([-1, 0, 0])
        values.append(node["threshold"] if "threshold" in node else node["leaf_value"])
        if "threshold" in node:
            splits[number] = [
                node["split_feature"],
                add(node["left_child"]),
                add(node["right_child"]),
            ]
        return number

    roots = [add(tree["tree_structure"]) for tree in model["tree_info"]]
    return Forest(
        np.array(roots, np.int32), np.array(splits, np.int32), np.array(values, np.float64)
    )


@kernel
def _sum_leaves(rows: Floats, roots: Labels, splits: Labels, values: Doubles) -> Doubles:
    sums = np.zeros(len(rows))
    for i in range(len(rows)):
        for t in range(len(roots)):
            node = roots[t]
            while splits[node, 0] >= 0:
                node = (
                    splits[node, 1] if rows[i, splits[node, 0]] <= values[node] else splits[node, 2]
                )
            sums[i] += values[node]
    return sums
