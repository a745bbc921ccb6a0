"""The recursive Bayesian model of the choice among a problem's four routes, and its fit to a chooser's answers.

A route's evidence for a goal sums over its steps k: b^k · (t^level if the cell has the goal's colour, plus `delta` if
the step leaves the other goal). A watcher infers the goal from that evidence. The chooser reasons about this watcher,
and prefers the routes from which it infers X, weighted by a^length.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from driftchain.common.errors import MetricsError
from metrics.intervals import Floats
from metrics.probes.inverse.grid import Grid, Rows
from metrics.probes.inverse.signalling import GOALS, OTHER, ROUTES, Problem, colour, problem_of

LOWEST = 1e-3  # The fit keeps a, b and t between this and 1.
MAX_DELTA = 1e3
TINY = 1e-300

Parameters = tuple[float, float, float, float]
"""a, b, t and delta."""
GivenRoutes = Mapping[str, Sequence[Sequence[int]]]


@dataclass(frozen=True)
class Fit:
    """The parameters under which a chooser's answers are likeliest."""

    a: float  # Tolerance of a route's length.
    b: float  # Patience for late evidence.
    t: float  # The weight of weaker colours.
    delta: float  # The reward for leaving the other goal.
    log_likelihood: float  # The mean over the answers. Guessing gives log(1/4), or -1.386.
    recursion_gain: float  # How much higher that is than for a chooser who minds only the routes' lengths.


def predict(
    grid: Rows, a: float, b: float, t: float, delta: float, routes: GivenRoutes | None = None, order: int = 2
) -> dict[str, float]:
    """Return the probability of each route, by name. `routes` replaces the grid's own.

    A chooser of `order` 0 minds only length. One of order 2 reasons about a watcher, one of order 4 about a watcher who
    reasons about a chooser of order 2, and so on.
    """
    _check_parameters(a=a, b=b, t=t, delta=delta)
    if order < 0 or order % 2:
        raise MetricsError(f"A chooser's order is 0, 2, 4 or another even number, and not {order}.")
    [probabilities] = Model([_problem(grid, routes)]).probabilities((a, b, t, delta), order)
    return dict(zip(ROUTES, probabilities.tolist(), strict=True))


def fit(
    grids: Sequence[Rows],
    choices: Sequence[str],
    t: float | None = None,
    delta: float | None = None,
    routes: Sequence[GivenRoutes] | None = None,
) -> Fit:
    """Fit the model to answers, each the name of the route that was chosen on a grid. A given `t` or `delta` is fixed.

    `routes` has, for each answer, the routes that were offered, if they are not the grid's own.
    """
    _check_parameters(t=t, delta=delta)
    offered: Sequence[GivenRoutes | None] = [None] * len(grids) if routes is None else routes
    if not len(grids) == len(choices) == len(offered) > 0:
        raise MetricsError("The fit needs at least one answer, and a grid for each answer.")
    for choice in choices:
        if choice not in ROUTES:
            raise MetricsError(f"'{choice}' is no route. Choose from: {', '.join(ROUTES)}.")
    model = Model([_problem(grid, given) for grid, given in zip(grids, offered, strict=True)])
    return model.fit(np.array([[choice == name for name in ROUTES] for choice in choices], float), t, delta)


