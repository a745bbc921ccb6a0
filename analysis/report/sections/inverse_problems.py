"""Two figures for the section "Probes": one problem of an inverse probe, and the likelihood map of its fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from analysis.plotting.panels import PanelGrid, set_panel_title
from analysis.plotting.style import metric_name
from analysis.report.content import Plot
from chain.store import HELD_OUT, Run

PROBLEM_CAPTIONS = {
    "inverse_reasoning": "One of the walks. A is the start, and the other letters are the stalls.",
    "inverse_planning": "One of the problems, with its four routes from A to X. The hybrid route is the right answer.",
}
MAP_CAPTION = (
    "How well the Bayesian model explains the choices of {run}: the mean log-likelihood for each tolerance of length "
    "(a) and patience for late evidence (b), with t and delta at their fitted values. Brighter is likelier, guessing "
    "gives −1.39, and anything below −2 is drawn as −2. People's fit has its own t and delta."
)
LOWEST_DRAWN = -2
DRIFT = 0.3  # A route drifts across its cells by this much, so that it does not hide itself where it turns back.


def plots(run: Run, probe: str) -> list[Plot]:
    """Return the figures for one run's results of a probe, or none if it is no inverse probe."""
    description: Mapping[str, Any] = run.info.probes[probe]
    if probe not in PROBLEM_CAPTIONS or "example" not in description or "target" in description:
        return []
    return [
        _problem(run, probe, description["example"]),
        *(_likelihood_maps(run, probe) if probe == "inverse_planning" else []),
    ]


def _problem(run: Run, probe: str, example: Mapping[str, Any]) -> Plot:
    grid = PanelGrid(len(example["routes"]), panel_size=(1.5, 1.5), gaps=(0.3, 0.75), left=0.3)
    for axes, (name, route) in zip(grid.panels, example["routes"].items(), strict=True):
        _draw_grid(axes, example["grid"])
        x, y = (np.array(route) + np.linspace(-DRIFT, DRIFT, len(route))[:, None] / 2).T
        axes.plot(x, y, color="tab:blue", marker=".", zorder=1)
        set_panel_title(axes, name)
    figure = grid.finish(f"{metric_name(probe)}: an example", [run.learner], bottom=0.2)
    return Plot(f"probe-{probe}-problem", PROBLEM_CAPTIONS[probe], figure)


def _draw_grid(axes: Axes, rows: Sequence[str]) -> None:
    for y, row in enumerate(rows):
        for x, letter in enumerate(row):
            fill = "0.35" if letter == "W" else "white"
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill, edgecolor="0.8", zorder=0))
            if letter not in "W*":
                axes.text(x + 0.27, y - 0.25, letter, ha="center", va="center", weight="bold", zorder=2)
    axes.set(xlim=(-0.5, len(rows[0]) - 0.5), ylim=(len(rows) - 0.5, -0.5), aspect="equal")
    axes.axis("off")


def _likelihood_maps(run: Run, probe: str) -> list[Plot]:
    """Draw the map of the untrained model, and that of the last generation that was probed."""
    results = {
        generation: result
        for generation in range(HELD_OUT, run.committed())
        if (result := run.probe(generation, probe))
    }
    if not results:
        return []
    shown = sorted({min(results), max(results)})
    grid = PanelGrid(len(shown), panel_size=(2, 2), gaps=(1.4, 0.8))
    for axes, generation in zip(grid.panels, shown, strict=True):
        rows = results[generation]["rows"]
        [detail] = next(iter(results[generation]["detail"].values()))
        values = np.maximum(detail["map"], LOWEST_DRAWN)
        image = axes.pcolormesh(detail["values"], detail["values"], values.T, rasterized=True)
        grid.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
        a, b = rows["fit.a"], rows["fit.b"]
        marks: dict[str, Any] = {"markeredgecolor": "black", "markersize": 7, "linestyle": "", "clip_on": False}
        axes.plot(a["value"], b["value"], "o", color="white", label="the model's fit", **marks)
        if "people" in a:
            axes.plot(a["people"], b["people"], "^", color="tab:red", label="people's fit", **marks)
        axes.set(xlabel="a", ylabel="b", xlim=(0, 1.025), ylim=(0, 1.025))
        set_panel_title(axes, "untrained" if generation == HELD_OUT else f"generation {generation}")
    figure = grid.finish(f"{metric_name(probe)}: likelihood", [run.learner], right=0.8)
    return [Plot(f"probe-{probe}-likelihood", MAP_CAPTION.format(run=run.name), figure)]
