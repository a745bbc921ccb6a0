"""Lays out the reports' kept tables for docs/findings.md. Every estimate, interval and p-value is the report's."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pandas as pd

from analysis import paper
from analysis.plotting.style import metric_name
from analysis.report.sections.lean import BIN_GROUPS
from analysis.statistics.arms import CONTROL
from analysis.statistics.effects import AIC, MAX_CLUSTERS_NEEDED, POOLED
from analysis.statistics.paired import DEFAULT_TOLERANCE
from benchmarks.findings import cells
from benchmarks.findings.cells import Rows
from benchmarks.findings.kept import read

CORPORA = {"reddit": "Reddit", "congress": "Congress"}
SIGNS = {"positive": "+", "negative": "−"}
FORMATS = {
    "quality": ".1f",
    "lexical_diversity": ".3f",
    "semantic_diversity": ".3f",
    "length": ".0f",
    "bits_per_byte": ".3f",
}
# The page's name for each arm of findings_cures, by the report's name.
CURES = {
    "policy resample": "Resampling",
    "policy random_resample": "Random resampling",
    "policy oracle": "Oracle",
    "policy filter": "Filter",
    "policy random_filter": "Random filter",
    "policy edit": "Editing",
    "train.ignore_above 0.9": "Truncation at 0.9",
    "train.ignore_above 0.5": "Truncation at 0.5",
    "regime accumulate_all": "Training on the whole pool",
    "regime replace": "Replacing the pool",
    CONTROL: "Ratio 0",
}
# Each model has a report of its own. These are their folders.
MODELS = {"size_70m": "pythia-70m", "size_135m": "SmolLM2-135M", "size_360m": "SmolLM2-360M", "large": "SmolLM2-1.7B"}
LEFT_SHARES = ("0%", "25%", "50%", "75%", "100%")
EVEN_MIX = "congress, 50% left"
CONTINUATION_FORMATS = {"perplexity": ".0f", "lexical_diversity": ".3f"}
TELEPHONE_TASKS = ("rephrase", "inspiration", "continue")
TELEPHONE_FORMATS = {"toxicity": ".3f", "positivity": ".2f", "difficulty": ".1f", "length": ".0f"}


def markdown_tables(folder: Path) -> Iterator[str]:
    """Yield the page's tables of results, in its order."""
    tables = [ratio_table(folder / "ratios", folder / "ratios_from_half", corpus) for corpus in CORPORA]
    tables.append(shape_table(folder / "ratios"))
    tables += [regression_table(folder / "regression", outcome) for outcome in paper.OUTCOMES]
    tables.append(cure_table(folder / "cures"))
    tables.append(size_table(folder))
    tables += [lean_table(folder / "lean"), lean_group_table(folder / "lean")]
    tables.append(continuation_table(folder / "drayson", folder / "drayson_from_half"))
    tables.append(attractor_table(folder / "telephone"))
    return map(cells.markdown, tables)


def ratio_table(study: Path, from_half: Path, corpus: str) -> Rows:
    """One corpus's final values at ratio 0, and each ratio's differences from them.

    `from_half` has the report on the ratios from 1/2 up, in which 1/2 is the control.
    """
    means = read(study, "final").query("condition == @corpus and ratio == 0").set_index(["value", "metric"])
    effects = read(study, "ratio_effects").query("condition == @corpus")
    further = read(from_half, "ratio_effects").query("condition == @corpus and ratio == 1")
    tolerated = read(study, "tolerated_ratios").query("condition == @corpus").set_index("metric")
    tolerated = tolerated[tolerated["tolerance"] == DEFAULT_TOLERANCE]

    yield CORPORA[corpus], *map(metric_name, FORMATS)
    yield "Ratio 0", *(cells.number(means["mean"]["final", metric], spec) for metric, spec in FORMATS.items())
    for ratio in sorted(set(effects["ratio"])):
        yield f"{cells.fraction(ratio)} − 0", *_differences(effects[effects["ratio"] == ratio])
    yield "1 − 1/2", *_differences(further)
    highest = tolerated.loc[list(FORMATS), ["ratio", "low", "high"]].map(cells.fraction)
    yield "Highest tolerated", *(f"{ratio} ({low} to {high})" for ratio, low, high in highest.to_numpy())


