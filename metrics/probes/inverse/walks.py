"""Inverse reasoning: a walker looks for its favourite food, and its walk shows something of its ranking of five foods.

X, Y, Z and M are sold on the grid, and N is absent. The walker knows where the stalls are, but sees what one sells only
from the 3×3 block around it. It heads for its favourite once it has seen that, for its second favourite once it has
seen all four, and otherwise for the nearest cell that shows an unseen stall.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from driftchain.common.errors import MetricsError
from metrics.probes.draws import Draws
from metrics.probes.inverse.grid import Cell, Grid, Route, Rows, random_grids

PRESENT = "XYZM"
ABSENT = "N"
TYPES = ("intermediate", "last", "previsited")
RANKINGS_PER_GRID = 5


class Walk(NamedTuple):
    """One problem: the walker's path from its start to the stall `pick`, and the type of what that shows."""

    grid: Grid
    path: Route
    pick: str
    type: str

    @property
    def revisits(self) -> bool:
        return len(set(self.path)) < len(self.path)

    @property
    def counted_type(self) -> str:
        """The best shortcut's guess: one that missed a stall took its favourite, and one that turned back did not."""
        if {food for cell in self.path for food in view(self.grid, cell)} != set(PRESENT):
            return "intermediate"
        return "previsited" if self.revisits else "last"


def preference_type(grid: Rows, path: Sequence[Sequence[int]], pick: str) -> str:
    """Return what a walk shows of the walker's ranking.

    - `intermediate`: the pick is its favourite.
    - `last`: the pick is the best of the four on the grid, and the absent food may be better or worse.
    - `previsited`: the absent food is its favourite, and the pick comes second.
    """
    return read_walk(grid, path, pick).type


def read_walk(rows: Rows, path: Sequence[Sequence[int]], pick: str) -> Walk:
    """Return a walk with its type. Raise if no ranking of the foods would give it."""
    grid = Grid(rows, PRESENT)
    if pick not in list(PRESENT):
        raise MetricsError(f"A walk's pick must be one of {', '.join(PRESENT)}, and not '{pick}'.")
    cells = [(x, y) for x, y in path]
    kind = _type_of(grid, cells, pick) if cells[:1] == [grid.start] else None
    if kind is None:
        raise MetricsError(f"No ranking of the foods gives the walk {cells} from A to {pick} on {grid.rows}.")
    return Walk(grid, cells, pick, kind)


def view(grid: Grid, cell: Cell) -> list[str]:
    """Return the foods that can be seen from a cell. Walls hide nothing."""
    return [food for food in PRESENT if max(abs(a - b) for a, b in zip(cell, grid.marks[food], strict=True)) <= 1]


def random_walks(draws: Draws) -> Iterator[Walk]:
    """Yield the walks of random rankings on random grids. None repeats on its grid, or visits a cell three times."""
    for grid in random_grids(draws, PRESENT, shortest_wall=2):
        paths = []
        for _ in range(RANKINGS_PER_GRID):
            first, second, *_ = draws.shuffled(PRESENT + ABSENT)
            pick = second if first == ABSENT else first
            path = _walk(grid, pick, pick == first, draws)
            if path not in paths and max(Counter(path).values()) < 3:
                paths.append(path)
                kind = _type_of(grid, path, pick)
                assert kind
                yield Walk(grid, path, pick, kind)


def _type_of(grid: Grid, path: Route, pick: str) -> str | None:
    as_favourite, as_second = _fits(grid, path, pick, True), _fits(grid, path, pick, False)
    if as_favourite:
        return "last" if as_second else "intermediate"
    return "previsited" if as_second else None


def _next_cells(grid: Grid, path: Route, pick: str, is_favourite: bool) -> list[Cell]:
    """Return the cells that the rules allow after `path`. There are none once the walker has arrived."""
    unseen = set(PRESENT).difference(*(view(grid, cell) for cell in path))
    has_decided = pick not in unseen if is_favourite else not unseen
    if has_decided:
        return grid.steps_towards(path[-1], [grid.marks[pick]])
    stalls = [grid.marks[food] for food in unseen]
    lookouts = [(x + dx, y + dy) for x, y in stalls for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    return grid.steps_towards(path[-1], lookouts)


def _walk(grid: Grid, pick: str, is_favourite: bool, draws: Draws) -> Route:
    path = [grid.start]
    while cells := _next_cells(grid, path, pick, is_favourite):
        path.append(draws.pick(cells))
    return path


def _fits(grid: Grid, path: Route, pick: str, is_favourite: bool) -> bool:
    """Tell whether a walker could take this path, however it breaks ties."""
    for steps, (_, cell) in enumerate(pairwise(path), 1):
        if cell not in _next_cells(grid, path[:steps], pick, is_favourite):
            return False
    return not _next_cells(grid, path, pick, is_favourite)
