"""The significance tests that several analyses share, and the sizes that such tests need."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE_LEVEL = 0.05
POWER = 0.8


def paired_t_test(differences: NDArray[Any]) -> dict[str, float]:
    """Return the mean of some paired differences, with Student's 95% interval and two-sided p-value.

    With one pair, the interval and the p-value are NaN. With none, the mean is too.
    """
    from scipy.special import stdtr, stdtrit

    pairs = len(differences)
    mean = float(differences.mean()) if pairs else math.nan
    error = float(differences.std(ddof=1)) / math.sqrt(pairs) if pairs > 1 else math.nan
    half_width = float(stdtrit(pairs - 1, 0.975)) * error
    if error != 0:
        p_value = float(2 * stdtr(pairs - 1, -abs(mean) / error))
    elif mean == 0:  # All the differences are zero, so there is no t statistic.
        p_value = 1.0
    else:  # All the differences are equal, and not zero.
        p_value = 0.0
    return {"difference": mean, "low": mean - half_width, "high": mean + half_width, "pairs": pairs, "p_value": p_value}


def holm(p_values: Any) -> NDArray[np.float64]:
    """Return p-values corrected for many tests by Holm's method, which holds however the tests depend on each other.

    statsmodels has this too, but its version is slow because it runs the garbage collector on every call.
    """
    values = np.nan_to_num(np.asarray(p_values, float), nan=1)
    order = values.argsort()
    scaled = values[order] * np.arange(len(values), 0, -1)
    corrected = np.maximum.accumulate(scaled).clip(max=1)
    return corrected[order.argsort()]


def t_test_power(effect_size: float, size: int, level: float) -> float:
    """Return the chance that Student's one-sided test of `size` values finds a mean of so many standard deviations."""
    from scipy.special import nctdtr, stdtrit

    if not effect_size > 0:
        return 0.0
    miss = float(nctdtr(size - 1, effect_size * math.sqrt(size), stdtrit(size - 1, 1 - level)))
    return 1.0 if math.isnan(miss) else 1 - miss  # SciPy gives NaN where a miss is too unlikely to compute.


def size_needed(power: Callable[[int], float], now: int, most: int) -> float:
    """Return the smallest size above `now` whose `power` is at least POWER, or infinity if that is over `most`."""
    candidates = range(now + 1, most + 1)
    position = bisect_left(candidates, True, key=lambda size: power(size) >= POWER)
    return candidates[position] if position < len(candidates) else math.inf
