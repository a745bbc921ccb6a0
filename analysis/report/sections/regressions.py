"""The section "Regressions": forest plots, heat maps, residuals, and whether the effects agree with the paper's."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from analysis import paper
from analysis.plotting.panels import LETTER_WIDTH, PanelGrid, margin_for, row_numbers, set_panel_title, side_offset
from analysis.plotting.style import GREY, Style, line_styles, metric_name
from analysis.report.content import Plot, ReportData, Section, Table
from analysis.report.wording import counted, defined
from analysis.settings import clusters_of
from analysis.statistics.effects import AIC, GAUSSIANITY, FitSet, RegressionStudy
from analysis.statistics.significance import SIGNIFICANCE_LEVEL
from analysis.study import Outcomes, Study

MAX_FIT_SETS = 4  # At most this many sets of fits get figures.
SIGN_LABELS = {"positive": "  [paper +]", "negative": "  [paper −]"}
SIGN_LEGEND = "[paper]: for quality and semantic diversity"
TITLE_SUFFIXES = {GAUSSIANITY: ", with our gaussianity", AIC: ", with the Gaussian AIC"}
EXPLANATION = (
    "Each fit predicts a chain's shift from the properties of its cluster's human posts, by least squares. It has a "
    "term for each ratio, and a pooled fit also has a term for each corpus. The properties are standardised within "
    "each corpus. Standard errors are cluster-robust (CR3), and cross-validation keeps a cluster in one fold. An "
    f"effect is significant if p < {SIGNIFICANCE_LEVEL} after Holm's correction over all coefficients in its figure."
)
SIGNS_EXPLANATION = (
    "Kovač et al. (2025) give the sign of each effect on the shifts in quality and in semantic diversity. A negative "
    "sign means more deterioration. What they call gaussianity is the raw Gaussian AIC, and they have no sign for our "
    "gaussianity. An effect agrees with the paper if it is significant and has their sign. It disagrees if it is "
    "significant and has the opposite sign. Otherwise it is inconclusive."
)
OVERALL_WORDING = {
    paper.AGREES: "agrees with the paper",
    paper.AGREES_IN_PART: "agrees with the paper in part, and contradicts it nowhere",
    paper.MIXED: "agrees with the paper on some effects, and disagrees on others",
    paper.DISAGREES: "disagrees with the paper",
    paper.INCONCLUSIVE: "neither agrees nor disagrees with the paper",
}
EFFECT_WORDING = {paper.AGREES: "agrees", paper.DISAGREES: "disagrees", paper.INCONCLUSIVE: "is inconclusive"}


def section(data: ReportData) -> Section | None:
    if not data.metrics:
        return None
    regressions = RegressionStudy(data.study, data.outcomes, data.options.outcomes, data.options.predictors)
    fit_sets = regressions.fit_sets
    notes = regressions.notes
    if not fit_sets:
        return Section("Regressions", notes=notes) if notes else None

    plots = []
    for index, fit_set in enumerate(fit_sets[:MAX_FIT_SETS]):
        effects = _labelled_effects(fit_set)
        plots += [_forest_plot(fit_set, effects, data.outcomes), _heat_map(fit_set, effects)]
        # Skip the residuals of a set with the AIC. They are nearly those of the set before it, with our gaussianity.
        if fit_set.gaussianity != AIC or index == 0:
            plots.append(_residual_plot(fit_set))
    if len(fit_sets) > MAX_FIT_SETS:
        notes.append(
            f"Only the first {MAX_FIT_SETS} of {len(fit_sets)} sets of fits are drawn. The tables have them all."
        )

    paragraphs = [EXPLANATION, _overlap_paragraph(data.study)]
    tables = _fit_tables(fit_sets)
    verdicts = [_verdict_sentences(fit_set) for fit_set in fit_sets if len(fit_set.compared)]
    if verdicts:
        paragraphs.append(SIGNS_EXPLANATION)
        tables.append(_agreement_table(fit_sets))
    return Section("Regressions", paragraphs=paragraphs, bullets=verdicts, notes=notes, plots=plots, tables=tables)


# Text and tables


def _title(fit_set: FitSet) -> str:
    return fit_set.name + TITLE_SUFFIXES.get(fit_set.gaussianity or "", "")


def _file_name(kind: str, fit_set: FitSet) -> str:
    return f"{kind}-{fit_set.name}-aic" if fit_set.gaussianity == AIC else f"{kind}-{fit_set.name}"


def _verdict_sentences(fit_set: FitSet) -> str:
    """Say whether a set of fits agrees with the paper: overall, and then for each property."""
    overall = OVERALL_WORDING[str(paper.overall_verdict(fit_set.compared["verdict"]))]
    sentences = [f"{_title(fit_set)}: overall, this {overall}."]
    for metric, rows in fit_set.compared.groupby("predictor", sort=False):
        counts = rows["verdict"].value_counts()
        tallies = [f"{words} in {counts[verdict]}" for verdict, words in EFFECT_WORDING.items() if verdict in counts]
        tallies[0] += f" of {counted(len(rows), 'fit')}"
        sentences.append(f"{metric_name(str(metric))} ({rows['paper'].iloc[0]} in the paper) {' and '.join(tallies)}.")
    return " ".join(sentences)


def _overlap_paragraph(study: Study) -> str:
    sentences = []
    for name in study.chains[study.chains["cluster"].notna()].drop_duplicates("condition").index:
        for cluster in clusters_of(study.runs[name]).values():
            cluster_set = cluster["set"]
            overlap = cluster_set["overlap"]
            sentences.append(
                f"{cluster_set['corpus']['name']} has {cluster_set['asked']['clusters']:,} clusters. Two of them share "
                f"{overlap['mean_jaccard']:.1%} of their posts on average and {overlap['max_jaccard']:.0%} at most, "
                f"and the average post is in {overlap['clusters_per_post']:.1f} clusters."
            )
    conclusion = "So the intervals hold for these corpora, and not for human text in general."
    return " ".join(["Clusters overlap.", *dict.fromkeys(sentences), conclusion])


def _concat(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True).dropna(axis=1, how="all")


def _fit_tables(fit_sets: list[FitSet]) -> list[Table]:
    coefficients = _concat(fit_set.coefficients for fit_set in fit_sets)
    latex_columns = ["learner", "gaussianity", "scope", "outcome", "term", "estimate", "low", "high", "p_adjusted"]
    if coefficients["study"].nunique() > 1:
        latex_columns.insert(0, "study")
    caption = (
        "Coefficients. An estimate is the change in the shift for one standard deviation of a property. Beta is that "
        "change in standard deviations of the shift. For an effect that is not significant, clusters_needed is how "
        "many clusters would have an 80% chance of showing it, if it is as large as estimated."
    )
    summary = _concat(fit_set.summary for fit_set in fit_sets)
    return [
        Table("coefficients", caption, coefficients, latex_columns=latex_columns),
        Table("fits", "Each fit's size and R², and whether it agrees with the paper.", summary),
    ]


def _agreement_table(fit_sets: list[FitSet]) -> Table:
    labels = ["study", "learner", "gaussianity", "scope", "outcome", "predictor"]
    results = ["estimate", "low", "high", "p_adjusted", "paper", "verdict", "clusters_needed"]
    table = _concat(fit_set.compared for fit_set in fit_sets).filter([*labels, *results])
    latex_columns = ["gaussianity", "scope", "outcome", "predictor", "estimate", "paper", "verdict"]
    return Table("agreement", "Each effect, compared with the paper's sign.", table, latex_columns=latex_columns)


# Figures


def _labelled_effects(fit_set: FitSet) -> pd.DataFrame:
    """Return the coefficients of the properties, with the label of each one's row in the figures."""
    effects = fit_set.coefficients.dropna(subset="predictor")
    if fit_set.is_mix:
        effects = effects.sort_values("domain", kind="stable")
    paper_signs = dict(zip(fit_set.compared["predictor"], fit_set.compared["paper"], strict=True))
    labels = []
    for metric, domain in zip(effects["predictor"], effects["domain"], strict=True):
        label = f"{domain}: {metric_name(metric)}" if fit_set.is_mix else metric_name(metric)
        if metric in paper_signs:
            label += SIGN_LABELS[paper_signs[metric]]
        labels.append(label)
    return effects.assign(label=labels)


