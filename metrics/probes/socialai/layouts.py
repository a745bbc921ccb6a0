"""Random rooms for the six problems. Nothing in a room shows which of its objects is the one that works."""

from itertools import combinations
from typing import NamedTuple

from metrics.probes.draws import Draws
from metrics.probes.socialai.room import COLOURS, FLOOR, Cell, Pose, Room, Thing, beside, direction_to
from metrics.probes.socialai.settings import LARGE_ROOMS, Settings

# Each problem's objects, and the fixtures that they act on, as a kind with its first state.
OBJECTS = {
    "boxes": ("box", "shut"),
    "doors": ("door", "shut"),
    "levers": ("lever", "off"),
    "switches": ("switch", ""),
    "generators": ("generator", ""),
    "marbles": ("marble", ""),
}
FIXTURES = {
    "levers": [("remote_door", "shut")],
    "switches": [("box", "locked")],
    "generators": [("platform", "")],
    "marbles": [("generator", ""), ("platform", "")],
}


class Layout(NamedTuple):
    """The start of an episode."""

    room: Room
    agent: Pose
    peer: Pose | None
    peer_colour: str


def draw(settings: Settings, draws: Draws) -> Layout:
    """Return a room in which the problem can be solved with either object, and the peer can give its cue."""
    while True:
        room = _draw_room(settings, draws)
        if room is None:
            continue
        peer = _draw_peer(room, settings, draws) if settings.peer else None
        if settings.peer and peer is None:
            continue
        free = [cell for cell in room.floor() if peer is None or cell != peer.cell]
        return Layout(room, Pose(draws.pick(free), draws.below(4)), peer, draws.pick(COLOURS))


def pointing_poses(room: Room, target: Cell) -> list[Pose]:
    """Return the cells from which the peer can point at an object and at no other, each with that direction."""
    poses = []
    for direction in range(4):
        for cell in room.line_from(target, direction + 2):
            ray = {beside(cell, direction, steps) for steps in range(1, max(room.width, room.height))}
            if ray.intersection(room.objects) == {target} and room.is_out_of_the_way(cell):
                poses.append(Pose(cell, direction))
    return poses


def _draw_room(settings: Settings, draws: Draws) -> Room | None:
    """Place the objects and fixtures at random. Return None if they get in each other's way."""
    width, height = (settings.size or draws.pick(LARGE_ROOMS) for _ in range(2))
    room = Room(width, height, {(x, y): FLOOR for x in range(1, width - 1) for y in range(1, height - 1)})
    colours = draws.shuffled(COLOURS)[: settings.objects]
    for kind, state in FIXTURES.get(settings.problem, []):
        room.fixtures[kind] = _place(room, Thing(kind, draws.pick(colours), state), draws)
    kind, state = OBJECTS[settings.problem]
    room.objects = [_place(room, Thing(kind, colour, state), draws) for colour in colours]

    placed = [*room.objects, *room.fixtures.values()]
    if any(max(abs(a[0] - b[0]), abs(a[1] - b[1])) < 2 for a, b in combinations(placed, 2)):
        return None  # Things that touch, even at a corner, could wall off a part of the room.
    for cell in placed:
        room.reserved.update(beside(cell, direction) for direction in range(4))
    if settings.problem == "marbles":
        generator = room.fixtures["generator"]
        for marble in room.objects:
            direction = direction_to(marble, generator)
            lane = list(room.line_from(marble, direction))
            if not lane or beside(lane[-1], direction) != generator or room.at(beside(marble, direction + 2)) != FLOOR:
                return None
            room.reserved.update(lane)
    return room


def _place(room: Room, thing: Thing, draws: Draws) -> Cell:
    """Put a thing on a free cell. A door goes into the wall, with a niche behind it."""
    cells = room.floor()
    if thing.kind == "marble":
        x, y = room.fixtures["generator"]
        cells = [cell for cell in cells if cell[0] == x or cell[1] == y]
    cell = draws.pick(cells)
    if thing.kind in ("door", "remote_door"):
        direction = draws.below(4)
        while room.is_inside(cell):
            cell = beside(cell, direction)
        room.things[beside(cell, direction)] = FLOOR
    room.things[cell] = thing
    return cell


def _draw_peer(room: Room, settings: Settings, draws: Draws) -> Pose | None:
    """Return a pose for the peer, facing the room's centre. Return None if its cue would not work in this room."""
    cell = draws.pick(room.floor())
    direction = direction_to(cell, (room.width // 2, room.height // 2))
    if not room.is_out_of_the_way(cell) or not any(map(room.is_out_of_the_way, room.line_from(cell, direction))):
        return None  # The agent needs a place from which to look the peer in the eye.
    # The agent may stand on one of the cells for pointing, so there must be another.
    if settings.cue == "pointing" and any(len(pointing_poses(room, target)) < 2 for target in room.objects):
        return None
    return Pose(cell, direction)
