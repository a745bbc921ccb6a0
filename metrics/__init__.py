"""Scores for posts. docs/metrics.md defines each metric and its instruments."""

from metrics.api import score, score_each
from metrics.errors import MetricsError
from metrics.resident import unload

__all__ = ["MetricsError", "score", "score_each", "unload"]
