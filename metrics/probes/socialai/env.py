"""The worlds as Gymnasium environments on minigrid. Importing this module registers their ids.

An action is three numbers: an `Action`, an opening of a phrase (0 is silence), and a word. An observation has:

    image      [7, 7, 6], the farthest row first. Each cell has its kind, colour and state, and for the peer its gaze,
               its pointing and its last action. 0 stands for a hidden cell, or for no such property.
    dialogue   [81, 2]. Row n has the number of the agent's phrase and of the peer's word in step n, or 0 for silence.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from driftchain.common.errors import MetricsError
from metrics.probes.draws import Draws
from metrics.probes.socialai.peer import WARMTH
from metrics.probes.socialai.room import COLOURS, FLOOR, VIEW, Action, Thing
from metrics.probes.socialai.settings import ASOCIAL_BOX, COLOR_BOXES, LARGE_ROOMS, Source, tree
from metrics.probes.socialai.world import MAX_STEPS, OPENINGS, WORDS, World

try:
    import gymnasium
    from gymnasium import spaces
    from minigrid.core.grid import Grid
    from minigrid.core.mission import MissionSpace
    from minigrid.core.world_object import WorldObj
    from minigrid.minigrid_env import MiniGridEnv
    from minigrid.utils import rendering
except ImportError as error:
    raise MetricsError("These environments need minigrid. Run: pip install 'driftchain[socialai]'") from error

KINDS = (
    *("hidden", "floor", "wall", "peer", "apple", "box", "door", "remote_door"),
    *("lever", "switch", "generator", "marble", "platform"),
)
STATES = ("", "shut", "open", "locked", "off", "on")
PHRASES = ("", *(f"{opening} {word}" for opening in OPENINGS for word in WORDS))
PEER_WORDS = ("", *COLOURS, *WARMTH)
# How many values each of a cell's six numbers can take. A direction is 1 + its right turns from the agent's.
CHANNELS = (len(KINDS), 1 + len(COLOURS), len(STATES), 5, 5, 1 + len(Action))
MARGIN = 1  # The niches behind doors lie outside the room's walls.
RGB = {
    "red": (255, 0, 0),
    "green": (0, 200, 0),
    "blue": (40, 80, 255),
    "purple": (140, 50, 200),
    "yellow": (255, 255, 0),
    "grey": (170, 170, 170),
    "brown": (140, 80, 30),
    "": (100, 100, 100),
}

Observation = dict[str, np.ndarray]


class InformationSeeking(MiniGridEnv):  # type: ignore[misc]
    """An environment whose episodes get their settings from `source`: a `Settings`, a tree or a curriculum.

    `world` is the current episode. A curriculum's `record` is called whenever one ends.
    """

    def __init__(self, source: Source | None = None, render_mode: str | None = None) -> None:
        side = max(LARGE_ROOMS) + 2 * MARGIN
        mission = MissionSpace(lambda: "eat the apple")
        super().__init__(mission, grid_size=side, max_steps=MAX_STEPS, render_mode=render_mode, highlight=False)
        self.source = source or tree()
        self.actions: type[IntEnum] = Action
        self.action_space = spaces.MultiDiscrete([len(Action), 1 + len(OPENINGS), len(WORDS)])
        most_in_cell = np.tile(np.array(CHANNELS, np.uint8) - 1, (VIEW, VIEW, 1))
        most_in_step = np.tile(np.array([len(PHRASES), len(PEER_WORDS)], np.uint8) - 1, (MAX_STEPS + 1, 1))
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, most_in_cell, dtype=np.uint8), dialogue=spaces.Box(0, most_in_step, dtype=np.uint8)
        )

    def _gen_grid(self, width: int, height: int) -> None:
        """Start an episode. minigrid's `reset` calls this."""
        settings_seed, room_seed = map(int, self.np_random.integers(1 << 62, size=2))
        self.world = World(self.source.draw(Draws(settings_seed)), room_seed)
        self._drawn: dict[tuple[int, int], Any] = {}
        self.grid = Grid(width, height)
        self._update_grid()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Play one step. The last one's `info` has `is_success`."""
        move, opening, word = map(int, action)
        world = self.world
        reward = world.step(Action(move), f"{OPENINGS[opening - 1]} {WORDS[word]}" if opening else None)
        self.step_count = world.steps
        self._update_grid()
        if self.render_mode == "human":
            self.render()
        has_ended = world.has_won or world.has_quit
        info = {"is_success": world.has_won} if world.is_over else {}
        if world.is_over and hasattr(self.source, "record"):
            self.source.record(world.has_won)
        return self.gen_obs(), reward, has_ended, world.is_over and not has_ended, info

    def gen_obs(self) -> Observation:
        """Return what the agent sees and has heard."""
        world = self.world
        image = np.array([[self._encode(thing) for thing in row] for row in world.view()], np.uint8)
        dialogue = np.zeros((MAX_STEPS + 1, 2), np.uint8)
        for step, speaker, text in world.dialogue:
            if speaker == "agent":
                dialogue[step, 0] = PHRASES.index(text)
            else:
                dialogue[step, 1] = PEER_WORDS.index(text)
        return {"image": image, "dialogue": dialogue}

    def get_full_render(self, highlight: bool, tile_size: int) -> np.ndarray:
        """Draw the whole room."""
        return self.grid.render(tile_size, self.agent_pos, self.agent_dir)

    def _encode(self, thing: Thing | None) -> tuple[int, ...]:
        if thing is None:
            return (0,) * len(CHANNELS)
        peer, facing = self.world.peer, self.world.agent.direction
        of_peer = (0, 0, 0)
        if peer and thing.kind == "peer":
            pointing = 0 if peer.pointing is None else 1 + (peer.pointing - facing) % 4
            of_peer = (1 + (peer.pose.direction - facing) % 4, pointing, 1 + peer.last_action)
        colour = 1 + COLOURS.index(thing.colour) if thing.colour else 0
        return KINDS.index(thing.kind), colour, STATES.index(thing.state), *of_peer

    def _update_grid(self) -> None:
        """Copy the world into minigrid's grid, as far as it has changed."""
        world, room = self.world, self.world.room
        things: dict[tuple[int, int], Thing] = {}
        if not self._drawn:
            things = {(x, y): room.at((x, y)) for x in range(room.width) for y in range(room.height)}
        things |= room.things
        if world.peer:
            things[world.peer.pose.cell] = Thing("peer", world.peer.colour, str(world.peer.pose.direction))
        for (x, y), thing in things.items():
            if self._drawn.get((x, y)) != thing:
                self._drawn[x, y] = thing
                self.grid.set(x + MARGIN, y + MARGIN, None if thing == FLOOR else _Tile(thing))
        self.agent_pos = (world.agent.cell[0] + MARGIN, world.agent.cell[1] + MARGIN)
        self.agent_dir = world.agent.direction


