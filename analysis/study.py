"""A study is all the chains in one folder. `Study` holds their scores, and `Outcomes` how far each chain has moved.

Columns of scores are named after their metric. In a mix, the value for one domain is named as in `quality.tweets`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from analysis import definitions
from analysis.conditions import assign_conditions
from analysis.folders import Folders, as_paths, find_runs, warn_of_damage
from analysis.parallel import parallel_map
from analysis.plotting.style import ordered_metrics
from analysis.settings import clusters_of, is_telephone
from analysis.tables import none_to_nan
from chain.store import HELD_OUT, Measured, Run
from driftchain.common.errors import ChainError

# The entries of a generation's meta.json that describe its training set start like this.
TRAINING_PREFIXES = ("train_posts", "train_tokens", "train_synthetic_share", "policy_")
LEAN = "political_lean"
LEAN_EDGES = np.linspace(0, 100, 9)
LEAN_BINS = [f"{low:g} to {low + 12.5:g}" for low in LEAN_EDGES[:-1]]


def metric_of(column: str) -> str:
    """Return the metric or probe that a column belongs to, such as `quality` for `quality.tweets`."""
    return column.partition(".")[0]


def within_range(means: pd.DataFrame) -> pd.DataFrame:
    """Cut the intervals in a table of `Study.means` at the ends of each metric's range."""
    if means.empty:
        return means
    ranges = {metric: definitions.of(metric) for metric in means["metric"].unique()}
    lowest = means["metric"].map({metric: definition.low for metric, definition in ranges.items()})
    highest = means["metric"].map({metric: definition.high for metric, definition in ranges.items()})
    # A mean outside the range comes from a custom instrument that has a built-in metric's name.
    lowest, highest = lowest.where(lowest <= means["mean"]), highest.where(highest >= means["mean"])
    return means.assign(low=means["low"].clip(lower=lowest), high=means["high"].clip(upper=highest))


def domain_column(metric: str, domain: str | None) -> str:
    """Return the name of a metric's column for one domain of a mix, or for all posts if there is no domain."""
    return f"{metric}.{domain}" if domain else metric