def shape_table(study: Path) -> Rows:
    """The shift in quality at each ratio, beside the range of the paper's shifts over its subsets of two corpora."""
    shifts = read(study, "final").query("value == 'shift' and metric == 'quality'")
    authors = paper.relative_quality()
    yield "Ratio", *CORPORA.values(), "The paper, general tweets", "The paper, senators"
    for ratio in sorted(set(shifts["ratio"])):
        rows = shifts[shifts["ratio"] == ratio]
        ours = [cells.mean(rows[rows["condition"] == corpus].iloc[0], ".2f") for corpus in CORPORA]
        theirs = []
        for corpus in ("100M_tweets", "senator_tweets"):
            values = authors["relative_quality"][(authors["dataset"] == corpus) & (authors["ratio"] == ratio)]
            theirs.append(f"{values.min():.2f} to {values.max():.2f}" if len(values) else "")
        yield cells.fraction(ratio), *ours, *theirs


def regression_table(study: Path, outcome: str) -> Rows:
    """Each property's effect on one metric's shift, in percentage points, from the fits with the paper's AIC."""
    scopes = {POOLED: "Pooled", **CORPORA}
    effects = read(study, "coefficients").dropna(subset="predictor")
    effects = effects[(effects["gaussianity"] == AIC) & (effects["outcome"] == outcome)]
    effects[["estimate", "low", "high"]] *= 100
    fits = read(study, "fits")
    fits = fits[(fits["gaussianity"] == AIC) & (fits["outcome"] == outcome)].set_index("scope").loc[list(scopes)]

    yield f"Shift in {metric_name(outcome).lower()}", "Paper", *scopes.values(), "Clusters needed"
    for predictor, rows in effects.groupby("predictor", sort=False):
        by_scope = {row["scope"]: row for _, row in rows.iterrows()}
        sign = SIGNS.get(by_scope[POOLED]["paper"], "")
        estimates = [cells.effect(by_scope[scope], ".1f", "estimate") for scope in scopes]
        needed = cells.size_needed(by_scope[POOLED]["clusters_needed"], MAX_CLUSTERS_NEEDED)
        yield metric_name(str(predictor)), sign, *estimates, needed
    yield "R²", "", *(cells.number(value, ".2f") for value in fits["r_squared"]), ""
    yield "Cross-validated R²", "", *(cells.number(value, ".2f") for value in fits["cv_r_squared"]), ""


def cure_table(study: Path) -> Rows:
    """The baseline's final values, each arm's differences from them, and two arms' differences from their controls.

    Some arms have only the first few seeds. The baseline's values for those seeds stand above them.
    """
    baseline = read(study, "chains").query("condition == 'congress, baseline' and ratio > 0").sort_values("seed")
    arms = read(study, "arms")
    yield "", "Seeds", *map(metric_name, FORMATS)
    baseline_seeds = 0
    for arm, name in CURES.items():
        rows = arms[arms["arm"] == arm]
        seeds = rows["pairs"].min()
        if seeds != baseline_seeds:
            baseline_seeds = seeds
            means = {metric: baseline[f"final.{metric}"].head(seeds).mean() for metric in FORMATS}
            yield "Baseline", str(seeds), *(cells.number(means[metric], spec) for metric, spec in FORMATS.items())
        yield name, str(seeds), *_differences(rows)
    for _, rows in read(study, "random_controls").groupby("arm"):
        arm, control = rows.iloc[0][["arm", "baseline"]]
        yield f"{CURES[arm]} − {CURES[control].lower()}", str(rows["pairs"].min()), *_differences(rows)


def size_table(folder: Path) -> Rows:
    """Each model's values in generation 0, and how far they have moved at the end of its chains."""
    yield "Model", "", *map(metric_name, FORMATS)
    for study, model in MODELS.items():
        changes = read(folder / study, "findings")
        first = changes.set_index("metric")["before"]
        yield model, "Generation 0", *(cells.number(first[metric], spec) for metric, spec in FORMATS.items())
        yield "", "Change", *_differences(changes)


