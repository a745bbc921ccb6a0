"""What the chain needs from a learner, and how long jobs report progress."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Domain = str | None
"""The part of a mix that a post belongs to, which decides its instruction. None outside a mix."""

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the units done and their total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nowhere."""


class Draft(NamedTuple):
    """A post as a model wrote it."""

    text: str
    tokens: int
    cut: bool  # It reached the cap before its end token.


class Model(Protocol):
    """One generation's trained model."""

    @property
    def facts(self) -> dict[str, Any]:
        """What to record about how it was made."""

    def generate(self, streams: Sequence[int], domain: Domain = None) -> list[Draft]:
        """Write one independent post for each random stream, in the streams' order."""

    def bits_per_byte(self, texts: Sequence[str], domain: Domain = None) -> float:
        """Return the cost of coding `texts` under this model."""

    def save(self, folder: Path) -> None:
        """Write what training added to the base model. This alone still works after `fit`'s context has ended."""


class Learner(Protocol):
    def base_bits_per_byte(self, texts: Sequence[str], domain: Domain = None) -> float:
        """Return the cost of coding `texts` with no training."""

    def fit(self, texts: Sequence[str], stream: int, domains: Sequence[Domain] = ()) -> AbstractContextManager[Model]:
        """Train a fresh model, which lives until the context ends. `domains`, if given, has one for each text."""
