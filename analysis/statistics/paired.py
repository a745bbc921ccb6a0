"""One metric in pairs of chains: whether it differs or stays within a tolerance, and how many pairs would tell.

The one-sided tests here are at 2.5%, so that they agree with the two-sided 95% intervals that the report shows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis import definitions
from analysis.statistics.significance import SIGNIFICANCE_LEVEL, paired_t_test, size_needed, t_test_power
from driftchain.common.errors import ChainError

DEFAULT_TOLERANCE = 0.05
ONE_SIDED_LEVEL = SIGNIFICANCE_LEVEL / 2
MAX_PAIRS = 1000  # A question that needs more pairs than this is said to need infinitely many.


@dataclass(frozen=True)
class Pairs:
    """A metric's values in independent pairs of chains. A pair is a seed, or in a study on clusters a cluster."""

    metric: str
    control: NDArray[Any]  # [pairs]
    treated: NDArray[Any]  # [pairs]

    def __len__(self) -> int:
        return len(self.control)

    @cached_property
    def differences(self) -> NDArray[Any]:
        return np.asarray(self.treated - self.control)

    def t_test(self) -> dict[str, float]:
        """Return the mean difference, with its 95% interval and p-value."""
        return paired_t_test(self.differences)

    @cached_property
    def scale(self) -> NDArray[Any]:
        """What each pair's tolerance is a share of: the control's value, or the metric's full scale, or else NaN."""
        definition = definitions.of(self.metric)
        if definition.relative and (self.control > 0).all():
            return self.control
        return np.full(len(self), definition.scale or math.nan)

    def p_within(self, tolerance: float) -> float:
        """Return the p-value of two one-sided tests (TOST) that the difference is smaller than the tolerance."""
        return float(np.max([_p_above_zero(room) for room in self._room(tolerance)]))

    def p_beyond(self, tolerance: float) -> float:
        """Return the one-sided p-value that the difference is larger than the tolerance, on its nearer side."""
        return float(np.min([_p_above_zero(-room) for room in self._room(tolerance)]))

    def seems_within(self, tolerance: float) -> bool:
        """Return whether the mean difference is within the tolerance, however noisy it is."""
        return all(room.mean() >= 0 for room in self._room(tolerance))

    # Each of the next three methods assumes that further pairs have the mean and the spread of these pairs.

    def pairs_to_show_difference(self, level: float) -> float:
        """Return how many pairs a two-sided test at this level needs to find the difference."""
        effect = abs(_effect_size(self.differences))
        return self._pairs_needed(lambda pairs: t_test_power(effect, pairs, level / 2))

    def pairs_to_show_within(self, tolerance: float) -> float:
        """Return how many pairs would show that the difference is smaller than the tolerance."""
        effects = [_effect_size(room) for room in self._room(tolerance)]
        return self._pairs_needed(
            lambda pairs: sum(t_test_power(effect, pairs, ONE_SIDED_LEVEL) for effect in effects) - 1
        )

    def pairs_to_show_beyond(self, tolerance: float, level: float) -> float:
        """Return how many pairs a one-sided test at this level needs to show that the tolerance is exceeded."""
        effect = max(_effect_size(-room) for room in self._room(tolerance))
        return self._pairs_needed(lambda pairs: t_test_power(effect, pairs, level))

    def _room(self, tolerance: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return how far each pair lies above the lower margin, and below the upper one.

        Each pair's margin comes from its own control, so the tests allow for the control's noise.
        """
        margin = tolerance * self.scale
        return margin + self.differences, margin - self.differences

    def _pairs_needed(self, power: Callable[[int], float]) -> float:
        return size_needed(power, len(self), MAX_PAIRS) if len(self) > 1 else math.nan


def pair_up(control: pd.DataFrame, treated: pd.DataFrame, units: "pd.Series[Any]") -> dict[str, Pairs]:
    """Return the `Pairs` of each column. Row i of `control` is paired with row i of `treated`.

    Rows with the same entry in `units` are not independent, so they are averaged into one pair.
    """
    sides = np.stack([control.to_numpy(float), treated.to_numpy(float)])  # [2, rows, columns]
    sides[:, np.isnan(sides).any(axis=0)] = math.nan  # A value without its partner does not count.
    control_means, treated_means = (pd.DataFrame(side).groupby(units.to_numpy()).mean().to_numpy() for side in sides)
    by_column = {}
    for index, column in enumerate(control.columns):
        known = ~np.isnan(control_means[:, index])
        by_column[column] = Pairs(column, control_means[known, index], treated_means[known, index])
    return by_column


def require_tolerance(tolerance: float) -> None:
    if not 0 < tolerance < 1:
        raise ChainError(f"tolerance is {tolerance}, but it must be a share between 0 and 1, such as 0.05 for 5%.")


def _p_above_zero(values: NDArray[Any]) -> float:
    """Return the p-value of Student's one-sided test that the mean is above zero."""
    from scipy.special import stdtr

    return float(stdtr(len(values) - 1, -_effect_size(values) * math.sqrt(len(values))))


def _effect_size(values: NDArray[Any]) -> float:
    """Return the mean in standard deviations. It is infinite if the values are all equal, unless they are zero."""
    if len(values) < 2:
        return math.nan
    mean, spread = float(values.mean()), float(values.std(ddof=1))
    if spread == 0:
        return math.copysign(math.inf, mean) if mean else 0.0
    return mean / spread