@dataclass(frozen=True)
class Study:
    """The scores of all the chains in one folder, read once.

    `chains` is indexed by run. Its column `generations` is how many generations a chain should have, and `stored` is
    how many it has. The five tables after `chains` are indexed by run and generation, where generation −1 (HELD_OUT)
    stands for the held-out human posts.
    """

    runs: dict[str, Run]
    chains: pd.DataFrame  # The columns of `assign_conditions`, and `generations`, `stored` and `finished`.
    values: pd.DataFrame
    low: pd.DataFrame  # The ends of each value's 95% sampling interval.
    high: pd.DataFrame
    lean_bins: pd.DataFrame  # The share of posts in each bin, among the posts that have a lean.
    training: pd.DataFrame  # The size and synthetic share of each training set, and what its policy recorded.
    damaged: list[str]  # An error message for each run that could not be read.
    copies: Sequence[str] = ()  # The runs that several of the study's folders hold. Each counts once.

    @classmethod
    def read(cls, out: Folders, names: Collection[str] | None = None) -> Self:
        """Read the runs in `out`, or only those whose folders are in `names`. Damaged runs are left out."""
        wanted_runs, damaged, copies = find_runs(out, names)
        results = parallel_map(_read_run, [run.folder.absolute() for run in wanted_runs], chains=len(wanted_runs))

        runs: dict[str, Run] = {}
        stored: dict[str, int] = {}
        rows: dict[tuple[str, int], _GenerationRow] = {}
        for run, result in zip(wanted_runs, results, strict=True):
            if isinstance(result, str):
                damaged.append(result)
                continue
            runs[run.name] = run
            stored[run.name] = len(result) - 1  # The first row is that of the held-out posts.
            for generation, row in enumerate(result, start=HELD_OUT):
                rows[run.name, generation] = row
        if not runs:
            folders = " or ".join(map(str, as_paths(out)))
            raise ChainError(damaged[0] if damaged else f"None of these runs is in {folders}. Check their names.")

        chains = assign_conditions(list(runs.values())).set_index("run")
        chains["generations"] = pd.Series({name: run.info.generations for name, run in runs.items()})
        chains["stored"] = pd.Series(stored)
        chains["finished"] = chains["stored"] >= chains["generations"]
        index = pd.MultiIndex.from_tuples(list(rows), names=["run", "generation"])
        values, low, high, lean_bins, training = (
            pd.DataFrame(list(table_rows), index, dtype=float) for table_rows in zip(*rows.values(), strict=True)
        )
        return cls(runs, chains, values, low, high, lean_bins, training, damaged, copies)

    @classmethod
    def read_and_warn(cls, out: str | Path) -> Self:
        """Read the runs in `out`, and warn of each damaged one. It is for callers that return only a table."""
        study = cls.read(out)
        warn_of_damage(study.damaged)
        return study

    @property
    def metrics(self) -> list[str]:
        """The metrics that have a value in at least one generation."""
        generated = self.values[self.values.index.get_level_values("generation") != HELD_OUT]
        columns = generated.columns[generated.notna().any()]
        return ordered_metrics([column for column in columns if column not in self.probes])

    @cached_property
    def probes(self) -> dict[str, Run]:
        """The name of each probe, with one run that has the probe."""
        return {name: run for run in self.runs.values() for name in run.info.probes}

    @property
    def trained_chains(self) -> pd.DataFrame:
        """The rows of `chains` that are not telephone runs."""
        return self.chains[~is_telephone(self.chains["learner"])]

    @cached_property
    def chains_with_ratio(self) -> pd.DataFrame:
        """The rows of `chains` whose ratio means something. Telephone runs and some imported runs have none."""
        chains = self.trained_chains
        return chains.loc[[name for name in chains.index if self.runs[name].has_ratio]]

    @property
    def telephone_chains(self) -> pd.DataFrame:
        return self.chains[is_telephone(self.chains["learner"])]

    @cached_property
    def clustered_conditions(self) -> list[str]:
        """The conditions with several clusters. Their intervals are over clusters, and not over seeds."""
        counts = self.chains.groupby("condition")["cluster"].nunique()
        return list(counts.index[counts > 1])

    def units(self, chains: pd.DataFrame) -> "pd.Series[Any]":
        """Return what makes each of these chains an independent repeat: its cluster, or else its seed."""
        is_clustered = chains["condition"].isin(self.clustered_conditions)
        return chains["cluster"].where(is_clustered, chains["seed"]).astype(int)

    def unit_name(self, condition: str) -> str:
        """Return what a condition's independent repeats are called."""
        return "cluster" if condition in self.clustered_conditions else "seed"

    def held_out(self) -> pd.DataFrame:
        """Return the scores of the held-out human posts, by run."""
        return pd.DataFrame(self.values.xs(HELD_OUT, level="generation")).reindex(self.chains.index)

    def profiles(self) -> pd.DataFrame:
        """Return the properties of each run's cluster. A mix has columns for each of its domains."""
        rows = []
        for run in self.runs.values():
            row = {}
            for domain, cluster in clusters_of(run).items():
                for metric, score in cluster.get("profile", {}).items():
                    row[domain_column(metric, domain)] = score["value"]
            rows.append(row)
        return pd.DataFrame(rows, list(self.runs), dtype=float).reindex(self.chains.index)

    def domains(self, chains: pd.DataFrame) -> list[str]:
        """Return the domains that the chains of one condition mix. The list is empty if their corpus is not a mix."""
        return list(self.runs[chains.index[0]].info.corpus.domains)

    def final_rows(self, values: pd.DataFrame, last: int) -> pd.DataFrame:
        """Return the rows of the finished chains' `last` generations. `values` is indexed by run and generation."""
        generation = values.index.get_level_values("generation")
        chains = self.chains.loc[values.index.get_level_values("run")]
        end = chains["generations"].to_numpy()
        start = (end - last).clip(min=1)  # Generation 0 is the starting point, so it is never part of a final value.
        return values[chains["finished"].to_numpy() & (generation >= start) & (generation < end)]

    def means(self, values: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
        """Return each column's mean over the chains of a condition and ratio, with Student's 95% interval.

        `values` is indexed by run, and by the further levels in `by`. The chains on one cluster are not independent,
        so they are averaged first and count as one in `n`.
        """
        from scipy.special import stdtrit

        chains = self.chains.loc[values.index.get_level_values("run")]
        unit = self.units(chains).to_numpy()
        key_names = ["condition", "learner", "ratio", *by]
        keys = [chains[name].to_numpy() for name in ("condition", "learner", "ratio")]
        keys += [values.index.get_level_values(level).to_numpy() for level in by]

        unit_means = values.groupby([*keys, unit]).mean()
        groups = unit_means.groupby(level=list(range(len(keys))))
        summaries = {"mean": groups.mean(), "error": groups.sem(), "n": groups.count()}
        table = pd.concat({name: summary.stack() for name, summary in summaries.items()}, axis=1)
        table = table[table["n"] > 0].rename_axis([*key_names, "metric"]).reset_index()
        half_width = stdtrit(table["n"] - 1, 0.975) * table["error"]
        table = table.assign(low=table["mean"] - half_width, high=table["mean"] + half_width)

        order = {condition: position for position, condition in enumerate(self.chains["condition"].unique())}
        table = table.sort_values("condition", key=lambda column: column.map(order), kind="stable")
        return table[[*key_names, "metric", "mean", "low", "high", "n"]].reset_index(drop=True)

    def means_by_generation(self) -> pd.DataFrame:
        """Return the `means` of every score in every generation. `interval_over` says what each interval is over.

        A chain that is alone at its condition and ratio has no interval over seeds. It gets its sampling interval.
        """
        means = self.means(self.values, by=["generation"])
        means["interval_over"] = np.where(means["condition"].isin(self.clustered_conditions), "clusters", "seeds")
        keys = ["condition", "ratio", "generation", "metric"]
        means = means.set_index(keys)
        lone_chains = self.chains.index[~self.chains.duplicated(["condition", "ratio"], keep=False)]
        for end, bounds in {"low": self.low, "high": self.high}.items():
            if len(lone_chains) and len(bounds.columns):
                lone_bounds = self.means(bounds.loc[lone_chains], by=["generation"]).set_index(keys)["mean"]
                means.loc[lone_bounds.index, end] = lone_bounds
                means.loc[lone_bounds.index, "interval_over"] = "posts"
        means.loc[means["low"].isna(), "interval_over"] = None
        return within_range(means.reset_index())


@dataclass(frozen=True)
class Outcomes:
    """Where each chain started and ended. Each table is indexed by run, and has a column for each metric."""

    last: int  # How many of a chain's last generations its final value averages, at most.
    first: pd.DataFrame  # The values of generation 0.
    final: pd.DataFrame  # These are missing for an unfinished chain.
    generations_averaged: pd.DataFrame  # How many generations had a score that went into each final value.
    difference_metrics: set[str]  # The metrics whose shift is final - first. For the others it is final / first.

    @classmethod
    def of(cls, study: Study, last: int) -> Self:
        if last < 1:
            raise ChainError(f"last is {last}, but a final value needs at least one generation. Raise it.")
        values = study.values
        generation = values.index.get_level_values("generation")
        final_generations = study.final_rows(values, last).groupby("run")

        runs = study.chains.index
        first = values[generation == 0].droplevel("generation").reindex(runs)
        return cls(
            last=last,
            first=first,
            final=final_generations.mean().reindex(runs),
            generations_averaged=final_generations.count().reindex(runs, fill_value=0),
            difference_metrics={metric_of(column) for column in first.columns if _is_subtracted(column, first[column])},
        )

    def final_generations(self, generations: int) -> range:
        """Return the generations that the final value averages, in a chain of this many generations."""
        return range(max(generations - self.last, 1), generations)

    @property
    def shift(self) -> pd.DataFrame:
        """Each final value relative to generation 0's. A chain that starts at 0 has no quotient."""
        subtracted = [column for column in self.first.columns if metric_of(column) in self.difference_metrics]
        quotients = (self.final / self.first.where(self.first > 0)).drop(columns=subtracted)
        differences = (self.final - self.first)[subtracted]
        return pd.concat([quotients, differences], axis=1)[self.final.columns]

    def shift_label(self, metric: str) -> str:
        """Return the formula of a metric's shift, for a figure."""
        return "final − generation 0" if metric in self.difference_metrics else "final ÷ generation 0"


def _is_subtracted(column: str, first_values: "pd.Series[float]") -> bool:
    """Tell whether a column's shift is a difference. A custom metric has no known range, so its sign decides."""
    definition = definitions.of(column)
    if definition is definitions.CUSTOM:
        return bool((first_values < 0).any())
    return not (definition.relative and definitions.of(metric_of(column)).relative)


def shifts(out: str | Path, last: int = 5) -> pd.DataFrame:
    """Return a row for each chain: its shifts, its first and final values, and the properties of its human posts.

    A final value is the mean of the `last` generations.
    """
    study = Study.read_and_warn(out)
    return shifts_table(study, Outcomes.of(study, last))


def shifts_table(study: Study, outcomes: Outcomes) -> pd.DataFrame:
    """Return the table of `shifts` for a study that has been read already."""
    by_prefix = {
        "shift.": outcomes.shift,
        "first.": outcomes.first,
        "final.": outcomes.final,
        "held_out.": study.held_out(),
        "profile.": study.profiles(),
    }
    parts = [study.chains.drop(columns=["arm", "family"])]
    parts += [table.add_prefix(prefix) for prefix, table in by_prefix.items()]
    # Without the copy, pandas warns that a table of so many pieces is fragmented.
    return pd.concat(parts, axis=1).copy().rename_axis("run").reset_index()


class _GenerationRow(NamedTuple):
    """One generation's row in each of the five tables of a Study."""

    values: dict[str, float]
    low: dict[str, float]
    high: dict[str, float]
    lean_bins: dict[str, float]
    training: dict[str, Any]


def _read_run(folder: Path) -> list[_GenerationRow] | str:
    """Return a run's rows from HELD_OUT on, or an error message if it is damaged. This may run in another process."""
    try:
        return [_generation_row(measured) for _, measured in Run(folder).measured()]
    except ChainError as error:
        return str(error)


def _generation_row(measured: Measured) -> _GenerationRow:
    return _GenerationRow(
        values=none_to_nan(measured.values()),
        low=_interval_ends(measured, "low"),
        high=_interval_ends(measured, "high"),
        lean_bins=_lean_shares(measured),
        training={key: value for key, value in measured.meta.items() if key.startswith(TRAINING_PREFIXES)},
    )


def _interval_ends(measured: Measured, end: str) -> dict[str, float]:
    """Return one end, "low" or "high", of the interval of every score and probe that has one."""
    ends = {metric: getattr(score, end) for metric, score in measured.scores.items()}
    for name, row in measured.probes.items():
        ends[name] = row[end]
        for measure in ("log_probability", "log_share"):
            ends[f"{name}.{measure}"] = row.get(f"{measure}_{end}")
    return {name: value for name, value in ends.items() if value is not None}


def _lean_shares(measured: Measured) -> dict[str, float]:
    """Return the share of posts in each of LEAN_BINS, or an empty dictionary if no post has a lean."""
    if LEAN not in measured.scores:
        return {}
    leans = [lean for lean in measured.scores[LEAN].per_post.values() if lean is not None]
    if not leans:
        return {}
    counts = np.bincount(LEAN_EDGES[1:-1].searchsorted(leans, "right"), minlength=len(LEAN_BINS))
    return dict(zip(LEAN_BINS, (counts / len(leans)).tolist(), strict=True))
