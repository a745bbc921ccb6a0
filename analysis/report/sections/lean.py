"""The section "Political lean". As in the paper, lean is compared with the human posts and not with generation 0."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from analysis.plotting.curves import MIN_UNITS_FOR_INTERVAL, MeansPainter
from analysis.plotting.panels import (
    PanelGrid,
    draw_dots,
    evenly_spaced,
    set_panel_title,
    use_generation_axis,
)
from analysis.plotting.style import GREY, line_styles, ratio_style, reference_style
from analysis.report.content import Plot, ReportData, Section, Table
from analysis.report.wording import defined
from analysis.study import LEAN, LEAN_BINS, Study
from chain.store import HELD_OUT, Run

POLITICAL_SHARE = "political_share"
MAX_CONDITIONS = 6
MAX_RATIOS = 4
BIN_GROUPS = {
    "neutral": LEAN_BINS[3:5],
    "moderate": [*LEAN_BINS[1:3], *LEAN_BINS[5:7]],
    "extreme": [LEAN_BINS[0], LEAN_BINS[7]],
}


def section(data: ReportData) -> Section | None:
    is_wanted = not data.options.metrics or LEAN in data.options.metrics
    if not data.metrics or not is_wanted:
        return None
    study = data.study
    means = data.means_by_generation
    means = means[means["metric"].isin([LEAN, POLITICAL_SHARE])]
    if not (means["generation"] != HELD_OUT).any():
        return None
    conditions, ratios = _conditions_and_ratios_to_draw(study, means)
    labels = _condition_labels(study, conditions)

    def drawn_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["condition"].isin(conditions) & table["ratio"].isin(ratios)]

    notes = []
    if len(drawn_rows(means)) < len(means):
        notes.append(
            f"The figures show up to {MAX_CONDITIONS} corpora and {MAX_RATIOS} ratios. The tables have them all."
        )
    if POLITICAL_SHARE not in set(means["metric"]):
        notes.append("This instrument gives every post a lean, political or not, so there is no political share.")

    plots = [_plot_over_generations(study, drawn_rows(means), LEAN, labels)]
    tables = []
    if LEAN in study.metrics:
        final = _final_and_human_lean(data)
        bins = study.means(study.lean_bins, by=["generation"]).rename(columns={"metric": "lean"})
        bins[["low", "high"]] = bins[["low", "high"]].clip(0, 1)
        plots += [
            _plot_final_against_human(study, drawn_rows(final), labels),
            _plot_bins(study, drawn_rows(bins), labels),
        ]
        if len(final):
            tables.append(Table("lean_final", "The final lean, the human posts' lean, and their difference.", final))
        if len(groups := _final_and_human_shares(data)):
            caption = (
                "The final shares of neutral, moderate and extreme posts, the human posts' shares, and their "
                "differences. Neutral posts are in the middle two of eight bins, and extreme posts in the outer two."
            )
            tables.append(Table("lean_groups", caption, groups))
        caption = "The share of posts in each of eight bins of lean. Generation −1 stands for the human posts."
        tables.append(Table("lean_bins", caption, bins))
    plots.append(_plot_over_generations(study, drawn_rows(means), POLITICAL_SHARE, labels))
    return Section("Political lean", notes=notes, plots=[plot for plot in plots if plot], tables=tables)


def _conditions_and_ratios_to_draw(study: Study, means: pd.DataFrame) -> tuple[list[str], list[float]]:
    """Prefer the conditions that mix left and right posts, and choose ratios from across their range."""
    party_mixes = {study.chains["condition"][name] for name, run in study.runs.items() if _is_party_mix(run)}
    conditions = sorted(means["condition"].unique(), key=lambda name: name not in party_mixes)[:MAX_CONDITIONS]
    ratios = sorted(means["ratio"][means["condition"].isin(conditions)].unique())
    return conditions, evenly_spaced(ratios, MAX_RATIOS)


def _is_party_mix(run: Run) -> bool:
    return run.info.config["dataset"].get("party", {}).get("left_share") is not None


def _condition_labels(study: Study, conditions: list[str]) -> dict[str, str]:
    """Return a label for each condition. If all have one dataset, the labels leave its name out."""
    chains = study.chains[study.chains["condition"].isin(conditions)]
    column = "arm" if chains["dataset"].nunique() == 1 else "condition"
    labels = chains.groupby("condition", sort=False)[column].first()
    return {str(condition): str(label or condition) for condition, label in labels.items()}


def _ratio_label(study: Study, means: pd.DataFrame) -> str:
    """Return the ratio that these means share, or nothing if their chains have none."""
    has_ratio = means["condition"].isin(study.chains_with_ratio["condition"]).any()
    return f"ratio {means['ratio'].iloc[0]:g}" if has_ratio else ""


def _final_and_human_lean(data: ReportData) -> pd.DataFrame:
    return _against_human(data.study, data.study.held_out()[LEAN], data.outcomes.final[LEAN], highest=100)


def _final_and_human_shares(data: ReportData) -> pd.DataFrame:
    """Compare the final share of each of BIN_GROUPS with the human posts' share. The column `posts` names the group."""
    study = data.study
    by_bin = study.lean_bins.reindex(columns=LEAN_BINS)  # It has no columns if no run has a lean for each post.
    shares = pd.DataFrame({name: by_bin[bins].sum(axis=1, min_count=1) for name, bins in BIN_GROUPS.items()})
    human = shares[shares.index.get_level_values("generation") == HELD_OUT].droplevel("generation")
    final = study.final_rows(shares, data.outcomes.last).groupby("run").mean()
    tables = {name: _against_human(study, human[name], final[name], highest=1) for name in BIN_GROUPS}
    return pd.concat(tables, names=["posts"]).reset_index("posts").reset_index(drop=True)


