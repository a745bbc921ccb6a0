"""Inverse inverse planning: A wants X and not Y, and is watched. Which route makes that clear soonest?

Each cell is *coloured* by the goal that a step towards it suggests. From the colours follow four routes to X:

    hybrid      steps onto one of X's cells as soon as there is a choice, and then hurries. This is the right one.
    shortest    takes the fewest steps, whatever a watcher makes of them.
    reversed    signals Y and goes there first.
    avoidant    keeps as far from Y as it can.
"""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

from driftchain.common.errors import MetricsError
from metrics.probes.draws import Draws
from metrics.probes.inverse.grid import (
    Cell,
    Grid,
    Route,
    Rows,
    distances_from,
    moves,
    neighbours,
    random_grids,
    shortest_routes,
)

GOALS = "XY"
OTHER = {"X": "Y", "Y": "X"}
ROUTES = ("hybrid", "shortest", "reversed", "avoidant")
TYPES = ("I", "II", "III", "IV")
MOVE_ORDER = ("up", "down", "left", "right")  # Which move a shortest route prefers, if nothing else decides.
MIN_SHARED = 0.3

Regions = dict[str, dict[Cell, int]]
"""For each goal, the cells that have its colour, with their level: the round of colouring in which each joined."""


class Problem(NamedTuple):
    """A grid with its four routes, by name."""

    grid: Grid
    routes: dict[str, Route]

    @property
    def has_distinct_routes(self) -> bool:
        return len(set(map(tuple, self.routes.values()))) == len(ROUTES)

    @property
    def type(self) -> str:
        """I if the hybrid route revisits a cell and crosses Y, II if it only revisits, III if it only crosses.

        IV does neither.
        """
        hybrid = self.routes["hybrid"]
        revisits, crosses = len(set(hybrid)) < len(hybrid), self.grid.marks["Y"] in hybrid
        if revisits:
            return "I" if crosses else "II"
        return "III" if crosses else "IV"


def routes(grid: Rows) -> dict[str, Route]:
    """Return the routes `hybrid`, `shortest`, `reversed` and `avoidant` from A to X, each as a list of cells."""
    return problem_of(Grid(grid, GOALS)).routes


def problem_of(grid: Grid) -> Problem:
    """Return a grid with its routes. Raise if it leaves the walker no way to signal a goal."""
    found = _routes(grid)
    if found is None:
        raise MetricsError(f"On the grid {grid.rows}, no choice of a step tells X from Y. Use another grid.")
    return Problem(grid, found)


def colour(grid: Grid) -> Regions:
    """Grow a region from each goal. A cell joins the region to which it is nearer, compared with the walker's start."""
    regions: Regions = {goal: {grid.marks[goal]: 0} for goal in GOALS}
    uncoloured = set(grid.reachable) - {grid.marks[goal] for goal in GOALS}
    for level in count(1):
        x_cells, y_cells = list(regions["X"]), list(regions["Y"])
        head_start = grid.distance(grid.start, x_cells) - grid.distance(grid.start, y_cells)
        leads = {cell: grid.distance(cell, x_cells) - grid.distance(cell, y_cells) - head_start for cell in uncoloured}
        joining = sorted(cell for cell, lead in leads.items() if lead)
        if not joining:
            break
        for cell in joining:
            regions["X" if leads[cell] < 0 else "Y"][cell] = level
        uncoloured.difference_update(joining)
    return regions


def random_problems(draws: Draws) -> Iterator[Problem]:
    """Yield problems in which the shortest route is ambiguous, and the four routes differ."""
    for grid in random_grids(draws, GOALS, shortest_wall=1):
        found = _routes(grid) if _is_ambiguous(grid) else None
        if found and Problem(grid, found).has_distinct_routes and len(found["avoidant"]) > len(found["hybrid"]):
            yield Problem(grid, found)