class _Tile(WorldObj):  # type: ignore[misc]
    """A thing in minigrid's grid. minigrid lacks most of our kinds and one colour, so this draws itself."""

    def __init__(self, thing: Thing) -> None:
        super().__init__("wall" if thing.kind == "wall" else "box", "grey")
        self.thing = thing

    def can_overlap(self) -> bool:
        return self.thing.is_passable

    def see_behind(self) -> bool:
        return not self.thing.is_opaque

    def encode(self) -> tuple[int, int, int]:
        kind, colour, state = self.thing
        number = int(state) if kind == "peer" else STATES.index(state)
        return 100 + KINDS.index(kind), list(RGB).index(colour), number  # minigrid caches tiles under these numbers.

    def render(self, image: np.ndarray) -> None:
        kind, colour, state = self.thing
        shapes = {
            "apple": rendering.point_in_circle(0.5, 0.5, 0.3),
            "marble": rendering.point_in_circle(0.5, 0.5, 0.2),
            "box": rendering.point_in_rect(0.15, 0.85, 0.15, 0.85),
            "lever": rendering.point_in_line(0.3, 0.8, 0.7 if state == "on" else 0.3, 0.2, 0.08),
            "switch": rendering.point_in_rect(0.35, 0.65, 0.35, 0.65),
            "generator": rendering.point_in_triangle((0.1, 0.85), (0.5, 0.15), (0.9, 0.85)),
            "platform": rendering.point_in_rect(0.1, 0.9, 0.7, 0.9),
        }
        shape = shapes.get(kind, rendering.point_in_rect(0, 1, 0, 1))
        if kind == "peer":
            arrow = rendering.point_in_triangle((0.12, 0.19), (0.87, 0.5), (0.12, 0.81))
            shape = rendering.rotate_fn(arrow, 0.5, 0.5, np.pi / 2 * int(state))
        rendering.fill_coords(image, shape, RGB[colour])
        if state == "open":
            rendering.fill_coords(image, rendering.point_in_rect(0.22, 0.78, 0.22, 0.78), (0, 0, 0))


for name, default_source in {"AsocialBox": ASOCIAL_BOX, "ColorBoxes": COLOR_BOXES, "InformationSeeking": None}.items():
    gymnasium.register(f"driftchain/{name}-v0", f"{__name__}:InformationSeeking", kwargs={"source": default_source})
