"""Measures of how well results agree with the truth."""

from segdask.evaluation.confusion import Scores, confusion
from segdask.evaluation.rand import probabilistic_rand

__all__ = ["Scores", "confusion", "probabilistic_rand"]
