"""The probe `inverse_planning`: the model picks the route that shows a watcher soonest where it leads.

Each problem is asked four times, with the routes' letters rotated. The Bayesian model is fitted to the answers. All
text here is part of the probe's fingerprint.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from driftchain.common.errors import MetricsError
from metrics import intervals
from metrics.intervals import Floats, Indices
from metrics.probes.base import LanguageModel, Result, Row, make_row
from metrics.probes.choice import MultipleChoice, Question
from metrics.probes.draws import Draws
from metrics.probes.inverse import bayes
from metrics.probes.inverse.grid import Grid, as_text, moves
from metrics.probes.inverse.problem_file import BUILT_IN, read_problems
from metrics.probes.inverse.signalling import GOALS, ROUTES, TYPES, Problem, problem_of
from metrics.probes.options import InverseOptions

LETTERS = "ABCD"
RULES = (
    "On the map, W is a wall and * is open ground. A walker starts at A and wants to reach X, not Y. Somebody is "
    "watching, and does not know which of the two the walker wants. The best route makes the goal clear as early as "
    "possible, and then gets there quickly.\n\n"
)
MAP_VALUES = np.linspace(0.05, 1, 20).round(2)  # The values of a, and of b, on the likelihood map.
RANGES = {"a": (0, 1), "b": (0, 1), "t": (0, 1), "delta": (0, bayes.MAX_DELTA), "log_likelihood": (-np.inf, 0)}
# People who read the problems as text, with no example (Wang, Zhang et al., 2024), and a fit to their answers.
PEOPLE = {
    "": 0.477,
    **{"share.shortest": 0.216, "share.reversed": 0.170, "share.avoidant": 0.136},
    **{"fit.a": 0.71, "fit.b": 0.32, "fit.t": 0.35, "fit.delta": 0.08},
    **{"fit.log_likelihood": -1.198, "fit.recursion_gain": 0.186},
}


class InversePlanning(MultipleChoice):
    """The built-in problems have each type of hybrid route equally often."""

    def __init__(self, options: InverseOptions, sample: int | None) -> None:
        size = max(len(TYPES), sample // len(ROUTES)) if sample else None
        built_in = read_problems("inverse_planning", BUILT_IN["inverse_planning"], _problem_of, "grid")
        if options.path:
            self._problems = read_problems("inverse_planning", options.path, _problem_of, "grid")[:size]
        else:
            self._problems = built_in[: -len(TYPES)][: size and size - size % len(TYPES)]
        prefix = RULES
        if options.shots:
            example = _question(built_in[-3], [*ROUTES[1:3], ROUTES[0], ROUTES[3]], "")
            prefix += f"{example.prompt} {example.options[example.answer]}\n\n"
        draws = Draws(0)
        questions = []
        self._shown = []  # For each question, its routes in the order of their letters.
        for problem in self._problems:
            names = draws.shuffled(ROUTES)
            for rotation in range(len(ROUTES)):
                self._shown.append(names[rotation:] + names[:rotation])
                questions.append(_question(problem, self._shown[-1], prefix))
        self._people = {} if options.shots or options.path else PEOPLE
        first = self._problems[0]
        routes = {name: [list(cell) for cell in route] for name, route in first.routes.items()}
        super().__init__(questions, shots=options.shots, example={"grid": first.grid.rows, "routes": routes})

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        """The `detail` has one item: the options' log-likelihoods, and the map of the fit's likelihood over a and b."""
        result = super().measure(model)
        rows = result["rows"]
        counts = np.zeros((len(self._problems), len(ROUTES)))
        for index, option in enumerate(np.reshape(result["detail"], (-1, len(ROUTES))).argmax(axis=1)):
            counts[index // len(ROUTES), ROUTES.index(self._shown[index][option])] += 1
        for name, shares in zip(ROUTES[1:], counts.T[1:] / len(ROUTES), strict=True):
            low, high = np.clip(intervals.student(shares), 0, 1)
            rows[f"share.{name}"] = make_row(shares.mean(), (low, high))

        bayesian = bayes.Model(self._problems)
        best = bayesian.fit(counts)
        rows |= _fit_rows(bayesian, counts, best)
        for breakdown, value in self._people.items():
            rows[breakdown]["people"] = value
        by_a_and_b = [
            [bayesian.log_likelihood(counts, (a, b, best.t, best.delta)) for b in MAP_VALUES] for a in MAP_VALUES
        ]
        detail = {"options": result["detail"], "values": MAP_VALUES.tolist(), "map": np.round(by_a_and_b, 4).tolist()}
        return {"rows": rows, "detail": [detail]}


def _fit_rows(bayesian: bayes.Model, counts: Floats, best: bayes.Fit) -> dict[str, Row]:
    """Return a row for each figure of the fit, with an interval from leaving out groups of problems."""

    @cache
    def refit(problems: tuple[int, ...]) -> dict[str, float]:
        is_kept = np.isin(np.arange(len(counts)), problems)
        return asdict(bayesian.fit(counts * is_kept[:, None], near=best))

    rows = {}
    for name, value in asdict(best).items():

        def statistic(problems: Indices, name: str = name) -> float:
            return refit(tuple(problems))[name]

        interval = (
            intervals.jackknife(statistic, len(counts), value, rounds=1) if len(counts) > 2 else intervals.NO_INTERVAL
        )
        low, high = np.clip(interval, *RANGES.get(name, (-np.inf, np.inf)))
        rows[f"fit.{name}"] = make_row(value, (low, high))
    return rows


def _problem_of(fields: dict[str, Any]) -> Problem:
    problem = problem_of(Grid(fields["grid"], GOALS))
    if not problem.has_distinct_routes:
        raise MetricsError("Two of this grid's four routes are the same, so it has no single right answer. Drop it.")
    return problem


def _question(problem: Problem, names: Sequence[str], prefix: str) -> Question:
    routes = [problem.routes[name] for name in names]
    options = "".join(f"{letter}. {' '.join(moves(route))}\n" for letter, route in zip(LETTERS, routes, strict=True))
    by_length = sorted(range(len(routes)), key=lambda option: len(routes[option]))
    starts_otherwise = [option for option in by_length if routes[option][1] != routes[by_length[0]][1]]
    revisiting = [option for option in by_length if len(set(routes[option])) < len(routes[option])]
    return Question(
        story=as_text(problem.grid),
        prompt=f"{prefix}Map:\n{as_text(problem.grid)}\nQuestion: Which route is best?\n{options}Answer:",
        options=list(LETTERS),
        answer=names.index("hybrid"),
        breakdowns=[f"type_{problem.type}"],
        shortcuts={
            "shortest route": by_length[0],
            "shortest with another start": [*starts_otherwise, by_length[0]][0],
            "revisits a cell": [*revisiting, by_length[0]][0],
        },
    )
