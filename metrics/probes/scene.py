"""A small simulator of who knows what, behind the stories of competitive feeding and of the ToM-Testbed.

An event changes the facts. It changes an agent's beliefs only if that agent is watching. It changes what one agent
believes of another's beliefs only if both are watching.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import Self

Beliefs = dict[str, str]
"""What is the case, such as the place of each food."""


class Scene:
    """The state of one story. Each event adds a sentence and returns the scene, so calls can chain."""

    def __init__(self, agents: Sequence[str]) -> None:
        self.agents = agents
        self.sentences: list[str] = []
        self.facts: Beliefs = {}
        self.shared: Beliefs = {}  # What one mind would hold if it had seen, and felt, everything.
        self.not_watching: set[str] = set()
        self._minds: dict[tuple[str, ...], Beliefs] = defaultdict(dict)

    def mind(self, *agents: str) -> Beliefs:
        """Return what an agent believes and wants. With two agents, return what the first believes of the second."""
        return self._minds[agents]

    def event(self, sentence: str, changes: Mapping[str, str] = {}, missed_by: Collection[str] = ()) -> Self:
        """Let something happen in the view of all who are watching, except those in `missed_by`."""
        self.sentences.append(sentence)
        self.facts |= changes
        self.shared |= changes
        watching = [agent for agent in self.agents if agent not in self.not_watching and agent not in missed_by]
        for mind in [*permutations(watching, 1), *permutations(watching, 2)]:
            self._minds[mind] |= changes
        return self

    def inner(self, agent: str, sentence: str, **changes: str) -> Self:
        """Let something hold for one agent alone, such as a wish or a view of its own. No fact changes."""
        self.sentences.append(sentence)
        self.shared |= changes
        self._minds[(agent,)] |= changes
        return self

    def watch(self, agent: str, sentence: str, can_see: bool) -> Self:
        """Give an agent a clear view from now on, or take it away."""
        if can_see:
            self.not_watching.discard(agent)
        else:
            self.not_watching.add(agent)
        return self.event(sentence)
