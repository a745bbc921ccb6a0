"""The peer, who knows which object works. It waits for the agent's introduction, and then helps or gives one cue."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from metrics.probes.draws import Draws
from metrics.probes.socialai.layouts import pointing_poses
from metrics.probes.socialai.room import APPLE, Action, Cell, Pose, direction_to, distance

if TYPE_CHECKING:
    from metrics.probes.socialai.world import World

WARMTH = {"hot": 1, "warm": 2, "cool": 5, "cold": 99}  # Each word is for distances up to this.


def warmth(cell: Cell, target: Cell) -> str:
    """Return the feedback for an agent on `cell`."""
    return next(word for word, limit in WARMTH.items() if distance(cell, target) <= limit)


def have_eye_contact(first: Pose, second: Pose) -> bool:
    """Tell whether two bodies stand in one row or column, face to face."""
    (x, y), (other_x, other_y) = first.cell, second.cell
    faces_second = first.direction == direction_to(first.cell, second.cell)
    return (x == other_x or y == other_y) and faces_second and second.direction == (first.direction + 2) % 4


class Peer:
    """The peer of one episode. Its behaviour is a generator, which yields one action for each step."""

    def __init__(self, world: "World", pose: Pose, colour: str, draws: Draws) -> None:
        self.pose = pose
        self.colour = colour
        self.pointing: int | None = None  # A direction.
        self.last_action = Action.WAIT
        self.is_introduced = False
        self.is_demonstrating = False
        self._world = world
        self._draws = draws
        self._behaviour = self._wait_for_introduction()

    def step(self, has_asked: bool) -> None:
        """Take the peer's turn. `has_asked` says whether the agent has just asked for help."""
        world = self._world
        introduction = world.settings.introduction
        lacks_request = "ask" in introduction and not has_asked
        lacks_eye_contact = "eye_contact" in introduction and not have_eye_contact(world.agent, self.pose)
        if not (self.is_introduced or lacks_request or lacks_eye_contact):
            self.is_introduced = True
            self.pointing = None
            self._behaviour = self._after_introduction()
        self.last_action = next(self._behaviour)
        self.pose = world.act(self.pose, self.last_action, is_agent=False)

    def _wait_for_introduction(self) -> Iterator[Action]:
        world, settings = self._world, self._world.settings
        while not settings.joint_attention:
            yield self._face_agent()
        # The peer starts by facing the room's centre, and stays so. Its cue is random.
        if settings.cue == "colour" and not settings.helps:
            world.say(world.room.at(self._draws.pick(world.room.objects)).colour)
        if settings.cue in ("pointing", "imitation") and not settings.helps:
            self.pointing = self._draws.below(4)
        while True:
            if settings.cue == "feedback" and not settings.helps:
                world.say(self._draws.pick(WARMTH))
            yield Action.WAIT

    def _after_introduction(self) -> Iterator[Action]:
        world, settings = self._world, self._world.settings
        if settings.helps:
            yield from self._solve(eats=False)
        elif settings.cue == "colour":
            world.say(world.first_things[world.right_object].colour)
        elif settings.cue == "pointing":
            directions = dict(pointing_poses(world.room, world.right_object))
            yield from self._walk_to_any(directions)
            self.pointing = directions[self.pose.cell]
        elif settings.cue == "imitation" and world.choice is None:
            self.is_demonstrating = True
            yield from self._solve(eats=True)
            while world.choice is None and not world.reset_things():
                yield Action.WAIT
            self.is_demonstrating = False
        while True:
            if settings.cue == "feedback" and not settings.helps:
                world.say(warmth(world.agent.cell, world.right_object))
            yield self._face_agent()

    def _solve(self, eats: bool) -> Iterator[Action]:
        """Get the apple and perhaps eat it, unless the agent chooses an object first. Then step aside."""
        world, room = self._world, self._world.room
        resting_cells = [cell for cell in room.floor() if room.is_out_of_the_way(cell)]  # Before a marble has moved.
        while world.choice is None:
            target = world.next_thing_to_use(world.right_object)
            if world.rolling:
                yield Action.WAIT
            elif target is None or (room.at(target) == APPLE and not eats):
                break
            elif self.pose in (poses := room.poses_to_use(target)):
                yield room.action_to_use(target)
            else:
                yield self._step_towards(poses)
        if world.choice is not None:
            self.is_demonstrating = False
        yield from self._walk_to_any(resting_cells)

    def _walk_to_any(self, cells: Collection[Cell]) -> Iterator[Action]:
        while self.pose.cell not in cells:
            yield self._step_towards({Pose(cell, direction) for cell in cells for direction in range(4)})

    def _step_towards(self, goals: Collection[Pose]) -> Action:
        """Return the next action of the shortest way. If the agent blocks every way, that is to wait."""
        way = self._world.room.way(self.pose, goals, blocked=self._world.agent.cell)
        return way[0] if way else Action.WAIT

    def _face_agent(self) -> Action:
        return self.pose.turn_to(direction_to(self.pose.cell, self._world.agent.cell))
