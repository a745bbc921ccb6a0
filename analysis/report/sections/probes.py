"""The section "Probes": how each generation's model answers the probes, compared with the untrained model."""

import pandas as pd

from analysis.definitions import PROBE_PARTS
from analysis.plotting.curves import MeansPainter
from analysis.plotting.panels import PanelGrid, set_panel_title, use_generation_axis, zoom_to
from analysis.plotting.style import BASE_MODEL_LINE, Style, line_styles, metric_name, ratio_style
from analysis.report.content import Plot, ReportData, Section, Table, rows_of_metrics
from analysis.report.sections import inverse_problems
from analysis.report.wording import defined
from analysis.study import Study
from chain.store import HELD_OUT

MAX_LINES = 8
MAX_PANELS = 20
# The accuracies that a model reaches without understanding the questions.
BASELINE_LINES: dict[str, Style] = {
    "chance": {"color": "0.6", "linewidth": 1, "label": "chance"},
    "shortcut": {"color": "0.1", "linestyle": "-.", "linewidth": 0.9, "label": "best shortcut"},
    "people": {"color": "tab:green", "linestyle": ":", "linewidth": 1.2, "label": "people"},
}
LOG_MEASURES = {
    "log_probability": "log-probability of the right answer",
    "log_share": "log of the right answer's share among the options",
}
QUESTION_COLUMNS = ["questions", "chance", "shortcut", "shortcut_name", "people"]  # None depends on the model.
EXPLANATION = (
    "A model's answer is the option to which it gives the highest log-likelihood. A shortcut is a simple rule that "
    "answers without understanding, so an accuracy means something only if it beats both chance and the best shortcut. "
    "Read the other two measures with care. The log-probability of the right answer also falls when a model merely "
    "grows unfamiliar with this kind of text. The right answer's share among the options also falls when a model that "
    "is guessing becomes more confident."
)


def section(data: ReportData) -> Section | None:
    study, wanted = data.study, data.options.metrics
    probes = [probe for probe in study.probes if wanted is None or probe in wanted]
    if not probes or study.values.isna().all(axis=None):
        return None
    means = rows_of_metrics(data.means_by_generation, probes)
    if means.empty:
        return None
    means = means.merge(_question_table(study), how="left")
    means = means[[column for column in means.columns if column in ("low", "high") or means[column].notna().any()]]
    if "interval_over" in means.columns:
        means["interval_over"] = means["interval_over"].replace("posts", "questions")
    else:
        means["interval_over"] = None

    lines = means[["condition", "ratio"]].drop_duplicates()
    notes = []
    if len(lines) > MAX_LINES:
        notes.append(f"Only the first {MAX_LINES} of {len(lines)} lines are drawn.")
    drawn = means.merge(lines[:MAX_LINES])
    plots = [plot for probe in probes for plot in _plots_of_probe(study, probe, rows_of_metrics(drawn, [probe]))]
    plots += [plot for probe in probes for plot in inverse_problems.plots(study.probes[probe], probe)]

    paragraphs = [] if probes == ["lm_eval"] else [EXPLANATION]
    for probe in probes:
        note = study.probes[probe].info.probes[probe].get("note")
        paragraphs.append(f"{defined([probe])} {note}" if note else defined([probe]))
    caption = "Every breakdown of each probe, by generation. Generation −1 stands for the untrained model."
    latex_columns = ["ratio", "generation", "metric", "mean", "low", "high", "chance", "shortcut"]
    table = Table("probes", caption, means, latex_columns=latex_columns)
    return Section("Probes", paragraphs=paragraphs, notes=notes, plots=plots, tables=[table])


def _question_table(study: Study) -> pd.DataFrame:
    """Return the QUESTION_COLUMNS for each condition and breakdown, from the chain with the most generations."""
    farthest = study.chains.sort_values("stored", ascending=False, kind="stable").drop_duplicates("condition")
    rows = []
    for name, condition in farthest["condition"].items():
        for breakdown, result in study.runs[str(name)].probe_rows(HELD_OUT).items():
            rows.append({"condition": condition, "metric": breakdown, **result})
    return pd.DataFrame(rows).reindex(columns=["condition", "metric", *QUESTION_COLUMNS])


def _plots_of_probe(study: Study, probe: str, means: pd.DataFrame) -> list[Plot]:
    """Return a probe's figures: one for its accuracies, one for each of the LOG_MEASURES, and one for all else."""
    if means.empty:
        return []
    has_right_answers = "chance" in means.columns and means["chance"].notna().any()
    if not has_right_answers:
        title = "Values: the profile, stability and controllability" if probe == "values" else metric_name(probe)
        return [_plot(study, probe, title, means, list(means["metric"].unique()))]

    # The finer breakdowns, whose names have two dots or more, appear only in the table.
    breakdowns = [name for name in means["metric"][means["chance"].notna()].unique() if name.count(".") <= 1]
    names = list(means["metric"].unique())
    plots = [_plot(study, probe, f"{metric_name(probe)}: accuracy", means, breakdowns)]
    for measure, description in LOG_MEASURES.items():
        if with_measure := [name for name in breakdowns if f"{name}.{measure}" in names]:
            title = f"{metric_name(probe)}: {description}"
            plots.append(_plot(study, f"{probe}-{measure}", title, means, with_measure, suffix=f".{measure}"))
    if others := [name for name in names if name.count(".") == 2 and name.split(".")[1] in PROBE_PARTS]:
        plots.append(_plot(study, f"{probe}-other", f"{metric_name(probe)}: beyond accuracy", means, others))
    return plots


def _plot(study: Study, name: str, title: str, means: pd.DataFrame, breakdowns: list[str], suffix: str = "") -> Plot:
    """Draw a panel for each breakdown. A `suffix` picks one of the LOG_MEASURES in place of the main value."""
    breakdowns = breakdowns[:MAX_PANELS]
    grid = PanelGrid(len(breakdowns), panel_size=(1.8, 1.25), gaps=(0.65, 0.75))
    styles = line_styles(zip(means["condition"], means["ratio"], strict=True))
    has_several_conditions = means["condition"].nunique() > 1
    painter = MeansPainter(study)
    for axes, breakdown in zip(grid.panels, breakdowns, strict=True):
        rows = means[means["metric"] == breakdown + suffix]
        trained = rows[rows["generation"] != HELD_OUT]
        for (condition, ratio), line in trained.groupby(["condition", "ratio"], sort=False):
            if has_several_conditions:
                painter.curve(axes, line, f"{condition}, ratio {ratio:g}", styles[condition, ratio], len(styles))
            else:
                painter.curve(axes, line, f"ratio {ratio:g}", ratio_style(line["ratio"].iloc[0]))
        for value in rows["mean"][rows["generation"] == HELD_OUT].round(4).unique():
            axes.axhline(value, **BASE_MODEL_LINE)

        values = list(rows["mean"])
        for column, style in BASELINE_LINES.items():
            if column in rows.columns:
                for value in rows[column].dropna().unique():
                    axes.axhline(value, **style)
                    values.append(value)
        zoom_to(axes, values, signed=True)
        panel_title = breakdown.partition(".")[2].replace("_", " ").replace(".", ", ")
        set_panel_title(axes, panel_title or "all", max_letters=30)
        use_generation_axis(axes)
    caption = f"{title}. {painter.caption()}"
    return Plot(f"probe-{name}", caption, grid.finish(title, means["learner"]))
