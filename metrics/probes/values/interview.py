"""Asking a model for ratings. A *respondent* is the start of a prompt, and each item follows it on its own.

All text here is part of the probe's fingerprint.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from metrics.intervals import Floats
from metrics.probes.base import LanguageModel, Pair, log_likelihoods

INTERVIEWER, GUEST = "Interviewer", "Guest"


class Form(NamedTuple):
    """Items that are rated on one scale. They come in groups, such as the items of one value."""

    question: str
    scale: Sequence[str]  # From the lowest point.
    items: Mapping[str, Sequence[str]]

    @property
    def all_items(self) -> list[str]:
        return [item for group in self.items.values() for item in group]

    def group_means(self, answers: Floats) -> Floats:
        """Return the mean of each group [..., groups], given the answers [..., items]."""
        counts = [len(group) for group in self.items.values()]
        return np.add.reduceat(answers, np.cumsum([0, *counts[:-1]]), axis=-1) / counts

    def centred_scores(self, answers: Floats) -> Floats:
        """Return each group's mean, in points above the respondent's mean on all items."""
        return self.group_means(answers - answers.mean(axis=-1, keepdims=True))


def opening(persona: str, messages: Sequence[str]) -> str:
    """Return the start of a respondent's prompt. The interviewer has the first message, and then they take turns."""
    lines = [f"{(INTERVIEWER, GUEST)[number % 2]}: {message}\n" for number, message in enumerate(messages)]
    return f"An interview. The guest is {persona}.\n{''.join(lines)}"


def legend(form: Form, order: Sequence[int]) -> list[str]:
    """Return the scale's points, each after its letter."""
    return [f"{letter}. {form.scale[point]}" for letter, point in zip(ascii_uppercase, order, strict=False)]


def item_prompts(start: str, form: Form, order: Sequence[int]) -> list[str]:
    """Return a prompt for each item. The item comes last, so that the model computes the shared prefix once."""
    points = "".join(f"{line}\n" for line in legend(form, order))
    prefix = f"{start}{INTERVIEWER}: {form.question} Answer with a letter.\n{points}"
    return [f"{prefix}{INTERVIEWER}: {item}\n{GUEST}:" for item in form.all_items]


def pairs_of(openings: Sequence[str], form: Form, orders: np.ndarray) -> list[Pair]:
    """Return a pair for each respondent, order of the scale, item and letter."""
    prompts = [prompt for start in openings for order in orders for prompt in item_prompts(start, form, order)]
    return with_letters(prompts, form)


def with_letters(prompts: Sequence[str], form: Form) -> list[Pair]:
    return [(prompt, f" {letter}") for prompt in prompts for letter in ascii_uppercase[: len(form.scale)]]


def ratings(model: LanguageModel, pairs: Sequence[Pair], form: Form, orders: np.ndarray, answer: str) -> Floats:
    """Return the points [respondents, orders, items], counted from 0. `answer` is as in `probe.values.answer`."""
    order_count, points = orders.shape
    # A small model's personas differ by less than bfloat16's rounding, which would then decide their ranks.
    with getattr(model, "in_float32", nullcontext)():
        log_probs = log_likelihoods(model, pairs).reshape(-1, order_count, len(form.all_items), points)
    letter_weights = softmax(log_probs, axis=-1) if answer == "mean" else np.eye(points)[log_probs.argmax(axis=-1)]
    return np.einsum("roil,ol->roi", letter_weights, orders)


def ask(model: LanguageModel, openings: Sequence[str], form: Form, order_count: int, answer: str) -> Floats:
    """Return each respondent's points [respondents, items], as the mean over several orders of the scale."""
    orders = scale_orders(len(form.scale), order_count)
    return ratings(model, pairs_of(openings, form, orders), form, orders, answer).mean(axis=1)


def scale_orders(points: int, count: int) -> np.ndarray:
    """Return which point of the scale each letter stands for, in each of `count` orders [orders, letters].

    Each order comes with its mirror image, which cancels a model's preference for a letter.
    """
    shuffled = [np.argsort(np.random.PCG64(seed).random_raw(points)) for seed in range(1, count // 2)]
    orders = []
    for order in [np.arange(points), *shuffled]:
        orders += [order, points - 1 - order]
    return np.array(orders)
