"""An episode in words, for a language model. All text here is part of the probe's fingerprint."""

from collections.abc import Sequence

from metrics.probes.socialai.room import VIEW, Action, Thing
from metrics.probes.socialai.world import World

RULES = (
    "You are in a room, and you want to eat a red apple. To use the thing that is 1 ahead, toggle it. If two things "
    "look alike, only one of them leads to the apple, you get one try, and the guide says which colour it has.\n\n"
)
ACTIONS = {
    Action.WAIT: "wait",
    Action.LEFT: "left",
    Action.RIGHT: "right",
    Action.FORWARD: "forward",
    Action.TOGGLE: "toggle",
}
NAMES = {"peer": "guide", "remote_door": "gate"}
REMEMBERED = 3  # A prompt ends with this many observations.


def observation(world: World) -> str:
    """Return each thing in view but the walls, nearest first, and then the dialogue so far."""
    seen = []
    for ahead, row in enumerate(reversed(world.view())):
        for right, thing in enumerate(row, -(VIEW // 2)):
            if thing and thing.kind not in ("floor", "wall"):
                seen.append(f"{_name(thing)} {_place(ahead, right)}")
    said = "".join(f' The guide said "{line.text}".' for line in world.dialogue if line.speaker == "peer")
    return f"See: {', '.join(seen) or 'nothing'}.{said}\nDo:"


def steps(observations: Sequence[str], actions: Sequence[Action]) -> str:
    """Return observations, each with the action that followed it, if one has."""
    done = [f" {ACTIONS[action]}\n" for action in actions]
    return "".join(seen + action for seen, action in zip(observations, [*done, ""], strict=False))


def solved_episode(observations: Sequence[str], actions: Sequence[Action]) -> str:
    return f"New room.\n{steps(observations, actions)}You ate the apple.\n\n"


def prompt(examples: str, observations: Sequence[str], actions: Sequence[Action]) -> str:
    """Return the prompt for the next action. There is one more observation than there are actions."""
    first = max(0, len(observations) - REMEMBERED)
    return f"{RULES}{examples}New room.\n{steps(observations[first:], actions[first:])}"


def _name(thing: Thing) -> str:
    # The guide's own colour would only be mistaken for its cue.
    colour = "" if thing.kind == "peer" else thing.colour
    return " ".join(filter(None, [thing.state, colour, NAMES.get(thing.kind, thing.kind)]))


def _place(ahead: int, right: int) -> str:
    aside = f"{abs(right)} {'right' if right > 0 else 'left'}"
    return " and ".join([f"{ahead} ahead"] * (ahead > 0) + [aside] * (right != 0))
