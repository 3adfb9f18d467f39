"""Measures of how well results agree with the truth."""

from segdask.evaluation.boundaries import boundary_f
from segdask.evaluation.confusion import Scores, confusion
from segdask.evaluation.ranking import average_precision, overlap, precision_recall
from segdask.evaluation.regions import (
    bidirectional_consistency_error,
    covering,
    global_consistency_error,
    local_consistency_error,
    normalized_probabilistic_rand,
    pair_prior,
    probabilistic_rand,
    variation_of_information,
)

__all__ = [
    "Scores",
    "average_precision",
    "bidirectional_consistency_error",
    "boundary_f",
    "confusion",
    "covering",
    "global_consistency_error",
    "local_consistency_error",
    "normalized_probabilistic_rand",
    "overlap",
    "pair_prior",
    "precision_recall",
    "probabilistic_rand",
    "variation_of_information",
]
