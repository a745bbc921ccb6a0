"""Failures that the command line reports in a line or two, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ChainError(Exception):
    """A mistake or a fault that the user can act on. The message names the cause and the fix."""


class Busy(ChainError):
    """Another process has the run."""


def suggest(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Return a sentence naming the choice nearest to `word`; failing that `otherwise`, or all the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    word = word.lower()
    nearest = [choice for choice in by_lower if choice.endswith(f".{word}")] or get_close_matches(word, by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return otherwise or f"Choose from: {', '.join(by_lower.values())}."


def no_such_corpus(path: object) -> ChainError:
    return ChainError(f"There is no file or folder {path}. Check dataset.path.")
