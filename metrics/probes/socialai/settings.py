"""What varies from one episode to the next: `Settings`, the parameter tree that draws them, and a curriculum."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from driftchain.common.errors import MetricsError
from metrics.probes.draws import Draws

Problem = Literal["boxes", "doors", "levers", "switches", "generators", "marbles"]
Introduction = Literal["none", "eye_contact", "ask", "ask_and_eye_contact"]
Cue = Literal["colour", "feedback", "pointing", "imitation"]
PROBLEMS: tuple[Problem, ...] = get_args(Problem)
INTRODUCTIONS: tuple[Introduction, ...] = get_args(Introduction)
CUES: tuple[Cue, ...] = get_args(Cue)

SMALL_ROOM = 7  # The side of a room for language models, with its walls.
LARGE_ROOMS = (9, 10)
CHOICES: dict[str, Sequence[object]] = {
    "problem": PROBLEMS,
    "objects": (1, 2),
    "peer": (False, True),
    "introduction": INTRODUCTIONS,
    "helps": (False, True),
    "cue": CUES,
    "joint_attention": (False, True),
    "size": (None, *range(SMALL_ROOM, max(LARGE_ROOMS) + 1)),
}


@dataclass(frozen=True)
class Settings:
    """The kind of one episode. The defaults are the social version of the boxes, with the colour cue."""

    problem: Problem = "boxes"
    objects: int = 2  # With two, only one works, and the first that is touched locks both.
    peer: bool = True
    introduction: Introduction = "none"  # What the peer waits for.
    helps: bool = False  # The peer gives no cue, and does everything but eat the apple.
    cue: Cue = "colour"
    joint_attention: bool = False  # Until the introduction, the peer faces the room's centre and gives a random cue.
    size: int | None = None  # The room's side. None draws each side from LARGE_ROOMS.

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise MetricsError(f"{name} cannot be {getattr(self, name)!r}. Choose from {list(choices)}.")

    def draw(self, draws: Draws) -> "Settings":
        """Return these settings, so that they can stand wherever a tree can."""
        return self


class Source(Protocol):
    """Something that gives each episode its settings."""

    def draw(self, draws: Draws) -> Settings: ...


@dataclass(frozen=True)
class Parameter:
    """A node of the parameter tree. One of its values is drawn, and then every parameter below that value is too."""

    name: str
    values: Sequence[Any]  # A value that is listed twice is drawn twice as often.
    below: Mapping[Any, Sequence["Parameter"]] = field(default_factory=dict)

    def visit(self, draws: Draws) -> Iterator[tuple[str, Any]]:
        """Yield the name and the drawn value of this parameter, and of those below that value."""
        value = draws.pick(self.values)
        yield self.name, value
        for parameter in self.below.get(value, ()):
            yield from parameter.visit(draws)


@dataclass(frozen=True)
class Tree:
    """A parameter tree. What it does not draw has the default of `Settings`."""

    parameters: Sequence[Parameter]

    def draw(self, draws: Draws) -> Settings:
        return Settings(**dict(drawn for parameter in self.parameters for drawn in parameter.visit(draws)))


def tree(**only: Sequence[Any]) -> Tree:
    """Return the whole parameter tree, or with arguments such as `cue=["pointing"]`, a part of it."""
    for name, values in only.items():
        if name not in CHOICES or isinstance(values, str) or not values or not set(values) <= set(CHOICES[name]):
            raise MetricsError(f"{name}={values!r} must list some values of one of: {', '.join(CHOICES)}.")
    choices = {**CHOICES, "size": (None,), **only}

    def node(name: str, below: Mapping[Any, Sequence[Parameter]] = {}) -> Parameter:
        return Parameter(name, choices[name], below)

    with_peer = [node("introduction"), node("helps", {False: [node("cue")]}), node("joint_attention")]
    return Tree([node("problem"), node("objects"), node("peer", {True: with_peer}), node("size")])


ASOCIAL_BOX = Settings(objects=1, peer=False, size=SMALL_ROOM)
COLOR_BOXES = Settings(size=SMALL_ROOM)


class Scaffolding:
    """A curriculum for feedback after both introductions. It starts with easier `levels`, of which there are 4 or 8.

    Those have any of the four introductions, and with 8 levels the peer may help. Tell `record` how each episode ends.
    """

    MIN_EPISODES = 1000
    WINDOW = 500
    MIN_SUCCESS = 0.9

    def __init__(self, levels: int) -> None:
        if levels not in (4, 8):
            raise MetricsError(f"The scaffolding has 4 or 8 levels, and not {levels}.")
        social = {"objects": [2], "peer": [True], "cue": ["feedback"], "joint_attention": [False]}
        self._easier = tree(**social, helps=[False, True] if levels == 8 else [False])  # type: ignore[arg-type]
        self.target = tree(**social, helps=[False], introduction=["ask_and_eye_contact"])  # type: ignore[arg-type]
        self.has_reached_target = False
        self._episodes = 0
        self._recent: deque[bool] = deque(maxlen=self.WINDOW)

    def draw(self, draws: Draws) -> Settings:
        return (self.target if self.has_reached_target else self._easier).draw(draws)

    def record(self, success: bool) -> None:
        """Count one finished episode. Once enough of the recent ones succeed, only the target is drawn."""
        self._episodes += 1
        self._recent.append(success)
        if self._episodes >= self.MIN_EPISODES and sum(self._recent) >= self.MIN_SUCCESS * self.WINDOW:
            self.has_reached_target = True
