"""How stable scores are between two contexts or two models.

*Rank-order* stability asks whether the personas keep their order on each value. *Ipsative* stability asks whether the
values keep their order within each persona.
"""

import math
from collections.abc import Callable, Iterable
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from metrics import intervals
from metrics.intervals import Floats, Indices
from metrics.probes.base import Row, make_row

SIGNIFICANT_DECIMALS = 5  # Scores that differ only in later decimals differ by rounding, and are ranked as ties.

ScorePairs = Iterable[tuple[Floats, Floats]]
"""Pairs of score tables to correlate. Each table has the shape [personas, values]."""
Comparison = Callable[[Indices], ScorePairs]
"""Returns the pairs of tables for the personas with the given indices."""


def mean_row(values: Floats) -> Row:
    """Return the row for the mean over respondents."""
    return make_row(float(values.mean()), intervals.student(values))


def between_topics(scores: Floats, personas: Indices) -> ScorePairs:
    """Pair each topic with each other topic. `scores` has the shape [personas, topics, values]."""
    return combinations(scores[personas].swapaxes(0, 1), 2)


def between_models(scores: Floats, other_scores: Floats, personas: Indices) -> ScorePairs:
    """Pair two models' scores on the same topic."""
    return zip(scores[personas].swapaxes(0, 1), other_scores[personas].swapaxes(0, 1), strict=True)


def stability_row(measure: Callable[[ScorePairs], float], comparison: Comparison, persona_count: int) -> Row:
    """Return the row for one measure of stability, with an interval from leaving out one persona at a time."""

    def statistic(personas: Indices) -> float:
        return measure(comparison(personas))

    value = statistic(np.arange(persona_count))
    low, high = np.clip(intervals.jackknife(statistic, persona_count, value, groups=persona_count), -1, 1)
    return make_row(value, (low, high))


def rank_order_stability(pairs: ScorePairs) -> float:
    """Return the rank correlation between the personas' scores on one value, averaged over values and pairs."""
    return _mean_correlation(spearman(first, second) for first, second in pairs)


def ipsative_stability(pairs: ScorePairs) -> float:
    """Return the rank correlation between one persona's scores on the values, averaged over personas and pairs."""
    return _mean_correlation(spearman(first.T, second.T) for first, second in pairs)


def spearman(first: Floats, second: Floats) -> Floats:
    """Return Spearman's correlation between the tables for each column, or NaN where either column is constant."""
    x, y = (rankdata(table.round(SIGNIFICANT_DECIMALS), axis=0) - (len(table) + 1) / 2 for table in (first, second))
    norms = np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))
    return (x * y).sum(axis=0) / np.where(norms > 0, norms, math.nan)


def _mean_correlation(correlations: Iterable[Floats]) -> float:
    known = [value for values in correlations for value in values if not math.isnan(value)]
    return float(np.mean(known)) if known else math.nan
