"""Train a recurrent PPO agent in a SocialAI world, and print its success rate as it learns.

It needs `scripts/setup dev`. docs/social.md has the method and the result.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from metrics.probes.socialai.env import CHANNELS, PEER_WORDS, InformationSeeking
from metrics.probes.socialai.room import VIEW
from metrics.probes.socialai.settings import ASOCIAL_BOX, COLOR_BOXES, Scaffolding, Source

ENVIRONMENTS = 32
WIDTH = 128
BONUS = 0.02  # For each kind of cell, and each word of the peer's, that is new to the episode.
TEST_SEED = 10_000
WORLDS = ("asocial_box", "color_boxes", "feedback", "scaffolding_4", "scaffolding_8")


class ForPpo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Turns observations into one-hot vectors, and adds the exploration bonus. The LSTM must remember what was said."""

    def __init__(self, source: Source) -> None:
        self._base = InformationSeeking(source)
        super().__init__(self._base)
        self._offsets = np.arange(VIEW * VIEW)[:, None] * sum(CHANNELS) + np.cumsum([0, *CHANNELS[:-1]])
        self._size = VIEW * VIEW * sum(CHANNELS) + len(PEER_WORDS)
        self.observation_space = gymnasium.spaces.Box(0, 1, (self._size,), np.float32)
        self._known: set[object] = set()

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self._base.reset(**options)
        self._known = set()
        return self._read(observation)[0], info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._base.step(action)
        vector, novelties = self._read(observation)
        return vector, reward + BONUS * novelties, terminated, truncated, info

    def _read(self, observation: dict[str, np.ndarray]) -> tuple[np.ndarray, int]:
        """Return the observation as a vector, and how many of its cells and words are new."""
        cells = observation["image"].reshape(-1, len(CHANNELS))
        word = int(observation["dialogue"][self._base.world.steps, 1])
        vector = np.zeros(self._size, np.float32)
        vector[(self._offsets + cells)[cells > 0]] = 1
        vector[self._size - len(PEER_WORDS) + word] = 1
        new = {word, *map(tuple, cells.tolist())} - self._known
        self._known |= new
        return vector, len(new)


class Encoder(BaseFeaturesExtractor):
    """One linear layer between the observation and the LSTM."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, features_dim=WIDTH)
        self.layers = torch.nn.Sequential(torch.nn.Linear(space.shape[0], WIDTH), torch.nn.ReLU())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ppo", description=__doc__)
    parser.add_argument("world", nargs="?", default=WORLDS[0], choices=WORLDS, help="the last three test on feedback")
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--test-every", type=int, default=100_000, metavar="STEPS")
    parser.add_argument("--test-episodes", type=int, default=200)
    parser.add_argument("--stop-at", type=float, default=0.95, metavar="SUCCESS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    training, test = sources(options.world)
    agent = RecurrentPPO(
        "MlpLstmPolicy",
        DummyVecEnv([lambda: ForPpo(training)] * ENVIRONMENTS),
        learning_rate=1e-4,
        clip_range=0.2,
        n_epochs=4,
        n_steps=32,
        batch_size=128,
        ent_coef=0.01,
        policy_kwargs={
            "features_extractor_class": Encoder,
            "lstm_hidden_size": WIDTH,
            "shared_lstm": True,
            "enable_critic_lstm": False,
        },
        seed=options.seed,
        device="cpu",
    )
    started = time.perf_counter()
    while agent.num_timesteps < options.steps:
        agent.learn(min(options.test_every, options.steps), reset_num_timesteps=False)
        success = success_rate(agent, test, options.test_episodes)
        minutes = (time.perf_counter() - started) / 60
        print(f"{agent.num_timesteps:,} steps, {minutes:.1f} min: success {success:.3f}", flush=True)
        if success >= options.stop_at:
            break
    return 0


def sources(world: str) -> tuple[Source, Source]:
    """Return what the agent trains on, and what it is tested on."""
    if world in ("asocial_box", "color_boxes"):
        settings = ASOCIAL_BOX if world == "asocial_box" else COLOR_BOXES
        return settings, settings
    curriculum = Scaffolding(8 if world == "scaffolding_8" else 4)
    return curriculum.target if world == "feedback" else curriculum, curriculum.target


def success_rate(agent: RecurrentPPO, source: Source, episodes: int) -> float:
    """Return the share of new episodes in which the agent eats the apple. It samples its actions, as in training."""
    environment = ForPpo(source)
    wins = 0
    for episode in range(episodes):
        observation, info = environment.reset(seed=TEST_SEED + episode)
        memory = None
        while "is_success" not in info:
            action, memory = agent.predict(observation, memory)
            observation, *_, info = environment.step(action)
        wins += info["is_success"]
    return wins / episodes


if __name__ == "__main__":
    sys.exit(main())