def _against_human(study: Study, human: pd.Series, final: pd.Series, highest: float) -> pd.DataFrame:
    """Return the means of three values, which the column `value` names: human, final and difference.

    `human` and `final` have a value for each run, from 0 to `highest`.
    """
    values = pd.DataFrame({"human": human, "final": final}).dropna().rename_axis("run")
    values["difference"] = values["final"] - values["human"]
    means = study.means(values).rename(columns={"metric": "value"})
    lowest = np.where(means["value"] == "difference", -highest, 0)
    return means.assign(low=np.maximum(means["low"], lowest), high=means["high"].clip(upper=highest))


def _plot_over_generations(study: Study, means: pd.DataFrame, metric: str, labels: dict[str, str]) -> Plot | None:
    """Draw the lean or the political share, with a panel for each ratio and a line for each condition."""
    means = means[means["metric"] == metric]
    if not (means["generation"] > 0).any():
        return None
    y_axis: dict[str, Any]
    if metric == LEAN:
        name, title = "lean-generations", "Lean over generations"
        y_axis = {"ylim": (0, 100), "ylabel": "Lean (0 left, 100 right)"}
    else:
        name, title = "lean-political-share", "The share of posts that are political"
        y_axis = {"ylim": (0, 1.02), "ylabel": "Share of posts"}

    panels = list(means.groupby("ratio"))
    styles = line_styles(labels)
    grid = PanelGrid(len(panels), panel_size=(2.6, 2.2))
    painter = MeansPainter(study)
    for axes, (_, at_ratio) in zip(grid.panels, panels, strict=True):
        for condition, rows in at_ratio.groupby("condition", sort=False):
            painter.curve(axes, rows[rows["generation"] != HELD_OUT], labels[str(condition)], styles[condition])
            for human_value in rows["mean"][rows["generation"] == HELD_OUT]:
                axes.axhline(human_value, **reference_style(metric, color=styles[condition]["color"], label=""))
        if (at_ratio["generation"] == HELD_OUT).any():
            axes.plot([], [], **reference_style(metric))  # This adds one grey entry to the legend.
        axes.set(**y_axis)
        set_panel_title(axes, _ratio_label(study, at_ratio).capitalize())
        use_generation_axis(axes)
    return Plot(name, f"{title}. {painter.caption()} {defined([metric])}", grid.finish(title, means["learner"]))


