"""The grid of both inverse probes: its walls, its marked cells, and the distances and shortest routes between cells."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, pairwise

from driftchain.common.errors import MetricsError
from metrics.probes.draws import Draws

Cell = tuple[int, int]
Route = list[Cell]
Rows = Sequence[Sequence[str]]

SIZE = 5  # Of a generated grid.
MAX_SIZE = 8  # Of any grid. All shortest routes are listed, and their number grows fast.
WALL, FREE, WALKER = "W", "*", "A"
STEPS = {"left": (-1, 0), "up": (0, -1), "right": (1, 0), "down": (0, 1)}


class Grid:
    """A grid with a walker and the goals in `goals`, which is a string of their letters."""

    def __init__(self, rows: Rows, goals: str) -> None:
        self.rows = ["".join(row) for row in rows]
        if isinstance(rows, str) or len(set(map(len, self.rows))) != 1:
            raise MetricsError("A grid must be a list of rows of equal length, such as ['A*X', '*WY'].")
        if max(len(self.rows), len(self.rows[0])) > MAX_SIZE:
            raise MetricsError(f"A grid may have at most {MAX_SIZE} rows and columns. Use a smaller one.")
        letters = {(x, y): letter for y, row in enumerate(self.rows) for x, letter in enumerate(row)}
        self.open = frozenset(cell for cell, letter in letters.items() if letter != WALL)
        self.marks: dict[str, Cell] = {}
        for mark in WALKER + goals:
            cells = [cell for cell, letter in letters.items() if letter == mark]
            if len(cells) != 1:
                raise MetricsError(f"The grid {self.rows} must have exactly one {mark}.")
            self.marks[mark] = cells[0]
        self.start = self.marks[WALKER]
        self.reachable = sorted(distances_from(self.start, self.open))
        if not set(self.marks.values()) <= set(self.reachable):
            raise MetricsError(f"In the grid {self.rows}, walls cut A off from a goal. Remove one.")

    def neighbours(self, cell: Cell) -> list[Cell]:
        """Return the open cells beside a cell, in the order of STEPS."""
        return neighbours(cell, self.open)

    def distance(self, cell: Cell, targets: Iterable[Cell]) -> float:
        """Return the steps from a cell to the nearest of the targets."""
        distances = distances_from(cell, self.open)
        return min((distances.get(target, math.inf) for target in targets), default=math.inf)

    def steps_towards(self, cell: Cell, targets: Collection[Cell]) -> list[Cell]:
        """Return the neighbours that lie on a shortest way to a nearest target."""
        distance = self.distance(cell, targets)
        return [other for other in self.neighbours(cell) if self.distance(other, targets) < distance]


def neighbours(cell: Cell, open_cells: Collection[Cell]) -> list[Cell]:
    """Return those of the open cells that are beside a cell, in the order of STEPS."""
    x, y = cell
    return [(x + dx, y + dy) for dx, dy in STEPS.values() if (x + dx, y + dy) in open_cells]


@lru_cache(maxsize=4096)
def distances_from(cell: Cell, open_cells: frozenset[Cell]) -> dict[Cell, int]:
    """Return the steps to every cell that can be reached. Do not change the result, which is cached."""
    distances = {cell: 0}
    queue = [cell]
    for current in queue:
        for other in neighbours(current, open_cells):
            if other not in distances:
                distances[other] = distances[current] + 1
                queue.append(other)
    return distances


def shortest_routes(start: Cell, goal: Cell, open_cells: frozenset[Cell]) -> list[Route]:
    """Return every shortest route, with both its ends. The goal must be reachable."""
    distances = distances_from(goal, open_cells)
    routes = [[start]]
    for left in reversed(range(distances[start])):
        routes = [
            [*route, cell] for route in routes for cell in neighbours(route[-1], open_cells) if distances[cell] == left
        ]
    return routes


def moves(route: Sequence[Cell]) -> list[str]:
    """Return the name of each step of a route."""
    names = {step: name for name, step in STEPS.items()}
    return [names[after[0] - before[0], after[1] - before[1]] for before, after in pairwise(route)]


def random_grids(draws: Draws, goals: str, shortest_wall: int) -> Iterator[Grid]:
    """Yield grids with two straight walls, in which all goals can be reached and are at least two steps apart."""
    cells = [(x, y) for y in range(SIZE) for x in range(SIZE)]
    while True:
        walls = {*_random_wall(draws, shortest_wall), *_random_wall(draws, shortest_wall)}
        free = [cell for cell in cells if cell not in walls]
        placed = dict(zip(draws.shuffled(free), WALKER + goals, strict=False))
        start, *goal_cells = placed
        if any(math.dist(first, second) == 1 for first, second in combinations(goal_cells, 2)):
            continue
        if placed.keys() <= distances_from(start, frozenset(free)).keys():
            letters = dict.fromkeys(walls, WALL) | placed
            yield Grid([[letters.get((x, y), FREE) for x in range(SIZE)] for y in range(SIZE)], goals)


def _random_wall(draws: Draws, shortest: int) -> list[Cell]:
    length = draws.pick(range(shortest, SIZE))
    line, offset = draws.below(SIZE), draws.below(SIZE - length)
    along = range(offset, offset + length)
    return [(position, line) for position in along] if draws.below(2) else [(line, position) for position in along]


def as_text(grid: Grid) -> str:
    """Return the map as a prompt shows it, with a space between cells so that each is a token of its own."""
    return "\n".join(" ".join(row) for row in grid.rows)