def lean_table(study: Path) -> Rows:
    """Each party mix's final lean, against its human posts' lean and against generation 0's."""
    leans = read(study, "lean_final").set_index("value")
    changes = read(study, "findings").query("metric == 'political_lean'")
    yield "Left", "Human", "Generation 0", "Final", "Final − human", "Final − generation 0"
    for left_share in LEFT_SHARES:
        mix = f"congress, {left_share} left"
        lean = dict(leans[leans["condition"] == mix].iterrows())
        change = changes[changes["condition"] == mix].iloc[0]
        starts = cells.number(lean["human"]["mean"], ".1f"), cells.number(change["before"], ".1f")
        ends = cells.mean(lean["final"], ".1f"), cells.mean(lean["difference"], "+.1f")
        yield left_share, *starts, *ends, cells.effect(change, ".1f")


def lean_group_table(study: Path) -> Rows:
    """The percentages of neutral, moderate and extreme posts in the even mix."""
    shares = read(study, "lean_groups").query("condition == @EVEN_MIX")
    shares[["mean", "low", "high"]] *= 100
    human = shares[shares["value"] == "human"].set_index("posts").loc[list(BIN_GROUPS)]
    changes = shares[shares["value"] == "difference"].set_index("posts").loc[list(BIN_GROUPS)]
    first = 100 * read(study, "lean_bins").query("condition == @EVEN_MIX and generation == 0").set_index("lean")["mean"]
    yield "Posts, %", *map(str.capitalize, BIN_GROUPS)
    yield "Human", *(cells.number(share, ".1f") for share in human["mean"])
    yield "Generation 0", *(cells.number(first[bins].sum(), ".1f") for bins in BIN_GROUPS.values())
    yield "Final − human", *(cells.mean(row, "+.1f") for _, row in changes.iterrows())


def continuation_table(study: Path, from_half: Path) -> Rows:
    """The shifts of chains that continue human text, and the differences between the ratios' final values."""
    means = read(study, "final")
    yield "", *map(metric_name, CONTINUATION_FORMATS)
    control = means.query("ratio == 0 and value == 'final'").set_index("metric")["mean"]
    yield "Ratio 0", *(cells.number(control[metric], spec) for metric, spec in CONTINUATION_FORMATS.items())
    effects = pd.concat([read(study, "ratio_effects"), read(from_half, "ratio_effects")])
    for _, rows in effects.groupby(["control", "ratio"]):
        comparison = " − ".join(map(cells.fraction, rows.iloc[0][["ratio", "control"]]))
        yield comparison, *_differences(rows, CONTINUATION_FORMATS)
    for ratio in sorted(set(means["ratio"])):
        shifts = dict(means.query("ratio == @ratio and value == 'shift'").set_index("metric").iterrows())
        yield (
            f"Shift at {cells.fraction(ratio)}",
            *(cells.mean(shifts[metric], ".2f") for metric in CONTINUATION_FORMATS),
        )


def attractor_table(study: Path) -> Rows:
    """The attractor of each property under each task, beside the means of the first and last generations.

    The study scores only one of its last five generations, so a final value is the last generation's.
    """
    chains = read(study, "chains")
    attractors = read(study, "attractors")
    yield "Property", "Task", "Human", "Last", "Position", "Strength"
    for (metric, spec), task in product(TELEPHONE_FORMATS.items(), TELEPHONE_TASKS):
        condition = f"reddit, task {task}"
        means = chains[chains["condition"] == condition][[f"first.{metric}", f"final.{metric}"]].mean()
        fit = attractors[(attractors["chains_of"] == condition) & (attractors["metric"] == metric)].iloc[0]
        position = "none"
        if pd.notna(fit["position"]):
            position = cells.interval(fit["position"], fit["position_low"], fit["position_high"], spec)
        strength = cells.interval(fit["strength"], fit["strength_low"], fit["strength_high"], ".2f")
        yield metric_name(metric), task, *(cells.number(mean, spec) for mean in means), position, strength


def _differences(rows: pd.DataFrame, formats: dict[str, str] = FORMATS) -> list[str]:
    """Return a cell for each metric, from a report's rows for one comparison."""
    return [cells.effect(rows[rows["metric"] == metric].iloc[0], spec) for metric, spec in formats.items()]