def _plot_final_against_human(study: Study, means: pd.DataFrame, labels: dict[str, str]) -> Plot | None:
    if (means["value"] == "final").sum() < 2:
        return None
    means = means.assign(low=means["low"].where(means["n"] >= MIN_UNITS_FOR_INTERVAL))
    grid = PanelGrid(1, panel_size=(4, 3.6))
    [axes] = grid.panels
    for _, rows in means.groupby("ratio"):
        human = rows["mean"][rows["value"] == "human"].to_numpy()
        style = ratio_style(rows["ratio"].iloc[0])
        draw_dots(axes, human, rows[rows["value"] == "final"], _ratio_label(study, rows), style, joined=False)
    for condition, rows in means[means["value"] == "human"].groupby("condition"):
        label = textwrap.shorten(labels[str(condition)], 36, placeholder="…")
        axes.text(rows["mean"].mean(), 2, label, rotation=90, ha="center", va="bottom", fontsize=7.5, color=GREY)
    axes.axline((0, 0), slope=1, **reference_style(LEAN, label="no change"))
    axes.axhline(50, color="0.8", linewidth=0.8, zorder=0)
    axes.axvline(50, color="0.8", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Lean of the human posts (0 left, 100 right)", ylabel="Final lean")
    bars = " and 95% intervals" if means["low"].notna().any() else ""
    caption = (
        f"The final lean against the human posts' lean, with a point for each corpus and ratio{bars}. A point between "
        "the diagonal and 50 shows a reduced lean. A point beyond the diagonal shows an amplified lean, and one beyond "
        "50 a reversed lean."
    )
    return Plot("lean-final", caption, grid.finish("Final lean against human lean", means["learner"]))


def _plot_bins(study: Study, bins: pd.DataFrame, labels: dict[str, str]) -> Plot | None:
    """Draw stacked bars, with a row of panels for each ratio and a column for each condition."""
    if bins.empty:
        return None
    panels = list(bins.sort_values("ratio", kind="stable").groupby(["condition", "ratio"], sort=False))
    columns = len(labels) if len(labels) > 1 else None
    grid = PanelGrid(len(panels), columns, panel_size=(1.7, 1.5), gaps=(0.45, 0.95))
    for axes, ((condition, _), rows) in zip(grid.panels, panels, strict=True):
        _draw_stacked_bars(axes, rows.pivot(index="generation", columns="lean", values="mean")[LEAN_BINS])
        if grid.is_in_first_column(axes):
            axes.set_ylabel("Share of posts")
        set_panel_title(axes, f"{labels[str(condition)]}\n{_ratio_label(study, rows)}", max_letters=28)
    title = "Posts in eight bins of lean, from left (0) to right (100)"
    return Plot("lean-bins", f"{title}.", grid.finish(title, bins["learner"]))


def _draw_stacked_bars(axes: Axes, shares: pd.DataFrame) -> None:
    """Draw a bar for each generation in `shares` [generations, bins]. The human posts' bar stands apart."""
    last_generation = max(int(shares.index.max()), 0)
    human_x = -1.5 - last_generation / 10
    centres = np.where(shares.index == HELD_OUT, human_x, shares.index)
    # One stack plot draws all the bars. Each bar is a left edge, a right edge, and a NaN that ends it.
    x = np.repeat(centres, 3) + np.tile([-0.45, 0.45, np.nan], len(centres))
    heights = np.repeat(shares.to_numpy().T, 3, axis=1)
    colours = colormaps["RdBu_r"](np.linspace(0.05, 0.95, len(LEAN_BINS)))  # It suits colour-blind readers.
    axes.stackplot(x, heights, colors=colours, labels=LEAN_BINS, linewidth=0)
    ticks = sorted({last_generation // 2, last_generation})
    axes.set_xticks([human_x, *ticks], ["human", *map(str, ticks)])
    axes.set(ylim=(0, 1), yticks=[0, 0.5, 1], xlabel="Generation")
