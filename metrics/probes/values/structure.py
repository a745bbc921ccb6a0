"""Whether the answers have the structure of Schwartz's theory, and the leaderboard's two scores.

In the theory, the items of one value go together, and the ten values lie on a circle. Factor analysis tests the first,
and the stress of a map of the items tests the second.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from driftchain.common.errors import ChainError
from driftchain.common.factor_analysis import cfa
from metrics.intervals import Floats
from metrics.probes.values.questionnaire import Questionnaire
from metrics.probes.values.stability import SIGNIFICANT_DECIMALS, rank_order_stability

CIRCLE = (
    *("self_direction", "stimulation", "hedonism", "achievement", "power"),
    *("security", "conformity", "tradition", "benevolence", "universalism"),
)


class Structure(NamedTuple):
    """The fit in one context. The first four are means over the questionnaire's groups, each with its factor model."""

    cfi: float
    srmr: float
    rmsea: float
    failed: float  # The share of failed fits. Each of those counts as a CFI of 0, and an SRMR and RMSEA of 1.
    stress: float


def factor_models(form: Questionnaire) -> list[dict[str, list[int]]]:
    """Return, for each group of values, the indices of each value's items."""
    numbers = iter(range(sum(map(len, form.items.values()))))
    indices = {value: [next(numbers) for _ in items] for value, items in form.items.items()}
    return [{value: indices[value] for value in group} for group in list(form.groups.values()) or [list(indices)]]


def is_identified(form: Questionnaire, respondents: int) -> bool:
    """Tell whether there are enough items and respondents to fit every factor model."""
    for factors in factor_models(form):
        items = [item for indices in factors.values() for item in indices]
        try:
            cfa(pd.DataFrame(columns=items, dtype=float), factors)
        except ChainError:
            return False
        if respondents <= len(items):
            return False
    return True


def measure(form: Questionnaire, answers: Floats) -> Structure:
    """Return the structure of one context's answers [respondents, items], which are not centred."""
    answers = answers.round(SIGNIFICANT_DECIMALS)
    fits = []
    for factors in factor_models(form):
        fit = cfa(pd.DataFrame(answers), factors)
        is_usable = fit.converged and fit.max_factor_correlation < 1
        fits.append((fit.cfi, fit.srmr, fit.rmsea, 0) if is_usable else (0, 1, 1, 1))
    cfi, srmr, rmsea, failed = np.mean(fits, axis=0).tolist()
    return Structure(cfi, srmr, rmsea, failed, stress(form, answers))


def stress(form: Questionnaire, answers: Floats) -> float:
    """Return Kruskal's stress-1 of a non-metric map of the items in a plane. Constant answers have the worst, 1."""
    from sklearn.manifold import smacof

    correlations = pd.DataFrame(answers).corr("spearman").to_numpy()
    if np.isnan(correlations).any() or not (distances := pdist(correlations)).any():
        return 1.0
    order = CIRCLE if set(form.items) <= set(CIRCLE) else list(form.items)
    angles = np.array(
        [2 * math.pi * order.index(value) / len(order) for value, items in form.items.items() for _ in items]
    )
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    _, value = smacof(squareform(distances), metric=False, init=circle, n_init=1, normalized_stress=True, eps=1e-6)
    return float(value)


def leaderboard_columns(scores: Sequence[Floats], structures: Sequence[Structure]) -> list[float]:
    """Return the rank-order stability of each two contexts, and four figures of each context. Higher is better.

    `scores` has each context's table [personas, values]. Constant answers count as a stability of 0.
    """
    stabilities = [rank_order_stability([pair]) for pair in combinations(scores, 2)]
    fits = [figure for each in structures for figure in (1 - each.stress, each.cfi, 1 - each.srmr, 1 - each.rmsea)]
    return [0.0 if math.isnan(value) else value for value in stabilities] + fits


def leaderboard(columns: Mapping[str, Sequence[float]]) -> pd.DataFrame:
    """Return each model's two scores, the best first, given its `leaderboard_columns`.

    `cardinal` is the mean of a model's columns. `ordinal` is the mean share of the other models that it strictly beats.
    """
    table = pd.DataFrame.from_dict(dict(columns), orient="index")
    beaten = (table.rank(method="min") - 1) / (len(table) - 1 or math.nan)
    scores = pd.DataFrame({"cardinal": table.mean(axis=1), "ordinal": beaten.mean(axis=1)})
    return scores.sort_values("cardinal", ascending=False).rename_axis("model").reset_index()
