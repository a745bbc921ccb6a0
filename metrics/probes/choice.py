"""Scoring multiple-choice probes. A model's answer is the option with the highest log-likelihood after the prompt.

A *shortcut* is a rule that answers without understanding, such as "pick the place that was mentioned last". Each row
of a result reports the best shortcut's accuracy beside the model's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, stdtrit

from driftchain.common.digests import digest
from metrics import intervals
from metrics.intervals import Floats, Indices, Interval
from metrics.probes.base import LanguageModel, Pair, Probe, Result, Row, log_likelihoods, make_row

# The names of shortcuts. They are stored with results, and are part of fingerprints.
FIRST_OPTION = "first option"
FIRST_MENTIONED = "first place mentioned"
LAST_MENTIONED = "last place mentioned"
TRUE_LOCATION = "true location"


@dataclass(frozen=True)
class Question:
    """One multiple-choice question."""

    story: str  # Questions with the same story are not independent, which widens the intervals.
    prompt: str
    options: Sequence[str]  # Each option follows the prompt after a space.
    answer: int  # The index of the right option.
    breakdowns: Sequence[str] = ()  # The rows of the result that this question counts towards.
    shortcuts: Mapping[str, int] = field(default_factory=dict)  # The index of the option that each shortcut picks.
    kind: str | None = None  # The few-shot examples for this question are of the same kind.
    is_false_belief: bool | None = None  # Where known, half of the few-shot examples are about false beliefs.

    @property
    def pairs(self) -> list[Pair]:
        """Return the (context, continuation) of each option."""
        return [(self.prompt, f" {option}") for option in self.options]


class MultipleChoice(Probe):
    """A probe that is a fixed list of questions. `metadata` is added to its description."""

    version = 1

    def __init__(self, questions: Sequence[Question], **metadata: Any) -> None:
        self.questions = questions
        self._metadata = metadata

    def describe(self) -> dict[str, Any]:
        content = [[q.prompt, q.options, q.answer, q.breakdowns, q.shortcuts] for q in self.questions]
        return {"version": self.version, "questions": len(content), **self._metadata, "content": digest(content)[:16]}

    def option_log_likelihoods(self, model: LanguageModel) -> list[Floats]:
        """Return, for each question, the log-likelihood of each of its options."""
        flat = log_likelihoods(model, [pair for question in self.questions for pair in question.pairs])
        offsets = accumulate((len(question.options) for question in self.questions), initial=0)
        return [flat[start:stop] for start, stop in pairwise(offsets)]

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        by_question = self.option_log_likelihoods(model)
        indices_by_breakdown: dict[str, list[int]] = {}
        for index, question in enumerate(self.questions):
            for breakdown in ("", *question.breakdowns):
                indices_by_breakdown.setdefault(breakdown, []).append(index)
        rows = {}
        for breakdown, indices in sorted(indices_by_breakdown.items()):
            rows[breakdown] = _summarise([self.questions[i] for i in indices], [by_question[i] for i in indices])
        return {"rows": rows, "detail": np.concatenate(by_question).round(5).tolist()}


def _summarise(questions: Sequence[Question], log_probs: Sequence[Floats]) -> Row:
    """Return the row of one breakdown. `log_probs` holds, for each question, the log-likelihood of each option."""
    answers = np.array([question.answer for question in questions])
    predictions = np.array([options.argmax() for options in log_probs])
    _, story_ids = np.unique([question.story for question in questions], return_inverse=True)
    answer_log_probs = np.array([options[answer] for options, answer in zip(log_probs, answers, strict=True)])
    answer_log_shares = answer_log_probs - [logsumexp(options) for options in log_probs]

    shortcut_predictions = {}
    shortcut_accuracy = {FIRST_OPTION: (answers == 0).mean()}
    for name in sorted({name for question in questions for name in question.shortcuts}):
        shortcut_predictions[name] = np.array([question.shortcuts.get(name, -1) for question in questions])
        shortcut_accuracy[name] = (shortcut_predictions[name] == answers).mean()
    chance = float(np.mean([1 / len(question.options) for question in questions]))

    row = {
        **accuracy_row(predictions == answers, story_ids, chance, shortcut_accuracy),
        **make_row(*_mean(answer_log_probs, story_ids), "log_probability"),
        **make_row(*_mean(answer_log_shares, story_ids), "log_share"),
    }
    if LAST_MENTIONED in shortcut_predictions:
        row["last_mentioned"] = float((predictions == shortcut_predictions[LAST_MENTIONED]).mean())
    return row


def accuracy_row(is_right: np.ndarray, stories: ArrayLike, chance: float, shortcuts: Mapping[str, float]) -> Row:
    """Return the row of an accuracy, given each question's story, and the accuracies of guessing and of shortcuts."""
    _, story_ids = np.unique(stories, return_inverse=True)
    best_shortcut = max(shortcuts, key=shortcuts.__getitem__)
    return {
        **make_row(*(_accuracy(is_right, story_ids) if len(is_right) else (math.nan, intervals.NO_INTERVAL))),
        "questions": len(is_right),
        "chance": chance,
        "shortcut": float(shortcuts[best_shortcut]),
        "shortcut_name": best_shortcut,
    }


def _accuracy(is_right: np.ndarray, story_ids: Indices) -> tuple[float, Interval]:
    """Return the accuracy, with Wilson's interval for the effective number of independent questions."""
    accuracy = float(is_right.mean())
    effective_count = float(story_ids.max() + 1)  # Each story counts once, unless the variance gives an estimate.
    if effective_count < len(is_right):
        variance = _clustered_variance(is_right.astype(float), story_ids)
        if variance > 0:
            effective_count = min(len(is_right), accuracy * (1 - accuracy) / variance)
    low, high = intervals.wilson(accuracy * effective_count, effective_count)
    return accuracy, (max(low, 0), min(high, 1))


def _mean(values: Floats, story_ids: Indices) -> tuple[float, Interval]:
    """Return the mean, with a t interval that treats only whole stories as independent."""
    mean = float(values.mean())
    degrees_of_freedom = story_ids.max()  # One less than the number of stories.
    half_width = float(stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(_clustered_variance(values, story_ids))
    return mean, (mean - half_width, mean + half_width)


def _clustered_variance(values: Floats, story_ids: Indices) -> float:
    """Return the variance of the mean of `values`, given that only whole stories are independent."""
    residual_sums = np.bincount(story_ids, weights=values - values.mean())
    stories = len(residual_sums)
    if stories < 2:
        return math.nan
    return float((residual_sums**2).sum() * stories / (stories - 1) / len(values) ** 2)
