"""Metrics over generations, against the human reference."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from analysis.tables import labelled, load, reference, scores
from chain.store import ChainError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLES = {
    "quality": "Quality (0 to 100)",
    "lexical_diversity": "Lexical diversity",
    "semantic_diversity": "Semantic diversity",
    "gaussianity": "Gaussianity",
    "political_lean": "Political lean (0 left, 100 right)",
    "toxicity": "Toxicity (0 to 1)",
    "length": "Length (characters)",
    "bits_per_byte": "Held-out bits per byte",
}
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)  # Okabe and Ito's, safe for colour blindness
MARKERS = "osD^v"


def plot(out: str | Path, path: str | Path) -> Path:
    """Draw each metric of the chains under `out`, a line a chain, and save the figure in the format of `path`."""
    from matplotlib.figure import Figure  # Not pyplot, which would pick a back end and keep the figure alive.

    table, human = load(out), reference(out).set_index("run")
    bands = scores(out).query("current and generation >= 0")
    measured = {*human.columns, *bands["metric"], *table.columns}
    names = [name for name in dict.fromkeys([*TITLES, *bands["metric"]]) if name in measured and "." not in name]
    if not names:
        raise ChainError(f"The runs in {out} have no scores to plot. Run them again with metrics=[...].")
    columns = len(names) if len(names) < 4 else min(math.ceil(len(names) / 2), 5)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(max(3.1 * columns, 5), 2.5 * rows + 0.6), layout="constrained")
    labels = _labels(pd.DataFrame([labels for _, labels in labelled(out)]).set_index("run"))
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        _bands(axes, bands[bands["metric"] == name], list(labels))
        _panel(axes, name, table, human, labels)
    legend = {
        label: line for axes in figure.axes for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        legend.values(),
        legend.keys(),
        loc="outside upper center",
        ncols=min(len(legend), columns + 1) or 1,
        frameon=False,
    )
    figure.savefig(path, dpi=130)
    return Path(path)


def _bands(axes: "Axes", scores: pd.DataFrame, runs: list[str]) -> None:
    """Shade each chain's 95% sampling intervals, unless the chains are too many to tell apart."""
    for run, colour in zip(runs, COLOURS, strict=False) if len(runs) <= len(COLOURS) else []:
        own = scores[scores["run"] == run]
        axes.fill_between(own["generation"], own["low"], own["high"], color=colour, alpha=0.15, linewidth=0)


def _panel(axes: "Axes", name: str, table: pd.DataFrame, human: pd.DataFrame, labels: dict[str, str]) -> None:
    from matplotlib.ticker import MaxNLocator

    for number, (run, label) in enumerate(labels.items()):
        if name in table.columns:
            chain = table[table["run"] == run].dropna(subset=[name])
            style = {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}
            axes.plot(chain["generation"], chain[name], markersize=3, linewidth=1.4, label=label, **style)  # type: ignore[arg-type]
    domains = [column for column in table.columns if column.startswith(f"{name}.") and len(labels) == 1]
    for number, column in enumerate(domains, 1):
        own = table.dropna(subset=[column])
        colour, label = COLOURS[number % len(COLOURS)], column.partition(".")[2]
        axes.plot(own["generation"], own[column], linewidth=1, color=colour, label=label)
    for value in human[name].dropna().unique() if name in human.columns else []:
        if name == "bits_per_byte":
            axes.axhline(value, color="0.35", linestyle=":", linewidth=1.2, label="untuned base model")
        else:
            axes.axhline(value, color="0.35", linestyle="--", linewidth=1, label="held-out human posts")
    if name == "political_lean":
        axes.set_ylim(0, 100)
    elif name == "toxicity":  # Magnified, noise around zero would look like a trend.
        axes.set_ylim(0, max(axes.get_ylim()[1], 0.05))
    axes.set_title(TITLES.get(name, name), fontsize=10)
    axes.set_xlabel("Generation", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _labels(chains: pd.DataFrame) -> dict[str, str]:
    """Name each chain by its ratio, and by whatever else differs."""
    keys = [key for key in chains.columns if not key.startswith("instruments.")]
    shown = [key for key in keys if key == "ratio" or chains[key].nunique(dropna=False) > 1]
    return {
        str(run): ", ".join(f"{key} {_short(row[key])}" for key in shown).replace("$", r"\$")
        for run, row in chains.sort_values("ratio", kind="stable").iterrows()
    }


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)[:40]
