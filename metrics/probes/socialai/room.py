"""A room: the things in it, how a body gets from one place to another, and what it sees."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

Cell = tuple[int, int]

DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # East, south, west and north, as in minigrid.
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey", "brown")
VIEW = 7
PUSHED_KINDS = ("generator", "marble")  # Every other object is toggled.


class Action(IntEnum):
    """What a body can do in one step."""

    WAIT = 0
    LEFT = 1
    RIGHT = 2
    FORWARD = 3  # This also pushes.
    TOGGLE = 4
    QUIT = 5


class Thing(NamedTuple):
    """What fills a cell."""

    kind: str
    colour: str = ""
    state: str = ""

    @property
    def is_opaque(self) -> bool:
        return self.kind == "wall" or (self.kind in ("door", "remote_door") and self.state != "open")

    @property
    def is_passable(self) -> bool:
        return self.kind == "floor" or (self.kind in ("door", "remote_door") and self.state == "open")


WALL, FLOOR = Thing("wall"), Thing("floor")
APPLE, EATEN_APPLE = Thing("apple", "red"), Thing("apple", "yellow")


class Pose(NamedTuple):
    """Where a body stands, and which of DIRECTIONS it faces."""

    cell: Cell
    direction: int

    @property
    def ahead(self) -> Cell:
        return beside(self.cell, self.direction)

    def turned(self, action: Action) -> "Pose":
        """Return the pose after turning left or right."""
        return Pose(self.cell, (self.direction + (1 if action == Action.RIGHT else -1)) % 4)

    def turn_to(self, direction: int) -> Action:
        """Return the next action on the way to facing `direction`, which is to wait if it already does."""
        return (Action.WAIT, Action.RIGHT, Action.RIGHT, Action.LEFT)[(direction - self.direction) % 4]

    def in_view(self, ahead: int, right: int) -> Cell:
        """Return the cell that is this many steps ahead and to the right."""
        (x, y), (dx, dy) = self.cell, DIRECTIONS[self.direction]
        return x + ahead * dx - right * dy, y + ahead * dy + right * dx


@dataclass
class Room:
    """The things of one episode. `width` and `height` count the walls, and any cell not in `things` is a wall."""

    width: int
    height: int
    things: dict[Cell, Thing]
    objects: list[Cell] = field(default_factory=list)  # The one or two look-alikes.
    fixtures: dict[str, Cell] = field(default_factory=dict)  # What the objects act on, such as a platform, by kind.
    reserved: set[Cell] = field(default_factory=set)  # The cells that must stay free for the problem to be solved.

    def at(self, cell: Cell) -> Thing:
        return self.things.get(cell, WALL)

    def is_inside(self, cell: Cell) -> bool:
        return 0 < cell[0] < self.width - 1 and 0 < cell[1] < self.height - 1

    def floor(self) -> list[Cell]:
        """Return the free cells within the walls."""
        return [cell for cell, thing in self.things.items() if thing == FLOOR and self.is_inside(cell)]

    def is_out_of_the_way(self, cell: Cell) -> bool:
        """Tell whether a body may rest on a cell: it is free and not reserved, and all other cells stay connected."""
        others = set(self.floor())
        if cell not in others or cell in self.reserved:
            return False
        others.remove(cell)
        reached = [others.pop()]
        for current in reached:
            neighbours = others.intersection(beside(current, direction) for direction in range(4))
            reached += neighbours
            others -= neighbours
        return not others

    def line_from(self, cell: Cell, direction: int) -> Iterator[Cell]:
        """Yield the free cells in a straight line from a cell, up to the first thing."""
        while self.at(cell := beside(cell, direction)) == FLOOR and self.is_inside(cell):
            yield cell

    def way(self, start: Pose, goals: Collection[Pose], blocked: Cell | None) -> list[Action] | None:
        """Return the fewest actions to one of the goals, around the cell `blocked`. None if there is no way."""
        ways: dict[Pose, list[Action]] = {start: []}
        queue = [start]
        for pose in queue:
            if pose in goals:
                return ways[pose]
            options = {action: pose.turned(action) for action in (Action.LEFT, Action.RIGHT)}
            if self.at(pose.ahead).is_passable and pose.ahead != blocked:
                options = {Action.FORWARD: Pose(pose.ahead, pose.direction), **options}
            for action, after in options.items():
                if after not in ways:
                    ways[after] = [*ways[pose], action]
                    queue.append(after)
        return None

    def poses_to_use(self, cell: Cell) -> list[Pose]:
        """Return the poses from which the thing on a cell can be used. A marble must be pushed at its generator."""
        directions = [direction_to(cell, self.fixtures["generator"])] if self.at(cell).kind == "marble" else range(4)
        return [Pose(beside(cell, direction + 2), direction) for direction in directions]

    def action_to_use(self, cell: Cell) -> Action:
        return Action.FORWARD if self.at(cell).kind in PUSHED_KINDS else Action.TOGGLE


def beside(cell: Cell, direction: int, steps: int = 1) -> Cell:
    """Return the cell that lies some steps away in a direction."""
    dx, dy = DIRECTIONS[direction % 4]
    return cell[0] + steps * dx, cell[1] + steps * dy


def direction_to(cell: Cell, target: Cell) -> int:
    """Return the direction that comes nearest to pointing at a target."""
    dx, dy = target[0] - cell[0], target[1] - cell[1]
    if abs(dx) >= abs(dy):
        return 0 if dx >= 0 else 2
    return 1 if dy > 0 else 3


def distance(first: Cell, second: Cell) -> int:
    """Return the Manhattan distance."""
    return abs(first[0] - second[0]) + abs(first[1] - second[1])


def hidden_cells(is_opaque: Sequence[Sequence[bool]]) -> set[tuple[int, int]]:
    """Return the cells of a view that cannot be seen, each as (steps ahead, steps to the right).

    `is_opaque` has the view's rows, the farthest first. The viewer is in the middle of the last row. Going outward, an
    opaque or hidden cell hides those behind it, unless it is in an outermost column. This is the authors' rule, which
    differs from minigrid's.
    """
    half = VIEW // 2
    hidden: set[tuple[int, int]] = set()
    for ahead in range(VIEW):
        for right in sorted(range(1 - half, half), key=abs):
            if not (is_opaque[VIEW - 1 - ahead][half + right] or (ahead, right) in hidden):
                continue
            if right == 0:
                hidden.update((ahead + 1, side) for side in (-1, 0, 1))
                continue
            outward = right + (1 if right > 0 else -1)
            hidden.add((ahead + 1, outward))
            if abs(right) >= ahead:
                hidden.add((ahead, outward))
            if ahead >= abs(right):
                hidden.add((ahead + 1, right))
    return {(ahead, right) for ahead, right in hidden if ahead < VIEW}
