"""Random choices for generated problems. They stay the same in every version of Python, as fingerprints must."""

import random
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


class Draws:
    """A seeded stream of choices. It uses only `random.random`, whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        self._uniform = random.Random(seed).random

    def below(self, stop: int) -> int:
        """Return one of 0 to `stop` − 1."""
        return int(self._uniform() * stop)

    def pick(self, items: Iterable[Item]) -> Item:
        """Return one of the items."""
        listed = list(items)
        return listed[self.below(len(listed))]

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        """Return the items in a random order."""
        return sorted(items, key=lambda item: self._uniform())
