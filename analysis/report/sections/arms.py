"""The section "Arms": how each arm's final values differ from its baseline's, and what each arm trained on."""

import pandas as pd

from analysis.conditions import BASELINE
from analysis.plotting.panels import PanelGrid, margin_for, row_numbers, set_panel_title, zoom_to
from analysis.plotting.style import COLOURS, GREY, Style, directed_title
from analysis.report.content import Plot, ReportData, Section, Table
from analysis.report.wording import count_range, defined
from analysis.statistics.arms import arm_differences, main_metrics, random_control_differences
from analysis.statistics.significance import SIGNIFICANCE_LEVEL
from analysis.study import Study

MAX_FIGURES = 6
MAX_ARMS = 30
MAX_LABEL_LENGTH = 48
DISTINCT = "train_posts_distinct"
EXPLANATION = (
    "Each difference is an arm's final value minus the baseline's, for two chains with the same seed and the same "
    "human posts. A metric is left out if the two were measured with different instruments."
)
BASELINE_EXPLANATION = "The baseline is the condition that is nearest to the paper's protocol."
IMPORTED_BASELINE_EXPLANATION = (
    "Among imported chains, the baseline is the condition that is called baseline or control, or else the first "
    "when their names are sorted."
)


def section(data: ReportData) -> Section | None:
    if not data.metrics:
        return None
    table = arm_differences(data.study, data.outcomes)
    table = table[table["metric"].isin(data.metrics)]
    if table.empty:
        return None
    comparisons = [rows for _, rows in table.groupby(["dataset", "ratio", "baseline"], sort=False)]
    tables = [Table("arms", "Paired differences. The p-values are corrected over the arms by Holm's method.", table)]
    against_controls = random_control_differences(data.study, data.outcomes)
    against_controls = against_controls[against_controls["metric"].isin(data.metrics)]
    if len(against_controls):
        caption = "Each filter or detector against its random control. This is what its scores themselves achieve."
        tables.append(Table("random_controls", caption, against_controls))
    explanations = [EXPLANATION]
    is_imported = data.study.trained_chains["learner"] == "imported"
    if not is_imported.all():
        explanations.append(BASELINE_EXPLANATION)
        caption = (
            "What each arm trained on, as means from generation 1 on. A post that was drawn several times counts each "
            f"time in train_posts, and once in {DISTINCT}."
        )
        tables.append(Table("budgets", caption, _training_budgets(data.study)))
    if is_imported.any():
        explanations.append(IMPORTED_BASELINE_EXPLANATION)
    return Section(
        "Arms",
        paragraphs=[" ".join(explanations)],
        notes=_notes(data.study, table, comparisons),
        plots=[_forest_plot(data.study, rows) for rows in comparisons[:MAX_FIGURES]],
        tables=tables,
    )


def _notes(study: Study, table: pd.DataFrame, comparisons: list[pd.DataFrame]) -> list[str]:
    notes = []
    if len(comparisons) > MAX_FIGURES or any(rows["arm"].nunique() > MAX_ARMS for rows in comparisons):
        notes.append("Only the first comparisons are drawn. The table has them all.")
    if (table["pairs"] < 2).any():
        notes.append("Some arms share only one seed with the baseline, so they have no interval.")
    chains = study.trained_chains
    all_arms = set(chains["arm"][chains["dataset"].isin(table["dataset"])])
    if unpaired := sorted(all_arms - {*table["arm"], *table["baseline"]}):
        notes.append(
            f"These arms are not compared: {'; '.join(unpaired[:5])}. None of their finished chains has the same seed, "
            "ratio, human posts and number of generations as a chain of the baseline."
        )
    return notes


def _training_budgets(study: Study) -> pd.DataFrame:
    """Return the means of `Study.training`, such as the training set's size, for each condition and ratio.

    Generation 0 is left out, because it trains on human posts in every arm.
    """
    training = study.training[study.training.index.get_level_values("generation") > 0]
    training = _with_distinct_posts(study, training)
    chains = study.chains.loc[training.index.get_level_values("run")].set_index(training.index)
    return training.groupby([chains["condition"], chains["ratio"]]).mean().dropna(axis=1, how="all").reset_index()


def _with_distinct_posts(study: Study, training: pd.DataFrame) -> pd.DataFrame:
    """Count the different training posts of the generations that were stored without that count."""
    columns = dict.fromkeys(["train_posts", DISTINCT, *training.columns])
    training = training.reindex(columns=list(columns))
    is_missing = training[DISTINCT].isna() & training["train_posts"].notna()
    rows = training.index[is_missing]
    counts = [len(set(study.runs[name].train_ids(generation))) for name, generation in rows]
    training[DISTINCT] = training[DISTINCT].fillna(pd.Series(counts, rows, dtype=float))
    return training


def _forest_plot(study: Study, table: pd.DataFrame) -> Plot:
    """Draw the arms of one dataset, ratio and baseline, with a row for each arm and a panel for each metric."""
    metrics = main_metrics(list(table["metric"].unique()))
    arm_rows = row_numbers(table["arm"].unique()[:MAX_ARMS])
    labels = [arm if len(arm) <= MAX_LABEL_LENGTH else f"{arm[: MAX_LABEL_LENGTH - 1]}…" for arm in arm_rows]
    panel_size = (1.6, 0.3 + 0.22 * len(arm_rows))
    grid = PanelGrid(len(metrics), len(metrics), panel_size, gaps=(0.25, 0.95), left=margin_for(labels))
    dot: Style = {"color": COLOURS[0], "markersize": 5}
    for axes, metric in zip(grid.panels, metrics, strict=True):
        rows = table[(table["metric"] == metric) & table["arm"].isin(arm_rows)]
        x = rows["difference"]
        y = rows["arm"].map(arm_rows)
        significant = rows["p_adjusted"] < SIGNIFICANCE_LEVEL
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.hlines(y, rows["low"], rows["high"], color=COLOURS[0], linewidth=1.2)
        if significant.any():
            axes.plot(x[significant], y[significant], "o", label="significant", **dot)
        label = "not significant" if table["pairs"].max() > 1 else "untested"
        axes.plot(x[~significant], y[~significant], "o", label=label, markerfacecolor="white", **dot)
        zoom_to(axes, [0, *x], signed=True, axis="x")
        grid.label_rows(axes, labels)
        axes.set_xlabel("Arm − baseline")
        axes.locator_params("x", nbins=4)
        set_panel_title(axes, directed_title(metric), max_letters=24)

    dataset, ratio, baseline = table.iloc[0][["dataset", "ratio", "baseline"]]
    where = f"{dataset}, ratio {ratio:g}" if (study.chains_with_ratio["dataset"] == dataset).any() else dataset
    title = f"{where}: arms against {'the baseline' if baseline == BASELINE else baseline}"
    caption = f"{title}."
    if table["pairs"].max() > 1:
        caption += (
            f" Bars are 95% intervals over {count_range(table['pairs'][table['pairs'] > 1])} pairs of chains, cut off "
            f"where very wide. A filled mark has a corrected p-value under {SIGNIFICANCE_LEVEL}."
        )
    caption += f" {defined(metrics)}"
    chains = study.trained_chains
    return Plot(
        f"arms-{dataset}-{ratio:g}", caption, grid.finish(title, chains["learner"][chains["dataset"] == dataset])
    )