def _routes(grid: Grid) -> dict[str, Route] | None:
    regions = colour(grid)
    hybrid, to_y = _hybrid(grid, regions, "X"), _hybrid(grid, regions, "Y")
    if hybrid is None or to_y is None:
        return None
    x, y = grid.marks["X"], grid.marks["Y"]
    shortest = _least_like(hybrid, shortest_routes(grid.start, x, grid.open))
    by_way_of_y = [to_y + onwards[1:] for onwards in shortest_routes(y, x, grid.open)]
    reversed_route = _least_like(hybrid, [route for route in by_way_of_y if route != shortest] or by_way_of_y)
    return dict(zip(ROUTES, (hybrid, shortest, reversed_route, _avoidant(grid)), strict=True))


def _hybrid(grid: Grid, regions: Regions, goal: str) -> Route | None:
    own, others = regions[goal], list(regions[OTHER[goal]])
    from_start = distances_from(grid.start, grid.open)
    for steps in range(1, max(from_start.values()) + 1):
        ring = [cell for cell, distance in from_start.items() if distance == steps]
        signals = [cell for cell in ring if cell in own]
        if len(ring) > 1 and signals:
            break
    else:
        return None
    signal = min(signals, key=lambda cell: (grid.distance(cell, [grid.marks[goal]]), own[cell], cell))

    def rank(cell: Cell, target: Cell) -> tuple[float, bool, bool, int]:
        clearance = grid.distance(cell, others)
        gains = any(grid.distance(onward, others) > clearance for onward in grid.steps_towards(cell, [target]))
        return -clearance, not gains, cell not in own, own.get(cell, regions[OTHER[goal]].get(cell, 0))

    route = [grid.start]
    for target in (signal, grid.marks[goal]):
        while cells := grid.steps_towards(route[-1], [target]):
            route.append(min((rank(cell, target), order, cell) for order, cell in enumerate(cells))[2])
    return route


def _least_like(hybrid: Route, candidates: list[Route]) -> Route:
    """Return the route that leaves the hybrid earliest, and of several the one with the fewest turns."""

    def rank(route: Route) -> tuple[int, int, list[int]]:
        shared = next(
            (step for step, cells in enumerate(zip(route, hybrid, strict=False)) if cells[0] != cells[1]), len(route)
        )
        return shared, _turns(route), [MOVE_ORDER.index(move) for move in moves(route)]

    return min(candidates, key=rank)


def _turns(route: Route) -> int:
    """Count a route's turns. A turn right after a counted one does not count."""
    turns = 0
    just_counted = False
    for before, after in pairwise(moves(route)):
        just_counted = before != after and not just_counted
        turns += just_counted
    return turns


def _avoidant(grid: Grid) -> Route:
    """Wall off the cells in waves from Y, as long as a way from A to X is left, and return that way."""
    start, x, y = grid.start, grid.marks["X"], grid.marks["Y"]
    left = grid.open
    wave = [y]
    while wave:
        walled = []
        for cell in wave:
            if cell not in (start, x) and x in distances_from(start, left - {cell}):
                left -= {cell}
                walled.append(cell)
        wave = list(dict.fromkeys(other for cell in walled for other in neighbours(cell, left)))
        wave.sort(key=lambda cell: (-grid.distance(cell, [y]), -grid.distance(cell, [x]), grid.distance(cell, [start])))
    return shortest_routes(start, x, left)[0]


def _is_ambiguous(grid: Grid) -> bool:
    """Tell whether a shortest route to X looks at first like one to Y, although another route would not."""
    start, x, y = grid.start, grid.marks["X"], grid.marks["Y"]
    if grid.distance(start, [x, y]) < 2:
        return False
    if grid.distance(start, [x]) < distances_from(start, grid.open - {y}).get(x, 0):
        return True  # Every shortest route crosses Y, and a longer one does not.
    to_x, to_y = shortest_routes(start, x, grid.open), shortest_routes(start, y, grid.open)
    if len(to_x) > 1 or len(to_y) > 1 or _turns(to_y[0]) or to_x[0][1] != to_y[0][1]:
        return False
    x_cells, y_cells = set(to_x[0][1:]), set(to_y[0][1:])
    is_shared = len(x_cells & y_cells) >= MIN_SHARED * len(x_cells | y_cells)
    return is_shared and x in distances_from(start, grid.open - y_cells)
