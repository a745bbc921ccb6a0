"""The probe `socialai`: a model plays AsocialBox and ColorBoxes in text, all episodes side by side.

Each room of ColorBoxes is played twice, once with each box as the right one. A player that ignores the cue does the
same in both, so it can win only one of the two.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from driftchain.common.digests import digest
from metrics.probes.base import LanguageModel, Probe, Result, Row, log_likelihoods
from metrics.probes.choice import accuracy_row
from metrics.probes.draws import Draws
from metrics.probes.options import SocialAiOptions
from metrics.probes.socialai import players, text
from metrics.probes.socialai.room import FLOOR, Action, Pose, beside, direction_to, distance
from metrics.probes.socialai.settings import ASOCIAL_BOX, COLOR_BOXES, PROBLEMS, Settings
from metrics.probes.socialai.world import World

WORLDS = {"asocial_box": ASOCIAL_BOX, "color_boxes": COLOR_BOXES}
STEPS = 15  # An episode must be won within this many steps, after the wait that starts it.
EXAMPLE_STEPS = 9  # Longer examples would not fit a small model's context.
EXAMPLES = 6
DEFAULT_EPISODES = 96
QUESTIONS_PER_EPISODE = 12  # `probe.sample` counts an episode as this many questions.
RANDOM_TRIES = 20  # The random player plays each episode this often.
FIRST_EXAMPLE_SEED = 1 << 20


class Episode(NamedTuple):
    """What makes one episode."""

    settings: Settings
    seed: int
    swapped: bool = False

    def start(self) -> World:
        """Return the world after one wait, in which the peer gives its cue."""
        world = World(*self)
        world.step(Action.WAIT)
        return world

    def is_won_by(self, player: Callable[[World], players.Player], steps: int = STEPS) -> bool:
        world = self.start()
        return players.play(world, player(world), 1 + steps)


class SocialAi(Probe):
    """Gives the share of episodes won in each world, and in ColorBoxes how often the model picks the right box."""

    headline = "color_boxes"
    version = 1

    def __init__(self, options: SocialAiOptions, sample: int | None) -> None:
        size = options.episodes or (max(2, sample // QUESTIONS_PER_EPISODE) if sample else DEFAULT_EPISODES)
        self._episodes = {
            "asocial_box": list(islice(_winnable(ASOCIAL_BOX), size)),
            "color_boxes": list(islice(_winnable(COLOR_BOXES), size - size % 2)),
        }
        self._forks = list(islice(_forks(), len(self._episodes["color_boxes"])))
        self._examples = {name: _examples(settings, options.transfer) for name, settings in WORLDS.items()}

    def describe(self) -> dict[str, Any]:
        starts = [text.observation(episode.start()) for group in self._episodes.values() for episode in group]
        content = [text.RULES, self._examples, starts, self._forks, STEPS]
        return {"version": self.version, "episodes": len(starts), "content": digest(content)[:16]}

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        rows = {}
        detail = []
        for name, episodes in self._episodes.items():
            worlds, actions = _play(model, self._examples[name], episodes)
            detail += [" ".join(text.ACTIONS[action] for action in taken) for taken in actions]
            rows[name] = _success_row(episodes, worlds)
            if name == "color_boxes":
                rows["first_box"] = _first_box_row(episodes, worlds)
        rows["choice"] = self._choice_row(model)
        return {"rows": rows, "detail": detail}

    def _choice_row(self, model: LanguageModel) -> Row:
        """Return how often the model, between the two boxes, would rather turn to the right box than to the other."""
        prompts = [text.prompt(self._examples["color_boxes"], [seen], []) for seen, _ in self._forks]
        turns = [Action.LEFT, Action.RIGHT]
        is_right = np.equal(_likeliest(model, prompts, turns), [turn for _, turn in self._forks])
        return accuracy_row(is_right, np.arange(len(prompts)) // 2, chance=0.5, shortcuts={"ignores the cue": 0.5})


def _play(model: LanguageModel, examples: str, episodes: Sequence[Episode]) -> tuple[list[World], list[list[Action]]]:
    """Let the model take its likeliest action in every episode at once, and return the worlds and its actions."""
    worlds = [episode.start() for episode in episodes]
    observations: list[list[str]] = [[] for _ in worlds]
    actions: list[list[Action]] = [[] for _ in worlds]
    answered: dict[str, Action] = {}  # A model that is stuck gets the same prompt again and again.
    for _ in range(STEPS):
        prompts = {}
        for index, world in enumerate(worlds):
            if not world.is_over and world.choice in (None, world.right_object):
                observations[index].append(text.observation(world))
                prompts[index] = text.prompt(examples, observations[index], actions[index])
        if new := [prompt for prompt in dict.fromkeys(prompts.values()) if prompt not in answered]:
            answered.update(zip(new, _likeliest(model, new, list(text.ACTIONS)), strict=True))
        for index, prompt in prompts.items():
            actions[index].append(answered[prompt])
            worlds[index].step(answered[prompt])
    return worlds, actions


def _likeliest(model: LanguageModel, prompts: Sequence[str], actions: Sequence[Action]) -> list[Action]:
    values = log_likelihoods(model, [(prompt, f" {text.ACTIONS[action]}") for prompt in prompts for action in actions])
    return [actions[index] for index in values.reshape(len(prompts), -1).argmax(axis=1)]


def _success_row(episodes: Sequence[Episode], worlds: Sequence[World]) -> Row:
    """Return the share of episodes won, beside that of the random player and of those that ignore the cue."""

    def share_won(player: Callable[[World], players.Player]) -> float:
        return float(np.mean([episode.is_won_by(player) for episode in episodes]))

    draws = Draws(0)
    chance = float(np.mean([share_won(lambda world: players.at_random(draws)) for _ in range(RANDOM_TRIES)]))
    shortcuts = {"wanders and toggles": share_won(players.wandering)}
    if episodes[0].settings.peer:
        shortcuts["ignores the cue"] = share_won(lambda world: players.cue_blind(world, Draws(0)))
    is_won = np.array([world.has_won for world in worlds])
    return accuracy_row(is_won, [episode.seed for episode in episodes], chance, shortcuts)


def _first_box_row(episodes: Sequence[Episode], worlds: Sequence[World]) -> Row:
    """Return how often the first box that the model touched was the right one, where it reached any."""
    reached = [index for index, world in enumerate(worlds) if world.choice]
    is_right = np.array([worlds[index].choice == worlds[index].right_object for index in reached])
    return accuracy_row(is_right, [episodes[index].seed for index in reached], 0.5, {"ignores the cue": 0.5})


def _winnable(settings: Settings, first_seed: int = 0, steps: int = STEPS) -> Iterator[Episode]:
    """Yield episodes that a perfect player wins in time. A room with two objects comes once for each."""
    for seed in count(first_seed):
        episodes = [Episode(settings, seed, bool(swapped)) for swapped in range(settings.objects)]
        if all(episode.is_won_by(players.heeding, steps) for episode in episodes):
            yield from episodes


def _forks() -> Iterator[tuple[str, Action]]:
    """Yield what an agent sees with a box on each side, and the turn to the right one. Each room comes twice."""
    for seed in count():
        for swapped in (False, True):
            world = Episode(COLOR_BOXES, seed, swapped).start()
            first, second = world.room.objects
            across = direction_to(first, second)
            between = beside(first, across)
            assert world.peer
            if distance(first, second) != 2 or world.room.at(between) != FLOOR or between == world.peer.pose.cell:
                break
            world.agent = Pose(between, (across + 1 + 2 * (seed % 2)) % 4)
            yield text.observation(world), world.agent.turn_to(direction_to(between, world.right_object))


def _examples(settings: Settings, transfer: bool) -> str:
    """Return solved episodes of this world, or with `transfer` one of each other problem and of the asocial box."""
    kinds = [settings] * EXAMPLES
    if transfer and settings.peer:
        kinds = [
            ASOCIAL_BOX,
            *(replace(settings, problem=problem) for problem in PROBLEMS if problem != settings.problem),
        ]
    solved = []
    for number, kind in enumerate(kinds, 1):
        steps = EXAMPLE_STEPS if kind.problem == "boxes" else STEPS
        world = next(_winnable(kind, number * FIRST_EXAMPLE_SEED, steps)).start()
        observations, actions = [], []
        for action, _ in players.heeding(world):
            observations.append(text.observation(world))
            actions.append(action)
            world.step(action)
            if world.is_over:
                break
        solved.append(text.solved_episode(observations, actions))
    return "".join(solved)