class Model:
    """The model on a list of problems. `counts` [problems, routes] says how often each route was chosen."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._lengths = np.array([[len(problem.routes[name]) - 1 for name in ROUTES] for problem in problems])
        # These three have the shape [problems, routes, goals, steps].
        shape = (len(problems), len(ROUTES), len(GOALS), self._lengths.max())
        self._has_colour, self._levels, self._leaves_other = np.zeros(shape), np.zeros(shape, int), np.zeros(shape)
        for index, (grid, routes) in enumerate(problems):
            regions = colour(grid)
            for (route, name), (side, goal) in product(enumerate(ROUTES), enumerate(GOALS)):
                for step, cell in enumerate(routes[name][1:]):
                    at = index, route, side, step
                    self._has_colour[at] = cell in regions[goal]
                    self._levels[at] = regions[goal].get(cell, 0)
                    self._leaves_other[at] = routes[name][step] == grid.marks[OTHER[goal]]

    def probabilities(self, parameters: Parameters, order: int = 2) -> Floats:
        """Return the probability of each route to X, [problems, routes]."""
        a, b, t, delta = parameters
        brevity = a ** (self._lengths - self._lengths.min(axis=1, keepdims=True))
        if order == 0:
            return _normalised(brevity, axis=1)
        colours = self._has_colour * (t ** np.arange(self._levels.max() + 1.0))[self._levels]
        evidence = (colours + delta * self._leaves_other) @ b ** np.arange(self._levels.shape[-1], dtype=float)
        route_given_goal = _normalised(evidence, axis=1)
        for _ in range(order // 2):
            goal_given_route = _normalised(route_given_goal, axis=2)
            route_given_goal = _normalised(goal_given_route * brevity[:, :, None], axis=1)
        return route_given_goal[:, :, GOALS.index("X")]

    def log_likelihood(self, counts: Floats, parameters: Parameters, order: int = 2) -> float:
        """Return the mean log-probability of the answers."""
        return float((counts * np.log(self.probabilities(parameters, order) + TINY)).sum() / counts.sum())

    def fit(self, counts: Floats, t: float | None = None, delta: float | None = None, near: Fit | None = None) -> Fit:
        """Maximise the likelihood from several starts, or only from `near`."""

        def parameters_of(point: Floats) -> Parameters:  # The search is over log(1 + delta).
            return point[0], point[1], point[2] if t is None else t, np.expm1(point[3]) if delta is None else delta

        def cost(point: Floats) -> float:
            return -self.log_likelihood(counts, parameters_of(point))

        starts = list(
            product((0.3, 0.8), (0.2, 0.8), (0.3, 0.9) if t is None else [1], (0.1, 3) if delta is None else [0])
        )
        if near:
            starts = [(near.a, near.b, near.t, np.log1p(near.delta))]
        bounds = [(LOWEST, 1)] * 3 + [(0, np.log1p(MAX_DELTA))]
        best = min((minimize(cost, start, bounds=bounds, tol=1e-11) for start in starts), key=lambda search: search.fun)
        by_length = minimize_scalar(lambda a: -self.log_likelihood(counts, (a, 1, 1, 0), order=0), bounds=(LOWEST, 1))
        a, b, fitted_t, fitted_delta = map(float, parameters_of(best.x))
        return Fit(a, b, fitted_t, fitted_delta, -float(best.fun), float(by_length.fun - best.fun))


def _normalised(weights: Floats, axis: int) -> Floats:
    return weights / np.maximum(weights.sum(axis=axis, keepdims=True), TINY)


def _problem(rows: Rows, routes: GivenRoutes | None) -> Problem:
    grid = Grid(rows, GOALS)
    if routes is None:
        return problem_of(grid)
    if set(routes) != set(ROUTES):
        raise MetricsError(f"A problem's routes must be these four: {', '.join(ROUTES)}.")
    cells = {name: [(x, y) for x, y in routes[name]] for name in ROUTES}
    for name, route in cells.items():
        is_joined = all(after in grid.neighbours(before) for before, after in pairwise(route))
        if not is_joined or route[:1] != [grid.start] or route[-1] != grid.marks["X"]:
            raise MetricsError(f"The route {name} does not lead from A to X on the grid {grid.rows}.")
    return Problem(grid, cells)


def _check_parameters(**values: float | None) -> None:
    for name, value in values.items():
        if value is None:
            continue
        if name == "delta" and not 0 <= value < np.inf:
            raise MetricsError(f"delta must be 0 or more, and not {value}.")
        if name != "delta" and not 0 < value <= 1:
            raise MetricsError(f"{name} must be above 0 and at most 1, and not {value}.")
