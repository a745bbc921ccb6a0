"""Stored chains as tables and figures. Nothing here needs torch."""

from analysis.figures import plot
from analysis.tables import load, posts, reference, scores, training_set

__all__ = ["load", "plot", "posts", "reference", "scores", "training_set"]