def _explain_paper_signs(axes: Axes, effects: pd.DataFrame) -> None:
    """Add SIGN_LEGEND to the legend, as the label of an invisible line, if any effect has a sign in the paper."""
    if effects["paper"].notna().any():
        axes.plot([], [], " ", label=SIGN_LEGEND)


def _forest_plot(fit_set: FitSet, effects: pd.DataFrame, outcomes: Outcomes) -> Plot:
    """Draw a panel for each outcome and a row for each property. Within a row, each scope has one interval."""
    label_rows = row_numbers(effects["label"])
    styles = line_styles(effects["scope"])
    panels = list(effects.groupby("outcome", sort=False))
    panel_size = (2.3, len(label_rows) * max(0.3, 0.11 * len(styles)))
    grid = PanelGrid(len(panels), panel_size=panel_size, gaps=(0.3, 0.95), left=margin_for(label_rows))
    step = 0.8 / len(styles)
    for axes, (outcome, of_outcome) in zip(grid.panels, panels, strict=True):
        axes.axvline(0, color=GREY, linewidth=0.8)
        for index, (scope, style) in enumerate(styles.items()):
            rows = of_outcome[of_outcome["scope"] == scope]
            y = rows["label"].map(label_rows).to_numpy(float) + side_offset(index, len(styles), step)
            for mid in y[rows["in_domain"].eq(True)]:
                axes.axhspan(mid - step / 2, mid + step / 2, color="0.88", linewidth=0, zorder=0, label="in-domain")
            _draw_estimates(axes, rows, y, f"shift of {scope}" if fit_set.is_mix else scope, style)
        axes.plot([], [], "o", color=GREY, markerfacecolor="white", markersize=4.5, label="hollow: not significant")
        _explain_paper_signs(axes, effects)
        grid.label_rows(axes, label_rows)
        axes.set_xlabel("Change for one standard deviation")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        set_panel_title(axes, f"{metric_name(str(outcome))}\n{outcomes.shift_label(str(outcome))}")
    title = _title(fit_set)
    caption = f"{title}: how the shift changes with each property of the human posts, with 95% intervals."
    caption += f" {defined([*effects['outcome'], *effects['predictor']])}"
    return Plot(_file_name("forest", fit_set), caption, grid.finish(title, [fit_set.learner]))


