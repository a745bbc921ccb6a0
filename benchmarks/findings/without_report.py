"""The tables of the studies whose scores are kept in docs/findings/ without a report."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from analysis.plotting.style import metric_name
from benchmarks.findings.cells import Rows, interval
from benchmarks.findings.kept import read

CONTINUATION_METRICS = ("perplexity", "lexical_diversity")


def tables(folder: Path) -> Iterator[Rows]:
    yield continuation_table(read(folder, "laptop_drayson"))


def continuation_table(chains: pd.DataFrame) -> Rows:
    """The shifts of chains that continue human text, and their differences between ratios within each seed."""
    shifts = [chains.pivot(index="seed", columns="ratio", values=f"shift.{name}") for name in CONTINUATION_METRICS]
    yield (
        "Ratio",
        "Perplexity, first and final",
        *(f"Shift in {metric_name(name).lower()}" for name in CONTINUATION_METRICS),
    )
    for ratio, rows in chains.groupby("ratio"):
        levels = f"{rows['first.perplexity'].mean():.0f}, {rows['final.perplexity'].mean():.0f}"
        yield f"{ratio:g}", levels, *(_mean(by_ratio[ratio], ".2f") for by_ratio in shifts)
    for lower, higher in combinations(sorted(set(chains["ratio"])), 2):
        differences = [by_ratio[higher] - by_ratio[lower] for by_ratio in shifts]
        yield f"{higher:g} − {lower:g}", "", *(_mean(difference.dropna(), "+.2f") for difference in differences)


def _mean(values: Sequence[float] | pd.Series, spec: str) -> str:
    """Return the mean with Student's 95% interval."""
    if len(values) < 2:
        return "too few seeds"
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return interval(float(np.mean(values)), low, high, spec)
