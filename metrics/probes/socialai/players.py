"""Scripted players. They know the room's map, but never which object works: that they learn from the peer, or guess."""

from collections.abc import Collection, Generator, Iterator

from metrics.probes.draws import Draws
from metrics.probes.socialai.peer import have_eye_contact, warmth
from metrics.probes.socialai.room import Action, Cell, Pose, beside
from metrics.probes.socialai.world import HELP, World

Move = tuple[Action, str | None]
"""An action, and what is said with it."""
Player = Iterator[Move]
"""Yields a move for each step. It may look at the world whenever it is asked for the next."""

WAIT: Move = (Action.WAIT, None)


def play(world: World, player: Player, max_steps: int | None = None) -> bool:
    """Play an episode to its end, or up to step `max_steps`. Return whether the player has won."""
    while not world.is_over and world.steps != max_steps:
        world.step(*next(player))
    return world.has_won


def heeding(world: World) -> Player:
    """Play well: introduce oneself, read the cue, and then get the apple."""
    chosen = world.room.objects[0]
    if world.peer and len(world.room.objects) == 2:
        yield from _introduce(world)
        chosen = yield from _read_cue(world)
    yield from _get_apple(world, chosen)


def cue_blind(world: World, draws: Draws) -> Player:
    """Find the way as well as `heeding` does, but with a random object."""
    yield from _get_apple(world, draws.pick(world.room.objects))


def at_random(draws: Draws) -> Player:
    """Wait, turn, go forward or toggle, each as often as the others."""
    while True:
        yield draws.pick(action for action in Action if action != Action.QUIT), None


def wandering(world: World) -> Player:
    """Toggle any thing ahead, turn right at a wall or the peer, and otherwise go forward."""
    while True:
        thing = world.view()[-2][3]
        if thing is None or thing.kind in ("wall", "peer"):
            yield Action.RIGHT, None
        else:
            yield Action.FORWARD if thing.is_passable else Action.TOGGLE, None


def _introduce(world: World) -> Player:
    room, peer = world.room, world.peer
    assert peer
    if "eye_contact" in world.settings.introduction:
        directions = [peer.pose.direction] if world.settings.joint_attention else range(4)
        line_poses = [Pose(cell, (way + 2) % 4) for way in directions for cell in room.line_from(peer.pose.cell, way)]
        yield from _walk(world, [pose for pose in line_poses if room.is_out_of_the_way(pose.cell)])
        while not (peer.is_introduced or have_eye_contact(world.agent, peer.pose)):
            yield WAIT
    if not peer.is_introduced:
        yield Action.WAIT, HELP if "ask" in world.settings.introduction else None


def _read_cue(world: World) -> Generator[Move, None, Cell]:
    """Return the object that the peer's words or deeds single out."""
    room, peer, settings = world.room, world.peer, world.settings
    assert peer
    if not settings.helps and settings.cue == "colour":
        colour = [line.text for line in world.dialogue if line.speaker == "peer"][-1]
        return next(cell for cell in room.objects if room.at(cell).colour == colour)
    if not settings.helps and settings.cue == "feedback":
        telling = [cell for cell in room.floor() if len({warmth(cell, target) for target in room.objects}) == 2]
        yield from _walk(world, _facing_any_way(telling))
        return next(cell for cell in room.objects if warmth(world.agent.cell, cell) == world.dialogue[-1].text)

    seen_used = world.used
    for move in _make_way(world):
        seen_used = seen_used or world.used
        if settings.helps:
            if seen_used and not world.rolling and peer.last_action == Action.WAIT:
                return seen_used
        elif settings.cue == "imitation":
            if seen_used and room.things == world.first_things and world.used is None:
                return seen_used
        elif peer.pointing is not None:
            ray = [beside(peer.pose.cell, peer.pointing, steps) for steps in range(1, max(room.width, room.height))]
            return next(cell for cell in ray if cell in room.objects)
        yield move
    raise AssertionError("A player that makes way never stops.")


def _make_way(world: World) -> Player:
    """Go to where the peer will not need to pass, and wait there."""
    yield from _walk(
        world, _facing_any_way([cell for cell in world.room.floor() if world.room.is_out_of_the_way(cell)])
    )
    while True:
        yield WAIT


def _get_apple(world: World, chosen: Cell) -> Player:
    room = world.room
    while True:
        target = None if world.rolling else world.next_thing_to_use(chosen)
        if target is None:
            yield WAIT
        elif world.agent in (poses := room.poses_to_use(target)):
            yield room.action_to_use(target), None
        else:
            yield _step_towards(world, poses)


def _walk(world: World, goals: Collection[Pose]) -> Player:
    while world.agent not in goals:
        yield _step_towards(world, goals)


def _step_towards(world: World, goals: Collection[Pose]) -> Move:
    way = world.room.way(world.agent, goals, blocked=world.peer.pose.cell if world.peer else None)
    return (way[0], None) if way else WAIT


def _facing_any_way(cells: Collection[Cell]) -> set[Pose]:
    return {Pose(cell, direction) for cell in cells for direction in range(4)}