def _draw_estimates(axes: Axes, rows: pd.DataFrame, y: np.ndarray, label: str, style: Style) -> None:
    """Draw every estimate as a hollow mark on its interval, and then fill the significant ones."""
    axes.hlines(y, rows["low"], rows["high"], color=style["color"], linewidth=1.1)
    mark: Style = {"linestyle": "", "markersize": 4.5, **style}
    axes.plot(rows["estimate"], y, markerfacecolor="white", **mark)
    axes.plot(rows["estimate"][rows["significant"]], y[rows["significant"]], label=label, **mark)


def _heat_map(fit_set: FitSet, effects: pd.DataFrame) -> Plot:
    """Draw a panel for each outcome, with a row for each property and a column for each scope."""
    labels = list(effects["label"].unique())
    scopes = list(effects["scope"].unique())
    panels = list(effects.groupby("outcome", sort=False))
    panel_width = max(0.62 * len(scopes), 1.4)
    bottom = 0.3 + 0.55 * LETTER_WIDTH * max(map(len, scopes))  # This leaves room for the slanted names of the scopes.
    grid = PanelGrid(
        len(panels), panel_size=(panel_width, 0.3 * len(labels)), gaps=(0.2, bottom + 0.4), left=margin_for(labels)
    )
    colour_limit = max(effects["beta"].abs().max(), 0.5)
    for axes, (outcome, rows) in zip(grid.panels, panels, strict=True):
        _draw_cells(axes, rows, labels, scopes, colour_limit)
        axes.plot([], [], " ", label="* significant")
        _explain_paper_signs(axes, effects)
        axes.set_xticks(range(len(scopes)), scopes, rotation=30, ha="right")
        grid.label_rows(axes, labels)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        set_panel_title(axes, metric_name(str(outcome)), max_letters=int(panel_width / LETTER_WIDTH))
    title = _title(fit_set)
    caption = f"{title}: the coefficients in standard deviations of the shift. Blue is positive, and red is negative."
    if fit_set.is_mix:
        caption += " Each row is a property of one domain's human posts, and each column is the domain that shifts."
    return Plot(_file_name("heatmap", fit_set), caption, grid.finish(title, [fit_set.learner], bottom=bottom))


def _draw_cells(axes: Axes, rows: pd.DataFrame, labels: list[str], scopes: list[str], colour_limit: float) -> None:
    betas = rows.pivot(index="label", columns="scope", values="beta").reindex(index=labels, columns=scopes)
    x_edges = np.arange(len(scopes) + 1) - 0.5
    y_edges = np.arange(len(labels) + 1) - 0.5
    # ColorBrewer's RdBu suits colour-blind readers.
    axes.pcolormesh(x_edges, y_edges, betas, cmap="RdBu", vmin=-colour_limit, vmax=colour_limit)
    for cell in rows.to_dict("records"):
        x = scopes.index(cell["scope"])
        y = labels.index(cell["label"])
        text = f"{cell['beta']:+z.2f}".replace("-", "−")
        if cell["significant"]:
            text += "*"
        is_dark = abs(cell["beta"]) > 0.55 * colour_limit
        axes.text(x, y, text, ha="center", va="center", fontsize=8, color="white" if is_dark else "black")
        if cell["in_domain"] is True:
            frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=1, label="in-domain", clip_on=False)
            axes.add_patch(frame)


def _residual_plot(fit_set: FitSet) -> Plot:
    fits = fit_set.fits
    columns = len({fit.scope for fit in fits}) if len(fits) > 4 else None
    grid = PanelGrid(len(fits), columns, gaps=(0.8, 0.95), left=0.8)
    for axes, fit in zip(grid.panels, fits, strict=True):
        fit.result.draw_residuals(axes)
        axes.locator_params(nbins=4)
        cross_validated = f"{fit.result.cv_r_squared:z.2f}".replace("-", "−")
        r_squared = f"R² {fit.result.r_squared:.2f}, cross-validated {cross_validated}"
        set_panel_title(axes, f"{metric_name(fit.outcome)}, {fit.scope}\n{r_squared}")
    title = _title(fit_set)
    caption = f"{title}: residuals against fitted values, with a dot for each chain."
    return Plot(_file_name("residuals", fit_set), caption, grid.finish(title, [fit_set.learner]))
