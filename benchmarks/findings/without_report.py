"""The tables of the studies whose scores are kept in docs/findings/ without a report."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import analysis
from analysis import paper
from analysis.plotting.style import metric_name
from analysis.report.sections.lean import BIN_GROUPS
from analysis.study import LEAN
from benchmarks.findings.cells import Rows, interval, number
from benchmarks.findings.kept import read

CONTINUATION_METRICS = ("perplexity", "lexical_diversity")
TELEPHONE_FORMATS = {"toxicity": ".3f", "positivity": ".2f", "difficulty": ".1f", "length": ".0f"}


def tables(folder: Path) -> Iterator[Rows]:
    yield lean_table(read(folder, "laptop_lean"))
    yield lean_bin_table(read(folder, "laptop_lean"), read(folder, "laptop_lean-generations"))
    yield continuation_table(read(folder, "laptop_drayson"))
    yield attractor_table(read(folder, "laptop_telephone"))


def lean_table(chains: pd.DataFrame) -> Rows:
    """How far each mix's final lean is from its human posts' lean."""
    yield "Left", "Human lean", "Final − human, ratio 0", "Final − human, ratio 1", "Ratio 1 − ratio 0"
    chains = chains.assign(change=chains[f"final.{LEAN}"] - chains[f"held_out.{LEAN}"])
    for left_share, rows in chains.groupby("left_share"):
        by_ratio = rows.pivot(index="seed", columns="ratio", values="change").reindex(columns=[0, 1]).dropna()
        cells = [_mean(changes, "+.1f") for changes in (by_ratio[0], by_ratio[1], by_ratio[1] - by_ratio[0])]
        yield f"{left_share:.0%}", f"{rows[f'held_out.{LEAN}'].mean():.1f}", *cells


def lean_bin_table(chains: pd.DataFrame, generations: pd.DataFrame) -> Rows:
    """The percentages of neutral, moderate and extreme posts, over all five mixes. Each seed gives one value."""
    groups = list(BIN_GROUPS)
    percentages = pd.DataFrame({group: 100 * generations[bins].sum(axis=1) for group, bins in BIN_GROUPS.items()})
    table = generations[["run", "generation"]].join(percentages).merge(chains[["run", "ratio", "seed"]])
    seed_is_complete = table.groupby("seed")["run"].transform("nunique") == chains.groupby("seed").size().max()
    table = table[seed_is_complete]
    human = table[table["generation"] < 0].groupby("seed")[groups].mean()
    final = table[table["generation"] > table["generation"].max() - paper.FINAL_GENERATIONS]

    yield "Posts, %", *map(str.capitalize, groups)
    yield "Human", *(f"{human[group].mean():.1f}" for group in groups)
    for ratio, rows in final.groupby("ratio"):
        changes = rows.groupby("seed")[groups].mean() - human
        yield f"Final − human, ratio {ratio:g}", *(_mean(changes[group], "+.1f") for group in groups)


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


def attractor_table(texts: pd.DataFrame) -> Rows:
    """The attractor of each property under each task, beside the means of the first and last generations."""
    yield "Property", "Task", "Human", "Last", "Position", "Strength"
    for metric, spec in TELEPHONE_FORMATS.items():
        for task in ("rephrase", "inspiration", "continue"):
            rows = texts[texts["telephone.task"] == task]
            means = rows.groupby("generation")[metric].mean()
            fit = analysis.attractor(rows, metric, baseline=1 if metric == "length" else 0)
            position = "none" if math.isnan(fit.position) else interval(fit.position, *fit.position_interval, spec)
            strength = interval(fit.strength, *fit.strength_interval, ".2f")
            ends = number(means.iloc[0], spec), number(means.iloc[-1], spec)
            yield metric_name(metric), task, *ends, position, strength


def _mean(values: Sequence[float] | pd.Series, spec: str) -> str:
    """Return the mean with Student's 95% interval."""
    if len(values) < 2:
        return "too few seeds"
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return interval(float(np.mean(values)), low, high, spec)
