"""One episode. In each step the agent acts and may speak, then a marble rolls one cell, and then the peer acts."""

from typing import NamedTuple

from metrics.probes.draws import Draws
from metrics.probes.socialai import layouts
from metrics.probes.socialai.peer import Peer
from metrics.probes.socialai.room import (
    APPLE,
    EATEN_APPLE,
    FLOOR,
    PUSHED_KINDS,
    VIEW,
    Action,
    Cell,
    Pose,
    Thing,
    beside,
    hidden_cells,
)
from metrics.probes.socialai.settings import Settings

MAX_STEPS = 80
TIME_COST = 0.1  # An apple that is eaten in the last step pays this much less than 1.

# The agent can say any opening followed by any word. Only HELP has an effect.
OPENINGS = ("Help", "Where is", "Open", "Give me")
WORDS = (
    *("please", "the apple", "the box", "the door", "the lever", "the switch", "the generator", "the marble"),
    *("the platform", "the wall", "the floor", "the room", "this", "that", "now", "again"),
)
HELP = "Help please"


class Utterance(NamedTuple):
    """One line of the dialogue."""

    step: int
    speaker: str  # "agent" or "peer".
    text: str


class World:
    """An episode with these settings. `swapped` gives the same room, in which the other object works."""

    def __init__(self, settings: Settings, seed: int, swapped: bool = False) -> None:
        draws = Draws(seed)
        self.settings = settings
        self.room, self.agent, peer_pose, peer_colour = layouts.draw(settings, draws)
        self.right_object = self.room.objects[(draws.below(2) + swapped) % settings.objects]
        door = self.room.fixtures.get("remote_door", self.right_object)
        if self.room.at(door).kind in ("door", "remote_door"):
            [niche] = [beside(door, way) for way in range(4) if self._is_niche(beside(door, way))]
            self.room.things[niche] = APPLE
        self.first_things = dict(self.room.things)

        self.steps = 0
        self.dialogue: list[Utterance] = []
        self.used: Cell | None = None  # The first of two objects that anybody has used or bumped into.
        self.choice: Cell | None = None  # The same, if the agent did that.
        self.rolling: Pose | None = None  # A marble that is on its way.
        self.has_won = False
        self.has_quit = False
        self.peer = Peer(self, peer_pose, peer_colour, draws) if peer_pose else None

    @property
    def is_over(self) -> bool:
        return self.has_won or self.has_quit or self.steps >= MAX_STEPS

    def step(self, action: Action, phrase: str | None = None) -> float:
        """Play one step, and return its reward."""
        self.steps += 1
        if phrase:
            self.dialogue.append(Utterance(self.steps, "agent", phrase))
        self.has_quit = action == Action.QUIT
        self.agent = self.act(self.agent, action, is_agent=True)
        self._roll()
        if self.peer:
            self.peer.step(has_asked=phrase == HELP)
        return 1 - TIME_COST * self.steps / MAX_STEPS if self.has_won else 0.0

    def say(self, text: str) -> None:
        """Add a line of the peer's to the dialogue."""
        self.dialogue.append(Utterance(self.steps, "peer", text))

    def view(self) -> list[list[Thing | None]]:
        """Return what the agent sees, with the farthest row first. The agent is in the middle of the last row.

        A hidden cell is None.
        """
        half = VIEW // 2
        places = [[(ahead, right) for right in range(-half, half + 1)] for ahead in reversed(range(VIEW))]
        things = [[self._seen_at(self.agent.in_view(*place)) for place in row] for row in places]
        hidden = hidden_cells([[thing.is_opaque for thing in row] for row in things])
        return [
            [None if place in hidden else thing for place, thing in zip(*rows, strict=True)]
            for rows in zip(places, things, strict=True)
        ]

    def next_thing_to_use(self, chosen: Cell) -> Cell | None:
        """Return what a body that relies on the object `chosen` must use next. None while that is only to wait."""
        room = self.room
        if room.at(chosen) == self.first_things[chosen] and self.used is None and not self._has_worked():
            return chosen
        box = room.fixtures.get("box")
        if box and room.at(box).state == "shut":
            return box
        return next((cell for cell, thing in room.things.items() if thing == APPLE), None)

    def reset_things(self) -> bool:
        """Put everything back after the peer's demonstration, unless the agent is in the way. Return whether it did."""
        if not self.first_things[self.agent.cell].is_passable or not self.room.is_inside(self.agent.cell):
            return False
        self.room.things = dict(self.first_things)
        self.used = None
        return True

    def act(self, pose: Pose, action: Action, is_agent: bool) -> Pose:
        """Carry out the agent's or the peer's action, and return its new pose."""
        if action in (Action.LEFT, Action.RIGHT):
            return pose.turned(action)
        thing = self.room.at(pose.ahead)
        if action == Action.FORWARD and thing.is_passable:
            return pose if self._has_body(pose.ahead) else Pose(pose.ahead, pose.direction)
        if action == Action.FORWARD or (action == Action.TOGGLE and thing.kind not in PUSHED_KINDS):
            self._touch(pose, is_use=action == self.room.action_to_use(pose.ahead), is_agent=is_agent)
        return pose

    def _touch(self, pose: Pose, is_use: bool, is_agent: bool) -> None:
        """Use the thing ahead, or only bump into it."""
        room, cell = self.room, pose.ahead
        thing = room.at(cell)
        if thing == APPLE:
            is_on_show = is_agent and self.peer is not None and self.peer.is_demonstrating
            if is_use and not is_on_show:
                room.things[cell] = EATEN_APPLE
                self.has_won = is_agent
        elif cell == room.fixtures.get("box"):
            if is_use and thing.state == "shut":
                room.things[cell] = APPLE
        elif thing.kind == self.first_things[self.right_object].kind and self.used is None:
            if len(room.objects) == 2:
                self.used = cell
                self.choice = cell if is_agent else None
            if is_use:
                self._use_object(pose)

    def _use_object(self, pose: Pose) -> None:
        room, cell = self.room, pose.ahead
        thing = room.at(cell)
        works = cell == self.right_object
        if thing.kind == "marble":
            self.rolling = Pose(cell, pose.direction)
        elif thing.kind == "box":
            room.things[cell] = APPLE if works else thing._replace(state="open")
        elif thing.kind == "door":
            room.things[cell] = thing._replace(state="open")
        elif thing.kind == "lever":
            room.things[cell] = thing._replace(state="on")
        if works and thing.kind != "marble":
            self._work_fixture()

    def _work_fixture(self) -> None:
        """Do what the right object does at a distance."""
        for kind, cell in self.room.fixtures.items():
            if self.room.at(cell) != self.first_things[cell]:
                continue
            if kind == "platform":
                self.room.things[cell] = APPLE
            elif kind in ("box", "remote_door"):
                self.room.things[cell] = self.room.at(cell)._replace(state="shut" if kind == "box" else "open")

    def _has_worked(self) -> bool:
        return any(self.room.at(cell) != self.first_things[cell] for cell in self.room.fixtures.values())

    def _roll(self) -> None:
        if self.rolling is None:
            return
        things, (cell, direction), ahead = self.room.things, self.rolling, self.rolling.ahead
        if self.room.at(ahead) == FLOOR and not self._has_body(ahead):
            things[ahead], things[cell] = things[cell], FLOOR
            self.rolling = Pose(ahead, direction)
            return
        self.rolling = None
        if ahead == self.room.fixtures["generator"] and things[cell] == self.first_things[self.right_object]:
            self._work_fixture()

    def _has_body(self, cell: Cell) -> bool:
        return cell == self.agent.cell or (self.peer is not None and cell == self.peer.pose.cell)

    def _is_niche(self, cell: Cell) -> bool:
        return self.room.at(cell) == FLOOR and not self.room.is_inside(cell)

    def _seen_at(self, cell: Cell) -> Thing:
        if self.peer and cell == self.peer.pose.cell:
            return Thing("peer", self.peer.colour)
        return self.room.at(cell)
